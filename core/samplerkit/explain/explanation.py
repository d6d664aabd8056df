"""What each step did to the next token's candidates, as facts for `report` to lay out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from samplerkit.reply.markers import models_markers
from samplerkit.reply.parts import Part, PartReader
from samplerkit.reply.rules import table_of
from samplerkit.reply.settings import ENSURE_ANSWER, MARKERS
from samplerkit.runtime.apply import apply
from samplerkit.runtime.chain import Chain
from samplerkit.runtime.fitting import markers_of, tokens_of
from samplerkit.runtime.trace import dry_matches, trace
from samplerkit.settings import Settings
from samplerkit.steps.base import Feature
from samplerkit.text.folding import fold
from samplerkit.text.matcher import PhraseMatcher, matcher_tables
from samplerkit.text.token_set import LARGEST_VOCABULARY
from samplerkit.text.vocabulary import Vocabulary

PARTIAL = "\ufffd"  # What part of a character decodes to.
LONGEST_CHARACTER = 4  # Tokens.


@dataclass(frozen=True)
class Stage:
    step: Feature
    before: torch.Tensor
    after: torch.Tensor

    @cached_property
    def removed(self) -> torch.Tensor:
        return self.before.isfinite() & ~self.after.isfinite()


@dataclass(frozen=True)
class Match:
    """DRY lowered `token` by `penalty`, since it followed `history[start:end]` before."""

    token: int
    penalty: float
    start: int
    end: int


class Explanation:
    def __init__(
        self,
        logits: torch.Tensor,
        history: list[int],
        settings: Settings,
        tokenizer: Any,
        end_ids: list[int],
    ):
        # What a reply would be refused for is refused here too.
        Chain(settings, tokenizer, end_ids=end_ids, max_tokens=1)
        self.history, self.tokenizer = history, tokenizer
        # None for a model without markers.
        self.part = _part_after(history, settings, tokenizer, end_ids)
        by_part = settings.by_part()
        self.settings = settings = by_part[self.part or 0] if len(by_part) > 1 else by_part[0]
        # Without a seed XTC may or may not fire, and there is only something to show if it does.
        self.forces_xtc = settings.seed is None and 0 < settings.xtc_probability < 1
        if self.forces_xtc:
            settings = settings.model_copy(update={"xtc_probability": 1.0})

        def chain_with(*names: str, prompt_length: int) -> Chain:
            fields = settings.model_dump(include={*names, *MARKERS})
            return Chain(fields, tokenizer, prompt_length, end_ids)

        # Banned strings are never looked for in a prompt, which would leave little to show.
        bans = chain_with("banned_strings", "banned_strings_match", prompt_length=0)
        others = settings.model_copy(update={"banned_strings": (), "parts_optional": True})
        self._chain = Chain(others, tokenizer, prompt_length=len(history), end_ids=end_ids)
        rows, features = [logits], list[Feature]()
        if settings.ensure_answer and self.part is Part.THOUGHT:
            ensuring = chain_with("ensure_answer", prompt_length=len(history))
            rows.append(apply(logits[None], [history], [ensuring])[0].float().cpu())
            features.append(ENSURE_ANSWER)
        for chain in (bans, self._chain):
            rows += [row for _, row in trace(rows[-1], history, chain)]
            features += chain.steps
        self.stages = list(map(Stage, features, rows, rows[1:]))
        # The model's first, then after each step.
        self.probabilities = [row.double().softmax(0) for row in rows]
        self.live = [row.isfinite() for row in rows]

    def text_of(self, token: int) -> str:
        """Empty for a row that only pads the vocabulary, and for part of a character."""
        texts = Vocabulary.of(self.tokenizer).texts
        return texts[token] if token < len(texts) and PARTIAL not in texts[token] else ""

    def text_between(self, start: int, end: int) -> str:
        """Decoded after its neighbours, which keeps a leading space and a split character."""
        lead = max(start - LONGEST_CHARACTER, 0)
        before, whole = (self.tokenizer.decode(self.history[lead:at]) for at in (start, end))
        return str(whole[len(before.rstrip(PARTIAL)) :])

    def candidates(self, count: int) -> list[int]:
        """The model's likeliest tokens and the chain's, by turns, in the model's order."""
        first, last = self.probabilities[0], self.probabilities[-1]
        count = min(count, len(first))
        pairs = zip(
            last.topk(count).indices.tolist(), first.topk(count).indices.tolist(), strict=True
        )
        tokens = [t for kept, top in pairs for t in ([kept, top] if self.live[-1][kept] else [top])]
        return sorted(list(dict.fromkeys(tokens))[:count], key=lambda token: -first[token])

    def removed_by(self, token: int) -> str | None:
        return next((stage.step.name for stage in self.stages if stage.removed[token]), None)

    def completed_by(self, token: int) -> str | None:
        """The banned string that this token would complete."""
        vocabulary, ids = Vocabulary.of(self.tokenizer), [*self.history, token]
        text = fold(self.tokenizer.decode(ids))
        for phrase in self.settings.banned_strings:
            if fold(phrase) in text:
                match = self.settings.banned_strings_match
                matcher = PhraseMatcher(*matcher_tables(vocabulary, (phrase,), match))
                for each in ids:
                    matcher.read(each)
                if matcher.matched_at_end():
                    return str(phrase)
        return None

    def matches(self) -> list[Match]:
        """DRY's penalties on tokens that were still live, the likeliest token first."""
        stage = next((stage for stage in self.stages if stage.step.name == "dry"), None)
        if stage is None:
            return []
        found = dry_matches(self.history, self._chain, len(stage.before))
        matches = [
            Match(token, float(stage.before[token] - stage.after[token]), end - length, end)
            for token, (length, end) in found.items()
            if stage.before[token].isfinite()
        ]
        return sorted(matches, key=lambda match: -stage.before[match.token])


def _part_after(
    prompt: list[int], settings: Settings, tokenizer: Any, end_ids: list[int]
) -> Part | None:
    vocabulary = Vocabulary.of(tokenizer)
    markers = markers_of(settings, vocabulary, models_markers(vocabulary))
    table = table_of(tokens_of(vocabulary, markers, end_ids, LARGEST_VOCABULARY), markers)
    return None if table is None else PartReader(table, prompt).read((), 0)
