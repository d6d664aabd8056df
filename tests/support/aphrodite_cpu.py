"""Importing this lets Aphrodite's CUDA wheel run on a CPU. Run as a module, it is the CLI.

Real: the front end, scheduler, both model runners, plugin loading and the samplers, whose Triton
kernels are interpreted. Stand-ins: the compiled operators, which `replace_compiled_operators`
lists. The one for the engine's DRY penalises nothing and only records what it was handed.
"""

import os
import sys
from types import SimpleNamespace

from tests.support import environment  # noqa: F401

os.environ.update(APHRODITE_TARGET_DEVICE="cpu", TORCHDYNAMO_DISABLE="1")
os.environ.setdefault("APHRODITE_LOGGING_LEVEL", "WARNING")

import torch
import triton.language as tl

from tests.support.vllm_cpu.vllm_on_cpu import attention, generator, interpreter, linear

# For each call of the DRY op, each row's history as far as the op could read it.
dry_histories = []


def record_dry_histories(table, lengths, *_):
    dry_histories.append(
        [row[:length].tolist() for row, length in zip(table, lengths, strict=True)]
    )
    return (torch.empty(0, dtype=torch.long),) * 3


def choose_the_cpu_platform():
    from aphrodite import platforms

    name = "aphrodite.platforms.cpu.CpuPlatform"
    platforms.resolve_current_platform_cls_qualname = lambda: name
    from aphrodite.platforms.cpu import CpuPlatform
    from aphrodite.utils.platform_utils import is_pin_memory_available

    platforms._current_platform = CpuPlatform()
    CpuPlatform.is_pin_memory_available = classmethod(lambda _: False)
    is_pin_memory_available.cache_clear()
    for name, module in list(sys.modules.items()):
        if name.startswith("aphrodite") and "PIN_MEMORY" in vars(module):
            module.PIN_MEMORY = False

    update = CpuPlatform.check_and_update_config

    def update_less(_, config):
        scheduler, parallel = config.scheduler_config, config.parallel_config
        # The platform would turn off async scheduling, whose faults the tests are after, and move
        # the worker to a process that they cannot look into.
        wanted = scheduler.async_scheduling, parallel.distributed_executor_backend
        update(config)
        scheduler.async_scheduling, parallel.distributed_executor_backend = wanted
        # A spawned process would spend as long again on imports.
        os.environ["APHRODITE_WORKER_MULTIPROC_METHOD"] = "fork"

    CpuPlatform.check_and_update_config = classmethod(update_less)


def map_slots(table, requests, starts, positions):
    rows = torch.arange(requests).repeat_interleave(starts[: requests + 1].diff())
    positions, size = positions[: len(rows)], table.block_size
    blocks = table.block_table.gpu[rows, positions // size].long()
    table.slot_mapping.gpu[: len(rows)] = blocks * size + positions % size


def replace_compiled_operators():
    torch.ops._C.dry_scan_penalties = record_dry_histories
    torch.ops._C.init_cpu_memory_env = lambda *_: None
    torch.Generator = generator.Generator
    torch.nn.functional.linear = linear.linear
    torch.ops._C.silu_and_mul = None  # Looked up, never called.

    # The engine's own stand-ins for CUDA have to be in place before the modules below bind to them.
    import aphrodite.v1.worker.cpu.shm  # noqa: F401

    # isort: split
    from aphrodite import _custom_ops as ops
    from aphrodite.model_executor.custom_op import CustomOp
    from aphrodite.model_executor.models import registry
    from aphrodite.v1.sample.ops import topk_topp_sampler
    from aphrodite.v1.worker.block_table import BlockTable
    from aphrodite.v1.worker.gpu.sample import gumbel

    ops.cpu_attn_get_scheduler_metadata = lambda *_, **__: torch.zeros(1)
    ops.cpu_attn_reshape_and_cache = attention.write_cache
    ops.cpu_attention_with_kv_cache = attention.attention
    CustomOp.dispatch_forward = lambda op, *_, **__: op.forward_native
    BlockTable.compute_slot_mapping = map_slots
    # In 0.23 the draw for a CPU ignores the seeds unless every request has one.
    draw = topk_topp_sampler.TopKTopPSampler
    draw.forward_cpu = draw.forward_native
    # A subprocess would lack all this.
    registry._run_in_subprocess = lambda inspect: inspect()
    # The interpreter has no libdevice.
    gumbel.tldevice = SimpleNamespace(log1p=lambda x: tl.log(1 + x.to(tl.float64)).to(tl.float32))
    interpreter.suit(topk_topp_sampler, gumbel)


choose_the_cpu_platform()
replace_compiled_operators()

if __name__ == "__main__":
    from aphrodite.entrypoints.cli.main import main

    main()
