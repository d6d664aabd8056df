"""Compile the Triton kernels for a GPU that is not there: `python -m ... BACKEND ARCH WARP`.

A stand-in driver names the target, and drops each launch. So the argument types and specialisations
are those of real launches. It prints what was compiled, and when. It fails if a launch that skips
Triton's search hands the driver anything other than that search would.
"""

import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from samplerkit import Chain
from samplerkit.backends.gpu.entry import run_pass
from samplerkit.runtime import self_test
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.chains import run_batch
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.precision import as_float32
from samplerkit.runtime.slots import StepRows

VOCAB = 128_256
START = launches.Kernel.start
launched = []


def binaries():
    built = run_pass.device_caches[0][0].values()
    body = (run_pass.arg_names.index("BODY"),)
    return [
        {"name": each.src.constants[body].__name__, "size": len(each.kernel)} | resources(each)
        for each in built
    ]


def resources(compiled):
    """On an H100's SM, which has room for 65,536 registers, 64 warps and 32 programs."""
    if "cubin" not in compiled.asm:
        return {}
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(compiled.asm["cubin"])
        tool = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
        usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    warps = compiled.metadata.num_warps
    # A thread is given its registers in eights.
    by_registers = 65_536 // (32 * warps * 8 * math.ceil(registers / 8))
    resident = min(by_registers, 64 // warps, 32) * warps / 64
    return {"warps": warps, "registers": registers, "stack": stack, "resident": resident}


def start_both_ways(kernel, grid, arguments):
    launched.clear()
    START(kernel, grid, arguments)
    run_pass[grid](*arguments, **kernel._options)
    # The seventh is a description of the launch, which is made anew each time.
    ours, searched = ([*each[:6], *each[7:]] for each in launched)
    assert all(one is other or one == other for one, other in zip(ours, searched, strict=True)), (
        kernel.body
    )


def serve():
    """Batches of several sizes, orders, alignments and types."""
    tokens = torch.zeros((16, 4096), dtype=torch.int32)
    slots = DeviceSlots(
        tokens, tokens[:, 0].clone(), VOCAB, 0, lambda words: tokens.new_zeros(words)
    )
    for rows, kind in [(1, torch.int32), (3, torch.int64), (16, torch.int32)]:
        settings = {"dry_multiplier": 1, "top_p": 0.5, "presence_penalty": 1, "top_k": rows}
        order = ["top_p", "dry", "top_k", "penalties"][-rows:]
        chain = Chain(settings | {"order": order, "mirostat_mode": 2, "no_repeat_ngram_size": 2})
        slots.assign(rows - 1, chain)
        numbers = torch.zeros(rows + 1, dtype=kind)[1:]
        logits = torch.zeros(rows * VOCAB + 1)[1:].view(rows, VOCAB)
        slots.apply(logits, StepRows(np.arange(rows), numbers, numbers, numbers, numbers))
        with as_float32(logits) as work:
            run_batch(work, tokens[:rows, 1 : 1 + rows].to(kind), [chain] * rows, fuse=True)


def main(backend, arch, warp_size):
    target = GPUTarget(backend, int(arch) if arch.isdigit() else arch, int(warp_size))
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: target,
        launcher_cls=lambda *_: lambda *arguments: launched.append(arguments),
        utils=SimpleNamespace(
            get_device_properties=lambda _: {"max_shared_mem": 1 << 17},
            load_binary=lambda *_: (object(), object(), 0, 0, 1024),
            unload_module=lambda _: None,
        ),
    )
    triton.runtime.driver.set_active(driver)
    launches.Kernel.start = start_both_ways
    launches._is_nvidia = lambda _: backend == "cuda"
    fault, at_start = self_test.find_fault(torch.device("cpu"), VOCAB), binaries()
    # No kernel has run, so the self-test cannot have passed.
    if not fault.startswith("disagree"):
        sys.exit(fault)
    self_test.kernels_work = lambda *_: True
    serve()
    print(json.dumps({"triton": triton.__version__, "at start": at_start, "later": binaries()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
