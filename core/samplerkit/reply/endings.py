"""What a server's front end needs to know of a reply's parts as it hands the reply out."""

from collections.abc import Sequence

from samplerkit.arrays import Ids
from samplerkit.reply.parts import Part, PartReader


class StopGate:
    """With `ensure_answer`, stop strings wait for the answer's first text."""

    def __init__(self, table: Ids, prompt: Sequence[int]) -> None:
        self._reader = PartReader(table, prompt)
        self._tokens: list[int] = []
        self._skipped = 0

    def skipped_after(self, new_tokens: Sequence[int]) -> int:
        """How many of the reply's first tokens are not to be searched for a stop string."""
        for token in new_tokens:
            self._tokens.append(token)
            self._reader.read(self._tokens, len(self._tokens))
            if self._reader.awaits_answer:
                self._skipped = len(self._tokens)
        return self._skipped


def thought_end(table: Ids, prompt: Sequence[int], tokens: Sequence[int], position: int) -> int:
    """Where the thought ended in which this position lies, or else the reply's length."""
    reader = PartReader(table, prompt)
    reader.read(tokens, len(tokens))
    return reader.span_at(position)[1]


def answer_start(table: Ids | None, prompt: Sequence[int], tokens: Sequence[int]) -> int:
    """The position of the first text that follows the reply's thoughts."""
    return 0 if table is None else StopGate(table, prompt).skipped_after(tokens)


def call_start(table: Ids, prompt: Sequence[int], tokens: Sequence[int]) -> int | None:
    """Where the marker begins of the tool call that the reply ends in, if it ends in one."""
    reader, start = PartReader(table, prompt), 0
    for position in range(len(tokens) + 1):
        part = reader.read(tokens, position)
        if part is not Part.TOOL_CALL and not reader.is_in_marker:
            start = position
    return start if part is Part.TOOL_CALL else None
