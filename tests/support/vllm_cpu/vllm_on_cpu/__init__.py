"""A platform plugin under which vLLM's CUDA wheel runs on a CPU.

Real: the front end, scheduler, model runner, plugin loading, and the sampler, whose Triton kernels
are interpreted. Stand-ins: the compiled operators, which `worker.py` lists.
"""

import os


def platform():
    return None if os.environ.get("SAMPLERKIT_TEST_GPU") == "1" else "vllm_on_cpu.platform.Platform"
