"""Compiles markers into the table of `parts.py`.

The automaton reads symbols. A marker that is one token, or a special token within a marker, is a
symbol by itself, so text that only looks like it is no marker. Any other token is the bytes of its
text, so a marker of several tokens is found however the tokens divide it.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.reply import parts
from samplerkit.reply.markers import TURN_STARTS, Call, Markers, Thought
from samplerkit.reply.parts import Part
from samplerkit.text.cache import cached_table
from samplerkit.text.vocabulary import Vocabulary

# A symbol is a byte, or _TOKEN plus an id, or one of these.
_OTHER_TEXT, _OTHER_SPECIAL, _TOKEN = 256, 257, 258
_BLANKS = frozenset(b" \t\n\r\v\f")

Symbols = tuple[int, ...]


class _Phase(Enum):
    BEFORE_ANSWER = auto()
    THOUGHT = auto()
    ANSWER = auto()
    TOOL_CALL = auto()


_UNANSWERED = (_Phase.BEFORE_ANSWER, _Phase.THOUGHT)
_PARTS = {_Phase.THOUGHT: Part.THOUGHT, _Phase.TOOL_CALL: Part.TOOL_CALL}


class _State(NamedTuple):
    phase: _Phase = _Phase.BEFORE_ANSWER
    in_prompt: bool = True
    # The latest symbols, as far as they may be the start of a marker.
    begun: Symbols = ()


class Spelling:
    """How one vocabulary writes the markers."""

    def __init__(self, vocabulary: Vocabulary, markers: Markers) -> None:
        self._vocabulary = vocabulary
        thought, call = markers
        texts = (*thought.starts, *thought.ends, *thought.answer_starts, thought.bridge)
        texts = tuple(filter(None, (*texts, *call.starts, *call.ends, *call.bare_starts)))
        specials = (
            token for token in vocabulary.special_ids.tolist() if token < len(vocabulary.texts)
        )
        # The tokens that are symbols by themselves, by their text.
        self.atoms = {text: ids[0] for text in texts if (ids := vocabulary.token_of(text))}
        spelt = "\0".join(text for text in texts if text not in self.atoms)
        for token in specials if spelt else ():
            if vocabulary.texts[token] and vocabulary.texts[token] in spelt:
                self.atoms[vocabulary.texts[token]] = token
        longest_first = sorted(self.atoms, key=len, reverse=True)
        self._atom = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def tokens(self, text: str) -> tuple[int, ...]:
        tokens: list[int] = []
        for piece in filter(None, self._atom.split(text)):
            is_atom = piece in self.atoms
            tokens += [self.atoms[piece]] if is_atom else self._vocabulary.encode_mid_line(piece)
        return tuple(tokens)

    def symbols(self, text: str) -> Symbols:
        symbols: list[int] = []
        for piece in self._atom.split(text):
            symbols += [_TOKEN + self.atoms[piece]] if piece in self.atoms else _bytes(piece)
        return tuple(symbols)

    def symbols_of(self, token: int) -> Symbols:
        is_atom = self.atoms.get(self._vocabulary.texts[token]) == token
        return (_TOKEN + token,) if is_atom else tuple(self._vocabulary.token_bytes[token])


spelling = lru_cache(maxsize=64)(Spelling)


class _Rules:
    """What each symbol does to each state."""

    def __init__(self, markers: Markers, spelt: Spelling, turn_starts: set[int]) -> None:
        self._markers, self._spelt = markers, spelt
        self._turn_starts = {_OTHER_SPECIAL, *(_TOKEN + token for token in turn_starts)}
        self._targets = {
            (phase, in_prompt): dict(self._markers_in(phase, in_prompt))
            for phase in _Phase
            for in_prompt in (True, False)
        }
        self._beginnings = {
            key: {marker[:length] for marker in targets for length in range(len(marker))} | {()}
            for key, targets in self._targets.items()
        }
        self.patterns = {marker for targets in self._targets.values() for marker in targets}

    def states(self) -> list[_State]:
        """The first is the one in which a turn of the prompt starts."""
        found = (_State(*key, begun) for key, each in self._beginnings.items() for begun in each)
        return sorted(found, key=lambda it: (not it.in_prompt, it.phase.value, it.begun))

    def follow(self, state: _State, symbol: int) -> tuple[_State, bool]:
        """The next state, and whether the symbol carries on a marker that had begun."""
        if state.in_prompt and symbol in self._turn_starts:
            state = _State()
        key, latest = (state.phase, state.in_prompt), (*state.begun, symbol)
        for start in range(len(latest)):
            if (phase := self._targets[key].get(latest[start:])) is not None:
                return _State(phase, state.in_prompt), start == 0 and bool(state.begun)
        start = next(at for at in range(len(latest) + 1) if latest[at:] in self._beginnings[key])
        is_text = any(it <= _OTHER_TEXT and it not in _BLANKS for it in latest[:start])
        # A prompt's text is the turn's heading, or an instruction.
        if is_text and state.phase is _Phase.BEFORE_ANSWER and not state.in_prompt:
            state = _State(_Phase.ANSWER, in_prompt=False)
            for later in latest[start:]:
                state, _ = self.follow(state, later)
            return state, False
        return state._replace(begun=latest[start:]), start == 0 and bool(state.begun)

    def after_prompt(self, state: _State) -> _State:
        phase = _Phase.BEFORE_ANSWER if state.phase is _Phase.ANSWER else state.phase
        is_begun = state.begun in self._beginnings[phase, False]
        return _State(phase, in_prompt=False, begun=state.begun if is_begun else ())

    def _markers_in(self, phase: _Phase, in_prompt: bool) -> Iterator[tuple[Symbols, _Phase]]:
        thought, call = self._markers
        moves = [(thought.answer_starts, _Phase.ANSWER)]
        if phase is _Phase.THOUGHT:
            moves.append((thought.ends, _Phase.BEFORE_ANSWER))
            if thought.is_ended_by_call and call.ends_a_thought:
                moves.append((call.starts, _Phase.TOOL_CALL))
        elif phase is _Phase.TOOL_CALL:
            moves.append((call.ends, _Phase.ANSWER))
        else:
            moves += [(thought.ends, phase), (call.starts + call.bare_starts, _Phase.TOOL_CALL)]
        may_open = phase is _Phase.BEFORE_ANSWER or (phase is _Phase.ANSWER and thought.reopens)
        if may_open or in_prompt:
            moves.append((thought.starts, _Phase.THOUGHT))
        for texts, target in moves:
            for text in texts:
                yield self._spelt.symbols(text), target
                if thought.comes_in_pieces and text in thought.starts + thought.ends:
                    yield tuple(_bytes(text)), target


def parts_table(vocabulary: Vocabulary, markers: Markers, end_ids: tuple[int, ...] = ()) -> Ids:
    """An end id begins a turn of the prompt, as a special token does."""
    ordinary = {token for token in end_ids if 0 <= token < len(vocabulary.texts)}
    ordinary -= {*vocabulary.special_ids.tolist(), *spelling(vocabulary, markers).atoms.values()}
    return _compile(vocabulary, (*markers.thought,), (*markers.call,), sorted(ordinary))


@cached_table
def _compile(
    vocabulary: Vocabulary, thought: tuple[Any, ...], call: tuple[Any, ...], ends: list[int]
) -> Ids:
    """The markers come as plain tuples, which the cache can hash."""
    markers = Markers(Thought(*thought), Call(*call))
    spelt = spelling(vocabulary, markers)
    turn_starts = {token for text in TURN_STARTS for token in vocabulary.token_of(text)}
    rules = _Rules(markers, spelt, turn_starts)
    states = rules.states()
    numbers = {state: number for number, state in enumerate(states)}

    @lru_cache(maxsize=None)  # noqa: UP033
    def moves_of(symbol: int) -> Ids:
        followed = (rules.follow(state, symbol) for state in states)
        return np.array([2 * numbers[state] + carries_on for state, carries_on in followed])

    def moves_through(symbols: Symbols) -> Ids:
        words = moves_of(symbols[0])
        for symbol in symbols[1:]:
            following = moves_of(symbol)[words >> 1]
            # White space may follow a marker in its last token.
            words = following & ~1 | words & (1 if symbol in _BLANKS else following) & 1
        return words

    # The moves of each class, and whether it begins a turn.
    classes: dict[tuple[bytes, bool], int] = {}

    def class_of(symbols: Symbols, begins_turn: bool = False) -> int:
        return classes.setdefault((moves_through(symbols).tobytes(), begins_turn), len(classes))

    of_tokens = np.full(len(vocabulary.texts), class_of((_OTHER_TEXT,)))
    of_tokens[_blank_tokens(vocabulary)] = class_of((ord("\v"),))
    for token in _tokens_that_touch(vocabulary, rules.patterns):
        of_tokens[token] = class_of(tuple(vocabulary.token_bytes[token]))
    specials = vocabulary.special_ids[vocabulary.special_ids < len(vocabulary.texts)].tolist()
    of_tokens[[*specials, *ends, *turn_starts]] = class_of((_OTHER_SPECIAL,), begins_turn=True)
    for token in spelt.atoms.values():
        of_tokens[token] = class_of((_TOKEN + token,), token in turn_starts)

    end_tokens = _end_tokens(spelt, markers)
    words = [
        (
            _PARTS.get(state.phase, Part.ANSWER),
            numbers[rules.after_prompt(state)],
            bool(state.begun),
            markers.thought.reopens or state.phase in _UNANSWERED,
            state.phase in _UNANSWERED,
            end_tokens.get(state.begun, end_tokens[()]) if state.phase is _Phase.THOUGHT else -1,
        )
        for state in states
    ]
    moves = np.stack([np.frombuffer(column, np.int64) for column, _ in classes], 1)
    arrays: list[Any] = [
        of_tokens,
        [begins_turn for _, begins_turn in classes],
        moves.ravel(),
        np.ravel(words),
    ]
    starts = np.cumsum([parts.HEADER_WIDTH, *map(len, arrays[:-1])])
    return np.concatenate([[len(of_tokens), len(classes)], starts, *arrays], dtype=np.int32)


def _end_tokens(spelt: Spelling, markers: Markers) -> dict[Symbols, int]:
    """By what has been written of the end marker: its next token."""
    found: dict[Symbols, int] = {}
    written: Symbols = ()
    for token in spelt.tokens(markers.thought.ends[0]) if markers.thought.ends else ():
        found[written] = token
        written += spelt.symbols_of(token)
    return found or {(): -1}


@cached_table
def _blank_tokens(vocabulary: Vocabulary) -> Ids:
    return np.flatnonzero([not text.strip() for text in vocabulary.texts])


def _tokens_that_touch(vocabulary: Vocabulary, patterns: set[Symbols]) -> list[int]:
    """Those that may hold a byte of a marker. All the others are only text or white space."""
    runs = {
        bytes(map(ord, run))
        for pattern in patterns
        for run in re.findall("[\0-\xff]+", "".join(chr(min(it, 256)) for it in pattern))
    }
    if not runs:
        return []
    starts = tuple({run[:cut] for run in runs for cut in range(1, len(run) + 1)})
    rests = tuple({run[cut:] for run in runs for cut in range(len(run))})
    joined, whole = b"\xff".join(runs), re.compile(b"|".join(map(re.escape, runs)))
    return [
        token
        for token, data in enumerate(vocabulary.token_bytes)
        if data
        and (
            data.endswith(starts) or data.startswith(rests) or data in joined or whole.search(data)
        )
    ]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
