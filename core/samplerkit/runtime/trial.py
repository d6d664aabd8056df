"""Another package's step is tried on a CPU before its request gets into an engine."""

import math
from functools import lru_cache
from typing import Any

import torch

from samplerkit.errors import SettingsError
from samplerkit.runtime.batched.chains import make_batch
from samplerkit.runtime.chain import Chain
from samplerkit.settings import Settings, from_checked
from samplerkit.steps import Step
from samplerkit.text.vocabulary import Vocabulary

# For an engine that does not say, wide enough for a setting that is a token's id.
_VOCAB_SIZE = 1 << 18
# Two rows of different lengths show a step that only works on one row.
_HISTORIES = [[1, 2, 3, 1, 2, 3, 1, 2], [5, -1, 7]]


def try_step(step: Step, settings: Settings, tokenizer: Any, vocab_size: int | None) -> None:
    names = (*step.fields, "min_keep", "ignore_prompt")
    values = tuple((name, getattr(settings, name)) for name in names)
    vocabulary = None if tokenizer is None else Vocabulary.of(tokenizer)
    if fault := _fault(step, values, vocabulary, vocab_size or _VOCAB_SIZE):
        fields = ", ".join(step.switches)
        raise SettingsError(f"{fields} cannot be used: the step {step.name} {fault}")


@lru_cache(maxsize=256)
def _fault(
    step: Step, values: tuple[tuple[str, Any], ...], vocabulary: Vocabulary | None, size: int
) -> str | None:
    ranks = torch.arange(1, size + 1, dtype=torch.float32, device="cpu")
    logits = torch.stack([-ranks.log(), -2 * ranks.flip(0).log()])
    logits[:, 0] = -math.inf
    try:
        chains = [Chain(from_checked(dict(values)), vocabulary, 2) for _ in _HISTORIES]
        batch = make_batch(logits.clone(), _HISTORIES, chains, fuse=False)
        stage = batch.table.stage_of(step, 0)
        result = step.apply(batch.rows(step, stage, torch.arange(2, device="cpu"), range(2)))
    except Exception as error:
        return f"raised {type(error).__name__}: {error}"
    if not isinstance(result, torch.Tensor) or result.shape != logits.shape:
        return "returned something other than a row of logits for each row"
    if not result.amax(1).isfinite().all():
        return "made a NaN or an infinite logit, or masked every token"
    if (result[:, 0] != -math.inf).any():
        return "revived a masked token"
    return None
