"""The checks, by rule. `test_faulty_engines.py` shows that each of them can fail."""

import math

import pytest

from tests.conformance.adapter import Request
from tests.conformance.oracle import LOOP_TOKENS, Oracle, repeats
from tests.support.definitions import MASKED, softmax

GREEDY = {"temperature": 0}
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
BY_STRENGTH = {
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


class Conformance:
    """Subclass this as `Test...` and define the fixture `adapter`."""

    @pytest.fixture
    def oracle(self, adapter):
        return Oracle(adapter)

    # Logits: the result is what the engine draws from, and masks are respected.

    def test_a_loop_ends_with_dry(self, oracle):
        loop = oracle.loop
        (plain,) = oracle.check_greedy(Request(loop, GREEDY, LOOP_TOKENS))
        (cured,) = oracle.check_greedy(Request(loop, DRY, LOOP_TOKENS))
        assert all(repeats(loop + plain, len(loop)))
        assert not any(repeats(loop + cured, len(loop)))

    def test_a_cut_chooses_among_the_tokens_that_the_engine_allows(self, oracle):
        allowed = tuple(sorted(set(oracle.loop))[:3])
        oracle.check_greedy(Request(oracle.story, {**DRY, "top_a": 1, "top_k": 1}, 3, allowed))

    def test_the_last_live_token_is_not_masked(self, oracle):
        token = oracle.loop[-1]
        bans = {"no_repeat_ngram_size": 1, "dry_multiplier": 100, "xtc_probability": 1, "min_p": 1}
        assert oracle.generate(Request(oracle.loop, bans, 2, (token,))) == [[token, token]]

    # Ids: what is no token is never an index, and ends a match.

    def test_an_id_that_is_no_token_ends_a_match(self, oracle):
        # Without its last lap the prompt ends as it does with it, so cutting the lap out shows.
        loop = oracle.loop
        lap = next(n for n in range(1, len(loop)) if loop[-4:] == loop[-4 - n : -n])
        first = len(loop) - lap if oracle.adapter.embeds_part_of_a_prompt else 0
        settings = {**DRY, "dry_multiplier": 50, "dry_allowed_length": 1}
        oracle.check_greedy(Request(loop, settings, 6, embedded=range(first, len(loop))))

    # History: the steps see every token, the newest included, and know where the prompt ends.

    def test_the_newest_token_counts(self, oracle):
        # Among three tokens there is soon no way on that DRY does not weigh.
        allowed = tuple(token for token in range(40, 60) if token not in oracle.story)[:3]
        settings = {**DRY, "dry_multiplier": 50, "dry_allowed_length": 1}
        if oracle.adapter.tokenizer is not None:
            settings["dry_sequence_breakers"] = ["\n"]
        oracle.check_greedy(Request(oracle.story, settings, 10, allowed))

    def test_the_prompt_can_be_ignored(self, oracle):
        settings = {**GREEDY, "no_repeat_ngram_size": 1, "ignore_prompt": True}
        oracle.check_greedy(Request(oracle.loop, settings, 5))

    # Rows: neighbours do not matter, and chance is a function of the seed and the position.

    def test_each_row_of_a_mixed_batch_gets_its_own_result(self, oracle):
        oracle.check_greedy(
            Request(oracle.loop, DRY, 2),
            Request(oracle.loop, GREEDY, 6),
            Request(oracle.story, {**COIN, "xtc_probability": 1}, 4),
            Request(oracle.loop[:-1], {**GREEDY, "no_repeat_ngram_size": 2}, 6),
        )

    def test_a_seed_decides_the_coin_whatever_the_neighbours(self, oracle):
        seeded, other = (Request(oracle.story, {**COIN, "seed": seed}, 10) for seed in (1, 2))
        (alone,) = oracle.generate(seeded)
        unlike, _, in_batch = oracle.generate(other, Request(oracle.loop, DRY, 2), seeded)
        assert in_batch == alone
        assert unlike != alone
        rows = oracle.model_logits(seeded, alone)
        heads, tails = (oracle.choices(seeded, alone, rows, xtc_fires=f) for f in (True, False))
        assert all(token in sides for token, *sides in zip(alone, heads, tails, strict=True))
        assert alone not in (heads, tails), "the coin fell the same way at each position"

    def test_sampling_stays_within_the_cuts_and_follows_the_seed(self, oracle):
        # In the usual order the temperature would let min-p keep far more.
        settings = {"temperature": 2, "min_p": 0.3, "temperature_last": True, "seed": 3}
        request = Request(oracle.story, settings, 6)
        (tokens,) = oracle.generate(request)
        for token, logits in zip(tokens, oracle.processed(request, tokens), strict=True):
            assert logits[token] != MASKED
        if oracle.adapter.seeds_its_draw:
            neighbour = Request(oracle.loop, {"temperature": 1}, 2)
            assert oracle.generate(neighbour, request)[1] == tokens

    # Never silently inert: a setting takes effect exactly once, or is refused by name.

    @pytest.mark.parametrize("step", BY_STRENGTH)
    def test_a_penalty_is_applied_exactly_once(self, oracle, step):
        def request_at(strength):
            return Request(oracle.loop, {**GREEDY, **BY_STRENGTH[step](strength)}, 1)

        strength = oracle.tipping_point(request_at)
        weak, strong = oracle.check_greedy(request_at(0.7 * strength), request_at(1.3 * strength))
        assert weak != strong

    def test_the_engine_does_not_repeat_the_chains_temperature(self, oracle):
        # Smoothing flattens what the temperature sharpened. A second pass would be near greedy.
        settings = {"temperature": 0.01, "smoothing_factor": 1e-5, "top_k": 30, "seed": 4}
        request = Request(oracle.story, settings, 6)
        (tokens,) = oracle.generate(request)
        chances_if_repeated = []
        for token, logits in zip(tokens, oracle.processed(request, tokens), strict=True):
            assert logits[token] != MASKED
            chances_if_repeated.append(softmax([x / 0.01 for x in logits])[token])
        assert min(chances_if_repeated) < 1e-6

    def test_bad_values_are_refused_by_name_and_the_engine_goes_on(self, oracle):
        for name, value in BAD_VALUES:
            with pytest.raises(oracle.adapter.refusal, match=name):
                oracle.adapter.generate([Request(oracle.loop, {**DRY, name: value}, 1)])
        oracle.check_greedy(Request(oracle.loop, DRY, 2))

    # Free when unused: nothing lingers for a request that asks for nothing.

    def test_a_plain_request_after_a_tuned_one_gets_the_stock_tokens(self, oracle):
        oracle.generate(Request(oracle.loop, {**DRY, "no_repeat_ngram_size": 1}, 1))
        oracle.check_greedy(Request(oracle.loop, GREEDY, 2))
