"""A plugin under which SGLang's CUDA wheel runs on a CPU, and schedules as it does on a GPU.

Real: the front end, scheduler, model runner, sampler and plugin loading. Stand-ins: the compiled
operators, which are in `operators.py` and in the package `sgl_kernel` beside this one.
"""


def register():
    import torch
    from sglang.srt.arg_groups import speculative_hook
    from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS

    from sglang_on_cpu import operators, spy
    from tests.support.vllm_cpu.vllm_on_cpu import fast_interpreter, linear

    torch.ops.sgl_kernel.decode_attention_cpu = operators.decode_attention
    torch.ops.sgl_kernel.extend_attention_cpu = operators.extend_attention
    torch.ops.sgl_kernel.murmur_hash32_cpu = operators.MurmurHash
    torch.nn.functional.linear = linear.linear
    fast_interpreter.speed_up()
    # Only the AMX backend can verify drafts, and without AMX the engine falls back to the other.
    ATTENTION_BACKENDS["torch_native"] = ATTENTION_BACKENDS["intel_amx"]
    # On a GPU, speculation keeps overlap scheduling.
    speculative_hook._disable_overlap_schedule_for_cpu = lambda server_args: None
    spy.attach()
