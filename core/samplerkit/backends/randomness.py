"""Random numbers as a function of (seed, position), alike on every device, rank and retry."""

import hashlib
import secrets
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

Words = TypeVar("Words", int, "Tensor")

_WORD = 0xFFFFFFFF
# MurmurHash3's finalising multipliers.
MULTIPLIERS = (0x85EBCA6B, 0xC2B2AE35)


def private_seed() -> int:
    """Not from the global generators, whose sequence belongs to the engine."""
    return secrets.randbits(62)


def key_of(seed: int) -> tuple[int, int]:
    """Two 31-bit words. Hashing keeps our draws apart from the engine's under the same seed."""
    digest = hashlib.blake2b(b"%d" % seed, digest_size=8, person=b"samplerkit").digest()
    return int.from_bytes(digest[:4], "little") >> 1, int.from_bytes(digest[4:], "little") >> 1


def draw_seed(*numbers: int) -> int:
    """The seed of one draw, from the request's seed, the position and any retry's number."""
    digest = hashlib.blake2b(repr(numbers).encode(), digest_size=8, person=b"draw").digest()
    return int.from_bytes(digest, "little") >> 1


def uniform_bits(low: Words, high: Words, position: Words) -> Words:
    """24 random bits, from ints or from int64 tensors. numba compiles it too."""
    word = position
    for key in (low, high):
        word = word ^ key
        word = (word ^ (word >> 16)) * MULTIPLIERS[0] & _WORD
        word = (word ^ (word >> 13)) * MULTIPLIERS[1] & _WORD
        word = word ^ (word >> 16)
    return word >> 8
