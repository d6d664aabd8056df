"""What Triton's interpreter needs in order to run the kernels of vLLM and of its forks."""

from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from .fast_interpreter import speed_up


def with_boolean_mask(access, mask_index):
    def corrected(*args, **kwargs):
        args, mask = list(args), args[mask_index]
        args[mask_index] = TensorHandle(mask.data.astype(bool), mask.dtype)
        return access(*args, **kwargs)

    return corrected


def suit(topk_topp_sampler, gumbel):
    """Takes the engine's modules of these names."""
    speed_up()
    # It turns some of the engine's masks into integers, which it then refuses.
    builder = InterpreterBuilder
    builder.create_masked_load = with_boolean_mask(builder.create_masked_load, 2)
    builder.create_masked_store = with_boolean_mask(builder.create_masked_store, 3)
    # It cannot run this kernel, of which the engine has a version in torch.
    in_torch = topk_topp_sampler.apply_top_k_top_p_pytorch
    topk_topp_sampler.apply_top_k_top_p_triton = lambda logits, k, p, **_: in_torch(logits, k, p)
    # From 0.36 on, a CPU gets a compiled operator in its place.
    topk_topp_sampler.apply_top_k_top_p_cpu = in_torch
    # It pays for each block, so the draw gets one that holds the vocabulary.
    code = gumbel.gumbel_sample.__code__
    widened = [1 << 16 if constant == 1024 else constant for constant in code.co_consts]
    gumbel.gumbel_sample.__code__ = code.replace(co_consts=tuple(widened))
