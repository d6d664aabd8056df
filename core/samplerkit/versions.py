"""Engines' version numbers against the ranges that patches and faults give."""

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version


def within(version: object, versions: str) -> bool:
    """False only if the version is known to lie outside the range.

    Vendored copies have no number, and that of a build from a checkout says little.
    """
    try:
        parsed = Version(str(version))
    except InvalidVersion:
        return True
    return parsed.is_devrelease or SpecifierSet(versions).contains(parsed, prereleases=True)
