"""The settings for a reply's parts and for its thought: how they are read, merged and forced."""

import json
import pickle
import random

import pytest
from typer.testing import CliRunner

from samplerkit import Settings, SettingsError
from samplerkit.cli import make_app
from samplerkit.engine import Capabilities, Request, Vocabulary, admit, load_policy
from samplerkit.engine.http import engines_fields
from samplerkit.errors import SettingsWarning
from samplerkit.reply.parts import Part

TOKENS = ["a", "<think>", "</think>", "<tool_call>", "</tool_call>"]
FACTS = {
    "tokenizer": Vocabulary(TOKENS, [], lambda _: [0]),
    "runs_guard": True,
    "knows_max_tokens": True,
}
ENGINE = Capabilities(**FACTS)
WRITTEN_FOR = {
    Part.ANSWER: ["post_thinking"],
    Part.THOUGHT: ["in_thought"],
    Part.TOOL_CALL: ["post_thinking", "in_tool_call"],
}
PARTS = ["in_thought", "in_tool_call", "post_thinking"]


def plan_for(policy, body, **facts):
    return admit(body, load_policy(policy), ENGINE, Request.of(body, **facts))


def there(settings, part):
    each = settings.by_part()
    values = each[part if len(each) > 1 else 0].model_dump(exclude_defaults=True)
    return {name: value for name, value in values.items() if name not in PARTS}


def test_a_part_is_read_as_a_request_is():
    fields = {"Temp": "0.5", "rep_pen": 1.1, "samplers": ["typ_p"], "top_k": None, "skew": 0}
    meant = {"temperature": 0.5, "repetition_penalty": 1.1, "order": ("typical",)}
    for part in fields, json.dumps(fields):
        assert Settings.parse({"In_Thought": part}).in_thought == meant
    with pytest.warns(SettingsWarning, match="skew"):
        Settings.parse({"in_thought": {"skew": 1}})


@pytest.mark.parametrize(
    ("own", "part", "expected"),
    [
        ({"max_temp": 2}, {"temp": 0}, {"temperature": 0}),
        ({"max_temp": 2}, {"temp": 0, "dynatemp": True}, {"temperature": 0, "dynatemp_high": 2}),
        (
            {"temp": 3},
            {"dynatemp_range": 1},
            {"temperature": 3, "dynatemp_low": 2, "dynatemp_high": 4},
        ),
        ({"temperature_last": True}, {"do_sample": False}, {"temperature": 0}),
        ({"dry_multiplier": 1}, {"dry_multiplier": 0, "dry_base": 0}, {}),
        ({"dry_base": 0}, {"dry_multiplier": 1, "dry_base": 1.75}, {"dry_multiplier": 1}),
    ],
)
def test_a_part_is_a_layer_over_the_own_settings_and_survives_being_stored(own, part, expected):
    settings = Settings.parse(own | {"in_tool_call": part})
    assert there(settings, Part.TOOL_CALL) == expected
    assert there(settings, Part.ANSWER) == there(Settings.parse(own), Part.ANSWER)
    for copy in [
        pickle.loads(pickle.dumps(settings)),
        Settings.parse(json.loads(settings.model_dump_json())),
        Settings.model_validate_json(settings.model_dump_json(exclude_defaults=True)),
    ]:
        assert [there(copy, it) for it in Part] == [there(settings, it) for it in Part]
        assert (copy, hash(copy)) == (settings, hash(settings))
    with pytest.raises(TypeError):
        settings.in_tool_call["top_k"] = 1


@pytest.mark.parametrize(
    "name",
    [
        *("seed", "loop_guard", "loop_tokens", "thinking_token_budget", "answer_tokens"),
        *("thinking_message", "ensure_answer", "thinking_end", "tool_call_start", "banned_strings"),
        *("mirostat_mode", "mirostat_tau", "adaptive_target", "adaptive_decay", *PARTS),
        "banned_strings_match",
    ],
)
def test_what_cannot_change_within_a_reply_is_refused_by_name(name):
    for part in PARTS:
        for make in Settings.parse, lambda fields: Settings(**fields), load_policy:
            with pytest.raises(SettingsError, match=f"{part}: {name} cannot change within a reply"):
                make({part: {name: 2}})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"in_thought": {"mirostat": 2}}, "mirostat cannot change"),
        ({"in_thought": {"banned_tokens": ["a"]}}, "banned_tokens cannot change"),
        ({"in_thought": {"max_tokens": 2}}, "max_tokens cannot change"),
        ({"in_thought": {"mood": 2}}, "in_thought: unknown setting 'mood'"),
        ({"in_thought": {"top_p": 2}}, "in_thought: top_p should be"),
        ({"in_thought": 2}, "in_thought: .* mapping"),
        ({"in_thought.top_k": 2}, "unknown setting"),
        ({"dry_base": 0, "in_thought": {"dry_multiplier": 1}}, "dry_base should be"),
        ({"dry_multiplier": 1, "post_thinking": {"dry_base": 0}}, "dry_base should be"),
        ({"reasoning_budget": 1, "thinking_budget": 2}, "reasoning_budget and thinking_budget"),
        ({"reasoning": {"max_tokens": "x"}}, r"reasoning.max_tokens \(thinking_token_budget\)"),
    ],
)
@pytest.mark.parametrize("policy", [{}, {"limits": {"min_keep": [1, 9]}}])
def test_a_bad_value_is_refused_by_name(policy, body, message):
    with pytest.raises(SettingsError, match=message):
        plan_for(policy, body)


def test_in_each_part_the_strongest_layer_that_speaks_of_a_setting_wins():
    rng, names = random.Random(0), ["top_k", "no_repeat_ngram_size"]

    def some():
        return {name: rng.randint(2, 99) for name in rng.sample(names, rng.randint(0, 2))}

    def layer():
        return some() | {part: some() for part in rng.sample(PARTS, rng.randint(0, 3))}

    for _ in range(150):
        layers = top, preset, body, extra, force = [layer() for _ in range(5)]
        policy = top | {"presets": {"p": preset}, "force": force if rng.random() < 0.5 else {}}
        layers[-1] = policy["force"]
        settings = plan_for(policy, body | {"preset": "p"}, extra=extra).settings
        for part, written in WRITTEN_FOR.items():
            expected = {}
            for each in layers:
                for values in each, *(each.get(name, {}) for name in written):
                    expected |= {name: values[name] for name in names if name in values}
            assert there(settings, part) == expected


def test_a_stronger_dynamic_temperature_is_not_undone_by_a_weaker_part():
    settings = plan_for({"in_thought": {"temperature": 0.5}}, {"max_temp": 2}).settings
    assert there(settings, Part.THOUGHT)["dynatemp_high"] == 2


def test_an_extending_preset_merges_parts_key_by_key(tmp_path):
    base = {"typical_p": 0.2, "temperature_last": True, "in_thought": {"top_k": 3, "min_p": 0.1}}
    (tmp_path / "base.json").write_text(json.dumps(base | {"in_tool_call": {"do_sample": False}}))
    (path := tmp_path / "heir.yaml").write_text("preset: base.json\nin_thought: {top_k: 4}")
    settings = Settings.load(path)
    assert settings.in_thought == {"top_k": 4, "min_p": 0.1}
    assert there(settings, Part.TOOL_CALL) == {
        "typical_p": 0.2,
        "temperature": 0,
        "parts_optional": True,
    }


def test_a_forced_step_cannot_be_weakened_in_a_part():
    body = {"in_thought": {"dry_multiplier": 0, "dry_allowed_length": 99, "top_k": 3}}
    plan = plan_for({"force": {"dry_multiplier": 1}}, body)
    assert there(plan.settings, Part.THOUGHT) == {"dry_multiplier": 1, "top_k": 3}
    assert plan.forced == ("dry_multiplier", "dry_allowed_length")


def test_what_is_forced_for_a_part_holds_only_there_and_fixes_the_markers():
    body = {"dry_allowed_length": 99, "in_tool_call": {"temp": 2}, "tool_call_start": ""}
    force = {"in_thought": {"dry_multiplier": 1}, "in_tool_call": {"temperature": 0}}
    plan = plan_for({"force": force}, body)
    assert [there(plan.settings, part) for part in WRITTEN_FOR] == [
        {"dry_allowed_length": 99},
        {"dry_multiplier": 1},
        {"dry_allowed_length": 99, "temperature": 0},
    ]
    assert set(plan.forced) == {"dry_allowed_length", "temperature", "tool_call_start"}


@pytest.mark.parametrize("name", PARTS)
def test_limits_hold_in_every_part(name):
    limits = {"limits": {"temperature": [0, 1.5], "dry_range": [1, 64]}}
    with pytest.raises(SettingsError, match=f"{name}: temperature should be from 0 to 1.5"):
        plan_for(limits, {name: {"temperature": 2}})
    plan = plan_for(limits | {name: {"temperature": 2, "dry_multiplier": 1}}, {})
    assert getattr(plan.settings, name) == {
        "temperature": 1.5,
        "dry_multiplier": 1,
        "dry_range": 64,
    }


def budget_bodies(tokens):
    flat = ["reasoning_budget_tokens", "thinking_budget_tokens", "reasoning_budget"]
    return [
        *({name: tokens} for name in [*flat, "thinking_budget", "thinking_token_budget"]),
        {"reasoning": {"effort": "low", "max_tokens": tokens}},
        {"nvext": {"max_thinking_tokens": tokens}},
        {"thinking": {"type": "enabled", "budget_tokens": tokens}},
    ]


@pytest.mark.parametrize(("tokens", "expected"), [(7, 7), (0, 0), (-1, 50), (None, 50)])
def test_each_spelling_of_the_budget(tokens, expected):
    for body in budget_bodies(tokens):
        plan = plan_for({"thinking_token_budget": 50}, body)
        assert plan.settings.thinking_token_budget == expected


def test_the_spellings_of_the_message_and_the_markers():
    meant = Settings(thinking_message="So.", thinking_start="<a>", thinking_end="<b>")
    for markers in [
        {"reasoning_budget_start_tag": "<a>", "reasoning_budget_end_tag": "<b>"},
        {"reasoning_budget_start_tag": "<a>", "reasoning_budget_end_tags": ["<b>"]},
        {"reasoning_start_token": "<a>", "reasoning_end_token": "<b>"},
    ]:
        assert Settings.parse(markers | {"reasoning_budget_message": "So."}) == meant
    with pytest.warns(SettingsWarning, match="a second tag"):
        assert Settings.parse({"reasoning_budget_end_tags": ["<b>", "<c>"]}).thinking_end == "<b>"


def test_the_rest_of_those_objects_is_the_engines():
    body = {"reasoning": {"effort": "low", "max_tokens": 7}, "nvext": {"max_thinking_tokens": 7}}
    assert engines_fields(body | {"thinking": True}) == {
        "reasoning": {"effort": "low"},
        "thinking": True,
    }
    assert plan_for({}, body).engine == {}
    off = {"thinking": {"type": "disabled", "budget_tokens": 7}, "reasoning": {"effort": "low"}}
    assert plan_for({}, off).settings == Settings()


def test_only_the_engines_own_spelling_is_left_to_it_and_only_until_a_setting_applies():
    name = "thinking_token_budget"
    engine = Capabilities(**FACTS, budgets=[name], own_fields=[name])

    def ours(body, policy):
        return admit(body, policy, engine, Request.of(body)).settings.thinking_token_budget

    assert [ours({name: 7}, {}), ours({name: 7}, {"top_a": 1})] == [None, 7]
    assert ours({"thinking": {"type": "enabled", "budget_tokens": 7}}, {}) == 7


def test_a_policy_sets_forces_and_limits_the_thinking_settings():
    def budget(policy, **body):
        return plan_for(policy, body).settings.thinking_token_budget

    limits = {"limits": {"reasoning_budget": [10, 100], "answer_tokens": [5, 50]}}
    assert budget({"force": {"thinking_budget": 9}}, reasoning_budget=99) == 9
    assert [budget(limits), budget(limits | {"thinking_budget": 0})] == [100, 10]
    assert plan_for(limits, {"thinking_start": ""}).forced == ("thinking_start", "answer_tokens")
    assert plan_for(limits, {}).settings.answer_tokens == 5
    with pytest.raises(SettingsError, match="thinking_token_budget should be from 10 to 100"):
        budget(limits, reasoning={"max_tokens": 101})


def test_the_preset_reasoning_changes_no_sampler():
    plan = plan_for({}, {"preset": "reasoning"})
    expected = {"ensure_answer": True, "answer_tokens": 1024, "loop_guard": True}
    assert (plan.settings.model_dump(exclude_defaults=True), plan.engine) == (expected, {})


def test_the_command_shows_the_parts_and_its_json_means_the_same(tmp_path):
    reasoner = {
        "temp": 0.7,
        "in_thought": {"temp": 1, "dry_multiplier": 0.4},
        "ensure_answer": True,
    }
    reasoner |= {"thinking_budget": 4096, "force": {"in_tool_call": {"ngram_size": 9}}}
    policy = {"presets": {"r": reasoner}, "thinking_budgets": {"Low": "1024", "high": 0}}
    (path := tmp_path / "policy.json").write_text(json.dumps(policy))
    shown = CliRunner().invoke(make_app(), ["preset", str(path), "--strict"])
    assert shown.exit_code == 0
    own, _, thought = shown.stdout.partition("In a thought:")
    assert "thinking_token_budget=4096" in own
    assert "dry" not in own
    assert "dry_multiplier=0.4" in thought
    assert thought.endswith("Thinking budgets: low=1024  high=0\n")
    copy = CliRunner().invoke(make_app(), ["preset", str(path), "--json"]).stdout
    assert load_policy(copy).thinking_budgets == {"low": 1024, "high": 0}
    assert plan_for(copy, {"preset": "r"}).settings == plan_for(path, {"preset": "r"}).settings
