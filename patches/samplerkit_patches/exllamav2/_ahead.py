"""Running a faulty C++ step in the core instead.

`sample_basic` cannot be entered halfway, so the steps before the faulty one run in the core too.
What follows it stays with the engine: later cuts, mirostat, skew, the draw and the top tokens.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from random import Random
from types import ModuleType
from typing import Any

import numpy as np

from samplerkit import Chain, Settings, apply
from samplerkit.engine.worker import warm_up
from samplerkit_patches import Wrap
from samplerkit_patches.exllamav2.shared import translation
from samplerkit_patches.exllamav2.shared.draw import Draw, Sample, intercept

STEPS = ("smoothing", "temperature", *translation.CUTS)
# Up to this k, the engine's top-k is one cheap pass. Above, it is a quicksort, slow with many ties.
CHEAP_TOP_K = 500


def take_over(sampler: ModuleType, step: str, when: Callable[[Draw], object]) -> Wrap:
    """Run `step` and the steps before it in the core, for each draw that `when` selects.

    A later step's wrapper runs first and switches the earlier steps off, so none runs twice.
    """

    def handle(draw: Draw, sample: Sample) -> list[float]:
        if is_greedy(draw) or not when(draw):
            return sample(draw)
        return [mu for row in rows(draw) for mu in sample(narrowed(run_through(step, row)))]

    warm_up()  # While the engine is imported, so that no request waits for it.
    return intercept(sampler, handle, order=1 + STEPS.index(step))


def is_greedy(draw: Draw) -> bool:
    return draw.top_k == 1 or draw.temperature < translation.GREEDY_BELOW


def rows(draw: Draw) -> Iterator[Draw]:
    if len(draw.logits) == 1:
        yield draw
        return
    tensors = ("logits", "logit_filter", *(f for f in Draw._fields if f.startswith("output_")))
    used = [name for name in tensors if not getattr(draw, name).is_meta]
    for row in range(len(draw.logits)):
        own = {name: getattr(draw, name)[row : row + 1] for name in (*used, "mirostat_mu")}
        random = Random(f"row {row} {draw.random}").random() if row else draw.random
        yield draw._replace(random=random, **own)


def run_through(step: str, draw: Draw) -> Draw:
    """The draw with the steps up to and including `step` done, and switched off."""
    cuts = [name for name in STEPS[: STEPS.index(step) + 1] if name in translation.CUTS]
    fields = translation.temperature(draw.temperature)
    fields |= translation.smoothing(draw.smoothing_factor)
    for name in cuts:
        fields |= translation.cut(name, getattr(draw, name))
    off: dict[str, Any] = {"temperature": 1.0, "smoothing_factor": 0.0, **dict.fromkeys(cuts, 0)}
    return run(chain_of(order=STEPS, **fields), draw)._replace(**off)


def run(chain: Chain, draw: Draw) -> Draw:
    return draw.with_logits(apply(draw.allowed_logits(), [()], [chain], inplace=True))


def narrowed(draw: Draw) -> Draw:
    """Set top-k to drop the masked tokens, which the engine's dynamic temperature would count."""
    live = int(np.count_nonzero(draw.logits.numpy() > -math.inf))
    if not draw.top_k and (live <= CHEAP_TOP_K or draw.max_temp > draw.min_temp):
        return draw._replace(top_k=live)
    return draw


@lru_cache(maxsize=256)
def chain_of(**fields: Any) -> Chain:
    """These steps have no state, so requests and threads can share a chain."""
    return Chain(Settings(**fields))
