"""What `samplerkit doctor` says about vLLM and Aphrodite."""

import os
from typing import Any

from samplerkit.hooks import Engine, Fault, hookimpl
from samplerkit_patches import Patch
from samplerkit_vllm import SUPPORTED
from samplerkit_vllm.aphrodite import samplers_patch


def _left_out(variable: str) -> str | None:
    is_listed = "samplerkit" in os.environ.get(variable, "samplerkit").split(",")
    return None if is_listed else f'{variable} is set and leaves out "samplerkit".'


def _obstacle_in_vllm(version: str | None) -> str | None:
    from samplerkit.engine import within

    if not within(version, SUPPORTED):
        return "It needs vLLM 0.31 or later."
    from samplerkit_vllm.engine import VLLM

    return _left_out("VLLM_PLUGINS") or _misfits(VLLM)


def _obstacle_in_aphrodite(_: str | None) -> str | None:
    from samplerkit_vllm.aphrodite.engine import APHRODITE

    return _left_out("APHRODITE_PLUGINS") or _misfits(APHRODITE)


def _misfits(engine: Any) -> str | None:
    from samplerkit_vllm.hooks import wiring_of

    found = wiring_of(engine).misfits_in_source()
    return (
        " ".join(
            f"In this release {reason}, which is needed for {'; '.join(hook.needed_for)}."
            for hook, reason in found
        )
        or None
    )


@hookimpl
def samplerkit_engines() -> list[Engine]:
    vllm = Engine(
        name="vllm",
        module="vllm",
        distributions=("vllm",),
        enable="Install samplerkit in vLLM's environment and restart it. It needs no flag.",
        tested="The real engine on a CPU: 0.36.0, and 0.32.0 under both model runners.",
        faults=(
            Fault(
                symptom="DRY, XTC and other samplers' fields are accepted and ignored.",
                cover="the plugin",
            ),
            Fault(
                symptom="With speculative decoding, Model Runner V1 skips logits processors.",
                cover="The plugin refuses the request. Other processors stay without effect.",
                versions="<0.34",
            ),
        ),
        obstacle=_obstacle_in_vllm,
    )
    aphrodite = Engine(
        name="aphrodite",
        module="aphrodite",
        distributions=("aphrodite-engine",),
        enable="Installing samplerkit is enough. The engine's own fields keep their names.",
        tested="The real engine on a CPU: 0.23.0 and 0.24.1, under both model runners.",
        faults=(
            Fault(
                symptom="Chat requests drop DRY, XTC and the engine's other sampler fields.",
                cover="the plugin",
                versions=">=0.24",
            ),
        ),
        obstacle=_obstacle_in_aphrodite,
    )
    return [vllm, aphrodite]


@hookimpl
def samplerkit_patches() -> list[Patch]:
    return [samplers_patch.PATCH]
