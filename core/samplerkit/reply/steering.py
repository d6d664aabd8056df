"""Verdicts for a scheduler that can end a reply, but can write into it only through the logits.

Such a scheduler learns of a token when later ones have been drawn, or guessed by a draft model.
The budget's verdict is foreseen for each of those, so its closing begins at the exact token. The
guard's state is too large for that, so its closing begins a fixed number of tokens late.
"""

from collections.abc import Sequence

from samplerkit.reply.reply import NEVER
from samplerkit.reply.verdicts import End, Write
from samplerkit.reply.watch import Watch


class Steering:
    """`lag` is the most tokens that can be drawn before the engine heeds `forces_from`."""

    def __init__(self, watch: Watch, max_tokens: int, lag: int) -> None:
        self._watch, self._max_tokens, self._lag = watch, max_tokens, lag
        self._write: Write | None = None
        self._is_late = False

    @property
    def due(self) -> int:
        """It need not `follow` a shorter reply."""
        return self._watch.due if self._write is None else 0

    def follow(self, tokens: Sequence[int], is_last: bool) -> End | None:
        """`tokens` is all of the reply that is certain."""
        while True:
            if self._write is not None and self._is_awaited(self._write, tokens):
                return None
            self._write = None
            verdict = self._watch.look(tokens, is_last)
            if not isinstance(verdict, Write):
                return verdict if isinstance(verdict, End) else None
            self._write, self._is_late = verdict, False
            if not self._watch.budget_has_asked:
                self._postpone(verdict, verdict.at)

    @property
    def forces_from(self) -> int:
        """Once so many tokens are certain, `forced` has to be asked for each row."""
        if self._write is not None:
            return 0
        return NEVER if self._watch.budget is None else self._watch.budget.due - self._lag

    def forced(self, tokens: Sequence[int]) -> int | None:
        """The token that must follow these, of which the last may be uncertain."""
        budget = self._watch.budget
        write = self._write or (budget and budget.foresee(tokens))
        while isinstance(write, Write) and write.at <= len(tokens):
            came = tuple(tokens[write.at : write.at + len(write.tokens)])
            if came != write.tokens[: len(came)] or self._is_needless(write, tokens):
                break
            if len(came) < len(write.tokens):
                return write.tokens[len(came)]
            # The model may have opened another thought at once.
            write = budget and budget.foresee(tokens, write.at + len(came))
        return None

    def _is_awaited(self, write: Write, tokens: Sequence[int]) -> bool:
        """If the closing is not still to come, the watch is told what became of it."""
        if len(tokens) < write.at:
            return True
        came = tuple(tokens[write.at : write.at + len(write.tokens)])
        if self._is_needless(write, tokens):
            self._watch.skip_to(write.at)
        elif came == write.tokens:
            self._watch.written(write)
        elif came == write.tokens[: len(came)]:
            return True
        elif self._is_late:
            self._watch.not_written(write)
        else:
            # Another server may have drawn the reply's first token.
            return self._postpone(write, len(tokens))
        return False

    def _is_needless(self, write: Write, tokens: Sequence[int]) -> bool:
        """The model may have left its thought while a closing was postponed."""
        is_postponed = write is self._write and self._is_late
        return is_postponed and not self._watch.is_thinking(tokens, write.at)

    def _postpone(self, write: Write, position: int) -> bool:
        """Returns whether there is room for that."""
        late = write._replace(at=position + self._lag)
        if late.at + len(late.tokens) < self._max_tokens:
            self._write, self._is_late = late, True
        else:
            self._write = None
            self._watch.not_written(write)
        return self._write is not None
