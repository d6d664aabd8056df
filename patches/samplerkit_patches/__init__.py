"""Repairs for inference engines' own sampler faults, applied when the engine is imported."""

from samplerkit_patches.changes import Replace, Wrap
from samplerkit_patches.control import Status, apply, is_applied, revert, status
from samplerkit_patches.environment import apply_unless_chosen, is_chosen
from samplerkit_patches.patch import AlreadyFixed, Patch, PatchError, PatchWarning, Unrecognised
from samplerkit_patches.structure import expect, expect_parameters, expect_source, source_of

__all__ = [
    "AlreadyFixed",
    "Patch",
    "PatchError",
    "PatchWarning",
    "Replace",
    "Status",
    "Unrecognised",
    "Wrap",
    "apply",
    "apply_unless_chosen",
    "expect",
    "expect_parameters",
    "expect_source",
    "is_applied",
    "is_chosen",
    "revert",
    "source_of",
    "status",
]
