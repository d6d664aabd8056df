"""TensorRT-LLM. Written from the engine's source, and tested only against a stand-in.

These names are what a plugin may use.
"""

from samplerkit_patches.trtllm.executor import FIRST_RELEASE, samples_in_forward
from samplerkit_patches.trtllm.processor_input import CutShort, Step

__all__ = ["FIRST_RELEASE", "CutShort", "Step", "samples_in_forward"]
