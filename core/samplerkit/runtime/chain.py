"""One request's sampler chain."""

from __future__ import annotations

import json
import logging
import secrets
import warnings
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samplerkit.arrays import History, Ids
from samplerkit.backends.randomness import key_of, private_seed
from samplerkit.config.fields import every_setting
from samplerkit.errors import SettingsError, SettingsWarning, StepError
from samplerkit.runtime.guarding import ForcingGuard
from samplerkit.runtime.history import HistoryReader
from samplerkit.runtime.state import StepState
from samplerkit.settings import Settings
from samplerkit.steps import Step, ThresholdCut, active_steps
from samplerkit.steps.registry import registry
from samplerkit.text.cache import shared_table
from samplerkit.text.token_set import LARGEST_VOCABULARY
from samplerkit.text.vocabulary import Tokens, Vocabulary

logger = logging.getLogger("samplerkit")


class Chain:
    """The settings, tables, random key and state of one request.

    `prompt_length` is the number of prompt tokens in the history. `end_ids` are tokens that stop
    generation: like special tokens, DRY never penalises them and XTC never masks them.
    """

    # For each position of the prompt, whether it came as an embedding. None if none did.
    embedded: NDArray[np.bool_] | None = None
    # Off for an engine that asks `must_end`, and has a better way to end than an end token.
    forces_end = True
    # Set if another package's step has raised. The chain then only ends its request.
    error: StepError | None = None

    def __init__(
        self,
        settings: Settings | Mapping[str, Any],
        tokenizer: Any = None,
        prompt_length: int = 0,
        end_ids: Iterable[int] = (),
        *,
        vocab_size: int = LARGEST_VOCABULARY,
    ) -> None:
        self.settings = Settings.parse(settings)
        if tokenizer is None and self.settings.banned_strings:
            warnings.warn("banned_strings has no effect without a tokenizer", SettingsWarning, 2)
            self.settings = self.settings.model_copy(update={"banned_strings": ()})
        self.steps = active_steps(self.settings)
        # Reading a tokenizer takes a moment, which most steps can do without.
        tabled = [step for step in self.steps if type(step).make_table is not Step.make_table]
        reads_text = tokenizer is not None and any(step.table_reads_text for step in tabled)
        vocabulary = Vocabulary.of(tokenizer) if reads_text else None
        self.end_ids = tuple(sorted(set(map(int, end_ids))))
        if self.settings.loop_guard is True and not self.end_ids:
            if (eos := getattr(tokenizer, "eos_token_id", None)) is None:
                raise SettingsError("loop_guard needs an end token, and none is known")
            self.end_ids = (eos,)
        tokens = Tokens(vocabulary, self.end_ids, vocab_size)
        self.tables: dict[str, Ids] = {}
        for step in tabled:
            step.check(self.settings, has_tokenizer=tokenizer is not None)
            if (table := step.make_table(self.settings, tokens)) is not None:
                self.tables[step.name] = table
        seed = self.settings.seed
        self._start(private_seed() if seed is None else seed, prompt_length)

    def _start(self, seed: int, prompt_length: int) -> None:
        if prompt_length < 0:
            raise ValueError(f"prompt_length should not be negative; got {prompt_length}")
        # Identifies the request when it returns after preemption.
        self.id = secrets.token_hex(12)
        self.seed, self.key, self.prompt_length = seed, key_of(seed), int(prompt_length)
        cuts = (step for step in self.steps if isinstance(step, ThresholdCut))
        self.thresholds = {cut.name: cut.thresholds(self.settings) for cut in cuts}
        self.logit_steps = tuple(step for step in self.steps if step.on_logits)
        table = self.tables.get("loop_guard")
        self._guard = None if table is None else ForcingGuard(table, self.prompt_length)
        self.may_force = self._guard is not None or self.error is not None
        self.stateful = any(step.stateful for step in self.steps)
        self.reads_history = self.stateful or any(step.reads_history for step in self.steps)
        self.reader = HistoryReader()
        self.state = StepState()
        # Its record for a device, with the Triton kernels and without.
        self.records: dict[bool, Ids] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Steps go by name, since a copy must run the registered ones."""
        return vars(self) | {
            "steps": [it.name for it in self.steps],
            "logit_steps": (),
            "records": {},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        steps = tuple(registry().by_name[name] for name in state["steps"])
        vars(self).update(state, steps=steps, logit_steps=tuple(s for s in steps if s.on_logits))

    def fork(self, prompt_length: int | None = None, seed: int | None = None) -> Chain:
        """A chain for another request, with the same settings and tables; and key, by default."""
        chain = Chain.__new__(Chain)
        chain.settings, chain.tables, chain.end_ids = self.settings, self.tables, self.end_ids
        chain.steps = active_steps(self.settings)
        length = self.prompt_length if prompt_length is None else prompt_length
        chain._start(self.seed if seed is None else seed, length)
        return chain

    def fail(self, what: str, cause: Exception) -> None:
        self.error = StepError(f"{what} failed: {type(cause).__name__}: {cause}")
        logger.error("samplerkit ends a request, because %s", self.error, exc_info=cause)
        self.steps = self.logit_steps = ()
        self.records, self.may_force = {}, True

    def forced(self, history: History | None) -> tuple[int, ...] | None:
        """The tokens of which the next must be one, if the model is not free to choose."""
        if self.error is not None:
            return self.end_ids
        tokens = None if self._guard is None or history is None else self._guard.forced(history)
        return tokens if self.forces_end or not self._is_end(tokens) else None

    def must_end(self, history: History) -> bool:
        """Whether the loop guard ends the reply here. For an engine that has `forces_end` off."""
        return self._guard is not None and self._is_end(self._guard.forced(history))

    def _is_end(self, tokens: tuple[int, ...] | None) -> bool:
        return self._guard is not None and tokens == self._guard.rules.end_ids

    def looped(self, history: History) -> bool:
        """Whether the loop guard ended a reply. `history` is the prompt and all of that reply."""
        if self._guard is None:
            return False
        ids = HistoryReader().read(history)
        ends = np.flatnonzero(np.isin(ids[self.prompt_length :], self.end_ids))
        ids = ids[: self.prompt_length + ends[0]] if len(ends) else ids
        guard = ForcingGuard(self.tables["loop_guard"], self.prompt_length, quiet=True)
        return self._is_end(guard.forced(ids))

    def export(self) -> dict[str, Any]:
        """Plain data from which a process without the tokenizer can `restore` a fresh chain."""
        in_tables = {name for name, setting in every_setting().items() if setting.in_table}
        # A switch that is in its table has only to turn its step on, as the example's value does.
        switches = {
            name: step.example[name] for step in self.steps for name in in_tables & {*step.switches}
        }
        settings = self.settings.model_copy(update=switches) if switches else self.settings
        unsent = in_tables - switches.keys()
        return {
            "id": self.id,
            "settings": settings.model_dump_json(exclude=unsent, exclude_defaults=True),
            "tables": {name: table.tobytes() for name, table in self.tables.items()},
            "seed": str(self.seed),
            "prompt_length": self.prompt_length,
            "end_ids": [token for token in self.end_ids if 0 <= token < LARGEST_VOCABULARY],
            "embedded": (b"" if self.embedded is None else self.embedded.tobytes()),
        }

    @staticmethod
    def restore(data: Mapping[str, Any], copy: int = 0) -> Chain:
        """Each `copy` of a request, as for n > 1, has the next seed. This runs inside an engine's
        step, so where a step is missing or raises, the chain fails and nothing is raised.
        """
        chain = Chain.__new__(Chain)
        chain.tables = {name: shared_table(table) for name, table in data["tables"].items()}
        chain.end_ids = tuple(data["end_ids"])
        if data["embedded"]:
            chain.embedded = np.frombuffer(data["embedded"], bool).copy()
        seed = int(data["seed"]) + copy
        try:
            chain.settings, chain.steps = _shared_settings(data["settings"])
            chain._start(seed, data["prompt_length"])
        except Exception as error:
            chain.settings = Settings()
            chain.fail("setting up its steps in a worker", error)
            chain._start(seed, data["prompt_length"])
        chain.id = Chain.id_of(data, copy)
        return chain

    @staticmethod
    def id_of(data: Mapping[str, Any], copy: int = 0) -> str:
        return f"{data['id']}/{copy}"


@lru_cache(maxsize=128)
def _shared_settings(text: str) -> tuple[Settings, tuple[Step, ...]]:
    settings = Settings(**json.loads(text))
    return settings, active_steps(settings)
