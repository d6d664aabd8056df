"""`do_sample: false` takes the best token after the steps that read the history."""

import json
import random

import pytest
import torch

from samplerkit import Chain, Settings, apply
from samplerkit.config.presets import FORMATS, read_preset
from samplerkit.engine import Capabilities, Request, admit, load_policy
from samplerkit.steps import active_steps
from tests.core.paths import define, run_row
from tests.core.strategies import STATEFUL, STATELESS, random_case, random_settings
from tests.support.definitions import HISTORY_STEPS
from tests.support.definitions import Request as Definition

GREEDY = {"do_sample": False}
# By themselves, even at temperature 0, these keep only token 1.
TYPICAL = {"temperature_last": True, "typical_p": 0.2}
ORDERED = {"order": ["typical", "temperature"], "typical_p": 0.2}
LOGITS = torch.tensor([0.5, 0.3, 0.15, 0.05]).log()


def live(settings, history=()):
    return run_row(apply, settings, LOGITS, history).isfinite().nonzero().flatten().tolist()


def test_whatever_else_is_on_the_best_tokens_are_left():
    rng = random.Random(0)
    for _ in range(150):
        case = random_case(rng, random_settings(rng, [*STATELESS, rng.choice(STATEFUL)]))
        definition, expected = Definition(case.settings, case.prompt_length), case.logits
        for step in filter(HISTORY_STEPS.__contains__, definition.order()):
            expected = getattr(definition, step)(expected, case.history)
        chain = Chain(case.settings | GREEDY, prompt_length=case.prompt_length)
        row = apply(torch.tensor([case.logits]), [case.history], [chain])[0]
        assert {expected[token] for token in row.isfinite().nonzero().flatten()} == {max(expected)}


@pytest.mark.parametrize("other", [TYPICAL, ORDERED])
def test_the_order_may_come_from_any_layer(other, tmp_path):
    (tmp_path / "greedy.json").write_text(json.dumps(GREEDY))
    (tmp_path / "heir.json").write_text('{"preset": "greedy.json", "min_p": 0.01}')
    for fields, defaults, extra in [
        (other | GREEDY, {}, {}),
        (GREEDY, other, {}),
        (other, GREEDY, {}),
        (other, {}, GREEDY),
        (GREEDY, {}, other),
        (other, {}, Settings.parse(GREEDY)),
        (other | {"temperature": 2}, {"force": GREEDY}, {}),
        (other, tmp_path / "heir.json", {}),
    ]:
        plan = admit(fields, load_policy(defaults), Capabilities(), Request(extra=extra))
        assert (live(plan.chain), plan.engine["temperature"]) == ([0], 0)


@pytest.mark.parametrize("other", [TYPICAL, ORDERED])
def test_temperature_0_and_a_forced_order_keep_their_meaning(other):
    cold = other | {"temperature": 0}
    assert [x > -9 for x in define(cold, LOGITS.tolist())] == [False, True, False, False]
    assert live(cold) == [1]
    assert live(admit(GREEDY, load_policy({"force": other}), Capabilities()).chain) == [1]


def test_a_stronger_temperature_samples_in_the_order_that_was_given(tmp_path):
    (path := tmp_path / "heir.json").write_text('{"preset": "creative", "do_sample": false}')
    settings = admit({"temperature": 2}, load_policy(path), Capabilities()).settings
    assert [step.name for step in active_steps(settings)] == ["dry", "min_p", "xtc", "temperature"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("order", [{}, {"sampler_order": [4, 5]}, {"sampler_order": [4]}, TYPICAL])
def test_in_every_format(format, order, tmp_path):
    fields = GREEDY | {"typical_p": 0.2, "no_repeat_ngram_size": 1} | order
    (path := tmp_path / "preset.json").write_text(json.dumps(fields))
    settings = read_preset(path, format).values
    assert [live(settings), live(settings, [0])] == [[0], [1]]
