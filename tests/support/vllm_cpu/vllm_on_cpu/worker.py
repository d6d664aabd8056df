"""vLLM's CPU worker. Importing it from here replaces what the CUDA wheel cannot run."""

# vLLM's own stand-ins for CUDA have to be in place before the modules below bind to them.
import vllm.v1.worker.cpu.shm  # noqa: F401

# isort: split
import torch
from vllm.v1.worker.cpu_worker import CPUWorker

# isort: split
from vllm.model_executor.layers import utils
from vllm.v1.attention.backends import cpu_attn
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.gpu.sample import gumbel

from vllm_on_cpu import attention, generator, interpreter, linear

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
    torch.Generator = generator.Generator
    torch.nn.functional.linear = linear.linear
    # Model Runner V1 draws with these two.
    torch.ops._C.greedy_argmax = lambda logits: logits.argmax(1)
    torch.ops._C.fused_gumbel_argmax = draw


replace_compiled_operators()
interpreter.suit(topk_topp_sampler, gumbel)
