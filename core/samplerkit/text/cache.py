"""One cache for all tables, bounded by bytes, since a client can make a table of megabytes."""

import hashlib
import marshal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from cachetools import LRUCache, cached

from samplerkit.text.vocabulary import Tokens, Vocabulary

MOST_BYTES = 64 << 20
_OVERHEAD = 1024
_MOST_STRINGS_HASHED = 16

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class _KnownStrings:
    """A long list of strings, kept because comparing it is far quicker than making its digest."""

    strings: tuple[str, ...]
    digest: bytes
    nbytes: int


def _size(table: Any) -> int:
    return _OVERHEAD + sum(part.nbytes for part in (table if isinstance(table, tuple) else [table]))


tables: LRUCache[Any, Any] = LRUCache(MOST_BYTES, _size)
_lock = threading.Lock()


def cached_table(make: Function) -> Function:
    """For a function that returns an array, or a tuple of them."""
    return cast(Function, cached(tables, partial(_key, make), _lock)(make))


def is_cached(function: Any, *arguments: Any) -> bool:
    key = _key(function.__wrapped__, *arguments)
    with _lock:
        return tables.get(key) is not None


def _key(make: Any, first: Any, *rest: Any) -> tuple[Any, ...]:
    # A digest, because the arguments can be as large as the table.
    vocabulary, plain = first, rest
    if isinstance(first, Tokens):
        vocabulary, plain = first.vocabulary, (*first[1:], *rest)
    elif not isinstance(first, Vocabulary):
        vocabulary, plain = None, (first, *rest)
    short = [_digest_of_strings(it) if _is_many_strings(it) else it for it in plain]
    return make, vocabulary, _digest(short)


def _is_many_strings(value: Any) -> bool:
    return type(value) is tuple and len(value) > _MOST_STRINGS_HASHED and type(value[0]) is str


def _digest_of_strings(strings: tuple[str, ...]) -> bytes:
    key = len(strings), hash(strings[:: len(strings) // _MOST_STRINGS_HASHED])
    with _lock:
        known: _KnownStrings | None = tables.get(key)
    if known is not None and (known.strings is strings or known.strings == strings):
        # A request asks several times, and from now on needs no comparison.
        known.strings = strings
        return known.digest
    nbytes = sys.getsizeof(strings) + sum(map(sys.getsizeof, strings))
    known = _KnownStrings(strings, _digest(strings), nbytes)
    with _lock, suppress(ValueError):  # Larger than the cache.
        tables[key] = known
    return known.digest


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(marshal.dumps(value, 2)).digest()
