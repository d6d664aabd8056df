"""What a step asks of a GPU, counted without one: launches on fake tensors, bytes in Triton's
interpreter. The bytes are all that the kernels load and store, whichever cache would serve them.
"""

from collections import Counter
from unittest.mock import patch

from benchmarks import gpu_steps, workloads

# isort: split
import numpy as np
from triton.runtime.interpreter import InterpreterBuilder

from tests.core.fake_cuda import record_apply, record_slots
from tests.core.paths import on_kernels


def bytes_by_program(work, vocab_size=workloads.VOCAB):
    """For one row, in the second step, when all but the newest token are in the device's cache."""
    moved = Counter()

    def counting(method, mask_index, times=1):
        original = getattr(InterpreterBuilder, method)

        def counted(builder, *args, **kwargs):
            pointers = args[1 if times == 2 else 0]
            size = pointers.get_element_ty().primitive_bitwidth // 8
            moved[builder.grid_idx[0]] += times * size * np.count_nonzero(args[mask_index].data)
            return original(builder, *args, **kwargs)

        return patch.object(InterpreterBuilder, method, counted)

    with on_kernels(real_sizes=True):
        server = gpu_steps.Server(work, 1, "cpu", vocab_size)
        server.apply(server.given.clone(), server.rows(1))
        with (
            counting("create_masked_load", 1),
            counting("create_masked_store", 2),
            counting("create_atomic_rmw", 3, times=2),
        ):
            server.apply(server.given.clone(), server.rows(0))
    return moved


def count_launches(record, work, **options):
    options |= {"length": len(work.history), "vocab_size": workloads.VOCAB}
    batches = ([gpu_steps.chain_of(work) for _ in range(rows)] for rows in (2, 256))
    counts = {len(record(chains, **options).launches) for chains in batches}
    return " to ".join(map(str, sorted(counts)))


def main():
    print(
        "| Work, with a loop of 8k | Launches in vLLM | Through `apply` | With host histories |"
        " Programs a row | kB a row |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for work in gpu_steps.usual_works():
        moved = bytes_by_program(work)
        counts = [
            count_launches(record_slots, work),
            count_launches(record_apply, work),
            count_launches(record_apply, work, history="host"),
            str(len(moved)),
            f"{moved.total() / 1000:.0f}",
        ]
        print(f"| {work.label} | {' | '.join(counts)} |")


if __name__ == "__main__":
    main()
