import os
from types import ModuleType
from typing import Any

from samplerkit_patches import Patch, Wrap, status
from samplerkit_patches.environment import WORKER_VARIABLE, requested


class Export:
    """Names this process's patches in a variable that workers inherit and read as they start."""

    def do(self) -> None:
        self._words = requested()
        self._previous = os.environ.get(WORKER_VARIABLE)

    def undo(self) -> None:
        if self._previous is None:
            os.environ.pop(WORKER_VARIABLE, None)
        else:
            os.environ[WORKER_VARIABLE] = self._previous

    def start_pool(self, wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        ours = {name: now for name, now in status().items() if name.startswith("trtllm.")}
        off = [f"-{name}" for name, now in ours.items() if now.state == "off"]
        # It stays set, because the pool spawns its processes only when it is first used.
        os.environ[WORKER_VARIABLE] = ",".join([*self._words, "trtllm", *off])
        return wrapped(*args, **kwargs)


def plan(module: ModuleType) -> list[Export | Wrap]:
    export = Export()
    return [export, Wrap(module.MpiPoolSession, "_start_mpi_pool", export.start_pool)]


PATCH = Patch(
    name="trtllm.workers",
    engine="trtllm",
    symptom="Patches applied in a program do not reach the MPI workers that run its model.",
    changes_output=False,
    versions=">=1.0.0rc0",
    modules=("tensorrt_llm.llmapi.mpi_session",),
    plan=plan,
)
