"""Repairs for inference engines' own sampler faults, applied when the engine is imported."""

from samplerkit_patches.changes import Replace, Wrap
from samplerkit_patches.control import Status, apply, revert, status
from samplerkit_patches.patch import AlreadyFixed, Patch, PatchError, PatchWarning, Unrecognised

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
    "revert",
    "status",
]
