"""Banned strings where an engine can take tokens back: hold what may be one, and retry if it is."""

from collections.abc import Sequence
from typing import NamedTuple

from samplerkit.arrays import Ids
from samplerkit.reply.parts import PartReader, move
from samplerkit.reply.reply import Reply
from samplerkit.reply.verdicts import GO_ON, Event, TakeBack, Verdict
from samplerkit.text.matcher import PhraseMatcher

# The most tokens that are banned at one place.
MOST_RETRIES = 32
# The most tokens that are held back only because a rewind could make them the start of a match.
MOST_HELD = 64
# What a rewind costs an engine that keeps its cache, in tokens that it reads again.
CACHED_COST = 16
# All of a reply's rewinds may cost as much as reading its prompt, or else this many tokens; and
# for each token that it has delivered, so many more.
LEAST_ALLOWANCE, ALLOWANCE_PER_TOKEN = 4096, 2


class RewindRules(NamedTuple):
    matcher: tuple[Ids, ...]
    # The markers and end ids, which no ban touches.
    exempt_ids: tuple[int, ...]
    # The table of `parts.py`, for a model with a marker of several tokens.
    spelt_markers: Ids | None


class Rewinder:
    """`rereads` says that after a rewind the engine reads all of the request's tokens again."""

    def __init__(self, rules: RewindRules, reply: Reply, rereads: bool) -> None:
        self._reply, self._rereads = reply, rereads
        self._matcher, self._exempt = PhraseMatcher(*rules.matcher), frozenset(rules.exempt_ids)
        # No rewind goes back further than this, so these tokens may be delivered.
        self.released = 0
        # For each length of the reply: how far back rewinds from there could go, one after another.
        self._reach = [0]
        self._banned: dict[int, tuple[int, ...]] = {}
        self._spent = 0
        self._markers = None if rules.spelt_markers is None else rules.spelt_markers.data
        if rules.spelt_markers is not None:
            # For each length of the reply, the state of `parts.py`.
            self._states = [PartReader(rules.spelt_markers, reply.prompt).state]

    def look(self, tokens: Sequence[int], is_last: bool) -> Verdict:
        matcher = self._matcher
        for position in range(len(self._reach) - 1, len(tokens)):
            token, length = tokens[position], position + 1
            if self._carries_on_a_marker(token) or token in self._exempt:
                matcher.skip()
            else:
                matcher.read(token)
            self._reach.append(self._reach[length - matcher.begun] if matcher.begun else length)
            ends = is_last and length == len(tokens)
            if back := matcher.matched_at_end() if ends else matcher.matched:
                return self._take_back(max(length - back, self.released), tokens)
            safe = length if ends else max(self._reach[-1], length - matcher.begun - MOST_HELD)
            self.released = max(self.released, safe)
        return GO_ON

    def written(self, at: int, tokens: Sequence[int]) -> None:
        self._rewind(at)
        for token in tokens:
            self._carries_on_a_marker(token)
            self._matcher.skip()
            self._reach.append(len(self._reach))
        self.released = at + len(tokens)

    def _take_back(self, at: int, tokens: Sequence[int]) -> TakeBack:
        reply, banned = self._reply, self._banned.get(at, ())
        self._spent += len(reply.prompt) + at if self._rereads else CACHED_COST
        allowance = max(len(reply.prompt), LEAST_ALLOWANCE) + ALLOWANCE_PER_TOKEN * self.released
        # A banned token comes again only where the engine allows no other.
        if tokens[at] in banned or len(banned) == MOST_RETRIES or self._spent > allowance:
            reply.events.append(Event("fallback", "banned_strings", at))
            return TakeBack(at, (), masks=True)
        reply.events.append(Event("rewind", "banned_strings", at))
        banned = (*banned, tokens[at])
        self._rewind(at)
        self._banned[at] = banned
        return TakeBack(at, banned)

    def _rewind(self, length: int) -> None:
        self._matcher.rewind(length)
        del self._reach[length + 1 :]
        if self._markers is not None:
            del self._states[length + 1 :]
        self._banned = {at: it for at, it in self._banned.items() if self.released <= at < length}

    def _carries_on_a_marker(self, token: int) -> bool:
        if self._markers is None:
            return False
        state, carries_on = move(self._markers, self._states[-1], token)
        self._states.append(state)
        return carries_on
