"""vLLM's CPU worker. Importing it from here replaces what the CUDA wheel cannot run."""

# vLLM's own stand-ins for CUDA have to be in place before the modules below bind to them.
import vllm.v1.worker.cpu.shm  # noqa: F401

# isort: split
import torch
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle
from vllm.v1.worker.cpu_worker import CPUWorker

# isort: split
from vllm.model_executor.layers import utils
from vllm.v1.attention.backends import cpu_attn
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.gpu.sample import gumbel

from vllm_on_cpu import attention

__all__ = ["CPUWorker"]


def draw(logits, seeds):
    noise = [
        torch.rand(logits.shape[1], generator=torch.Generator().manual_seed(seed))
        for seed in seeds.tolist()
    ]
    return (logits - (-torch.stack(noise).log()).log()).argmax(1)


def replace_compiled_operators():
    cpu_attn.ops.cpu_attn_reshape_and_cache = attention.write_cache
    cpu_attn.ops.cpu_attention_with_kv_cache = attention.attention
    cpu_attn.ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    utils.check_cpu_sgl_kernel = lambda *_: False
    torch.ops._C.init_cpu_memory_env = lambda *_: None
    # Model Runner V1 draws with these two.
    torch.ops._C.greedy_argmax = lambda logits: logits.argmax(1)
    torch.ops._C.fused_gumbel_argmax = draw


def with_boolean_mask(access, mask_index):
    def corrected(*args, **kwargs):
        args, mask = list(args), args[mask_index]
        args[mask_index] = TensorHandle(mask.data.astype(bool), mask.dtype)
        return access(*args, **kwargs)

    return corrected


def suit_the_interpreter():
    # It turns some of the engine's masks into integers, which it then refuses.
    builder = InterpreterBuilder
    builder.create_masked_load = with_boolean_mask(builder.create_masked_load, 2)
    builder.create_masked_store = with_boolean_mask(builder.create_masked_store, 3)
    # It cannot run this kernel, of which the engine has a version in torch.
    in_torch = topk_topp_sampler.apply_top_k_top_p_pytorch
    topk_topp_sampler.apply_top_k_top_p_triton = lambda logits, k, p, **_: in_torch(logits, k, p)
    # It pays for each block, so the draw gets one that holds the vocabulary.
    code = gumbel.gumbel_sample.__code__
    widened = [1 << 16 if constant == 1024 else constant for constant in code.co_consts]
    gumbel.gumbel_sample.__code__ = code.replace(co_consts=tuple(widened))


replace_compiled_operators()
suit_the_interpreter()
