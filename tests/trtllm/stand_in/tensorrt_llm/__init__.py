"""A STAND-IN for TensorRT-LLM, which needs an NVIDIA GPU. It is not the engine.

It has the engine's module and method names, its order of work and its faults, around any model
that runs on a CPU. `test_recorded_rows.py` ties it to rows recorded from the engine's own code.
It has no KV cache, no CUDA streams and one rank.
"""

from tensorrt_llm.llmapi import LLM
from tensorrt_llm.sampling_params import SamplingParams

__all__ = ["LLM", "SamplingParams"]
__version__ = "1.2.0"
