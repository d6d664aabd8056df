"""Stand-ins for the compiled kernels that speculative decoding calls on a CPU.

Trees are built and verified by the engine's own Triton kernels, interpreted.
"""

import ctypes
from functools import partial

import torch


def __getattr__(name):
    """The engine imports far more of these than the tests call."""
    if name.endswith("_cpu"):
        return partial(_lacking, name)
    raise AttributeError(name)


def _lacking(name, *args, **kwargs):
    raise NotImplementedError(f"there is no stand-in for sgl_kernel.{name}")


def _spans(rows, starts, ends):
    """Indices into the table of cache locations: each row's span, one after another."""
    spans = zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=False)
    cells = [(row, column) for row, start, end in spans for column in range(start, end)]
    return tuple(torch.tensor(cells, dtype=torch.long).view(-1, 2).T)


def assign_req_to_token_pool_cpu(rows, table, starts, ends, locations, _):
    cells = _spans(rows, starts, ends)
    table[cells] = locations[: len(cells[0])].to(table.dtype)


def assign_extend_cache_locs_cpu(rows, table, starts, ends, locations, _):
    found = table[_spans(rows, starts, ends)]
    locations[: len(found)] = found


def assign_draft_cache_locs_contiguous_cpu(rows, table, lengths, locations, _, branches, depth):
    found = table[_spans(rows, lengths, lengths + branches * depth)]
    locations[: len(found)] = found


def build_draft_decode_metadata_cpu(table, rows, lengths, branches, depth, _):
    """A table with a row for each branch, in which its drafts follow the request's tokens."""
    result = []
    for row, length in zip(rows.tolist(), lengths.tolist(), strict=True):
        for drafts in table[row, length : length + branches * depth].view(branches, depth):
            result.append(torch.cat([table[row, :length], drafts, table[row, length + depth :]]))
    return torch.stack(result)


def copy_all_layer_kv_cache_cpu(addresses, strides, targets, sources):
    entries = int(max(targets.max(), sources.max())) + 1
    for address, stride in zip(addresses.tolist(), strides.tolist(), strict=True):
        memory = (ctypes.c_uint8 * (entries * stride)).from_address(address)
        cache = torch.frombuffer(memory, dtype=torch.uint8).view(entries, stride)
        cache[targets] = cache[sources]


def fill_bonus_tokens_cpu(accepted, counts, bonus, stride):
    for request, count in enumerate(counts.tolist()):
        bonus[request] = accepted.flatten()[request * stride + count - 1]


def fill_accept_out_cache_loc_cpu(nodes, locations, accepted):
    for at, node in enumerate(node for node in nodes.flatten().tolist() if node != -1):
        accepted[at] = locations[node]


def build_tree_kernel_efficient_cpu(*arguments):
    from sglang.kernels.ops.speculative import spec_tree

    spec_tree.sgl_build_tree_kernel_triton(*arguments)


def verify_tree_greedy_cpu(*, retrive_index, retrive_next_token, retrive_next_sibling, **others):
    from sglang.kernels.ops.speculative import spec_tree

    spec_tree.verify_tree_greedy_triton(
        retrieve_index=retrive_index,
        retrieve_next_token=retrive_next_token,
        retrieve_next_sibling=retrive_next_sibling,
        **others,
    )
