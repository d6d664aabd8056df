"""Finding, without a GPU, the operations that would make the host wait for one.

Tensors on torch's meta device have shapes and no values. So whatever needs a value on the host
raises there by itself: `item`, `bool`, `tolist`, `nonzero`, reading through a boolean index.
`NoWaiting` adds the operations that pass on that device and wait on a GPU.
"""

import os
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("meta")

_UPLOADS = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.to)
_INDEXING = (Tensor.__getitem__, Tensor.__setitem__)
_INDEXED_WRITES = (Tensor.__setitem__, Tensor.index_put, Tensor.index_put_)


class NoWaiting(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if function in _UPLOADS and _is_on_device(result) and not kwargs.get("non_blocking"):
            source = args[1] if function is Tensor.new_tensor else args[0]
            if not _is_on_device(source):
                raise RuntimeError(f"{function.__name__} copies from the host and waits for that")
        if function in (*_INDEXING, *_INDEXED_WRITES) and _is_on_device(args[0]):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(_is_list_on_host(index) for index in indices):
                raise RuntimeError("an index is copied from the host")
            # With a plain number as the value, torch turns this into masked_fill.
            writes_tensor = function in _INDEXED_WRITES and _is_on_device(args[2])
            if writes_tensor and any(_is_mask(index) for index in indices):
                raise RuntimeError("a write through a boolean index counts its places on the host")
        return result


def line_of(error: Exception) -> str:
    """The innermost line outside torch and this file. Torch's messages speak of the meta device."""
    libraries = (os.path.dirname(torch.__file__) + os.sep, __file__)
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if not frame.filename.startswith(libraries)][-1]
    return f"{os.path.basename(frame.filename)}, line {frame.lineno}: {frame.line}"


def _is_on_device(value: object) -> bool:
    return isinstance(value, Tensor) and value.device == DEVICE


def _is_list_on_host(index: object) -> bool:
    if isinstance(index, Tensor):
        return index.ndim > 0 and index.device != DEVICE
    return hasattr(index, "__len__")


def _is_mask(index: object) -> bool:
    return isinstance(index, Tensor) and index.dtype == torch.bool
