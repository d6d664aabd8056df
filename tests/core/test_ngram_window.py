"""The n-gram ban's range and exempt tokens, and the keys that DeepSeek-OCR's users send."""

import json
import math
import random

import pytest
import torch

from samplerkit import Chain, Settings, SettingsError
from samplerkit.engine import Capabilities, Native, Request, admit, load_policy, settings_in
from samplerkit.steps import Setting, Step
from samplerkit.steps.registry import registered
from tests.core.paths import assert_same, define, run_row
from tests.core.strategies import NGRAMS, choose, random_case

OCR = {"ngram_size": 30, "window_size": 90, "whitelist_token_ids": [7, 5]}
MEANT = {
    "no_repeat_ngram_size": 30,
    "no_repeat_ngram_range": 90,
    "no_repeat_ngram_exempt_ids": (5, 7),
    "no_repeat_ngram_ignore_prompt": True,
}
PAIRS = {"no_repeat_ngram_size": 2}
IMAGE = 10**9


def banned(run, settings, history, **keywords):
    row = run_row(run, settings, [0] * 8, history, **keywords)
    return set(row.isinf().nonzero().flatten().tolist())


def changed(settings):
    return settings.model_dump(exclude_defaults=True)


def test_mixed_batches_against_the_definition(run):
    rng = random.Random(1)
    extras = [{"ignore_prompt": rng.random() < 0.2} for _ in range(40)]
    cases = [random_case(rng, choose(rng, NGRAMS) | extra) for extra in extras]
    chains = [Chain(case.settings, prompt_length=case.prompt_length) for case in cases]
    chains[::2] = [Chain.restore(chain.export()) for chain in chains[::2]]
    result = run(torch.tensor([it.logits for it in cases]), [it.history for it in cases], chains)
    for row, it in zip(result, cases, strict=True):
        assert_same(row, define(it.settings, it.logits, it.history, prompt_length=it.prompt_length))


@pytest.mark.parametrize(("reach", "expected"), [(1, []), (2, []), (3, [2]), (4, [2]), (5, [1, 2])])
def test_the_earlier_ngram_must_lie_wholly_within_the_range(run, reach, expected):
    assert banned(run, PAIRS | {"no_repeat_ngram_range": reach}, [0, 1, 0, 2, 0]) == {*expected}


def test_an_exempt_token_may_repeat_and_still_counts_in_a_match(run):
    assert banned(run, PAIRS | {"no_repeat_ngram_exempt_ids": [0, 1]}, [0, 1, 0, 2, 0]) == {2}


@pytest.mark.parametrize("placeholder", [6, -1, IMAGE])
def test_ngram_size_reads_nothing_of_a_prompt_with_an_image(run, placeholder):
    prompt = [0, 1, *[placeholder] * 9, 0, 2]
    for reply, expected in ([], set()), ([0], set()), ([0, 3, 0], {3}), ([2, 2], {2}):
        assert banned(run, {"ngram_size": 2}, prompt + reply, prompt_length=13) == expected


def test_ids_outside_the_vocabulary_match_nothing(run):
    assert banned(run, PAIRS, [IMAGE, 1, IMAGE]) == banned(run, PAIRS, [-1, 1, -1]) == set()


def test_beside_ngram_size_the_other_steps_still_read_the_prompt(run):
    others = {"dry_multiplier": 1, "dry_allowed_length": 1, "repetition_penalty": 2}
    row = run_row(run, others | {"ngram_size": 2}, [4] * 4, [0, 1, 0, 2, 0], prompt_length=2)
    assert row.tolist() == [2, 1, -math.inf, 4]


@pytest.mark.parametrize("masked", [math.nan, -math.inf, -1e9, torch.finfo(torch.float32).min])
def test_the_last_live_token_stays(run, masked):
    assert run_row(run, {"no_repeat_ngram_size": 1}, [masked, 1], [1])[1] == 1


def test_the_keys_mean_the_same_wherever_they_are_sent(tmp_path):
    (preset := tmp_path / "ocr.json").write_text(json.dumps(OCR))
    engine, policy = Capabilities(), load_policy({"presets": {"ocr": OCR}})
    for settings in [
        Settings.parse(OCR),
        Settings.parse({"NGRAM_SIZE": "30", "window_size": "90", "whitelist_token_ids": "5,7"}),
        Settings.parse(OCR | {"whitelist_token_ids": {5, 7}}),
        Settings.load(preset),
        admit(OCR, {}, engine).chain,
        admit({}, {}, engine, Request(extra=OCR)).chain,
        admit({"preset": "ocr"}, policy, engine).chain,
        admit({"ngram_size": 0, "window_size": 1}, load_policy({"force": OCR}), engine).chain,
        admit(admit(OCR, {}, engine).fields(), {}, engine).chain,
    ]:
        assert changed(settings) == MEANT


def test_beside_ngram_size_the_window_is_100_unless_it_is_given():
    assert Settings.parse({"ngram_size": 3}).no_repeat_ngram_range == 100
    assert Settings.parse({"ngram_size": 3, "no_repeat_ngram_range": 0}).no_repeat_ngram_range == 0


@pytest.mark.parametrize("key", ["window_size", "whitelist_token_ids"])
@pytest.mark.parametrize("beside", [{}, PAIRS])
def test_without_ngram_size_the_other_keys_are_not_ours(key, beside):
    fields = {key: "someone else's"} | beside
    assert changed(admit({}, {}, Capabilities(), Request(extra=fields)).settings) == beside
    assert settings_in(fields) == beside
    assert settings_in(OCR | {"other": 1}) == OCR
    for read in Settings.parse, lambda fields: load_policy({"force": fields}):
        with pytest.raises(SettingsError, match=f"{key} counts only beside ngram_size"):
            read(fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"ngram_size": 513}, "ngram_size .* 512"),
        ({"ngram_size": True}, "ngram_size .* number"),
        ({"window_size": -2}, "window_size"),
        ({"window_size": "wide"}, "window_size"),
        ({"whitelist_token_ids": ["<td>"]}, "whitelist_token_ids"),
        ({"whitelist_token_ids": [*range(65_537)]}, "whitelist_token_ids .* at most 65536"),
        ({"no_repeat_ngram_size": 3}, "ngram_size and no_repeat_ngram_size .* differ"),
    ],
)
def test_a_bad_value_is_refused_by_the_name_that_was_sent(fields, message):
    with pytest.raises(SettingsError, match=message):
        Settings.parse(OCR | fields)


@pytest.mark.parametrize(
    "policy", [{"limits": {"window_size": [1, 90]}}, {"ngram_size": 30, "window_size": 90}]
)
def test_a_request_without_a_window_gets_the_policys(policy):
    plan = admit({"ngram_size": 20}, load_policy(policy), Capabilities())
    assert (plan.settings.no_repeat_ngram_size, plan.settings.no_repeat_ngram_range) == (20, 90)


def test_a_policy_can_limit_them_under_either_name():
    for name in "window_size", "no_repeat_ngram_range":
        with pytest.raises(SettingsError, match="no_repeat_ngram_range should be from 1 to 50"):
            admit(OCR, load_policy({"limits": {name: [1, 50]}}), Capabilities())


@pytest.mark.parametrize("extra", [*({name: MEANT[name]} for name in [*MEANT][1:]), {}])
def test_an_engines_own_ban_gets_only_the_plain_form(extra):
    engine = Capabilities(native=Native(after=("no_repeat_ngram",)))
    assert (admit(PAIRS | extra, {}, engine).chain is not None) == bool(extra)


def test_another_packages_step_keeps_its_setting_of_the_same_name():
    class Watermark(Step):
        name, place = "watermark", 5
        switches, example = {"ngram_size": Setting(0)}, {"ngram_size": 2}

        def apply(self, rows):
            return rows.logits

    with registered(Watermark()):
        assert changed(Settings.parse({"ngram_size": 4})) == {"ngram_size": 4}
