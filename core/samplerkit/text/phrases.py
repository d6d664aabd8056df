"""Banned phrases as one int32 array, which any kernel can read.

A kernel reads the reply backwards as *pieces*: the tokens' bodies (see `folded.py`), and between
them the *seams*, where a character is split over tokens. It hashes each ending of that text with
which a phrase might begin, and looks it up among the *entries*, which name the tokens to ban.

The header has these words. Those in the plural are where a part starts.

    LONGEST      no entry's text has more bytes
    DEPTH        the most pieces that SHORTER links together
    POWERS       BASE to the power of 0 to LONGEST, then a zero; in two words each
    TOKEN_PIECES the piece of each of TOKEN_COUNT tokens; two to a word if PACKED is 1
    PIECES       for each, PIECE_WIDTH words. Piece 0 stands for anything that ends a match
    SEAMS        the bytes of SEAM_COUNT seams, as sorted unsigned words; then the piece of each
    ENTRIES      for each of ENTRY_COUNT, by their hashes as signed numbers, ENTRY_WIDTH words
    BUCKETS      at (hash >> SHIFT) from here, its first entry; at the next word, its end
    BANS         BAN_COUNT tokens, or -1. The first ALWAYS hold a phrase by themselves
    SPARED       the first id that is not among them
"""

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.text.cache import cached_table, is_cached
from samplerkit.text.folded import NO_TEXT, FoldedVocabulary, as_word, folded, foldings
from samplerkit.text.hashed import BASE, HashSet, Strings, changes, powers
from samplerkit.text.vocabulary import Vocabulary

LONGEST, DEPTH, TOKEN_COUNT, PACKED, SEAM_COUNT, ENTRY_COUNT, SHIFT, BAN_COUNT = range(8)
ALWAYS, SPARED, POWERS, TOKEN_PIECES, PIECES, SEAMS, ENTRIES, BUCKETS, BANS, _HEADER = range(8, 18)

# Both start with a hash, low word first. A piece is all of a text if that lies within a phrase.
# Else it is the longest ending with which one begins, and has the LENGTH `CUT`. SHORTER is the
# piece for the next such ending, or 0.
LENGTH, SHORTER, OPENING, ENDING, PIECE_WIDTH = range(2, 7)
# An entry's tokens are those from FIRST to END among the bans.
FIRST, END, ENTRY_WIDTH = range(2, 5)
CUT = 1 << 16
# The most bytes, and so tokens, of one character.
LONGEST_CHARACTER = 4


def phrase_table(vocabulary: Vocabulary, phrases: tuple[str, ...], spared: tuple[int, ...]) -> Ids:
    """Special tokens are never banned, and neither are those in `spared`."""
    table = _compile(vocabulary, phrases)
    ordinary = {it for it in spared if 0 <= it < table[TOKEN_COUNT]}
    ordinary.difference_update(vocabulary.special_ids.tolist())
    return _sparing(vocabulary, phrases, sorted(ordinary)) if ordinary else table


def is_compiled(vocabulary: Vocabulary, phrases: tuple[str, ...]) -> bool:
    """Whether `phrase_table` would be quick."""
    return is_cached(_compile, vocabulary, phrases)


@cached_table
def _sparing(vocabulary: Vocabulary, phrases: tuple[str, ...], spared: list[int]) -> Ids:
    table = _compile(vocabulary, phrases).copy()
    bans = table[table[BANS] :]
    bans[np.isin(bans, spared)] = -1
    return table


@cached_table
def _compile(vocabulary: Vocabulary, given: tuple[str, ...]) -> Ids:
    tokens, texts = folded(vocabulary), [phrase.casefold() for phrase in given]
    phrases = _needed([text.encode() for text in texts])
    seams = _seams(set("".join(texts)))
    pieces, numbers, depth = _pieces(tokens, Strings([*seams.values()]), phrases)
    of_tokens, of_seams = np.split(numbers, [len(tokens.by_beginning)])
    entries, keys, bans, always = _entries(tokens, phrases)

    longest = int(phrases.lengths.max()) + LONGEST_CHARACTER
    packed = len(pieces) <= 1 << 16
    bits = max(len(keys).bit_length() - 2, 1)
    buckets = (keys >> 64 - bits).searchsorted(np.arange((1 << bits) + 1) - (1 << bits - 1))
    parts = [
        np.append(powers(longest + 1), 0).view(np.int32),
        np.append(of_tokens, [0] * (len(of_tokens) % 2)).astype(np.uint16).view(np.int32)
        if packed
        else of_tokens,
        pieces.ravel(),
        np.append(np.array([*seams], np.uint32).view(np.int32), of_seams),
        entries.ravel(),
        buckets,
        bans,
    ]
    sizes = [longest, depth, len(of_tokens), packed, len(seams), len(keys), 64 - bits, len(bans)]
    spared = int(np.bincount(bans, minlength=len(of_tokens) + 1).argmin())
    starts = np.cumsum([_HEADER, *map(len, parts[:-1])])
    starts[BUCKETS - POWERS] += 1 << bits - 1
    return np.concatenate([[*sizes, always, spared], starts, *parts], dtype=np.int32)


def _needed(texts: list[bytes]) -> Strings:
    """Without those that end in another. They ban nothing more, and would repeat a step's work."""
    texts = [*dict.fromkeys(texts)]
    strings = Strings(texts)
    is_phrase = strings.wholes.has(strings.after())
    is_phrase[strings.starts] = False
    needless = set(strings.owners[is_phrase].tolist())
    return Strings([text for number, text in enumerate(texts) if number not in needless])


def _seams(characters: set[str]) -> dict[int, bytes]:
    """The folded text of each split character that matters, and of each start of one."""
    texts = {it: it for it in characters if not it.isascii()}
    texts |= {it: text for it, text in foldings().items() if not characters.isdisjoint(text)}
    seams = {b"": b"", NO_TEXT: NO_TEXT}
    for character, text in texts.items():
        data = character.encode()
        seams |= {data[:cut]: data[:cut] for cut in range(1, len(data))} | {data: text.encode()}
    return dict(sorted((as_word(data), text) for data, text in seams.items()))


def _pieces(tokens: FoldedVocabulary, seams: Strings, phrases: Strings) -> tuple[Ids, Ids, int]:
    """The distinct pieces; the number of each token's, then each seam's; and the depth."""
    bodies, nothing = tokens.bodies, np.zeros(len(seams.lengths), np.int64)
    inside = [HashSet(found).hashes for _, found in phrases.occurrences(bodies)]
    is_inside = HashSet(np.concatenate([[0], *inside])).has(bodies.hashes)
    is_whole = np.append(is_inside, nothing == 0)
    starts = np.append(bodies.starts, seams.starts + len(bodies.owners))
    hashes = np.append(tokens.body_endings, seams.after())

    # Each text has at least one, since every phrase begins with the empty ending.
    is_piece = phrases.beginnings.has(hashes)
    is_piece[starts[is_whole]] = True
    places = np.flatnonzero(is_piece)
    hashes, firsts = hashes[places], places.searchsorted(starts)
    lengths, openings, endings = np.zeros((3, len(places)), np.int64)
    lengths[:] = CUT
    lengths[firsts[is_whole]] = np.append(bodies.lengths, seams.lengths)[is_whole]
    openings[firsts] = np.append(tokens.openings, nothing)
    endings[firsts] = np.append(tokens.endings, nothing)

    identities = hashes + (((lengths - CUT) * BASE + openings) * BASE + endings) * (BASE >> 1 | 1)
    order = identities.view(np.uint64).argsort()
    is_new = changes(identities[order])
    numbers, chosen = np.empty_like(order), order[is_new]
    numbers[order] = is_new.cumsum() - 1
    shorter = np.where(hashes[chosen] == 0, 0, numbers.take(chosen + 1, mode="clip"))
    pieces = _records(hashes[chosen], lengths[chosen], shorter, openings[chosen], endings[chosen])
    return pieces, numbers[firsts], int(np.diff(firsts, append=len(places)).max())


def _entries(tokens: FoldedVocabulary, phrases: Strings) -> tuple[Ids, Ids, Ids, int]:
    """The entries, their hashes, the bans, and how many of those hold always."""
    holds_one = np.zeros(len(tokens.by_beginning), bool)
    for holders, _ in tokens.bodies.occurrences(phrases):
        holds_one[holders] = True
    always = np.flatnonzero(holds_one)

    keys, first, end = tokens.completions(phrases)
    opened, closed = (np.bincount(it, minlength=len(holds_one) + 1) for it in (first, end))
    is_listed = ((opened - closed).cumsum()[:-1] > 0) & ~holds_one[tokens.by_beginning]
    places = len(always) + np.append(0, is_listed.cumsum())
    first, end = places[first], places[end]
    kept = np.flatnonzero(first < end)
    kept = kept[keys[kept].argsort()]
    bans: Ids = np.append(always, tokens.by_beginning[is_listed])
    return _records(keys[kept], first[kept], end[kept]), keys[kept], bans, len(always)


def _records(hashes: Ids, *columns: Ids) -> Ids:
    return np.column_stack([hashes, hashes >> 32, *columns]).astype(np.int32)
