"""Stand-ins for `torch.ops.sgl_kernel`, written from the engine's calls."""

import torch
import triton
from torch.nn.functional import scaled_dot_product_attention


def attention(queries, keys, values, scale, visible=None):
    """All three are [tokens, heads, size]."""
    queries, keys, values = (it.transpose(0, 1).unsqueeze(0) for it in (queries, keys, values))
    mixed = scaled_dot_product_attention(
        queries, keys, values, attn_mask=visible, scale=scale, enable_gqa=True
    )
    return mixed.squeeze(0).transpose(0, 1)


def decode_attention(*arguments):
    queries, key_cache, value_cache, _, _, output, keys, values, written = arguments[:9]
    cache_table, table_rows, lengths, scale = arguments[10:14]
    key_cache[written], value_cache[written] = keys, values
    for request, length in enumerate(lengths.tolist()):
        cached, own = cache_table[table_rows[request], :length], slice(request, request + 1)
        output[own] = attention(queries[own], key_cache[cached], value_cache[cached], scale)


def extend_attention(*arguments):
    """The engine has already put the new keys and values into the cache."""
    queries, _, _, output, key_cache, value_cache = arguments[:6]
    cache_table, table_rows, lengths, new_lengths, starts, _, scale = arguments[8:15]
    trees = arguments[20]
    for request, (length, new) in enumerate(torch.stack([lengths, new_lengths], 1).tolist()):
        visible = torch.arange(length) <= torch.arange(length - new, length).unsqueeze(1)
        if trees is not None:
            visible[:, length - new :] = trees.flatten()[: len(lengths) * new * new].view(
                -1, new, new
            )[request]
        cached = cache_table[table_rows[request], :length]
        own = slice(int(starts[request]), int(starts[request]) + new)
        output[own] = attention(
            queries[own], key_cache[cached], value_cache[cached], scale, visible
        )


class MurmurHash:
    @staticmethod
    def default(seeds, positions, tokens):
        """The engine's Triton kernel. The interpreter is quickest with one block for each row."""
        from sglang.kernels.ops.sampling.murmur_hash import murmur_hash32_kernel

        rows, width = len(seeds), len(tokens)
        hashes = torch.empty((rows, width), dtype=torch.uint32)
        launch = murmur_hash32_kernel[rows, 1]
        launch(seeds, positions, tokens, hashes, rows, width, triton.next_power_of_2(width))
        return hashes
