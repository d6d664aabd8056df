"""What a step asks of a GPU, counted without one: launches on fake tensors, bytes in Triton's
interpreter, and registers from its compiler. The bytes are all that the kernels load and store,
whichever cache would serve them.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from unittest.mock import patch

from benchmarks import gpu_steps, workloads

# isort: split
import numpy as np
from triton.runtime.interpreter import InterpreterBuilder

from tests.core.fake_cuda import record_apply, record_slots
from tests.core.paths import on_kernels
from tests.support.environment import ROOT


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
    options |= {"length": len(work.history), "vocab_size": gpu_steps.width_of(work)}
    batches = ([gpu_steps.chain_of(work) for _ in range(rows)] for rows in (2, 256))
    counts = set()
    for chains in batches:
        # The first call sends the table.
        record(chains, **options)
        counts.add(len(record(chains, **options).launches))
    return " to ".join(map(str, sorted(counts)))


def print_residency():
    # In a process of its own, since this one's kernels are the interpreter's.
    command = [sys.executable, "-m", "tests.core.compile_for_gpu", "cuda", "90", "32"]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    compiled = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
    print(f"\nCompiled for an H100 by Triton {compiled['triton']}:\n")
    print("| Kernel | Warps | Registers | Bytes of stack | Resident share of an SM's warps |")
    print("|---|--:|--:|--:|--:|")
    # A kernel that reads histories is there for both of their types. The worse one is shown.
    by_room = sorted(compiled["at start"], key=lambda it: (-it["resident"], it["registers"]))
    for name, it in sorted({it["name"]: it for it in by_room}.items()):
        figures = f"{it['warps']} | {it['registers']} | {it['stack']} | {it['resident']:.0%}"
        print(f"| `{name}` | {figures} |")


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
    print_residency()


if __name__ == "__main__":
    main()
