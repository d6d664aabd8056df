"""One request's sampler chain."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.errors import SettingsError
from samplerkit.history import HistoryReader
from samplerkit.randomness import key_of, private_seed
from samplerkit.settings import Settings
from samplerkit.steps import active_steps
from samplerkit.token_rules import DEFAULT_BREAKERS, NO_RULES, compile_rules
from samplerkit.trail import Trail
from samplerkit.vocabulary import Vocabulary


class Chain:
    """The settings, tables, random key and state of one request.

    `prompt_length` is the number of prompt tokens in the history. `end_ids` are tokens that stop
    generation: like special tokens, DRY never penalises them and XTC never masks them.
    """

    def __init__(
        self,
        settings: Settings | Mapping[str, Any],
        tokenizer: Any = None,
        prompt_length: int = 0,
        end_ids: Iterable[int] = (),
    ) -> None:
        settings = Settings.parse(settings)
        seed = private_seed() if settings.seed is None else settings.seed
        self._start(settings, _rules(settings, tokenizer, end_ids), seed, prompt_length)

    def _start(self, settings: Settings, rules: Ids, seed: int, prompt_length: int) -> None:
        if prompt_length < 0:
            raise ValueError(f"prompt_length should not be negative; got {prompt_length}")
        self.settings = settings
        self.steps = active_steps(settings)
        self.rules = rules
        self.seed = seed
        self.key = key_of(seed)
        self.prompt_length = int(prompt_length)
        self.stateful = any(step.stateful for step in self.steps)
        self.reads_history = self.stateful or any(step.reads_history for step in self.steps)
        self.reader = HistoryReader()
        self.trail = Trail()
        self.records: dict[bool, Ids] = {}

    def fork(self, prompt_length: int | None = None) -> Chain:
        """A chain for another request, with the same settings, tables and key."""
        chain = Chain.__new__(Chain)
        length = self.prompt_length if prompt_length is None else prompt_length
        chain._start(self.settings, self.rules, self.seed, length)
        return chain

    def export(self) -> dict[str, Any]:
        """Plain data from which a process without the tokenizer can `restore` a fresh chain."""
        in_the_rules = {"dry_sequence_breakers", "dry_breaker_ids"}
        return {
            "settings": self.settings.model_dump_json(exclude=in_the_rules, exclude_defaults=True),
            "rules": self.rules.tobytes(),
            "seed": str(self.seed),
            "prompt_length": self.prompt_length,
        }

    @staticmethod
    def restore(data: Mapping[str, Any], seed_offset: int = 0) -> Chain:
        chain = Chain.__new__(Chain)
        settings, rules = _shared_settings(data["settings"]), _shared_rules(data["rules"])
        chain._start(settings, rules, int(data["seed"]) + seed_offset, data["prompt_length"])
        return chain


def _rules(settings: Settings, tokenizer: Any, end_ids: Iterable[int]) -> Ids:
    if not (settings.dry_multiplier or settings.xtc_probability):
        return NO_RULES
    strings, ids = settings.dry_sequence_breakers, settings.dry_breaker_ids
    if not settings.dry_multiplier:
        strings, ids = (), ()
    if tokenizer is None and strings:
        raise SettingsError("dry_sequence_breakers needs a tokenizer; or use dry_breaker_ids")
    vocabulary = None if tokenizer is None else Vocabulary.of(tokenizer)
    strings = DEFAULT_BREAKERS if strings is None else strings
    return compile_rules(vocabulary, strings, ids, tuple(sorted(map(int, end_ids))))


@lru_cache(maxsize=128)
def _shared_settings(text: str) -> Settings:
    return Settings(**json.loads(text))


@lru_cache(maxsize=128)
def _shared_rules(data: bytes) -> Ids:
    """Requests with equal rules get one array, which a device then holds once."""
    return np.frombuffer(data, np.int32).copy()
