"""Data with tables in it, as plain data for another process.

A table goes by its digest. So a process holds equal tables once, and a `Sender` can leave out
those that its `Receiver` has.
"""

import hashlib
import json
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from samplerkit.arrays import Ids

# {"text": JSON as bytes, "tables": {digest: bytes}}. Between a `Sender` and its `Receiver`, a
# table may be None, and "forget" lists the digests that will not be referred to again.
Parcel: TypeAlias = dict[str, Any]

MOST_BYTES = 64 << 20

_lock = threading.RLock()
# By the array's id, for as long as it lives.
_packed: dict[int, tuple[str, bytes]] = {}
_unpacked: "weakref.WeakValueDictionary[str, Ids]" = weakref.WeakValueDictionary()


def pack(data: Any) -> Parcel:
    """`data` is what JSON can hold, and int32 arrays that are never written to."""
    tables = {}

    def refer(table: Ids) -> dict[str, str]:
        digest, tables[digest] = _digest_and_bytes(table)
        return {"table": digest}

    return {"text": json.dumps(data, default=refer).encode(), "tables": tables}


def unpack(parcel: Mapping[str, Any]) -> Any:
    """Lists come back as tuples."""

    def restored(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(restored, value))
        if isinstance(value, dict) and value.keys() == {"table"}:
            return _table(value["table"], parcel["tables"][value["table"]])
        if isinstance(value, dict):
            return {name: restored(item) for name, item in value.items()}
        return value

    return restored(json.loads(parcel["text"]))


def _digest_and_bytes(table: Ids) -> tuple[str, bytes]:
    if (known := _packed.get(id(table))) is None:
        data = table.astype(np.int32, copy=False).tobytes()
        known = _packed[id(table)] = hashlib.sha256(data).hexdigest(), data
        weakref.finalize(table, _packed.pop, id(table), None)
    return known


def _table(digest: str, data: bytes) -> Ids:
    with _lock:
        if (table := _unpacked.get(digest)) is None:
            table = _unpacked[digest] = np.frombuffer(data, np.int32).copy()
    return table


class Sender:
    """For one receiver, which must get all that this has stripped, and in the same order."""

    def __init__(self) -> None:
        # The size of each table that the receiver has, the longest unused first.
        self._sent: dict[str, int] = {}
        self._bytes = 0

    def strip(self, parcels: Sequence[Parcel]) -> list[Parcel]:
        """Copies without the tables that were sent before. These may arrive in any order."""
        stripped = [{**it, "tables": self._unsent(it["tables"]), "forget": []} for it in parcels]
        used = {it: len(data) for parcel in parcels for it, data in parcel["tables"].items()}
        for digest, size in used.items():
            self._bytes += size - self._sent.pop(digest, 0)
            self._sent[digest] = size
        while used and self._bytes > MOST_BYTES and (oldest := next(iter(self._sent))) not in used:
            self._bytes -= self._sent.pop(oldest)
            stripped[0]["forget"].append(oldest)
        return stripped

    def _unsent(self, tables: Mapping[str, bytes]) -> dict[str, bytes | None]:
        return {digest: None if digest in self._sent else data for digest, data in tables.items()}


class Receiver:
    def __init__(self) -> None:
        self._tables: dict[str, bytes] = {}

    def fill(self, parcel: Parcel) -> bool:
        """Put the tables back, in place. False if one of them never came."""
        if "forget" not in parcel:
            return True
        for digest in parcel.pop("forget"):
            self._tables.pop(digest, None)
        parcel["tables"] = {
            digest: self._tables.get(digest)
            if data is None
            else self._tables.setdefault(digest, data)
            for digest, data in parcel["tables"].items()
        }
        return None not in parcel["tables"].values()
