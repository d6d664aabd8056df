"""Tables on their way to another process."""

import pickle

import numpy as np

from samplerkit.text import parcels


def table(value, size=1000):
    return np.full(size, value, np.int32)


def carried(sender, receiver, *data):
    """What arrives, and the bytes that it took."""
    message = pickle.dumps(sender.strip([parcels.pack(it) for it in data]))
    arrived = pickle.loads(message)
    assert all([receiver.fill(parcel) for parcel in reversed(arrived)])  # noqa: C419
    return [parcels.unpack(parcel) for parcel in arrived], len(message)


def test_a_table_is_sent_once_and_held_once():
    sender, receiver = parcels.Sender(), parcels.Receiver()
    (first,), size = carried(sender, receiver, ["a", table(1)])
    (second,), later_size = carried(sender, receiver, {"b": table(1)})
    assert first[1] is second["b"]
    assert first[1].tolist() == [1] * 1000
    assert later_size < 400 < 4000 < size


def test_both_sides_forget_the_tables_that_were_longest_unused(monkeypatch):
    monkeypatch.setattr(parcels, "MOST_BYTES", 10_000)
    sender, receiver = parcels.Sender(), parcels.Receiver()
    was_sent = []
    for values in ([1], [2], [1], [3], [1], [2], [4, 5, 6, 2], [1]):
        arrived, size = carried(sender, receiver, *map(table, values))
        assert [it[0] for it in arrived] == values
        was_sent.append(size // 4000)
    assert was_sent == [1, 1, 0, 1, 0, 1, 3, 1]
    assert len(receiver._tables) == 2


def test_a_receiver_says_when_it_lacks_a_table():
    sender, parcel = parcels.Sender(), parcels.pack(table(1))
    sender.strip([parcel])
    assert not parcels.Receiver().fill(sender.strip([parcel])[0])
