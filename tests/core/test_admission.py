"""`admit`, and the clients' dialects that every server shares."""

import pytest
from pydantic import TypeAdapter

from samplerkit import SettingsError
from samplerkit.engine import NEUTRAL, Capabilities, Native, Request, admit
from samplerkit.engine.http import engines_fields, translate_body
from samplerkit.errors import SettingsWarning

DRY = {"dry_multiplier": 1}
NATIVE = Native(("penalties",), ("temperature", "top_k"))
ENGINE = Capabilities(native=NATIVE, own_fields=[*NEUTRAL], vocab_size=9, eos_id=8, most_bans=3)


def changed(settings):
    return settings.model_dump(exclude_defaults=True)


def test_a_request_with_only_the_engines_fields_stays_as_it_is():
    plan = admit({"top_k": -7, "prompt": "a", "dry_base": None}, {}, ENGINE)
    assert (plan.engine, plan.chain) == ({}, None)


def test_the_layers_from_weakest_to_strongest():
    model = {"top_k": 1, "top_p": 0.1, "min_p": 0.1, "temperature": 0.1, "max_tokens": 9}
    defaults = {"top_k": 2, "top_p": 0.2, "min_p": 0.2}
    request = Request(extra={"top_k": 4}, model_defaults=model)
    plan = admit({"top_k": 3, "top_p": 0.3}, defaults, ENGINE, request)
    assert changed(plan.settings) == {"top_k": 4, "top_p": 0.3, "min_p": 0.2, "temperature": 0.1}


@pytest.mark.parametrize(
    ("body", "gets_defaults"),
    [
        ({}, True),
        ({"tools": [{}]}, False),
        ({"tools": [{}], "tool_choice": "none"}, True),
        ({"tools": []}, True),
        ({"response_format": {"type": "json_object"}}, False),
        ({"response_format": {"type": "text"}}, True),
        ({"structured_outputs": {"regex": "a"}}, False),
        ({"use_beam_search": True}, False),
    ],
)
def test_who_gets_the_defaults(body, gets_defaults):
    assert (admit(body, DRY, ENGINE, Request.of(body)).chain is not None) == gets_defaults


def test_with_embeddings_the_chain_takes_the_penalties():
    fields = DRY | {"repetition_penalty": 2}
    assert admit(fields, {}, ENGINE).engine["repetition_penalty"] == 2
    plan = admit(fields, {}, ENGINE, Request(has_embeddings=True))
    assert (plan.engine["repetition_penalty"], plan.chain.repetition_penalty) == (1, 2)


@pytest.mark.parametrize(
    ("engine", "fields", "message"),
    [
        ({"no_chain": "beams"}, DRY | {"min_p": 0.1}, "dry_multiplier, min_p cannot .* beams"),
        ({"no_state": "drafts"}, {"mirostat": 2}, "mirostat_mode keeps state, which drafts"),
        ({"no_masks": "bad words"}, DRY | {"top_k": 1}, "bad words cannot be used with top_k"),
        ({"largest_seed": 5}, {"seed": 6}, "seed should be at most 5"),
        ({}, DRY | {"dry_sequence_breakers": ["a"]}, "needs a tokenizer"),
        ({}, {"dry_multipler": 1}, "nearest is 'dry_multiplier'"),
        ({}, {"ban_eos_token": True}, "ban_eos_token cannot be used"),
        ({"most_bans": 1}, {"custom_token_bans": "1", "logit_bias": {"2": 1}}, "over 1 tokens"),
        ({"most_bans": 1, "vocab_size": 5}, {"custom_token_bans": [5]}, "5, which is no token"),
    ],
)
def test_refusals(engine, fields, message):
    with pytest.raises(SettingsError, match=message):
        admit(fields, {}, Capabilities(**engine))


def test_the_plan_holds_the_warnings_and_the_bans():
    fields = {"skew": 1, "custom_token_bans": "1, 2", "ban_eos_token": True}
    with pytest.warns(SettingsWarning, match="skew has no effect"):
        plan = admit(fields, {}, ENGINE)
    assert ([note.split()[0] for note in plan.warnings], plan.bans) == (["skew"], (1, 2, 8))
    assert admit({"skew": 1}, {}, Capabilities(own_samplers=["skew"])).warnings == ()


def test_each_value_is_checked_once(monkeypatch):
    checked, validate = [], TypeAdapter.validate_python

    def counting(adapter, value):
        checked.append(value)
        return validate(adapter, value)

    monkeypatch.setattr(TypeAdapter, "validate_python", counting)
    admit({"dry_multiplier": 0.5, "dry_breaker_ids": [3], "top_k": 7}, {}, ENGINE).start()
    assert [value for value in checked if value] == [0.5, [3], 7]


def test_other_programs_bodies_in_an_engines_terms():
    body = {"logit_bias": [[1, 2.5], [3, False]], "grammar": "g", "json_schema": None}
    body |= {"api_type": "x", "temp": 1, "max_tokens": 5, "n_predict": 5}
    translate_body(body, lambda kind, value: ("shape", {kind: value}))
    expected = {"logit_bias": {"1": 2.5}, "custom_token_bans": [3], "shape": {"grammar": "g"}}
    assert engines_fields(body) == expected | {"max_tokens": 5}
