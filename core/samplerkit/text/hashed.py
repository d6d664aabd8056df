"""Searching many byte strings at once by their hashes.

All the work is in whole-array operations, during which numpy lets other threads run.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from samplerkit.arrays import Ids

# A string's hash is the sum of (byte + 1) * BASE ** (1 + the bytes after it), in 64 bits. So that
# of a + b is hash(a) * BASE ** len(b) + hash(b).
BASE = 0x5851F42D4C957F2D
_INVERSE = pow(BASE, -1, 1 << 64)


def powers(count: int, base: int = BASE) -> Ids:
    factors = np.full(count, base, np.uint64).view(np.int64)
    factors[:1] = 1
    return factors.cumprod()


def hash_of(data: bytes) -> int:
    return int(Strings([data]).hashes[0])


def spans(starts: Ids, counts: Ids) -> Ids:
    """From each start, that many numbers in a row."""
    numbers: Ids = np.arange(counts.sum()) + np.repeat(starts + counts - counts.cumsum(), counts)
    return numbers


def changes(ranked: Ids) -> NDArray[np.bool_]:
    """Whether each value is the first of a run of equal ones."""
    is_first = np.ones(len(ranked), bool)
    is_first[1:] = ranked[1:] != ranked[:-1]
    return is_first


class HashSet:
    def __init__(self, hashes: Ids) -> None:
        ranked = np.sort(hashes)
        self.hashes = ranked[changes(ranked)]
        bits = len(self.hashes).bit_length() + 4
        self._shift, self._filter = 64 - bits, np.zeros(1 << bits, bool)
        self._filter[self.hashes >> self._shift] = True

    def may_have(self, hashes: Ids) -> NDArray[np.bool_]:
        return self._filter.take(hashes >> self._shift)

    def has(self, hashes: Ids) -> NDArray[np.bool_]:
        found = self.may_have(hashes)
        likely = np.flatnonzero(found)
        wanted = hashes.take(likely)
        found[likely] = self.hashes.take(self.hashes.searchsorted(wanted), mode="clip") == wanted
        return found


class Strings:
    """They lie end to end. A *place* is before one of a string's bytes, or at its end."""

    def __init__(self, strings: Sequence[bytes]) -> None:
        self.lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        self.ends = np.cumsum(self.lengths + 1) - 1
        self.starts = self.ends - self.lengths
        self.owners = np.repeat(np.arange(len(strings), dtype=np.int32), self.lengths + 1)
        # The byte after each place, which is 0 at a string's end.
        self.data = data = np.frombuffer(b"\0".join([*strings, b""]), np.uint8)
        terms = (data + np.ones(1, np.int64)) * powers(len(data), _INVERSE)
        self._sums, self._powers = terms.cumsum() - terms, powers(len(data))
        self.hashes = self._hash(self.starts, self.ends)

    def before(self) -> Ids:
        """For each place, the hash of its string up to there."""
        return self._hash(self.starts[self.owners], np.arange(len(self.owners)))

    def after(self) -> Ids:
        """For each place, the hash of its string from there on."""
        return self._hash(np.arange(len(self.owners)), self.ends[self.owners])

    @cached_property
    def wholes(self) -> HashSet:
        return HashSet(self.hashes)

    @cached_property
    def beginnings(self) -> HashSet:
        return HashSet(self.before())

    def occurrences(self, needles: "Strings") -> Iterator[tuple[Ids, Ids]]:
        """The numbers of the strings that hold a needle, and its hash; for each length in turn."""
        starts, ends, length = np.arange(len(self.owners)), self.ends[self.owners], 0
        alive = starts < ends
        while alive.any():
            starts, ends, length = starts[alive], ends[alive], length + 1
            hashes = self._hash(starts, starts + length)
            found = needles.wholes.has(hashes)
            yield self.owners[starts[found]], hashes[found]
            alive = needles.beginnings.may_have(hashes) & (starts + length < ends)

    def _hash(self, starts: Ids, ends: Ids) -> Ids:
        hashes: Ids = (self._sums.take(ends) - self._sums.take(starts)) * self._powers.take(ends)
        return hashes
