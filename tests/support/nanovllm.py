"""ACE-Step's nano-vllm on a CPU. Import this before `nanovllm`; it alters torch for good.

The scheduler, model runner, Qwen3 layers, CFG, penalty and sampler are the real ones. Attention,
the write to the cache, CUDA's housekeeping and NCCL are stand-ins.
"""

import functools
import os
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

from tests.support import reference

os.environ["TORCHDYNAMO_DISABLE"] = "1"  # Compiling the layers is slow and changes no result.

# isort: split
import torch
import torch._dynamo  # Now, before there is a stand-in for Triton that it could find.


def attend(queries, keys, values, scale):
    """Causal attention for one sequence. The queries are its last positions."""
    group = queries.shape[1] // keys.shape[1]
    keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
    scores = torch.einsum("qhd,khd->hqk", queries, keys) * scale
    future = torch.arange(len(keys)) > torch.arange(len(keys) - len(queries), len(keys))[:, None]
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(future, -torch.inf).softmax(-1), values)


def gather(cache, block_ids, length):
    return torch.cat([cache[block] for block in block_ids.tolist() if block >= 0])[:length]


def attend_to_prompts(q, k, v, *, cu_seqlens_q, cu_seqlens_k, softmax_scale, block_table, **_):
    queries, lengths = q.split(cu_seqlens_q.diff().tolist()), cu_seqlens_k.diff().tolist()
    if block_table is None:
        keys, values = k.split(lengths), v.split(lengths)
    else:
        keys, values = (map(functools.partial(gather, c), block_table, lengths) for c in (k, v))
    return torch.cat(
        [attend(*row, softmax_scale) for row in zip(queries, keys, values, strict=True)]
    )


def attend_to_cache(q, k, v, *, cache_seqlens, block_table, softmax_scale, **_):
    rows = zip(q, block_table, cache_seqlens.tolist(), strict=True)
    return torch.stack(
        [attend(query, gather(k, *at), gather(v, *at), softmax_scale) for query, *at in rows]
    )


def write_cache(keys, values, key_cache, value_cache, slots):
    for new, cache in ((keys, key_cache), (values, value_cache)):
        cache.view(-1, *new.shape[1:])[slots.long()] = new


def import_without_cuda():
    load_model()  # transformers must not find the stand-ins either.
    triton = mock.Mock(jit=lambda kernel: kernel)
    flash = SimpleNamespace(
        flash_attn_varlen_func=attend_to_prompts, flash_attn_with_kvcache=attend_to_cache
    )
    stand_ins = {"triton": triton, "triton.language": triton.language, "flash_attn": flash}
    sys.modules.update(stand_ins)
    try:
        from nanovllm.layers import attention
        from nanovllm.models import qwen3
    finally:
        for name in stand_ins:
            del sys.modules[name]
    attention.store_kvcache = write_cache
    # The engine looks for the rotary settings where transformers 4 kept them.
    rope = qwen3.get_rope
    rotary = {"base": load_model().config.rope_parameters["rope_theta"], "rope_scaling": None}
    qwen3.get_rope = lambda *args, **kwargs: rope(*args, **kwargs | rotary)


def hide_cuda():
    def never_pinned(make):
        return lambda *args, **kwargs: make(*args, **kwargs | {"pin_memory": False})

    def do_nothing(*args, **kwargs):
        pass

    torch.tensor, torch.zeros = never_pinned(torch.tensor), never_pinned(torch.zeros)
    # The engine reuses its host buffers, so this has to copy as the real one does.
    torch.Tensor.cuda = lambda self, non_blocking=False: self.clone()
    torch.set_default_device = do_nothing
    cuda = torch.cuda
    cuda.set_device = cuda.synchronize = cuda.empty_cache = do_nothing
    cuda.reset_peak_memory_stats = do_nothing
    cuda.mem_get_info = lambda: (2**25, 2**25)  # The cache is sized by this.
    cuda.memory_stats = lambda: {"allocated_bytes.all.current": 0}
    # One rank needs no address to meet at.
    distributed, join = torch.distributed, torch.distributed.init_process_group
    distributed.init_process_group = lambda *_, **ranks: join(
        "gloo", store=distributed.HashStore(), **ranks
    )


@functools.cache
def load_model():
    """The engine runs Qwen3 only. This one is tiny and random, and its ids lie below 64."""
    return reference.tiny_model()


@functools.cache
def load_llm():
    """One for the process, since the engine opens the default process group."""
    from nanovllm import LLM

    no_text = SimpleNamespace(eos_token_id=-1, decode=str)
    limits = {"max_model_len": 256, "max_num_batched_tokens": 512, "max_num_seqs": 8}
    with tempfile.TemporaryDirectory() as folder:
        load_model().save_pretrained(folder)
        return LLM(folder, enforce_eager=True, tokenizer=no_text, **limits)


def generate(prompts, params, **options):
    outputs = load_llm().generate(prompts, params, use_tqdm=False, **options)
    return [output["token_ids"] for output in outputs]


import_without_cuda()
hide_cuda()
