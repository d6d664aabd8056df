"""samplerkit's samplers in ExLlamaV2."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from samplerkit import Settings

__all__ = ["attach", "looped"]

Target = TypeVar("Target")


def attach(target: Target, settings: Settings | Mapping[str, Any]) -> Target:
    """Sample a job, or all that a generator starts from now on, with `settings`.

    A job's settings replace its generator's, and `{}` stands for none. Returns `target`.
    """
    # This package is loaded to describe the engine too, and that must not import it.
    from samplerkit_exllamav2 import generators

    generators.attach(target, settings)
    return target


def looped(target: Any) -> bool:
    """Whether the loop guard ended this job, or the last call of one of the older generators."""
    from samplerkit_exllamav2 import generators

    return generators.looped(target)
