"""A STAND-IN for TensorRT-LLM, which needs an NVIDIA GPU. It is not the engine.

It has the engine's module and method names, its order of work and its faults, around any model
that runs on a CPU. It has no KV cache and no CUDA streams, and its ranks take turns in one thread.
`test_recorded_rows.py` ties it to rows recorded from the engine's own code.

Each behaviour names the file and commit that it follows, or the file's era where the commit is
not known. A file's path is that of the stand-in's module unless it is given. The commits are in
these forks, and their releases are inferred:

    04ff217b, fef56e83, 0a299cbd  ltalal/TensorRT-LLM          1.0, 1.1, 1.1
    5cf9be2e, 09367718            ltalal/TensorRT-LLM          1.1, 1.3's candidates
    e0521718                      raayandhar/TensorRT-LLM      1.0
    d32dec71                      Isekai-Creation/TensorRT-LLM 1.2
    11790e7d                      lminer/TensorRT-LLM          late 2026, here "1.3"
    any other                     NVIDIA/TensorRT-LLM
"""

from tensorrt_llm.llmapi import LLM
from tensorrt_llm.sampling_params import SamplingParams

__all__ = ["LLM", "SamplingParams"]
__version__ = "1.2.0"
