"""The six rules, for the author of a step."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from string import ascii_lowercase
from typing import Any

import torch
from torch import Tensor

from samplerkit.backends.plain.rows import Rows
from samplerkit.engine import Capabilities, admit
from samplerkit.errors import SettingsError, SettingsWarning
from samplerkit.runtime.apply import apply
from samplerkit.runtime.batched.chains import make_batch
from samplerkit.runtime.chain import Chain
from samplerkit.settings import Settings
from samplerkit.steps import Step
from samplerkit.steps.registry import registered
from samplerkit.testing import following, waiting
from samplerkit.testing.variants import variants
from samplerkit.text.vocabulary import Vocabulary

_ROWS, _VOCAB_SIZE = 8, 50
_LETTERS = Vocabulary(ascii_lowercase, (), lambda _: [])


def check_step(step: Step, settings: Mapping[str, Any] | None = None) -> None:
    """Raises an AssertionError that names each rule which the step breaks.

    `settings` take the place of its `example`. The step need not be installed.
    """
    with nullcontext() if step.is_builtin else registered(step):
        trial = _Trial(step, dict(step.example if settings is None else settings))
        rules: list[tuple[str, Callable[[], Iterator[str]]]] = [
            ("Logits", trial.logits_stay_valid),
            ("Ids", trial.foreign_ids_are_alike),
            ("History", trial.nothing_is_stale),
            ("History", trial.host_and_device_follow_alike),
            ("Rows", trial.rows_are_independent),
            ("Rows", trial.rows_have_their_own_settings),
            ("Never silently inert", trial.it_acts),
            ("Never silently inert", trial.a_cut_leaves_min_keep),
            ("Free when unused", trial.it_is_off_by_default),
            ("No waiting", trial.it_never_waits),
        ]
        faults = [f"{rule}: {fault}" for rule, check in rules for fault in _faults(check)]
    if faults:
        lines = [f"The step {step.name} breaks these rules.", *dict.fromkeys(faults)]
        raise AssertionError("\n".join(lines))


def _faults(check: Callable[[], Iterator[str]]) -> list[str]:
    try:
        return list(check())
    except Exception as error:
        return [f"it raised {type(error).__name__}: {error}"]


class _Trial:
    def __init__(self, step: Step, settings: dict[str, Any]) -> None:
        self.step, self.settings = step, settings
        generator = torch.Generator().manual_seed(0)
        self.logits = 2 * torch.randn(_ROWS, _VOCAB_SIZE, generator=generator)
        # Loops of few tokens and of several lengths, so that a history step finds repeats.
        self.histories = [[1, 2, 3, 4][: 2 + row % 3] * (3 + row) for row in range(_ROWS)]

    def chains(self, **changes: Any) -> list[Chain]:
        settings = self.settings | changes
        return [Chain(settings | {"seed": row}, _LETTERS, 2) for row in range(_ROWS)]

    def run(
        self, logits: Tensor, histories: list[list[int]], chains: list[Chain] | None = None
    ) -> Tensor:
        """The step's own result, without the guards that an engine puts round it."""
        chains = self.chains() if chains is None else chains
        return self.step.apply(self.rows(logits, histories, chains))

    def rows(self, logits: Tensor, histories: list[list[int]], chains: list[Chain]) -> Rows:
        batch = make_batch(logits.clone(), histories, chains, fuse=False)
        stage, rows = batch.table.stage_of(self.step, 0), range(len(logits))
        return batch.rows(self.step, stage, torch.tensor(rows, device=logits.device), rows)

    def logits_stay_valid(self) -> Iterator[str]:
        masked = torch.arange(_VOCAB_SIZE) % 3 > 0
        alone = torch.arange(_VOCAB_SIZE) != 1
        cases = {
            "ordinary logits": self.logits,
            "masked tokens": self.logits.masked_fill(masked, -math.inf),
            "one live token": self.logits.masked_fill(alone, -math.inf),
            "equal logits": torch.zeros_like(self.logits),
            "large logits": self.logits * 5000,
        }
        for name, logits in cases.items():
            result = self.run(logits, self.histories)
            if result.isnan().any() or (result == math.inf).any():
                yield f"with {name} it makes a NaN or an infinite logit"
            elif not result.isfinite().any(1).all():
                yield f"with {name} it masks a row's last live token"
            elif result[logits == -math.inf].isfinite().any():
                yield f"with {name} it revives a masked token"

    def foreign_ids_are_alike(self) -> Iterator[str]:
        def with_id(foreign: int, logits: Tensor) -> Tensor:
            return self.run(logits, [[*ids[:-1], foreign, ids[-1]] for ids in self.histories])

        expected = with_id(-1, self.logits)
        for foreign in (-100, _VOCAB_SIZE, 10**9):
            if not _same(with_id(foreign, self.logits), expected):
                yield f"the id {foreign} has another effect than -1"
        # As an index, -1 would reach the last token. So swap that with another unused one.
        swap = [*range(_VOCAB_SIZE - 2), _VOCAB_SIZE - 1, _VOCAB_SIZE - 2]
        if self.step.reads_history and not _same(
            with_id(-1, self.logits[:, swap])[:, swap], expected
        ):
            yield "the id -1 is taken for the last token"

    def nothing_is_stale(self) -> Iterator[str]:
        chains = self.chains()
        first = self.run(self.logits, self.histories, chains)
        if not _same(self.run(self.logits, self.histories, chains), first):
            yield "a repeated call gives another result"
        self.run(self.logits.flip(1), [[*ids, 7] for ids in self.histories], chains)
        if not _same(self.run(self.logits, self.histories, chains), first):
            yield "a call after a rewind gives another result"

    def host_and_device_follow_alike(self) -> Iterator[str]:
        return following.faults(lambda: self.chains()[0], self.histories[0][:2], _VOCAB_SIZE)

    def rows_are_independent(self) -> Iterator[str]:
        together = self.run(self.logits, self.histories)
        for row, chain in enumerate(self.chains()):
            alone = self.run(self.logits[row : row + 1], self.histories[row : row + 1], [chain])
            if not _same(alone[0], together[row]):
                yield "a row gets another result alone than in a batch"

    def rows_have_their_own_settings(self) -> Iterator[str]:
        usual = self.run(self.logits, self.histories)
        for name, value in self.valid_variants():
            changed = self.run(self.logits, self.histories, self.chains(**{name: value}))
            # Each of the two values gets a turn in the first row, and in the last.
            for parity in (0, 1):
                is_changed = [row % 2 == parity for row in range(_ROWS)]
                pairs = zip(self.chains(), self.chains(**{name: value}), is_changed, strict=True)
                mixed = [other if takes_other else own for own, other, takes_other in pairs]
                expected = changed.where(torch.tensor(is_changed).unsqueeze(1), usual)
                if not _same(self.run(self.logits, self.histories, mixed), expected):
                    yield f"a row's result depends on its neighbours' {name}"

    def valid_variants(self) -> Iterator[tuple[str, Any]]:
        """Those that are accepted, and with which the same steps run."""
        steps = self.chains()[0].steps
        for name, value in variants(self.step, self.settings):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("error", SettingsWarning)
                    chain = Chain(self.settings | {name: value}, _LETTERS, 2)
            except (SettingsError, SettingsWarning):
                continue
            if chain.steps == steps:
                yield name, value

    def a_cut_leaves_min_keep(self) -> Iterator[str]:
        cases = [self.logits, -self.logits, self.logits / 4, self.logits * 4]
        masks = [self.run(logits, self.histories).isinf() for logits in cases]
        # A ban is no cut: it masks the same tokens whatever their logits are.
        if all(mask.equal(masks[0]) for mask in masks):
            return
        for min_keep in (2, 10, _VOCAB_SIZE):
            for logits in cases:
                result = self.run(logits, self.histories, self.chains(min_keep=min_keep))
                if (result.isfinite().sum(1) < min_keep).any():
                    yield "it leaves fewer tokens than min_keep"

    def it_never_waits(self) -> Iterator[str]:
        self.run(self.logits, self.histories)  # An error that is not about the device shows here.
        for changes in [{}, *({name: value} for name, value in self.valid_variants())]:
            rows = self.rows(self.logits.to(waiting.DEVICE), self.histories, self.chains(**changes))
            try:
                with waiting.NoWaiting():
                    self.step.apply(rows)
            except Exception as error:
                yield f"on a GPU this would wait, or mix devices: {waiting.line_of(error)}"

    def it_acts(self) -> Iterator[str]:
        if admit(Settings.parse(self.settings), {}, Capabilities(tokenizer=_LETTERS)).chain is None:
            yield "these settings leave it off"
            return
        result = apply(self.logits, self.histories, self.chains())
        if _same(result, self.logits):
            yield "it changed none of the logits"
        elif not _same(result, self.run(self.logits, self.histories)):
            yield "`apply` gives another result than its plain form"

    def it_is_off_by_default(self) -> Iterator[str]:
        if Chain({}).steps:
            yield "it is on in a request that asks for nothing"


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=1e-4, atol=1e-4, equal_nan=True)
