"""CUDA tensors with no GPU. They raise on `.item()`, data-dependent shapes and mixed devices."""

import weakref
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from samplerkit import apply
from samplerkit.backends.plain import transfer
from samplerkit.runtime import self_test
from samplerkit.runtime.batched import launches
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.slots import StepRows

VOCAB = 1000
NOT_A_LAUNCH = ("empty", "new_empty", "lift_fresh", "detach", "device")
# One for all, since a chain keeps tensors from call to call.
_MODE = FakeTensorMode(allow_non_fake_inputs=True)
_recorders = []


class Recorder(TorchDispatchMode):
    """Notes each operator that gives the GPU work, and the bytes that it allocates and holds."""

    def __init__(self):
        super().__init__()
        self.launches, self.allocated, self.copies_to_host = [], 0, 0
        self.held = self.peak = 0
        self._storages = weakref.WeakSet()

    def __enter__(self):
        _recorders.append(self)
        return super().__enter__()

    def __exit__(self, *error):
        _recorders.remove(self)
        return super().__exit__(*error)

    def _hold(self, storage):
        if storage not in self._storages:
            self._storages.add(storage)
            self._count(storage.nbytes())
            weakref.finalize(storage, self._count, -storage.nbytes())

    def _count(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        inputs, outputs = (
            [t for t in tree_leaves(tree) if isinstance(t, torch.Tensor)] for tree in (args, result)
        )
        name = operator.overloadpacket.__name__
        same_memory = any(r is t or r._base is t for r in outputs for t in inputs)
        is_view = operator.is_view and (same_memory or name != "to")
        if any(t.device.type == "cuda" for t in inputs + outputs) and not is_view:
            self.copies_to_host += sum(t.device.type == "cpu" for t in outputs)
            self.allocated += 0 if same_memory else sum(t.nbytes for t in outputs)
            for tensor in [] if same_memory else outputs:
                self._hold(tensor.untyped_storage())
            self.launches += [] if name in NOT_A_LAUNCH else [name]
        return result


def _note_launch(kernel, grid, arguments):
    tensors = [it for it in arguments if isinstance(it, torch.Tensor)]
    assert {it.device.type for it in tensors} == {"cuda"}
    for recorder in _recorders:
        recorder.launches.append(kernel.body.fn.__name__)


@contextmanager
def fake_cuda():
    # The tables are built on the host for real, and only then copied.
    with (
        _MODE,
        patch.object(launches.Kernel, "start", _note_launch),
        patch.object(torch.cuda, "device_of", nullcontext),
        # Fake tensors can be neither pinned nor compared.
        patch.object(transfer, "_staged", lambda array, _: torch.from_numpy(array)),
        patch.object(self_test, "kernels_work", lambda device, _: launches.has_triton(device)),
    ):
        yield torch.device("cuda:0")


def record_apply(chains, length=100, history="table", dtype=torch.float32, vocab_size=VOCAB):
    with fake_cuda() as device:
        logits = torch.zeros((len(chains), vocab_size), dtype=dtype, device=device)
        histories = torch.zeros((len(chains), length), dtype=torch.int64, device=device)
        if history != "table":
            histories = histories.unbind() if history == "rows" else [[900] * length] * len(chains)
        if history == "mixed":
            histories[0] = torch.zeros(length, dtype=torch.int64, device=device)
        with Recorder() as recorder:
            apply(logits, histories, chains, inplace=True)
    assert recorder.copies_to_host == 0
    return recorder


def host_memory(device):
    """Mapped memory looks like the device's. As a view of older memory, no `Recorder` counts it."""
    whole = torch.empty(1 << 34, dtype=torch.int32, device=device)
    return lambda words: whole.narrow(0, 0, words)


def record_slots(chains, length=100, vocab_size=VOCAB):
    with fake_cuda() as device:
        tokens = torch.zeros((len(chains), length), dtype=torch.int32, device=device)
        ints = torch.zeros(len(chains), dtype=torch.int32, device=device)
        slots = DeviceSlots(tokens, ints, vocab_size, 0, host_memory(device))
        for slot, chain in enumerate(chains):
            chain.embedded = np.ones(3, bool)
            slots.assign(slot, chain)
        # The first request comes back after preemption.
        slots.assign(0, chains[0])
        logits = torch.zeros((len(chains), vocab_size), device=device)
        rows = StepRows(
            np.arange(len(chains)),
            ints.long(),
            ints.long(),
            ints,
            ints,
            np.full(len(chains), length),
        )
        slots.apply(logits, rows)
        with Recorder() as recorder:
            slots.apply(logits, rows)
    assert recorder.copies_to_host == 0
    return recorder
