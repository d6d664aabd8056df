"""Banned phrases as one int32 array, which any kernel can read.

A kernel reads the reply backwards as *pieces*: the tokens' bodies (see `folded.py`), and between
them the *seams*, where a character is split over tokens. It hashes each ending of that text with
which a phrase might begin, and looks it up among the *entries*, which name the tokens to ban.

The header has these words. Those in the plural are where a part starts.

    LONGEST      no entry's text has more bytes
    DEPTH        the most pieces that SHORTER links together
    POWERS       BASE to the power of 0 to LONGEST, then a zero; in two words each
    TOKEN_PIECES the piece of each of TOKEN_COUNT tokens, then that of any other id and of what
                 comes before the reply; two to a word if PACKED is 1
    PIECES       for each, PIECE_WIDTH words. Piece 0 is a text with which no match can go on
    SEAMS        the last seam in each of SEAM_COUNT ranges, as an unsigned word; then the piece
                 of each range. The first has only the empty seam, and the last has no end
    ENTRIES      for each of ENTRY_COUNT, by their hashes as signed numbers, ENTRY_WIDTH words
    BUCKETS      at (hash >> SHIFT) from here, its first entry; at the next word, its end
    BANS         BAN_COUNT tokens, or -1. The first ALWAYS are masked after any text
    SPARED       the first id that is not among them
"""

import numpy as np
from numpy.typing import NDArray

from samplerkit.arrays import Ids
from samplerkit.text.cache import cached_table, is_cached
from samplerkit.text.folded import LONGEST_CHARACTER, FoldedVocabulary, folded
from samplerkit.text.folding import NO_TEXT, WORD_END, WORD_START, Match, fold_phrases
from samplerkit.text.hashed import BASE, HashSet, Strings, changes, hash_of, powers
from samplerkit.text.seams import Seams
from samplerkit.text.vocabulary import Vocabulary

LONGEST, DEPTH, TOKEN_COUNT, PACKED, SEAM_COUNT, ENTRY_COUNT, SHIFT, BAN_COUNT = range(8)
ALWAYS, SPARED = range(8, 10)
POWERS, TOKEN_PIECES, PIECES, SEAMS, ENTRIES, BUCKETS, BANS, _HEADER = range(10, 18)

# Both start with a hash, low word first. A piece is all of a text if that lies within a phrase.
# Else it is the longest ending with which one begins, and has the LENGTH `CUT`. SHORTER is the
# piece for the next such ending, or 0.
LENGTH, SHORTER, OPENING, ENDING, PIECE_WIDTH = range(2, 7)
# An entry's tokens are those from FIRST to END among the bans.
FIRST, END, ENTRY_WIDTH = range(2, 5)
CUT = 1 << 16
# An ENDING has one of these bits if it has the first byte of its character.
FIRST_BYTE = 0x404040


def phrase_table(
    vocabulary: Vocabulary, phrases: tuple[str, ...], match: Match, spared: tuple[int, ...]
) -> Ids:
    """Special tokens are never banned, and neither are those in `spared`."""
    special = vocabulary.special_ids
    ids = np.array([it for it in spared if 0 <= it < len(vocabulary.texts)], np.int64)
    ordinary = ids[special.searchsorted(ids) == special.searchsorted(ids, "right")].tolist()
    if ordinary:
        return _sparing(vocabulary, phrases, match, ordinary)
    return _compile(vocabulary, phrases, match)


def is_compiled(vocabulary: Vocabulary, phrases: tuple[str, ...], match: Match) -> bool:
    """Whether `phrase_table` would be quick."""
    return is_cached(_compile, vocabulary, phrases, match)


@cached_table
def _sparing(
    vocabulary: Vocabulary, phrases: tuple[str, ...], match: Match, spared: list[int]
) -> Ids:
    table = _compile(vocabulary, phrases, match).copy()
    bans = table[table[BANS] :]
    bans[np.isin(bans, spared)] = -1
    return table


@cached_table
def _compile(vocabulary: Vocabulary, given: tuple[str, ...], match: Match) -> Ids:
    tokens, phrases = folded(vocabulary), _needed(fold_phrases(given, match))
    seams, token_count = Seams(tokens, given), len(tokens.by_beginning)
    pieces, numbers, depth = _pieces(tokens, Strings(seams.texts), phrases)
    # The first of the seams' texts is a break, which is also what any other id stands for.
    of_tokens = numbers[: token_count + 1]
    last_seams, of_seams = seams.ranges(numbers[token_count:])
    entries, keys, bans, always = _entries(tokens, phrases, _holders(tokens, phrases, match))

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
        np.append(last_seams.astype(np.uint32).view(np.int32), of_seams),
        entries.ravel(),
        buckets,
        bans,
    ]
    sizes = [longest, depth, token_count, packed, len(of_seams), len(keys), 64 - bits, len(bans)]
    spared = int(np.bincount(bans, minlength=token_count + 1).argmin())
    starts = np.cumsum([_HEADER, *map(len, parts[:-1])])
    starts[BUCKETS - POWERS] += 1 << bits - 1
    header = [*sizes, always, spared, *starts]
    return np.concatenate([header, *parts], dtype=np.int32)


def _needed(texts: list[bytes]) -> Strings:
    """Without those that end in another. They ban nothing more, and would repeat a step's work."""
    strings = Strings(texts)
    is_phrase = strings.wholes.has(strings.after())
    is_phrase[strings.starts] = False
    needless = set(strings.owners[is_phrase].tolist())
    return Strings([text for number, text in enumerate(texts) if number not in needless])


def _pieces(tokens: FoldedVocabulary, seams: Strings, phrases: Strings) -> tuple[Ids, Ids, int]:
    """The distinct pieces; the number of each token's, then each seam's; and the depth."""
    bodies, nothing = tokens.bodies, np.zeros(len(seams.lengths), np.int64)
    inside = [HashSet(found).hashes for _, found in phrases.occurrences(bodies)]
    is_inside = HashSet(np.concatenate([[0], *inside])).has(bodies.hashes)
    is_whole = np.append(is_inside, np.ones(len(seams.lengths), bool))
    is_whole[len(is_inside) + seams.owners[seams.data == ord(NO_TEXT)]] = False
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


def _holders(tokens: FoldedVocabulary, phrases: Strings, match: Match) -> NDArray[np.bool_]:
    """Whether each token holds a match, if a word ends with it."""
    holds_one = np.zeros(len(tokens.by_beginning), bool)
    for holders, _ in tokens.bodies.occurrences(phrases):
        holds_one[holders] = True
    if match == "word":
        is_phrase = phrases.wholes.has(tokens.body_endings * BASE + hash_of(WORD_END))
        holds_one[tokens.bodies.owners[is_phrase]] = True
    return holds_one


def _entries(
    tokens: FoldedVocabulary, phrases: Strings, holds_one: NDArray[np.bool_]
) -> tuple[Ids, Ids, Ids, int]:
    """The entries, their hashes, the bans, and how many of those hold always."""
    keys, first, end = tokens.completions(phrases)
    ranked, word_start = tokens.by_beginning, hash_of(WORD_START)

    def in_runs(chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        opened, closed = (np.bincount(it[chosen], minlength=len(ranked) + 1) for it in (first, end))
        return (opened - closed).cumsum()[:-1] > 0

    is_always = holds_one[ranked] | in_runs(keys == 0)
    always = np.sort(ranked[is_always])
    # Each phrase may have a run for the start of a word. As one entry they cost a step far less.
    starting = ranked[in_runs(keys == word_start) & ~is_always]
    is_begun = (keys != 0) & (keys != word_start)
    is_listed = in_runs(is_begun) & ~is_always
    bans: Ids = np.concatenate([always, starting, ranked[is_listed]])

    places = len(always) + len(starting) + np.append(0, is_listed.cumsum())
    keys = np.append(keys[is_begun], word_start)
    first = np.append(places[first[is_begun]], len(always))
    end = np.append(places[end[is_begun]], len(always) + len(starting))
    kept = np.flatnonzero(first < end)
    kept = kept[keys[kept].argsort()]
    return _records(keys[kept], first[kept], end[kept]), keys[kept], bans, len(always)


def _records(hashes: Ids, *columns: Ids) -> Ids:
    return np.column_stack([hashes, hashes >> 32, *columns]).astype(np.int32)
