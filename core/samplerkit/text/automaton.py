"""An Aho-Corasick automaton over the bytes of folded phrases, as one int32 array.

A state is a beginning of a phrase: the longest with which the text ends. States are numbered by
their length and then alphabetically, so a state's children are a run. It is built in whole-array
operations, during which numpy lets other threads run.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplerkit.arrays import Ids
from samplerkit.text.cache import cached_table
from samplerkit.text.folded import as_words
from samplerkit.text.folding import WORD_START, Match, fold_phrases
from samplerkit.text.hashed import spans

# A text is nearly always in one of the first states, so those have a step for every byte.
_DENSE_STATES = 256


class Automaton(NamedTuple):
    """Views of the array's parts, which Python indexes far quicker than it does numpy's arrays."""

    # At 256 * state + byte, the next state. For the first states only.
    steps: memoryview
    # For each state: its first child, which is also the end of the previous state's children;
    children: memoryview
    # the state of its longest ending;
    fallbacks: memoryview
    # the length of its longest ending that a phrase goes on from, without a first WORD_START;
    begun: memoryview
    # likewise, that of its longest ending that is a phrase;
    matched: memoryview
    # and its last byte.
    labels: memoryview

    @staticmethod
    def of(table: Ids) -> "Automaton":
        data, edges = table.data.cast("B"), table[: len(_FORMATS) + 1].tolist()
        parts = zip(edges, edges[1:], _FORMATS, strict=False)
        return Automaton(*(data[start:end].cast(kind) for start, end, kind in parts))


# Of the parts, in order. The array begins with the byte at which each starts, and its own size.
_FORMATS: tuple[Literal["i", "H", "B"], ...] = ("i", "i", "i", "H", "H", "B")


class _Trie(NamedTuple):
    parents: Ids
    labels: NDArray[np.uint8]
    lengths: Ids
    is_phrase: NDArray[np.bool_]


@cached_table
def automaton_table(phrases: tuple[str, ...], match: Match) -> Ids:
    trie = _trie(sorted(fold_phrases(phrases, match)))
    children = trie.parents.searchsorted(np.arange(len(trie.parents) + 1))
    fallbacks = _fallbacks(trie, children)
    arrays = [
        _steps(trie, children, fallbacks),
        children,
        fallbacks,
        trie.lengths[_longest_ending(fallbacks, np.diff(children) > 0)],
        trie.lengths[_longest_ending(fallbacks, trie.is_phrase)],
        trie.labels,
    ]
    parts = [as_words(it.astype(kind).tobytes()) for it, kind in zip(arrays, _FORMATS, strict=True)]
    edges = 4 * np.cumsum([len(parts) + 1, *map(len, parts)])
    return np.concatenate([edges, *parts], dtype=np.int32)


def _trie(texts: list[bytes]) -> _Trie:
    """Of sorted, distinct texts. Each adds the states that it does not share with the last."""
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    data, starts = np.frombuffer(b"".join(texts), np.uint8), sizes.cumsum() - sizes
    owners = np.repeat(np.arange(len(texts)), sizes)
    depths = np.arange(1, len(data) + 1) - starts[owners]

    last_sizes = np.append(0, sizes)[owners]
    differs = (depths > last_sizes) | (data != data[np.arange(len(data)) - last_sizes])
    differences = differs.cumsum()
    places = np.flatnonzero(differences > (differences - differs)[starts][owners])
    places = places[depths[places].astype(np.uint16).argsort(kind="stable")]

    owners, depths = owners[places], depths[places]
    # A parent is the last state, one byte shorter, that this text or an earlier one has added.
    order = depths * len(texts) + owners
    parents = order.searchsorted(order - len(texts), "right")
    lengths = depths - (data[starts] == ord(WORD_START))[owners]
    # State 0 is the empty text.
    return _Trie(
        np.insert(parents, 0, -1),
        np.insert(data[places], 0, 0),
        np.insert(lengths, 0, 0),
        np.insert(depths == sizes[owners], 0, False),
    )


def _fallbacks(trie: _Trie, children: Ids) -> Ids:
    """A state tries the endings of its parent in turn, for one that goes on with its label.

    None waits for the rest of its level, so there are at most two rounds for each byte of depth.
    """
    edges = trie.parents * 256 + trie.labels
    fallbacks = np.where(trie.parents <= 0, 0, -1)
    states = np.flatnonzero((trie.parents > 0) & (trie.parents < children[1]))
    tried = np.zeros_like(states)
    while len(states):
        wanted = tried * 256 + trie.labels[states]
        found = edges.searchsorted(wanted)
        found[edges.take(found, mode="clip") != wanted] = 0
        is_done = (found > 0) | (tried == 0)
        done, found = states[is_done], found[is_done]
        fallbacks[done] = found

        states, tried = states[~is_done], tried[~is_done]
        tried = np.where(fallbacks[tried] >= 0, fallbacks[tried], tried)
        counts = children[done + 1] - children[done]
        states = np.append(states, spans(children[done], counts))
        tried = np.append(tried, np.repeat(found, counts))
    return fallbacks


def _longest_ending(fallbacks: Ids, is_wanted: NDArray[np.bool_]) -> Ids:
    """For each state, the first wanted one among itself and its fallbacks; else 0."""
    found = np.where(is_wanted, np.arange(len(fallbacks)), fallbacks)
    while not np.array_equal(further := found[found], found):
        found = further
    return found


def _steps(trie: _Trie, children: Ids, fallbacks: Ids) -> Ids:
    steps = np.zeros((min(len(fallbacks), _DENSE_STATES), 256), np.int32)
    for state in range(len(steps)):
        own = np.arange(children[state], children[state + 1])
        steps[state] = steps[fallbacks[state]]
        steps[state, trie.labels[own]] = own
    return steps
