"""A server's policy: what it may say, and what each request gets."""

import asyncio
import logging
import random
import threading

import pytest
from typer.testing import CliRunner

from samplerkit import Chain, SettingsError
from samplerkit.cli import make_app
from samplerkit.engine import (
    NEUTRAL,
    Capabilities,
    Native,
    Request,
    Vocabulary,
    admit,
    load_policy,
    reports,
    server,
)
from samplerkit.engine.http import Server
from samplerkit.errors import SettingsWarning
from samplerkit.text import cache
from tests.support.environment import ROOT

ENGINE = Capabilities(
    native=Native(after=("temperature", "top_k", "top_p")),
    own_fields=[*NEUTRAL],
    runs_guard=True,
    budgets=["max_tokens"],
    eos_id=2,
    most_bans=9,
    tokenizer=Vocabulary(["a", " b", "</s>"], [2], lambda _: []),
)
TOOLS = {"tools": [{}]}
POLICY = {
    "top_k": 1,
    "loop_guard": True,
    "for_tools": {"top_k": 2},
    "presets": {
        "Org/RP": {"top_k": 3, "min_p": 0.3, "force": {"top_p": 0.3}, "limits": {"temp": [0, 1.5]}},
        "other": {"top_k": 4, "force": {"top_p": 0.4, "top_a": 0.4}},
        "child": {"preset": "other", "min_p": 0.5},
        "chat": {"preset": "chat", "top_k": 6},
    },
}
LOG = logging.getLogger("a.server")


def plan_for(policy, body, **facts):
    return admit(body, load_policy(policy), ENGINE, Request.of(body, **facts))


def gets(policy, body, **facts):
    return plan_for(policy, body, **facts).settings.model_dump(exclude_defaults=True)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({}, {"top_k": 1}),
        (TOOLS, {"top_k": 2}),
        ({"text": {"format": {"type": "json_schema"}}}, {"top_k": 2}),
        ({"model": "Org/RP"}, {"top_k": 3, "min_p": 0.3, "top_p": 0.3}),
        (
            {"model": "Org/RP", **TOOLS, "top_k": 9, "top_p": 1},
            {"top_k": 9, "min_p": 0.3, "top_p": 0.3},
        ),
        # The served name's force holds whichever preset is picked.
        ({"model": "Org/RP", "preset": "other"}, {"top_k": 4, "top_p": 0.3, "top_a": 0.4}),
        ({"preset": "child"}, {"top_k": 4, "min_p": 0.5, "top_p": 0.4, "top_a": 0.4}),
        ({"preset": "No-Loops"}, {"top_k": 1, "dry_multiplier": 0.8}),
        ({"model": "no-loops"}, {"top_k": 1}),
    ],
)
def test_who_gets_what(body, expected):
    assert gets(POLICY, body) == expected | {"loop_guard": True}


def test_a_preset_with_a_shipped_ones_name_extends_it():
    assert gets(POLICY, {"preset": "chat"}).items() >= {"top_k": 6, "temperature": 0.8}.items()


def test_other_routes_get_only_the_guard_and_beams_nothing():
    policy = POLICY | {"force": {"loop_guard": True, "min_p": 0.1}, "limits": {"top_k": [1, 2]}}
    body = {"model": "Org/RP", "loop_guard": False}
    assert gets(policy, body, takes_defaults=False) == {"loop_guard": True}
    assert gets(policy, {"model": "Org/RP", "use_beam_search": True}) == {}


@pytest.mark.parametrize("name", ["othr", "examples/policy.yaml", ["other"]])
def test_an_unknown_preset_is_refused_or_without_any_presets_reported(name):
    with pytest.raises(SettingsError, match="preset: unknown preset"):
        plan_for(POLICY, {"preset": name})
    with pytest.warns(SettingsWarning, match="preset has no effect"):
        plan = plan_for({"top_k": 1}, {"preset": name})
    assert reports.header(plan) == b"steps=top_k; ignored=preset"


@pytest.mark.parametrize(
    ("force", "body", "forced"),
    [
        ({"dry_multiplier": 1}, {"dry_multiplier": 0, "dry_allowed_length": 200}, 2),
        ({"dry_multiplier": 1}, {"dry_base": 0, "ignore_prompt": True, "dry_range": 0}, 2),
        ({"min_p": 0.1}, {"min_p": 0.1, "min_keep": 99999}, 1),
        ({"temperature": 0.5}, {"max_temp": 9, "dynatemp_range": 3}, 1),
        ({"loop_guard": True}, {"loop_tokens": 16, "ignore_eos": True}, 1),
        ({"mirostat_mode": 2}, {"adaptive_target": 0.5}, 1),
    ],
)
def test_a_step_that_is_forced_on_cannot_be_weakened(force, body, forced):
    plan = plan_for({"force": force}, body)
    assert plan.settings.model_dump(exclude_defaults=True) == force
    assert len(plan.forced) == forced


@pytest.mark.parametrize(
    ("policy", "wanted", "given"),
    [
        ({}, 4000, 4000),
        ({}, 10**6, 16_384),
        ({"loop_tokens": 5000, "loop_data_tokens": 5000}, 4500, 5000),
        ({"limits": {"loop_tokens": [16, 10**5], "loop_data_tokens": [16, 10**5]}}, 10**5, 10**5),
        ({"force": {"loop_guard": True, "loop_tokens": 99, "loop_data_tokens": 99}}, 5000, 99),
    ],
)
def test_a_request_may_give_a_forced_guard_more_room(policy, wanted, given):
    policy = {"force": {"loop_guard": True}} | policy
    for name, least in ("loop_tokens", 384), ("loop_data_tokens", 4096):
        plan = plan_for(policy, {name: wanted})
        expected = given if given != wanted else max(wanted, least)
        assert getattr(plan.settings, name) == expected
        assert plan.forced == (() if expected == wanted else (name,))


def test_more_room_than_the_limits_allow_is_refused():
    policy = {"force": {"loop_guard": True}, "limits": {"loop_tokens": [16, 2000]}}
    with pytest.raises(SettingsError, match="loop_tokens should be from 16 to 2000"):
        plan_for(policy, {"loop_tokens": 4000})


LIMITS = {"temperature": [0, 0.7], "dry_base": [1, 2], "top_k": [1, 50], "max_tokens": [1, 100]}


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"temperature": 100}, "temperature should be from 0 to 0.7 on this server; got 100"),
        ({"temp": 0.5, "min_temp": 0.1, "max_temp": 3}, "a dynamic temperature .* got 3"),
        ({"temperature": 0.5, "dynatemp_range": 0.4}, "a dynamic temperature"),
        ({"dry_multiplier": 1, "dry_base": 3}, "dry_base"),
        ({"top_k": -1}, "top_k"),
        ({"max_completion_tokens": 101, "max_tokens": 5}, "max_tokens .* got 101"),
        ({"max_tokens": "many"}, "max_tokens should be a whole number"),
    ],
)
def test_a_value_outside_its_limits_is_refused_by_name(body, named):
    with pytest.raises(SettingsError, match=named):
        plan_for({"limits": LIMITS}, body)


def test_limits_hold_for_what_is_left_out_and_spare_a_step_that_is_off():
    plan = plan_for({"limits": LIMITS}, {"dry_base": 3}, model_defaults={"top_k": 64})
    assert (plan.engine["temperature"], plan.engine["top_k"]) == (0.7, 50)
    assert plan.forced == ("temperature", "top_k")
    assert [plan.budget("max_tokens", own) for own in (None, 16, 4000)] == [100, 16, 100]


def test_budgets_are_set_and_forced_and_leave_sampling_to_the_engine():
    for policy, body, expected in [
        ({"max_tokens": 7}, {}, 7),
        ({"max_tokens": 7}, {"max_output_tokens": 9}, 9),
        ({"force": {"max_tokens": 7}}, {"max_tokens": 9}, 7),
    ]:
        plan = plan_for(policy, body)
        assert (plan.budget("max_tokens", 9), plan.engine) == (expected, {})


def test_bans_from_the_policy_the_request_and_its_extra_fields():
    policy = {"custom_token_bans": "5, 6", "ban_eos_token": True}
    assert plan_for(policy, {}).bans == (5, 6, 2)
    assert plan_for(policy, {"ban_eos_token": "false"}, extra={"custom_token_bans": 7}).bans == (7,)
    assert plan_for({}, {"ban_eos_token": "true"}).bans == (2,)


@pytest.mark.parametrize(
    ("sent", "ids", "phrases"),
    [
        (["a b", "c"], (5,), ("a b", "c")),
        ([7, "c"], (7,), ("c",)),
        ("7, 8", (7, 8), ("ours",)),
        ('[7]\n"a b"', (7,), ("a b",)),
        ([], (5,), ("ours",)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_banned_tokens_in_a_request(sent, ids, phrases):
    body = {"banned_tokens": sent, "banned_strings": [], "custom_token_bans": ""}
    plan = plan_for({"banned_strings": ["ours"], "custom_token_bans": [5]}, body)
    assert (plan.bans, plan.settings.banned_strings) == (ids, phrases)


@pytest.mark.parametrize("sent", ["[a]", [1.5], {"a": 1}, ["a" * 257]])
def test_banned_tokens_that_cannot_be_used_are_refused(sent):
    with pytest.raises(SettingsError, match="banned_tokens"):
        plan_for({}, {"banned_tokens": sent})


def test_bare_text_in_banned_tokens_is_reported():
    with pytest.warns(SettingsWarning, match="banned_tokens"):
        plan = plan_for({}, {"banned_tokens": 'word\n"a b"'})
    assert (plan.ignored, plan.settings.banned_strings) == (("banned_tokens",), ("a b",))


def test_an_empty_list_leaves_a_request_to_the_engine_but_clears_a_list_in_a_preset():
    assert plan_for({}, {"banned_strings": [], "top_k": 3}).engine == {}
    policy = {"banned_strings": ["a"], "presets": {"free": {"banned_strings": []}}}
    assert gets(policy, {"preset": "free"}) == {}


def test_a_grammar_needs_its_end_token():
    grammar = {"structured_outputs": {"regex": "a"}, "preset": "banning"}
    policy = {"presets": {"banning": {"ban_eos_token": True}}}
    with pytest.raises(SettingsError, match="ban_eos_token cannot be used with a schema"):
        plan_for(policy, grammar | {"ban_eos_token": True})
    with pytest.warns(SettingsWarning, match="ban_eos_token"):
        assert plan_for(policy, grammar).bans == ()


def test_sillytavern_runs_the_order_that_it_shows():
    def steps(**more):
        body = {"api_type": "aphrodite", "min_p": 0.1, "smoothing_factor": 0.02, **more}
        return [step.name for step in Chain(body).steps]

    assert steps() == ["min_p", "smoothing"]
    assert steps(sampler_priority=["quadratic"]) == steps(api_type=None) == ["smoothing", "min_p"]
    with pytest.raises(SettingsError, match="minimum temperature is above the maximum"):
        steps(dynatemp_min=2, dynatemp_max=1, dynatemp_range=-0.5)
    assert steps(dynatemp=False, dynatemp_range=-0.5) == steps()


def test_the_header_holds_no_text_of_the_clients():
    body = {
        "model": "a b\r\nx: é",
        "top_p": 1,
        "skew": 1,
        "mirostat": 1,
        "samplers": ["xtc", "\r\n!"],
    }
    policy = {"presets": {body["model"]: {"force": {"top_p": 0.5}}}}
    with pytest.warns(SettingsWarning):
        header = reports.header(plan_for(policy, body | {"negative_prompt": "\r\n"}))
    preset, *rest = header.decode().split("; ")
    assert preset == "preset=a%20b%0D%0Ax%3A%20%C3%A9"
    assert rest == ["steps=top_p", "forced=top_p", "ignored=skew,mirostat,samplers,negative_prompt"]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"presets": {}, "limts": {}}, "'limts'; the nearest is 'limits'"),
        ({"force": {"temprature": 1}}, "force: .* the nearest is 'temperature'"),
        ({"presets": {"a": {"stop": ["x"]}}}, "presets: a: unknown key 'stop'"),
        ({"presets": {"a": {"preset": "creativ"}}}, "the nearest is 'creative'"),
        ({"presets": {"a": "b", "b": "a"}}, "extends itself"),
        ({"presets": ["a"]}, "mapping"),
        ({"for_tools": {"top_p": 2}}, "for_tools: top_p"),
        ({"limits": {"order": [0, 1]}}, "limits: unknown number 'order'"),
        ({"limits": {"top_k": [3, 1]}}, r"top_k should be \[least, most\]"),
        ({"limits": {"top_k": 3}}, r"top_k should be \[least, most\]"),
        ({"force": {"max_tokens": "x"}}, "max_tokens should be a count"),
        ({"force": {"ban_eos_token": True}}, "ban_eos_token cannot be forced"),
        ({"limits": {"temp": [0, 1], "temperature": [0, 2]}}, "second limit on temperature"),
        ({"presets": {"a": {"force": {"mirostat": 2}}}, "adaptive_target": 0.5}, "presets: a: "),
    ],
)
def test_a_bad_policy_stops_the_server(policy, message):
    with pytest.raises(SettingsError, match=message):
        Server(policy, lambda: ENGINE, LOG)


def test_a_file_as_users_save_it_with_a_preset_beside_it(tmp_path):
    (tmp_path / "base.toml").write_text("top_k = 3")
    text = "Presets:\n  RP: {Preset: base.toml}\nFORCE: {Min_P: 0.1}\n"
    (path := tmp_path / "Policy.YAML").write_text(text, "utf-8-sig", newline="\r\n")
    config = {"preset": str(path), "top_p": 0.5}
    assert gets(config, {"model": "RP"}) == {"top_k": 3, "min_p": 0.1, "top_p": 0.5}


def test_the_example_is_sound_and_is_logged_in_one_line(caplog):
    with caplog.at_level(logging.INFO):
        Server(ROOT / "examples/policy.yaml", lambda: ENGINE, LOG)
    (line,) = caplog.messages
    assert "forces loop_guard=True" in line
    assert line.endswith("presets: 'talk', 'rp', 'ocr'")


def test_large_settings_hold_up_neither_the_loop_nor_a_light_request(monkeypatch):
    running, release, real = Server(None, lambda: ENGINE, LOG), threading.Event(), server.admit

    def slow_if_large(fields, *rest):
        assert "Dry_Breaker_IDs" not in fields or release.wait(30)
        return real(fields, *rest)

    async def main():
        large = {"dry_multiplier": 1, "Dry_Breaker_IDs": list(range(9000))}
        waiting = [
            asyncio.ensure_future(running.admit(large, ENGINE, Request(), [2])) for _ in range(8)
        ]
        await asyncio.sleep(0)
        light = await running.admit({"dry_multiplier": 1}, ENGINE, Request())
        assert not any(future.done() for future in waiting)
        release.set()
        return light, (await asyncio.gather(*waiting))[0]

    monkeypatch.setattr(server, "admit", slow_if_large)
    light, large = asyncio.run(main())
    assert light.chain.dry_multiplier == 1
    # The tables are ready, and each prompt's chain shares them.
    monkeypatch.setattr("samplerkit.text.breakers.breaker_table", None)
    assert large.start(3, [2]).recipe is large.start(5, [2]).recipe


def test_the_tables_that_are_kept_are_bounded_in_bytes():
    rng = random.Random(0)
    for _ in range(2 * cache.MOST_BYTES >> 19):
        Chain({"dry_multiplier": 1, "dry_breaker_ids": [2**22 - rng.randrange(1, 10**4)]})
    held = sum(getattr(table, "nbytes", 0) for table in cache.tables.values())
    assert cache.MOST_BYTES / 2 < held <= cache.MOST_BYTES


def test_a_count_that_is_left_at_0_moves_to_the_far_end_of_its_limit():
    policy = {"dry_multiplier": 1, "limits": {"top_k": [1, 99.5], "dry_range": [1, 1024]}}
    settings = plan_for(policy, {}).settings
    assert (settings.top_k, settings.dry_range) == (99, 1024)


def test_what_a_picked_preset_forces_stays_within_the_stronger_limits():
    presets = {"hot": {"force": {"temp": 3}}, "cool": {"limits": {"temp": [0, 0.5]}}}
    policy = {"presets": presets, "limits": {"temp": [0, 2]}}
    assert plan_for(policy, {"preset": "hot"}).settings.temperature == 2
    assert plan_for(policy, {"preset": "hot", "model": "cool"}).settings.temperature == 0.5


@pytest.mark.parametrize(
    "limits",
    [{"min_p": [2, 3]}, {"temperature": [-2, -1]}, {"max_tokens": [0, 0]}, {"top_k": [0.2, 0.8]}],
)
def test_a_limit_that_no_value_can_meet_stops_the_server(limits):
    with pytest.raises(SettingsError, match=next(iter(limits))):
        Server({"limits": limits}, lambda: ENGINE, LOG)


def test_a_default_budget_does_not_lift_the_engines_cap():
    plans = [plan_for({"max_tokens": 4096}, {}, most_tokens=cap) for cap in (256, 9999)]
    assert [plan.budget("max_tokens", 9) for plan in plans] == [256, 4096]


def test_beams_that_are_off_as_text_do_not_escape_the_policy():
    assert plan_for({"force": {"top_k": 3}}, {"use_beam_search": "false"}).settings.top_k == 3


def show(*arguments):
    return CliRunner().invoke(make_app(), ["preset", *map(str, arguments)])


def test_the_command_shows_a_policy_and_its_json_means_the_same(tmp_path):
    example = ROOT / "examples/policy.yaml"
    result = show(example, "--strict")
    assert result.exit_code == 0
    ocr = result.stdout.partition("Preset ocr:")[2]
    assert "no_repeat_ngram_size=30" in ocr
    assert "dry" not in ocr
    assert "Limits: temperature=[0.0, 1.5]" in result.stdout
    (copy := tmp_path / "copy.json").write_text(show(example, "--json").stdout)
    for body in {}, TOOLS, {"preset": "rp", "dry_multiplier": 0}, {"preset": "ocr"}:
        assert plan_for(copy, body).settings == plan_for(example, body).settings


def test_so_does_the_json_of_one_with_the_ocr_keys(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("presets: {ocr: {ngram_size: 30}}")
    (copy := tmp_path / "copy.json").write_text(show(policy, "--json").stdout)
    assert plan_for(copy, {"preset": "ocr"}).settings.no_repeat_ngram_range == 100


def test_strict_fails_a_policy_whose_preset_has_something_unused(tmp_path):
    (tmp_path / "own.json").write_text('{"temp": 3, "samplers": ["top_k", "nucleus"]}')
    (policy := tmp_path / "policy.yaml").write_text("presets: {rp: own.json}")
    assert [show(policy, *flag).exit_code for flag in ([], ["--strict"])] == [0, 1]
    assert "nucleus" in show(policy).stderr


def test_a_clients_unknown_step_is_reported_without_its_text():
    with pytest.warns(SettingsWarning) as caught:
        plan = plan_for({}, {"top_a": 0.1, "samplers": ["top_a", "nucleus"]})
    assert b"ignored=samplers" in reports.header(plan)
    assert "nucleus" not in str(caught[0].message)
