"""Runs of tokens or symbols as hashes, and where each distinct value occurs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplerkit.arrays import Ids
from samplerkit.text.hashed import BASE, changes


class Occurrences(NamedTuple):
    """For each distinct value, in no order: its first and its last index."""

    first: Ids
    last: Ids


def gram_hashes(values: Ids, size: int) -> Ids:
    """Of each run of `size` values, which is a power of two."""
    hashes, length = _mixed(values.astype(np.int64)), 1
    while length < size:
        hashes = _mixed(hashes[:-length]) + hashes[length:]
        length *= 2
    return hashes


def occurrences(hashes: Ids) -> Occurrences:
    ranked, indices = _sorted(hashes)
    is_first = changes(ranked)
    return Occurrences(indices[is_first], np.append(indices[:-1][is_first[1:]], indices[-1:]))


def has_occurred(hashes: Ids, times: int) -> NDArray[np.bool_]:
    """Whether each has occurred at least so many times before."""
    ranked, indices = _sorted(hashes)
    found = np.zeros(len(hashes), bool)
    found[indices[times:][ranked[times:] == ranked[:-times]]] = True
    return found


def _sorted(hashes: Ids) -> tuple[Ids, Ids]:
    """With the index of each. Sorting both in one word is several times as fast as `argsort`."""
    bits = len(hashes).bit_length()
    words = hashes << bits | np.arange(len(hashes))
    words.sort()
    return words >> bits, words & ((1 << bits) - 1)


def _mixed(values: Ids) -> Ids:
    products = values * BASE
    return products ^ (products >> 32)
