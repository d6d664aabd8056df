"""One request: its `Recipe`, what tells it from others with that recipe, and its `Progress`."""

from __future__ import annotations

import copy
import logging
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samplerkit.arrays import History, Ids
from samplerkit.backends.randomness import key_of, private_seed
from samplerkit.errors import SettingsError, StepError
from samplerkit.reply.markers import Markers, models_markers
from samplerkit.reply.parts import Part
from samplerkit.reply.rules import without_markers
from samplerkit.reply.verdicts import LOOPED, End, TakeBack, Write
from samplerkit.runtime.fitting import leave_out, markers_of, tokens_of, vocabulary_for
from samplerkit.runtime.forcing import ForcingWatch
from samplerkit.runtime.history import HistoryReader
from samplerkit.runtime.progress import Progress
from samplerkit.runtime.recipe import Recipe, Sampler
from samplerkit.runtime.state import StepState
from samplerkit.settings import Settings
from samplerkit.text.token_set import LARGEST_VOCABULARY

logger = logging.getLogger("samplerkit")


class Chain:
    """`prompt_length` is the number of prompt tokens in the history. `end_ids` are tokens that stop
    generation: like special tokens, DRY never penalises them and XTC never masks them.
    `max_tokens` is the most that the reply can have, which `answer_tokens` needs to know.
    """

    # For each position of the prompt, whether it came as an embedding. None if none did.
    embedded: NDArray[np.bool_] | None = None
    # After a rewind: a length of the history, and then the tokens that are banned there.
    retry: Ids | None = None
    # Off for an engine that asks `must_end`, and has a better way to end than an end token.
    forces_end = True
    # Of a chain `without_masking`: the recipe for when the retries have run out.
    _masking: Recipe

    def __init__(
        self,
        settings: Settings | Mapping[str, Any],
        tokenizer: Any = None,
        prompt_length: int = 0,
        end_ids: Iterable[int] = (),
        *,
        vocab_size: int = LARGEST_VOCABULARY,
        max_tokens: int | None = None,
    ) -> None:
        settings = Settings.parse(settings)
        vocabulary = vocabulary_for(settings, tokenizer)
        models = Markers() if vocabulary is None else models_markers(vocabulary)
        markers = markers_of(settings, vocabulary, models)
        faults = without_markers(settings, markers)
        if settings.answer_tokens and max_tokens is None:
            faults.setdefault("answer_tokens", "needs the chain's max_tokens")
        settings = leave_out(settings, faults, () if settings.parts_optional else faults)
        if settings.loop_guard is True and settings.loop_finish == "error":
            raise SettingsError('loop_finish "error" needs a server; ask `looped` instead')
        ends = needed_end_ids(settings, tokenizer, end_ids)
        recipe = Recipe.of(settings, tokens_of(vocabulary, markers, ends, vocab_size), markers)
        self._start(recipe, settings.seed, prompt_length, max_tokens)

    @staticmethod
    def of(
        recipe: Recipe, seed: int | None, prompt_length: int, max_tokens: int | None = None
    ) -> Chain:
        chain = Chain.__new__(Chain)
        chain._start(recipe, seed, prompt_length, max_tokens)
        return chain

    def _start(
        self, recipe: Recipe, seed: int | None, prompt_length: int, max_tokens: int | None
    ) -> None:
        if prompt_length < 0:
            raise ValueError(f"prompt_length should not be negative; got {prompt_length}")
        self.recipe, self.prompt_length, self.max_tokens = recipe, int(prompt_length), max_tokens
        # Identifies the request when it returns after preemption.
        self.id = secrets.token_hex(12)
        self.seed = private_seed() if seed is None else seed
        self.key = key_of(self.seed)
        self.progress = Progress(self._new_watch())
        self._use(recipe.samplers[0])
        self._in_parts: dict[Part, Chain] = {}

    def _use(self, sampler: Sampler) -> None:
        """As attributes, since steps read them at every token."""
        self.sampler, self.settings, self.steps = sampler, sampler.settings, sampler.steps
        self.tables, self.thresholds = sampler.tables, sampler.thresholds
        self.stateful, self.reads_history = sampler.stateful, sampler.reads_history
        # On a device, `apply` keeps a batch's table here, for as long as its chains' stamps stay.
        self.stamp = object()
        self.last_table: Any = None

    def _new_watch(self, logs: bool = True) -> ForcingWatch | None:
        if self.recipe.watch is None:
            return None
        lengths = self.prompt_length, self.max_tokens
        return ForcingWatch(self.recipe.watch, self.end_ids, *lengths, logs)

    @property
    def end_ids(self) -> tuple[int, ...]:
        return self.recipe.end_ids

    @property
    def error(self) -> StepError | None:
        return self.progress.error

    @property
    def state(self) -> StepState:
        return self.progress.state

    @property
    def reader(self) -> HistoryReader:
        return self.progress.reader

    @property
    def acts_before_steps(self) -> bool:
        return not (
            self.recipe.parts is None
            and self.retry is None
            and self.progress.watch is None
            and self.progress.error is None
        )

    def in_part(self, part: Part) -> Chain:
        """The same request, with the steps of that part. A chain itself has the answer's."""
        if part is Part.ANSWER or len(self.recipe.samplers) == 1:
            return self
        if part not in self._in_parts:
            other = self._in_parts[part] = copy.copy(self)
            # With this chain's, the copy would refer to itself and outlive the request.
            other._in_parts = {}
            other._use(self.recipe.samplers[part])
        return self._in_parts[part]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"steps": (), "last_table": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._use(self.sampler)

    def fork(self, prompt_length: int | None = None, seed: int | None = None) -> Chain:
        """A chain for another request with the same recipe; and key, by default."""
        length = self.prompt_length if prompt_length is None else prompt_length
        return Chain.of(self.recipe, self.seed if seed is None else seed, length, self.max_tokens)

    def without_masking(self) -> Chain:
        """For an engine that takes banned strings back: a like chain that does not mask them."""
        chain = Chain.of(
            self.recipe.without_masking, self.seed, self.prompt_length, self.max_tokens
        )
        chain._masking = self.recipe
        return chain

    def take_back(self, verdict: TakeBack) -> None:
        """For a chain `without_masking`: draw again as the verdict says."""
        if verdict.masks:
            self.recipe, self.retry, self._in_parts = self._masking, None, {}
            self._use(self.recipe.samplers[0])
        else:
            self.retry = np.array([self.prompt_length + verdict.at, *verdict.banned], np.int32)

    def fail(self, what: str, cause: Exception) -> None:
        self.progress.error = StepError(f"{what} failed: {type(cause).__name__}: {cause}")
        logger.error("samplerkit ends a request, because %s", self.error, exc_info=cause)
        self.recipe = Recipe((Sampler(Settings(), {}),), self.end_ids)
        self._use(self.recipe.samplers[0])

    def forced(self, history: History | None) -> tuple[int, ...] | None:
        """The tokens of which the next must be one, if the model is not free to choose."""
        progress = self.progress
        if progress.error is not None:
            return self.end_ids
        if progress.watch is None or history is None:
            return None
        verdict = progress.watch.verdict(history)
        if isinstance(verdict, Write):
            return verdict.tokens[:1]
        return self.end_ids if isinstance(verdict, End) and self.forces_end else None

    def must_end(self, history: History) -> End | None:
        """Whether a watcher ends the reply here. For an engine that has `forces_end` off."""
        verdict = self.progress.watch and self.progress.watch.verdict(history)
        return verdict if isinstance(verdict, End) else None

    def looped(self, history: History) -> bool:
        """Whether the loop guard ended a reply. `history` is the prompt and all of that reply."""
        if (watch := self._new_watch(logs=False)) is None:
            return False
        ids = HistoryReader().read(history)
        ends = np.flatnonzero(np.isin(ids[self.prompt_length :], self.end_ids))
        verdict = watch.verdict(ids[: self.prompt_length + ends[0]] if len(ends) else ids)
        return isinstance(verdict, End) and verdict.cause == LOOPED

    def export(self) -> dict[str, Any]:
        """Plain data from which a process without the tokenizer can `restore` a fresh chain."""
        return self.recipe.parcel | {
            "id": self.id,
            "seed": str(self.seed),
            "prompt_length": self.prompt_length,
            "max_tokens": self.max_tokens,
            "embedded": b"" if self.embedded is None else self.embedded.tobytes(),
            "retry": [] if self.retry is None else self.retry.tolist(),
        }

    @staticmethod
    def restore(data: Mapping[str, Any], copy: int = 0) -> Chain:
        """Each `copy` of a request, as for n > 1, has the next seed. This runs inside an engine's
        step, so where a step is missing or raises, the chain fails and nothing is raised.
        """
        request = int(data["seed"]) + copy, data["prompt_length"], data["max_tokens"]
        try:
            chain = Chain.of(Recipe.restore(data), *request)
        except Exception as error:
            chain = Chain.of(Recipe((Sampler(Settings(), {}),), Recipe.end_ids_in(data)), *request)
            chain.fail("setting up its steps in a worker", error)
        chain.id = f"{data['id']}/{copy}"
        if data["embedded"]:
            chain.embedded = np.frombuffer(data["embedded"], bool).copy()
        if data["retry"]:
            chain.retry = np.array(data["retry"], np.int32)
        return chain


def needed_end_ids(settings: Settings, tokenizer: Any, end_ids: Iterable[int]) -> list[int]:
    """The guard and `ensure_answer` cannot work without one, and so take the tokenizer's."""
    ends = list(end_ids)
    for name in ("loop_guard", "ensure_answer"):
        if getattr(settings, name) is True and not ends:
            if (eos := getattr(tokenizer, "eos_token_id", None)) is None:
                raise SettingsError(f"{name} needs an end token, and none is known")
            ends = [eos]
    return ends
