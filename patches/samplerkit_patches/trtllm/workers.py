"""Applies this process's patches in the engine's MPI workers, and asks each what became of them.

A variable cannot do it: mpi4py sets a pool's `env` after the worker's Python has started, and
Open MPI 4 gives workers the environment as it was when MPI started.
"""

import logging
import os
import platform
from collections.abc import Callable
from concurrent.futures import Future
from importlib import import_module
from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Status, Wrap, apply, revert, status
from samplerkit_patches.control import amend, record_workers
from samplerkit_patches.environment import VARIABLE
from samplerkit_patches.trtllm import executor

NAME = "trtllm.workers"

logger = logging.getLogger("samplerkit_patches")

Report = tuple[str, dict[str, Status]]  # The worker's host and process id, and its patches.


def _own_patches() -> dict[str, Status]:
    return {name: now for name, now in status().items() if name.startswith("trtllm.")}


def initialize_worker(off: list[str], initializer: Callable[..., Any] | None, args: Any) -> None:
    words = ["trtllm", *(f"-{name}" for name in off)]
    # Unpickling samplerkit's processor applies patches too, and must come to the same choice.
    os.environ[VARIABLE] = ",".join(words)
    revert("none", *off)  # The worker has imported the main script, which may have applied them.
    apply(*words)
    if initializer is not None:
        initializer(*args)


def report() -> Report:
    """In a worker. Whether the patches fit is known only once the executor has been imported."""
    import_module(executor.MODULE)
    import_module(executor.WORKER_MODULES[-1])
    return f"{platform.node()}:{os.getpid()}", _own_patches()


class Reports:
    """Collects the workers' answers as they come, so that starting a pool never waits."""

    def __init__(self, expected: int = 0) -> None:
        self._expected = expected
        self._workers: dict[str, dict[str, Status]] = {}

    def do(self) -> None:
        record_workers([])
        amend(NAME, Status("waiting", "no worker has reported"))

    def undo(self) -> None:
        record_workers([])

    def receive(self, answer: "Future[Report]") -> None:
        try:
            worker, patches = answer.result()
        except Exception as error:
            self._complain(f"a worker did not report: {type(error).__name__}: {error}")
            return
        self._workers[worker] = patches
        record_workers(list(self._workers.values()))
        count = f"{len(self._workers)} of {self._expected} workers have reported"
        misfits = [
            f"{name} was not applied in the worker {worker}: {now.reason}"
            for worker, patches in self._workers.items()
            for name, now in patches.items()
            if now.state == "unrecognised"
        ]
        if misfits:
            self._complain("; ".join(misfits))
        elif len(self._workers) == self._expected:
            amend(NAME, Status("applied", count))
        elif status()[NAME].state == "waiting":
            amend(NAME, Status("waiting", count))

    def _complain(self, reason: str) -> None:
        amend(NAME, Status("unrecognised", reason))
        logger.warning("TensorRT-LLM's workers may be unpatched: %s", reason)


def start_pool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    def start(
        max_workers: int | None = None, initializer: Any = None, initargs: Any = (), **options: Any
    ) -> Any:
        off = [name for name, now in _own_patches().items() if now.state == "off"]
        pool = wrapped(max_workers, initialize_worker, (off, initializer, initargs), **options)
        reports = Reports(max_workers or 1)
        reports.do()
        # A new pool gives its first tasks to its workers in turn.
        for _ in range(max_workers or 1):
            pool.submit(report).add_done_callback(reports.receive)
        return pool

    return start(*args, **kwargs)


def plan(session: ModuleType) -> list[Reports | Wrap]:
    if not session.ENABLE_MULTI_DEVICE:
        raise AlreadyFixed("this build starts no MPI workers")
    return [Wrap(session, "MPIPoolExecutor", start_pool), Reports()]


PATCH = Patch(
    name=NAME,
    engine="trtllm",
    symptom="Patches applied in a program do not reach the MPI workers that run its model.",
    changes_output=False,
    versions=executor.VERSIONS,
    modules=("tensorrt_llm.llmapi.mpi_session",),
    plan=plan,
)
