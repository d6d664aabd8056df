"""What is fixed when a request is admitted. Any number of replies can share it."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from samplerkit.arrays import Ids
from samplerkit.config.fields import every_setting
from samplerkit.reply import settings as reply_settings
from samplerkit.reply.markers import Markers
from samplerkit.reply.rules import Abilities, table_of, watch_rules
from samplerkit.reply.watch import WatchRules
from samplerkit.settings import Settings
from samplerkit.steps import Step, ThresholdCut, active_steps
from samplerkit.steps.registry import registry
from samplerkit.text import parcels
from samplerkit.text.vocabulary import Tokens

# A worker reads each recipe once for all the requests that share it.
_MOST_RESTORED = 32


class Sampler:
    """The steps that run in one part of a reply, with their settings and tables."""

    def __init__(self, settings: Settings, tables: Mapping[str, Ids]) -> None:
        self.settings, self.tables = settings, tables
        self.steps = active_steps(settings)
        cuts = (step for step in self.steps if isinstance(step, ThresholdCut))
        self.thresholds = {cut.name: cut.thresholds(settings) for cut in cuts}
        self.stateful = any(step.stateful for step in self.steps)
        self.reads_history = self.stateful or any(step.reads_history for step in self.steps)

    @staticmethod
    def of(settings: Settings, tokens: Tokens) -> Sampler:
        tables = {}
        for step in active_steps(settings):
            step.check(settings, has_tokenizer=tokens.vocabulary is not None)
            if (table := step.make_table(settings, tokens)) is not None:
                tables[step.name] = table
        return Sampler(settings, tables)

    def plain_data(self) -> tuple[str, Mapping[str, Ids]]:
        """Without what only the tables or the watchers need."""
        in_tables = {name for name, setting in every_setting().items() if setting.in_table}
        # A switch that is in its table has only to turn its step on, as the example's value does.
        switches = {
            name: step.example[name] for step in self.steps for name in in_tables & {*step.switches}
        }
        unsent = {*in_tables, *reply_settings.SETTINGS} - switches.keys()
        settings = self.settings.model_copy(update=switches)
        return settings.model_dump_json(exclude=unsent, exclude_defaults=True), self.tables

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy must run the registered steps, and not copies of them."""
        return Sampler, (self.settings, self.tables)


@dataclass(frozen=True, eq=False)
class Recipe:
    # One for each `Part`; or one alone, if the parts do not differ.
    samplers: tuple[Sampler, ...]
    end_ids: tuple[int, ...] = ()
    # The table of `reply/parts.py`, if a step of sampling has to know the part.
    parts: Ids | None = None
    # With `ensure_answer`: the end ids whose probability goes to a thought's end marker.
    answer_ends: Ids | None = None
    # For the watchers, where they act through the logits.
    watch: WatchRules | None = None

    @staticmethod
    def of(
        settings: Settings, tokens: Tokens, markers: Markers, has_grammar: bool = False
    ) -> Recipe:
        samplers = tuple(Sampler.of(part, tokens) for part in settings.by_part())
        answer_ends = None
        if settings.ensure_answer:
            ends = [token for token in tokens.end_ids if token not in tokens.marker_ids]
            answer_ends = np.array([it for it in ends if 0 <= it < tokens.vocab_size], np.int32)
        needs_part = len(samplers) > 1 or settings.ensure_answer
        return Recipe(
            samplers,
            tokens.end_ids,
            table_of(tokens, markers) if needs_part else None,
            answer_ends,
            watch_rules(settings, tokens, markers, has_grammar, Abilities()),
        )

    @property
    def steps(self) -> list[Step]:
        """Those that run in any part."""
        return [*dict.fromkeys(step for sampler in self.samplers for step in sampler.steps)]

    @cached_property
    def has_history_step(self) -> bool:
        return any(step.reads_history for step in self.steps)

    @property
    def is_idle(self) -> bool:
        return not self.steps and self.parts is None and self.watch is None

    @cached_property
    def without_masking(self) -> Recipe:
        """The same but for the step `banned_strings`."""
        samplers = tuple(
            Sampler(
                sampler.settings.model_copy(update={"banned_strings": ()}),
                {name: table for name, table in sampler.tables.items() if name != "banned_strings"},
            )
            for sampler in self.samplers
        )
        return replace(self, samplers=samplers)

    @cached_property
    def parcel(self) -> parcels.Parcel:
        samplers = [sampler.plain_data() for sampler in self.samplers]
        return parcels.pack([samplers, self.end_ids, self.parts, self.answer_ends, self.watch])

    @staticmethod
    @cached(LRUCache(_MOST_RESTORED), lambda it: (it["text"], registry()), threading.Lock())
    def restore(parcel: Mapping[str, Any]) -> Recipe:
        samplers, end_ids, parts, answer_ends, watch = parcels.unpack(parcel)
        restored = (Sampler(Settings(**json.loads(text)), tables) for text, tables in samplers)
        return Recipe(tuple(restored), end_ids, parts, answer_ends, watch and WatchRules.of(watch))

    @staticmethod
    def end_ids_in(parcel: Mapping[str, Any]) -> tuple[int, ...]:
        """Of a parcel that cannot be restored, whose request still has to end."""
        return tuple(json.loads(parcel["text"])[1])
