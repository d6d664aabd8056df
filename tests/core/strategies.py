"""Random requests."""

import math
import random
from dataclasses import dataclass

from hypothesis import strategies as st

from tests.support.definitions import DEFAULT_ORDER

VOCAB = 45
FOREIGN_IDS = [-1, -100, VOCAB, 10**9]

DRY = {
    "dry_multiplier": [0.3, 0.8, 5, 20_000],
    "dry_base": [1, 1.01, 1.75, 3],
    "dry_allowed_length": [1, 2, 2, 3, 6],
    "dry_range": [0, 0, -1, 1, 8, 70],
    "dry_breaker_ids": [[], [], [1], [2, 44, 10**9]],
    "dry_spares_copies": [False, True],
}
NGRAMS = {
    "no_repeat_ngram_size": [1, 2, 3, 5],
    "no_repeat_ngram_range": [0, 0, -1, 2, 5, 6, 12, 70],
    "no_repeat_ngram_exempt_ids": [[], [], [0], [1, 44, -1, 10**9]],
    "no_repeat_ngram_ignore_prompt": [False, False, True],
}
STATELESS = [
    DRY | {"dry_multiplier": [0.3, 0.8], "dry_base": [1, 1.02]},
    {
        "repetition_penalty": [0.8, 1, 1.3],
        "frequency_penalty": [0, 0.11, -0.07],
        "presence_penalty": [0, 0.6],
        "penalty_range": [0, 5, 70],
    },
    NGRAMS,
    {"top_n_sigma": [0.7, 1.3, 2.6]},
    {"temperature": [0, 0.4, 0.8, 3]},
    {"dynatemp_low": [0, 0.5], "dynatemp_high": [1.5, 3], "dynatemp_exponent": [0, 0.5, 1]},
    {"smoothing_factor": [0.05, 0.3], "smoothing_curve": [1, 1.4, 3]},
    {"top_k": [1, 3, 20, 500]},
    {"top_p": [0, 0.31, 0.83, 0.97]},
    {"typical_p": [0.21, 0.83]},
    {"epsilon_cutoff": [9, 310]},
    {"eta_cutoff": [9, 310]},
    {"tfs": [0.53, 0.93]},
    {"top_a": [0.13, 0.9]},
    {"min_p": [0.02, 0.23, 1]},
    {"xtc_probability": [1], "xtc_threshold": [0.03, 0.11, 0.6]},
    {"min_keep": [2, 4, 100]},
    {"ignore_prompt": [True]},
    {"temperature_last": [True]},
]
STATEFUL = [
    {"adaptive_target": [0.1, 0.6], "adaptive_decay": [0, 0.5, 0.9]},
    {"mirostat_mode": [2], "mirostat_tau": [1.3, 3], "mirostat_eta": [0.1, 0.7]},
]


@dataclass
class Case:
    settings: dict
    logits: list
    history: list
    prompt_length: int


def choose(rng, choices):
    return {name: rng.choice(values) for name, values in choices.items()}


def random_history(rng, longest=150):
    """Few distinct tokens, and often a loop with flaws, so that long matches are common."""
    alphabet = [*range(rng.choice([1, 2, 3, 8])), *[VOCAB - 1] * rng.randrange(2)]
    period = [rng.choice(alphabet) for _ in range(rng.choice([1, 2, 5, 11, longest]))]
    history = (period * longest)[: rng.randrange(longest)]
    for _ in range(rng.choice([0, 1, 4]) if history else 0):
        history[rng.randrange(len(history))] = rng.choice(alphabet + FOREIGN_IDS)
    return history


def random_logits(rng, size=VOCAB):
    """With ties, and with anything from none to all but one masked."""
    logits = [rng.gauss(0, 2) for _ in range(size)]
    for _ in range(rng.choice([0, 0, 6])):
        logits[rng.randrange(size)] = rng.choice(logits)
    for token in rng.sample(range(size), rng.choice([0, 0, size // 3, size - 2, size - 1])):
        logits[token] = -math.inf
    return logits


def random_settings(rng, families=STATELESS):
    settings = {}
    for choices in rng.sample(families, rng.choice([1, 2, 4, 7])):
        settings |= choose(rng, choices)
    if rng.random() < 0.5:
        settings["order"] = rng.sample(DEFAULT_ORDER, rng.randrange(len(DEFAULT_ORDER) + 1))
    return settings


def random_case(rng, settings=None):
    history = random_history(rng)
    settings = random_settings(rng) if settings is None else settings
    return Case(settings, random_logits(rng), history, rng.randint(0, len(history)))


generators = st.integers(0, 2**32).map(random.Random)
