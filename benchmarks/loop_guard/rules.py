"""The guard and its peers. Each gives the number of tokens after which it first acts, or None."""

import runpy
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tests.support.watching import first_event, watch_rules

HAS_VLLM = find_spec("vllm") is not None
EXLLAMAV3 = find_spec("exllamav3")
# vLLM has no defaults. These are min_pattern_size, max_pattern_size and min_count. The long
# setting also sees short periods, by their multiples, and so waits 384 tokens as the guard does.
VLLM_SHORT, VLLM_LONG = (3, 20, 4), (128, 400, 3)


def guard(sample):
    event = first_event(watch_rules(sample.tokenizer), sample.prompt, sample.ids)
    return event and event.at


def exllamav3_detector():
    """From its file, since importing the package needs its GPU extension."""
    path = Path(EXLLAMAV3.origin).parent / "generator/loop_detect.py"
    return runpy.run_path(str(path))["LoopDetector"]


def exllamav3(detector_class, sample):
    """As a job with `stop_on_loop=True` uses it."""
    detector = detector_class()
    detector.prime(sample.prompt)
    found = detector.feed_many(sample.ids)
    return found and found[0] + 1


def vllm_check(shortest, longest, count):
    from vllm.sampling_params import RepetitionDetectionParams
    from vllm.v1.core.sched.utils import check_sequence_repetition

    params = RepetitionDetectionParams(longest, shortest, count)
    return partial(check_sequence_repetition, params=params)


def first_repetition(ids, shortest, longest, count):
    """The first length at which the reply ends in `count` copies of a pattern of such a size."""
    ids, ends = np.array(ids), []
    for period in range(shortest, longest + 1):
        agreeing = (ids[period:] == ids[:-period]).tobytes()
        if (at := agreeing.find(b"\1" * (period * (count - 1)))) >= 0:
            ends.append(at + period * count)
    return min(ends, default=None)


def vllm(setting, sample):
    """Its own function would take an hour at every token, so it confirms what arrays have found."""
    check, found = vllm_check(*setting), first_repetition(sample.ids, *setting)
    last_clear = len(sample.ids) if found is None else found - 1
    assert not any(check(sample.ids[:end]) for end in range(last_clear, 0, -256))
    assert found is None or check(sample.ids[:found])
    return found


def all_rules():
    """With the peers that are installed."""
    rules = {"Loop guard": guard}
    if EXLLAMAV3:
        rules["ExLlamaV3"] = partial(exllamav3, exllamav3_detector())
    if HAS_VLLM:
        rules |= {"vLLM, long": partial(vllm, VLLM_LONG), "vLLM, short": partial(vllm, VLLM_SHORT)}
    return rules
