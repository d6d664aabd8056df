"""The six rules, checked with one call. docs/testing.md has the examples."""

from samplerkit.testing.adapter import Job
from samplerkit.testing.engine import check_engine
from samplerkit.testing.step import check_step

__all__ = ["Job", "check_engine", "check_step"]
