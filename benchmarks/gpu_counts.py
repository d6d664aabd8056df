"""What a step asks of a GPU, counted without one: launches on fake tensors, bytes in Triton's
interpreter. The bytes are all that the kernels load and store, whichever cache would serve them.
"""

from unittest.mock import patch

from benchmarks import workloads

# isort: split
import numpy as np
import torch
from triton.runtime.interpreter import InterpreterBuilder

from samplerkit import Chain
from samplerkit.runtime.batched.chains import run_batch
from tests.core.fake_cuda import record_apply, record_slots


def bytes_moved(settings, history):
    moved = []

    def counting(method, mask_index, times=1):
        original = getattr(InterpreterBuilder, method)

        def counted(*args, **kwargs):
            pointers = args[2 if times == 2 else 1]
            size = pointers.get_element_ty().primitive_bitwidth // 8
            moved.append(times * size * np.count_nonzero(args[mask_index].data))
            return original(*args, **kwargs)

        return patch.object(InterpreterBuilder, method, counted)

    logits = torch.from_numpy(workloads.zipf_logits(1, 1.5))
    with (
        counting("create_masked_load", 2),
        counting("create_masked_store", 3),
        counting("create_atomic_rmw", 4, times=2),
        np.errstate(all="ignore"),
    ):
        run_batch(logits, torch.from_numpy(history).int()[None], [Chain(settings)], fuse=True)
    return sum(moved)


def launches(record, settings, **options):
    counts = {len(record([Chain(settings)] * rows, **options).launches) for rows in (2, 256)}
    return " to ".join(map(str, sorted(counts)))


def main():
    print(
        "| Work, with a loop of 8k | Launches in vLLM | Through `apply` | With host histories |"
        " kB a row |"
    )
    print("|---|--:|--:|--:|--:|")
    for label, settings in [
        ("DRY", workloads.dry()),
        ("DRY, min-p, XTC, temperature last", workloads.popular()),
        ("The same with a repetition penalty", workloads.popular() | {"repetition_penalty": 1.1}),
        ("top-p 0.95", {"top_p": 0.95}),
    ]:
        counts = [
            launches(record_slots, settings),
            launches(record_apply, settings),
            launches(record_apply, settings, history="host"),
            f"{bytes_moved(settings, workloads.loop(8192)) / 1000:.0f}",
        ]
        print(f"| {label} | {' | '.join(counts)} |")


if __name__ == "__main__":
    main()
