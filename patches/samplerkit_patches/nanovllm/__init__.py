"""nano-vllm as ACE-Step vendors it.

Copies have no reliable version, and the original nano-vllm shares their module name while having
none of this code. So each patch runs one step of the copy that it finds, and stands down only if
that step shows no fault.
"""

RUNNER = "nanovllm.engine.model_runner"
SAMPLE_PARAMETERS = "return (temperatures, cfg_scales, top_ks, top_ps, repetition_penalties)"
