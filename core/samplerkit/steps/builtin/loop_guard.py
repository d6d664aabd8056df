"""The loop guard. It changes nothing until `samplerkit.loops` finds a reply in a loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from samplerkit.arrays import Ids
from samplerkit.errors import SettingsError
from samplerkit.loops import LOOP_TOKENS
from samplerkit.loops.guard import GuardRules
from samplerkit.steps import values
from samplerkit.steps.base import Setting, Step
from samplerkit.text.cache import cached_table
from samplerkit.text.token_set import LARGEST_VOCABULARY
from samplerkit.text.vocabulary import Tokens

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.backends.plain.rows import Rows

MESSAGE = "\n\nI am repeating myself, so I will answer now.\n"


class Guard(Step):
    """Its table is a `GuardRules`."""

    name = "loop_guard"
    place = 0
    switches = {"loop_guard": Setting(False, annotation=values.OnOffOrWatch)}
    tuning = {
        "loop_tokens": Setting(LOOP_TOKENS, minimum=16),
        # None stands for the engine's or the tokenizer's own marker.
        "thinking_start": Setting(None, annotation=values.Marker | None, in_table=True),
        "thinking_end": Setting(None, annotation=values.Marker | None, in_table=True),
        "loop_message": Setting(MESSAGE, annotation=values.Message, in_table=True),
    }
    example = {"loop_guard": True, "loop_tokens": 32}
    on_logits = False

    def check(self, settings: Any, has_tokenizer: bool) -> None:
        for name in ("thinking_start", "thinking_end"):
            if getattr(settings, name) and not has_tokenizer:
                raise SettingsError(f"{name} needs a tokenizer")

    def make_table(self, settings: Any, tokens: Tokens) -> Ids:
        return _table(tokens, *(getattr(settings, name) for name in self.fields))

    def apply(self, rows: Rows) -> Tensor:
        """It decides on the host, so `apply` or the engine's scheduler acts for it."""
        return rows.logits


@cached_table
def _table(
    tokens: Tokens,
    mode: bool | str,
    loop_tokens: int,
    start: str | None,
    end: str | None,
    text: str,
) -> Ids:
    starts = _marker(tokens, start, tokens.thinking_markers[0], "<think>")
    ends = _marker(tokens, end, tokens.thinking_markers[1], "</think>")
    if (start or end) and bool(starts) != bool(ends):
        raise SettingsError("one of thinking_start and thinking_end needs the other marker too")
    end_ids = tuple(token for token in tokens.end_ids if 0 <= token < LARGEST_VOCABULARY)
    closing: tuple[int, ...] = ()
    if starts and ends and tokens.vocabulary is not None:
        closing = (*tokens.vocabulary.encode_mid_line(text), *ends)
    # A tokenizer may have tokens that its model lacks, and an engine would look those up.
    if max(closing, default=0) >= tokens.vocab_size:
        raise SettingsError("loop_message or thinking_end has a token that the model lacks")
    # A closing with an end id in it would only end the request.
    if not closing or set(closing) & set(end_ids):
        starts = ends = closing = ()
    return GuardRules(mode == "watch", loop_tokens, starts, ends, closing, end_ids).table()


def _marker(tokens: Tokens, given: str | None, engines: tuple[int, ...], usual: str) -> Any:
    vocabulary = tokens.vocabulary
    if vocabulary is None or given == "":
        return ()
    if given is None:
        return engines or vocabulary.token_of(usual)
    return vocabulary.token_of(given) or tuple(vocabulary.encode_mid_line(given))


STEP = Guard()
