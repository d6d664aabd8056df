"""The guard and its peers. Each gives the number of tokens after which it first acts, or None."""

from collections import Counter
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from samplerkit import Chain, apply, find_loop

HAS_VLLM = find_spec("vllm") is not None
# vLLM has no defaults. These are min_pattern_size, max_pattern_size and min_count. The long
# setting also sees short periods, by their multiples, and so waits 384 tokens as the guard does.
VLLM_SHORT, VLLM_LONG = (3, 20, 4), (128, 400, 3)
DRY_PENALTY = 10


def repeat_ends(ids, size, times=2):
    """The lengths at which the last `size` tokens have occurred `times` times or more."""
    counts = Counter()
    for end, gram in enumerate(zip(*(ids[at:] for at in range(size)), strict=False), size):
        counts[gram] += 1
        if counts[gram] >= times:
            yield end


def first_periodic_end(ids, spans):
    """The first length at which, for some period, the last `spans[period]` tokens have it."""
    ids, ends = np.array(ids), []
    for period, span in spans.items():
        agreeing = (ids[period:] == ids[:-period]).tobytes()
        if (at := agreeing.find(b"\1" * (span - period))) >= 0:
            ends.append(at + span)
    return min(ends, default=None)


def vllm_check(shortest, longest, count):
    from vllm.sampling_params import RepetitionDetectionParams
    from vllm.v1.core.sched.utils import check_sequence_repetition

    params = RepetitionDetectionParams(longest, shortest, count)
    return partial(check_sequence_repetition, params=params)


def vllm_stand_in(setting, sample):
    shortest, longest, count = setting
    return first_periodic_end(sample.ids, {p: p * count for p in range(shortest, longest + 1)})


def vllm_itself(setting, sample):
    check = vllm_check(*setting)
    # It is slow, and with either setting it can fire only where 9 tokens repeat.
    found = next((end for end in repeat_ends(sample.ids, 9) if check(sample.ids[:end])), None)
    assert found == vllm_stand_in(setting, sample)
    return found


def dry(chain, vocab_size, sample):
    """DRY ends nothing. It counts as acting where it takes 10 from the next token's logit."""
    ids = sample.prompt + sample.ids
    history, logits = torch.tensor(ids), torch.zeros(1, vocab_size)
    # At 0.8 and the default base, such a penalty needs 7 matched tokens before the next one.
    for end in repeat_ends(ids, 8):
        if end > len(sample.prompt):
            penalised = apply(logits, [history[: end - 1]], [chain])
            if penalised[0, ids[end - 1]] <= -DRY_PENALTY:
                return end - len(sample.prompt)
    return None


def all_rules(tokenizer):
    vllm = vllm_itself if HAS_VLLM else vllm_stand_in
    two_copies = dict.fromkeys(range(1, 401), 800)
    return {
        "Loop guard": lambda sample: find_loop(sample.ids, sample.prompt),
        "2 copies over 800": lambda sample: first_periodic_end(sample.ids, two_copies),
        "vLLM, long": partial(vllm, VLLM_LONG),
        "vLLM, short": partial(vllm, VLLM_SHORT),
        "12-gram 4 times": lambda sample: next(repeat_ends(sample.ids, 12, times=4), None),
        "DRY": partial(dry, Chain({"dry_multiplier": 0.8}, tokenizer), len(tokenizer)),
    }
