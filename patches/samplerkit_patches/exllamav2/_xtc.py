"""The core's XTC, run where the engine runs its own: after the cuts and the late temperature."""

from functools import lru_cache
from random import Random
from types import ModuleType

from torch import Tensor

from samplerkit import Chain, Settings
from samplerkit.engine.worker import warm_up
from samplerkit_patches import Wrap
from samplerkit_patches.exllamav2 import _ahead
from samplerkit_patches.exllamav2.shared import translation
from samplerkit_patches.exllamav2.shared.draw import Draw, Sample, intercept


def take_over_xtc(sampler: ModuleType) -> Wrap:
    warm_up()
    return intercept(sampler, _handle, order=1 + len(_ahead.STEPS))


def _handle(draw: Draw, sample: Sample) -> list[float]:
    if draw.xtc_probability <= 0 or _ahead.is_greedy(draw):
        return sample(draw)
    return [mu for row in _ahead.rows(draw) for mu in sample(_with_xtc_done(row))]


def _with_xtc_done(draw: Draw) -> Draw:
    # Seeded by the draw's random number: repeatable with the job's seed, independent of the token.
    fires = Random(f"xtc {draw.random}").random() < draw.xtc_probability
    draw = draw._replace(xtc_probability=0.0)
    if not fires:
        return draw
    draw = _ahead.run_through(_ahead.STEPS[-1], draw)
    # Mirostat needs the drawn token, so it and the temperatures after it stay with the engine.
    if not draw.mirostat:
        late = translation.temperature(draw.post_temperature)
        late |= translation.dynamic_temperature(draw)
        draw = _ahead.run(_ahead.chain_of(**late), draw)
        draw = draw._replace(post_temperature=1.0, min_temp=0.0, max_temp=0.0)
    return _ahead.narrowed(_ahead.run(_certain_xtc(draw.xtc_threshold, draw.xtc_mask), draw))


@lru_cache(maxsize=32)
def _certain_xtc(threshold: float, removable: Tensor) -> Chain:
    """XTC with probability 1. The engine reuses its mask tensor, so that can be a cache key."""
    settings = Settings(xtc_probability=1, **translation.xtc_threshold(threshold))
    return Chain(settings, end_ids=(~removable).nonzero()[:, 0].tolist())
