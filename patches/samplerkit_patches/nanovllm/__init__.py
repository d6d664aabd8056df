"""nano-vllm as ACE-Step vendors it.

Copies have no reliable version, and the original nano-vllm shares their module name while having
none of this code. So each patch goes by the source that it finds.
"""

RUNNER = "nanovllm.engine.model_runner"
SAMPLE_PARAMETERS = "return (temperatures, cfg_scales, top_ks, top_ps, repetition_penalties)"
