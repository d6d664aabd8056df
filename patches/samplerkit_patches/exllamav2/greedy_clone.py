"""`greedy_clone` copies DRY's fields one by one, gets one wrong and forgets another."""

from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.exllamav2 import SAMPLER


def keep_dry(wrapped: Any, settings: Any, args: Any, kwargs: Any) -> Any:
    clone = wrapped(*args, **kwargs)
    clone.dry_base, clone.dry_range = settings.dry_base, settings.dry_range
    return clone


def plan(module: ModuleType) -> list[Wrap]:
    settings = module.ExLlamaV2Sampler.Settings
    clone = settings(dry_base=1.5, dry_allowed_length=3, dry_range=64).greedy_clone()
    if (clone.dry_base, clone.dry_range) == (1.5, 64):
        raise AlreadyFixed("its greedy_clone keeps dry_base and dry_range")
    return [Wrap(settings, "greedy_clone", keep_dry)]


PATCH = Patch(
    name="exllamav2.greedy-clone",
    engine="exllamav2",
    symptom="Settings.greedy_clone sets dry_base to dry_allowed_length, and loses dry_range.",
    changes_output=True,
    versions=">=0.2.4",
    modules=(SAMPLER,),
    plan=plan,
)
