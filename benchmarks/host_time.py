"""The host's time for a step on the GPU's path, on a CPU and with the kernels left out.

    python -m benchmarks.host_time [--beside CHECKOUT]

With `--beside`, another checkout's samplerkit takes turns with this one, each in its own process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks import gpu_steps

# isort: split
import torch
from triton.runtime.interpreter import InterpretedFunction

from samplerkit import apply
from samplerkit.runtime import self_test
from tests.support.environment import ROOT

ROUNDS, CALLS, LENGTH, VOCAB = 3, 100, 8192, 128_256
WORK = gpu_steps.Work("", gpu_steps.POPULAR, gpu_steps.workloads.words(LENGTH))


class OnDevice(torch.Tensor):
    """Logits that `apply` sends down the GPU's path. They cost what any tensor does."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cpu = False


def median_microseconds(call, before=lambda step: None):
    times = []
    for step in range(CALLS):
        argument = before(step)
        start = time.perf_counter()
        call(argument)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def measure(rows):
    server = gpu_steps.Server(WORK, rows, "cpu", VOCAB)
    step_rows, logits = server.rows(0), server.given.as_subclass(OnDevice)
    chains = [gpu_steps.chain_of(WORK) for _ in range(rows)]
    tokens = server.tokens.long()
    lists = tokens[:, : LENGTH - CALLS].tolist()

    def admit(chain):
        server.slots.assign(0, chain)
        server.apply(server.given, step_rows)

    def so_far(step):
        return tokens[:, : LENGTH - CALLS + step]

    def grown_lists(step):
        for history, token in zip(lists, so_far(step + 1)[:, -1].tolist(), strict=True):
            history.append(token)
        return lists

    def through_apply(histories):
        apply(logits, histories, chains, inplace=True)

    return {
        "Slots": median_microseconds(lambda _: server.apply(server.given, step_rows)),
        "Slots, admitting one request": median_microseconds(admit, lambda _: chains[0].fork()),
        "`apply`, one tensor of histories": median_microseconds(through_apply, so_far),
        "`apply`, a tensor for each": median_microseconds(
            through_apply, lambda step: so_far(step).unbind()
        ),
        "`apply`, arrays on the host": median_microseconds(
            through_apply, lambda step: [*so_far(step).numpy()]
        ),
        "`apply`, lists": median_microseconds(through_apply, grown_lists),
    }


def measure_all():
    with (
        patch.object(InterpretedFunction, "run", lambda *_, **__: None),
        patch.object(self_test, "kernels_work", lambda *_: True),
    ):
        by_rows = {rows: measure(rows) for rows in (1, 256)}
    return {f"{name} | {rows}": by_rows[rows][name] for name in by_rows[1] for rows in by_rows}


def in_process(checkout):
    command = [sys.executable, "-m", "benchmarks.host_time", "--json"]
    # A GPU's allocator keeps what is freed. With these, so does glibc's.
    caching = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
    environment = os.environ | caching | {"PYTHONPATH": str(checkout / "core")}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.json:
        print(json.dumps(measure_all()))
        return
    checkouts = [ROOT, *([options.beside.resolve()] if options.beside else [])]
    rounds = [[in_process(checkout) for checkout in checkouts] for _ in range(ROUNDS)]
    print("| Way | Rows | µs a step |" + (" The other checkout |" if options.beside else ""))
    print("|---|--:|" + "--:|" * len(checkouts))
    for case in rounds[0][0]:
        medians = (statistics.median(it[case] for it in runs) for runs in zip(*rounds, strict=True))
        print(f"| {case} | {' | '.join(f'{median:,.0f}' for median in medians)} |")


if __name__ == "__main__":
    main()
