"""Choosing patches from outside the program, with SAMPLERKIT_PATCHES."""

import os
import sys

from samplerkit_patches.control import apply
from samplerkit_patches.patch import PatchError
from samplerkit_patches.selection import registry, select

VARIABLE = "SAMPLERKIT_PATCHES"
# For launchers that pass on only TensorRT-LLM's own variables, which begin with TLLM or TRTLLM.
WORKER_VARIABLE = "TLLM_SAMPLERKIT_PATCHES"


def requested() -> list[str]:
    """The variable's words. Empty if it is unset."""
    value = os.environ.get(VARIABLE) or os.environ.get(WORKER_VARIABLE, "")
    return value.replace(",", " ").split()


def is_chosen(name: str) -> bool:
    """Whether the variable turns this patch on. Raises `PatchError` if it has an unknown name."""
    return name in select(requested())


def apply_unless_chosen(engine: str) -> None:
    """For a plugin: its engine's patches, unless the variable begins with a choice of its own."""
    own = [engine] if any(patch.engine == engine for patch in registry().values()) else []
    words = requested()
    chosen = bool(words) and not words[0].startswith("-")
    apply("none", *([] if chosen else own), *words)


def start() -> None:
    """Called by samplerkit_patches.pth while Python starts, if the variable is set."""
    os.environ[WORKER_VARIABLE] = ",".join(requested())
    try:
        apply("none", *requested())
    except PatchError as error:
        # Python would print an exception from a .pth file and carry on without the patches.
        print(f"{VARIABLE}: {error}", file=sys.stderr, flush=True)
        os._exit(2)
