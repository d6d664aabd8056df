"""The six rules, checked with one call. docs/testing.md has the examples."""

from samplerkit.testing.adapter import Job
from samplerkit.testing.engine import check_engine

__all__ = ["Job", "check_engine"]
