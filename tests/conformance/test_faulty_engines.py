"""The checks pass a sound engine, and each of them catches a faulty one, with either oracle."""

from contextlib import nullcontext

import pytest

from samplerkit.testing import oracle as core
from tests.conformance import Adapter, Conformance
from tests.conformance import toy_engines as toys
from tests.conformance.oracle import Oracle, with_made_up_words
from tests.support import reference

NEEDS_A_TOKENIZER = "test_a_banned_string_is_looked_for_in_the_reply_alone"
CATCHES = {
    "a_loop_ends_with_dry": [toys.ReadsTheOldBuffer],
    "a_cut_chooses_among_the_tokens_that_the_engine_allows": [toys.MasksAfterTheCuts],
    "the_last_live_token_is_not_masked": [toys.MasksTheLastToken],
    "an_id_that_is_no_token_ends_a_match": [toys.CutsOutForeignIds],
    "the_newest_token_counts": [
        toys.FreezesTheHistory,
        toys.LacksTheNewestToken,
        toys.SeesPlaceholders,
    ],
    "the_prompt_can_be_ignored": [toys.ForgetsThePromptLength],
    "each_row_of_a_mixed_batch_gets_its_own_result": [toys.GivesAllRowsTheFirstSettings],
    "a_seed_decides_the_coin_whatever_the_neighbours": [
        toys.TossesByRow,
        toys.TossesOnce,
        toys.IgnoresTheSeed,
    ],
    "sampling_stays_within_the_cuts_and_follows_the_seed": [toys.KeepsItsOwnOrder, toys.DrawsByRow],
    "a_penalty_is_applied_exactly_once dry": [toys.RepeatsDry, toys.ReadsTheOldBuffer],
    "a_penalty_is_applied_exactly_once penalties": [toys.RepeatsThePenalties],
    "the_engine_does_not_repeat_the_chains_temperature": [toys.RepeatsTheTemperature],
    "bad_values_are_refused_by_name_and_the_engine_goes_on": [
        toys.IgnoresAMisspeltName,
        toys.RefusesWithoutAName,
        toys.DiesOfABadValue,
    ],
    "a_plain_request_after_a_tuned_one_gets_the_stock_tokens": [
        toys.LeavesSettingsInTheSlot,
        toys.KeepsAPromptWithItsSettings,
    ],
}


@pytest.fixture(scope="module")
def parts():
    return reference.tiny_model(), None


class TestSoundEngine(Conformance):
    @pytest.fixture
    def adapter(self, parts):
        return Adapter(toys.Sound(*parts).generate, *parts)


@pytest.mark.parametrize("by_the_core", [False, True], ids=["definitions", "core"])
@pytest.mark.parametrize(
    ("check", "engine"), [(check, toy) for check, faulty in CATCHES.items() for toy in faulty]
)
def test_a_faulty_engine_is_caught(parts, check, engine, by_the_core):
    name, *arguments = check.split()
    run = getattr(Conformance(), f"test_{name}")
    oracle = Oracle(Adapter(engine(*parts).generate, *parts))
    if by_the_core:
        oracle = core.Oracle(oracle.adapter, oracle.loop)
    with pytest.raises(AssertionError, match=r"^(?!cannot tell)."):
        run(oracle, *arguments)


@pytest.mark.parametrize(
    "engine", [toys.Sound, toys.LacksTheNewestToken, toys.ForgetsThePromptLength]
)
def test_the_check_that_needs_a_tokenizer(parts, engine):
    oracle = with_made_up_words(Oracle(Adapter(engine(*parts).generate, *parts)))
    fails = pytest.raises(AssertionError, match=r"(last|first) token .*should")
    with nullcontext() if engine is toys.Sound else fails:
        getattr(Conformance, NEEDS_A_TOKENIZER)(oracle)


def test_every_check_has_a_faulty_engine():
    checks = {name for name in vars(Conformance) if name.startswith("test_")} - {NEEDS_A_TOKENIZER}
    assert checks == {f"test_{check.split()[0]}" for check in CATCHES}
