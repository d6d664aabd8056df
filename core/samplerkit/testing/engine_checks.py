"""The checks of an engine, by rule. Each name is a claim, which a failure's report quotes."""

import math
import reprlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from samplerkit.testing.adapter import Job
from samplerkit.testing.oracle import SMALLEST_VOCABULARY, Oracle
from samplerkit.testing.prompts import LOOP_TOKENS, repeats
from samplerkit.testing.verdict import require
from samplerkit.text.vocabulary import Vocabulary

GREEDY: dict[str, Any] = {"temperature": 0}
DRY = {**GREEDY, "dry_multiplier": 5}
# Takes the second best token when the coin falls, and else the best.
COIN = {
    **GREEDY,
    "top_k": 2,
    "xtc_probability": 0.5,
    "xtc_threshold": 1e-6,
    "order": ["top_k", "xtc", "temperature"],
}
# Settings whose effect on a logit doubles, or nearly, if they are applied twice.
BY_STRENGTH: dict[str, Callable[[float], dict[str, Any]]] = {
    "dry": lambda strength: {"dry_multiplier": strength, "dry_base": 1},
    # With DRY on, the engine and the chain could each apply the penalty.
    "penalties": lambda strength: {
        "repetition_penalty": math.exp(min(strength, 2)),
        "dry_multiplier": 1e-5,
        "dry_base": 1,
    },
}
BAD_VALUES = [
    ("dry_multiplier", "lots"),
    ("dry_multiplier", math.nan),
    ("xtc_probability", 7),
    ("dry_sequence_breakers", ["x" * 100_000]),
    ("dry_multipler", 0.8),
]

Check = Callable[[Oracle], None]


def a_loop_ends_with_dry(oracle: Oracle) -> None:
    loop = oracle.loop
    (plain,) = oracle.check_greedy(Job(loop, GREEDY, LOOP_TOKENS))
    (cured,) = oracle.check_greedy(Job(loop, DRY, LOOP_TOKENS))
    require(all(repeats(loop + plain, len(loop))), f"without DRY, {plain} does not repeat {loop}")
    require(not any(repeats(loop + cured, len(loop))), f"with DRY, {cured} still repeats {loop}")


def a_cut_chooses_among_the_tokens_that_the_engine_allows(oracle: Oracle) -> None:
    allowed = tuple(sorted(set(oracle.loop))[:3])
    oracle.check_greedy(Job(oracle.story, {**DRY, "top_a": 1, "top_k": 1}, 3, allowed))


def the_last_live_token_is_not_masked(oracle: Oracle) -> None:
    token = oracle.loop[-1]
    bans = {"no_repeat_ngram_size": 1, "dry_multiplier": 100, "xtc_probability": 1, "min_p": 1}
    job = Job(oracle.loop, bans, 2, (token,))
    (tokens,) = oracle.generate(job)
    require(tokens == [token, token], f"got {tokens} where only {token} is allowed, for {job}")


def an_id_that_is_no_token_ends_a_match(oracle: Oracle) -> None:
    loop, embeddings = oracle.loop, oracle.adapter.embeddings
    if embeddings == "none":
        return
    # Without its last lap the prompt ends as it does with it, so cutting the lap out shows.
    lap = next(n for n in range(1, len(loop)) if loop[-4:] == loop[-4 - n : -n])
    first = len(loop) - lap if embeddings == "anywhere" else 0
    settings = {**DRY, "dry_multiplier": 50, "dry_allowed_length": 1}
    oracle.check_greedy(Job(loop, settings, 6, embedded=range(first, len(loop))))


def the_newest_token_counts(oracle: Oracle) -> None:
    # Among three tokens there is soon no way on that DRY does not weigh.
    allowed = tuple(token for token in range(40, 60) if token not in oracle.story)[:3]
    settings = {**DRY, "dry_multiplier": 50, "dry_allowed_length": 1}
    if oracle.adapter.tokenizer is not None:
        settings["dry_sequence_breakers"] = ["\n"]
    oracle.check_greedy(Job(oracle.story, settings, 10, allowed))


def the_prompt_can_be_ignored(oracle: Oracle) -> None:
    settings = {**GREEDY, "no_repeat_ngram_size": 1, "ignore_prompt": True}
    oracle.check_greedy(Job(oracle.loop, settings, 5))


def a_banned_string_is_looked_for_in_the_reply_alone(oracle: Oracle) -> None:
    if oracle.adapter.tokenizer is None:
        return
    texts, loop = Vocabulary.of(oracle.adapter.tokenizer).texts, oracle.loop
    (plain,) = oracle.generate(Job(loop, GREEDY, 3))
    own, shared = (
        "".join(texts[it] for it in run).swapcase() for run in (plain, loop[-2:] + plain[:1])
    )
    # The second would be complete at the first token, if the prompt counted.
    jobs = [Job(loop, {**GREEDY, "banned_strings": [it]}, n) for it, n in ((own, 3), (shared, 1))]
    banned, unbanned = oracle.generate(*jobs)
    require(unbanned == plain[:1], f"the first token should be {plain[0]}, for {jobs[1]}")
    is_masked = banned[:2] == plain[:2] and banned[2] != plain[2]
    seen = f"either the last token of {plain} should change, or by a rewind the first"
    require(is_masked or banned[0] != plain[0], f"{seen}; got {banned}, for {jobs[0]}")


def each_row_of_a_mixed_batch_gets_its_own_result(oracle: Oracle) -> None:
    oracle.check_greedy(
        Job(oracle.loop, DRY, 2),
        Job(oracle.loop, GREEDY, 6),
        Job(oracle.story, {**COIN, "xtc_probability": 1}, 4),
        Job(oracle.loop[:-1], {**GREEDY, "no_repeat_ngram_size": 2}, 6),
    )


def a_seed_decides_the_coin_whatever_the_neighbours(oracle: Oracle) -> None:
    job, other = (Job(oracle.story, {**COIN, "seed": seed}, 10) for seed in (1, 2))
    (alone,) = oracle.generate(job)
    unlike, _, in_batch = oracle.generate(other, Job(oracle.loop, DRY, 2), job)
    require(in_batch == alone, f"got {alone} alone and {in_batch} in a batch, for {job}")
    require(unlike != alone, f"got {alone} with another seed too, for {job}")
    rows = oracle.model_logits(job, alone)
    heads, tails = (
        oracle.choices(replace(job, settings={**COIN, "xtc_probability": chance}), alone, rows)
        for chance in (1, 0)
    )
    require(
        all(token in sides for token, *sides in zip(alone, heads, tails, strict=True)),
        f"got {alone}, where XTC gives {heads} if it acts and {tails} if not, for {job}",
    )
    require(alone not in (heads, tails), f"the coin fell the same way at each position, for {job}")


def sampling_stays_within_the_cuts_and_follows_the_seed(oracle: Oracle) -> None:
    # In the usual order the temperature would let min-p keep far more.
    settings = {"temperature": 2, "min_p": 0.3, "temperature_last": True, "seed": 3}
    job = Job(oracle.story, settings, 6)
    alone, _ = oracle.check_sampled(job)
    if oracle.adapter.seeds_its_draw:
        _, in_batch = oracle.generate(Job(oracle.loop, {"temperature": 1}, 2), job)
        require(in_batch == alone, f"got {alone} alone and {in_batch} in a batch, for {job}")


def a_penalty_is_applied_exactly_once(oracle: Oracle, *steps: str) -> None:
    def job_of(step: str, strength: float) -> Job:
        return Job(oracle.loop, {**GREEDY, **BY_STRENGTH[step](strength)}, 1)

    for step in steps or BY_STRENGTH:
        strength = oracle.tipping_point(partial(job_of, step))
        jobs = job_of(step, 0.7 * strength), job_of(step, 1.3 * strength)
        weak, strong = oracle.check_greedy(*jobs)
        require(weak != strong, f"got {weak} for both of {jobs}")


def the_engine_does_not_repeat_the_chains_temperature(oracle: Oracle) -> None:
    # Smoothing flattens what the temperature sharpened. A second pass would be near greedy.
    settings = {"temperature": 0.01, "smoothing_factor": 1e-5, "top_k": 30, "seed": 4}
    job = Job(oracle.story, settings, 6)
    tokens, rows = oracle.check_sampled(job)
    chances_if_repeated = (rows / 0.01).softmax(1)[range(len(tokens)), tokens]
    require(chances_if_repeated.min() < 1e-6, f"{tokens} is as good as greedy, for {job}")


def bad_values_are_refused_by_name_and_the_engine_goes_on(oracle: Oracle) -> None:
    for name, value in BAD_VALUES:
        sent = f"{name}={reprlib.repr(value)}"
        try:
            oracle.adapter.generate([Job(oracle.loop, {**DRY, name: value}, 1)])
        except oracle.adapter.refusal as error:
            require(name in str(error), f"the refusal of {sent} does not name it: {error}")
        else:
            raise AssertionError(f"{sent} was accepted")
    oracle.check_greedy(Job(oracle.loop, DRY, 2))


def a_plain_request_after_a_tuned_one_gets_the_stock_tokens(oracle: Oracle) -> None:
    # Twice, because an engine that has one processor for each set of settings can pass something
    # on only to a request with the same ones.
    tuned = {**DRY, "no_repeat_ngram_size": 1}
    stranger = max(set(range(SMALLEST_VOCABULARY)) - set(oracle.loop))
    oracle.generate(Job([stranger] * len(oracle.loop), tuned, 1))
    oracle.check_greedy(Job(oracle.loop, tuned, 1))
    oracle.check_greedy(Job(oracle.loop, GREEDY, 2))


CHECKS: dict[int, list[Check]] = {
    1: [
        a_loop_ends_with_dry,
        a_cut_chooses_among_the_tokens_that_the_engine_allows,
        the_last_live_token_is_not_masked,
    ],
    2: [an_id_that_is_no_token_ends_a_match],
    3: [
        the_newest_token_counts,
        the_prompt_can_be_ignored,
        a_banned_string_is_looked_for_in_the_reply_alone,
    ],
    4: [
        each_row_of_a_mixed_batch_gets_its_own_result,
        a_seed_decides_the_coin_whatever_the_neighbours,
        sampling_stays_within_the_cuts_and_follows_the_seed,
    ],
    5: [
        a_penalty_is_applied_exactly_once,
        the_engine_does_not_repeat_the_chains_temperature,
        bad_values_are_refused_by_name_and_the_engine_goes_on,
    ],
    6: [a_plain_request_after_a_tuned_one_gets_the_stock_tokens],
}
