"""One cache for all tables, bounded by bytes, since a client can make a table of megabytes."""

import hashlib
import marshal
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cachetools import LRUCache, cached

from samplerkit.text.vocabulary import Tokens, Vocabulary

MOST_BYTES = 64 << 20
_OVERHEAD = 1024

Function = TypeVar("Function", bound=Callable[..., Any])


def _size(table: Any) -> int:
    return _OVERHEAD + sum(part.nbytes for part in (table if isinstance(table, tuple) else [table]))


tables: LRUCache[Any, Any] = LRUCache(MOST_BYTES, _size)
_lock = threading.Lock()


def cached_table(make: Function) -> Function:
    """For a function that returns an array, or a tuple of them."""

    def key(first: Any, *rest: Any) -> tuple[Any, ...]:
        # A digest, because the arguments can be as large as the table.
        vocabulary, plain = first, rest
        if isinstance(first, Tokens):
            vocabulary, plain = first.vocabulary, (*first[1:], *rest)
        elif not isinstance(first, Vocabulary):
            vocabulary, plain = None, (first, *rest)
        return make, vocabulary, hashlib.blake2b(marshal.dumps(plain, 2)).digest()

    return cast(Function, cached(tables, key, _lock)(make))
