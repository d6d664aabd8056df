"""With weights that are packed once, a step of a few requests takes little longer than of one."""

import torch
from torch.nn.functional import linear as stock


def linear(rows, weight, bias=None):
    is_batch = rows.dim() == 2 and len(rows) > 1 and rows.dtype == torch.float32
    if not (is_batch and isinstance(weight, torch.nn.Parameter)):
        return stock(rows, weight, bias)
    if not hasattr(weight, "packed"):
        weight.packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 4)
    return torch.ops.mkldnn._linear_pointwise(rows, weight.packed, bias, "none", [], "")
