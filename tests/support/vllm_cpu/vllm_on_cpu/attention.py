"""Paged attention in torch. A cache is [block, head, offset, dim]."""

import torch


def write_cache(key, value, key_cache, value_cache, slot_mapping, *_, **__):
    real = slot_mapping[: len(key)] >= 0
    slots, block_size = slot_mapping[: len(key)][real], key_cache.shape[2]
    for cache, new in ((key_cache, key), (value_cache, value)):
        cache[slots // block_size, :, slots % block_size] = new[: len(real)][real]


def attention(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_
):
    block_size, bounds = key_cache.shape[2], query_start_loc.tolist()
    for request, length in enumerate(seq_lens.tolist()):
        rows = slice(bounds[request], bounds[request + 1])
        if not (count := rows.stop - rows.start):
            continue
        positions = torch.arange(length)
        blocks, offsets = block_table[request, positions // block_size], positions % block_size
        heads = (query[rows], key_cache[blocks, :, offsets], value_cache[blocks, :, offsets])
        result = torch.nn.functional.scaled_dot_product_attention(
            *(part.transpose(0, 1)[None] for part in heads),
            attn_mask=positions <= positions[-count:, None],
            scale=scale,
            enable_gqa=True,
        )
        output[rows] = result[0].transpose(0, 1)
