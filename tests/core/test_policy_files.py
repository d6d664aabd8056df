"""What a server is given is read whole or refused, at start and after each edit."""

import json
import logging
import os

import pytest
from typer.testing import CliRunner

from samplerkit import Settings, SettingsError
from samplerkit.cli import make_app
from samplerkit.config.presets import files
from samplerkit.engine import Request, admit, live_policy, load_policy, reports
from samplerkit.engine.live_policy import ABLE_ENGINE, LivePolicy
from samplerkit.errors import SettingsWarning

SILLYTAVERN = "temp: 0.7\ndynatemp: false\n"
LOSING = [
    ("p.yaml", "force: {top_k: 1}\nforce: {min_p: 0.1}", "'force' is given twice on line 2"),
    ("p.yaml", "force: {top_k: 1}\nForce: {min_p: 0.1}", "'force' is given twice"),
    ("p.yaml", "<<: {top_p: 1}\nforce: {top_k: 1}\nforce: {min_p: 0}", "'force' is given twice"),
    ("p.yaml", "presets:\n  a: {top_k: 1}\n  a: {top_k: 2}", "'a' is given twice on line 3"),
    ("p.yaml", "presets:\n  1: {top_k: 1}\n  '1': {top_k: 2}", "'1' is given twice"),
    ("p.yaml", "preset: chat\nPreset: creative", "'preset' is given twice"),
    ("p.yaml", "top_k: {override: 1, force: yes, Force: no}", "top_k: the key 'force' is given"),
    ("p.json", '{"force": {"top_k": 1, "top_k": 2}}', "'top_k' is given twice"),
    ("p.toml", "[force]\ntop_k = 1\n[force]\nmin_p = 0.1", "not valid TOML"),
    ("p.yaml", "force:\n\xa0\xa0loop_guard: true", "line 2 has a no-break"),
    ("p.yaml", "force:\n  top_k: 1\n\xa0 min_p: 0.1", "line 3 has a no-break"),
    ("p.yaml", "banned_strings:\n \xa0- a", "line 2 has a no-break"),
    ("p.yaml", "banned_strings:\n\u2003- a\n\u2003- b", "line 2 has a no-break"),
    ("p.yaml", "min_p:\xa00.1\nforce: {top_k: 1}", "line 1 has a no-break"),
    ("p.yaml", "min_p: 0.1\nforse: {loop_guard: true}", "'forse'; the nearest is 'force'"),
    ("p.yaml", "min_p: 0.1\nloop_gaurd: true", "the nearest is 'loop_guard'"),
    ("p.yaml", SILLYTAVERN + "forse: {loop_guard: true}", "the nearest is 'force'"),
    ("p.yaml", SILLYTAVERN + "loop_gaurd: true", "the nearest is 'loop_guard'"),
    ("p.yaml", "top_k: {override: 1, forse: true}", "unknown key 'top_k.forse'"),
    ("p.yaml", "min_p: 0.1\nin_thought: {temprature: 1}", "in_thought: .* nearest is 'temp"),
    ("p.yaml", "min_p: 0.1\npreset: gone.yaml", "gone.yaml: cannot be read"),
    ("p.yaml", "min_p: 0.1\nstop: [x]", "stop can only be set by a request"),
    ("p.yaml", "force: {skew: 1}", "skew would have no effect"),
    ("p.yaml", "limits: {min_p: [2, 3]}", "min_p should be less than or equal to 1"),
    ("p.yaml", "thinking_budgets: {hihg: 9}", "thinking_budgets: .* the nearest is 'high'"),
    ("p.yaml", "thinking_budgets: {low: -1}", "thinking_budgets: low should be greater"),
    ("p.yaml", "thinking_budgets: [9]", "thinking_budgets: .* mapping"),
    ("p.json", '{"presets": {"a\\ud800": {}}}', "not valid Unicode"),
]


def serve(config):
    return LivePolicy(config, lambda: ABLE_ENGINE, logging.getLogger("a.server"))


def gets(policy, **body):
    settings = admit(body, policy, ABLE_ENGINE, Request.of(body)).settings
    return settings.model_dump(exclude_defaults=True)


@pytest.fixture
def write(tmp_path):
    def write(text, name="p.yaml"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def looks_at_once(monkeypatch):
    monkeypatch.setattr(live_policy, "RELOAD_AFTER", 0)


@pytest.mark.parametrize(("name", "text", "cause"), LOSING)
def test_a_file_that_would_lose_a_rule_stops_the_server_and_fails_strict(write, name, text, cause):
    path = write(text, name)
    with pytest.raises(SettingsError, match=cause):
        serve(path)
    result = CliRunner().invoke(make_app(), ["preset", str(path), "--strict"])
    assert isinstance(result.exception, SettingsError) or "would refuse it" in result.stderr
    assert result.exit_code != 0


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"top_k": 1, "loop_gaurd": True}, "the nearest is 'loop_guard'"),
        ({"top_k": 1, "stop": ["x"]}, "stop can only be set by a request"),
        ({"top_k": 1, "max_tokens": "many"}, "max_tokens should be a count"),
        ({"force": {"top_k": 1}, "FORCE": {"min_p": 0.1}}, "given twice"),
        ({"preset": "creativ"}, "one of the presets"),
        ('{"force": {"top_k": 1}, "force": {"min_p": 0.1}}', "given twice"),
        (True, "mapping"),
    ],
)
def test_an_inline_configuration_is_as_strict(config, cause):
    with pytest.raises(SettingsError, match=cause):
        serve(config)


@pytest.mark.filterwarnings("error")
def test_a_preset_may_have_fields_that_ask_for_nothing(write):
    fields = {"name": "Mine", "top_k": 3, "stop": [], "skew": 0, "max_tokens": 5}
    for config in fields, json.dumps(fields), write(json.dumps(fields), "p.json"):
        assert load_policy(config).top.values == {"top_k": 3, "max_tokens": 5}


def test_only_another_programs_file_may_hold_unknown_fields_on_a_server(write):
    with pytest.warns(SettingsWarning, match="mood"):
        assert gets(load_policy(write(SILLYTAVERN + "mood: 1"))) == {"temperature": 0.7}
    ours = write("temperature: 0.7\nmood: 1", "ours.yaml")
    with pytest.warns(SettingsWarning, match="mood"):
        assert Settings.load(ours) == Settings(temperature=0.7)
    for config in ours, write(SILLYTAVERN + "preset: ours.yaml"):
        with pytest.raises(SettingsError, match=r"ours.yaml: unknown key 'mood'"):
            load_policy(config)


def test_a_policy_cannot_be_a_presets_base(write):
    write("top_k: 1\nforce: {min_p: 0.1}", "base.yaml")
    with pytest.raises(SettingsError, match=r"base.yaml: force cannot be here"):
        load_policy(write("presets: {a: base.yaml}"))


def test_presets_keep_the_names_that_yaml_would_take_for_values(write):
    text = "presets: {3.10: {top_k: 1}, 3.1: {top_k: 2}, off: {preset: 3.10}, 007: off}"
    policy = load_policy(write(text))
    top_ks = {name: gets(policy, model=name)["top_k"] for name in policy.presets}
    assert top_ks == {"3.10": 1, "3.1": 2, "off": 1, "007": 1}
    plan = admit({"preset": "007"}, policy, ABLE_ENGINE)
    assert reports.header(plan).startswith(b"preset=007;")


def test_a_chain_of_presets_may_have_any_length():
    presets = {str(n): str(n + 1) for n in range(3000)} | {"3000": {"top_k": 3}}
    assert gets(load_policy({"presets": presets}), model="0") == {"top_k": 3}


@pytest.mark.usefixtures("looks_at_once")
def test_an_edit_is_taken_and_a_bad_one_leaves_the_last_good_policy(write, caplog):
    running = serve(path := write("force: {top_k: 1}"))

    def top_k_after(text):
        path.unlink() if text is None else write(text)
        return gets(running.current(), top_k=99)["top_k"]

    assert top_k_after("force: {top_k: 2}") == 2
    bad = ["force: {top_k: ", "", "min_p: 0.1\nforse: {top_k: 3}", "[" * 5000, None]
    assert [top_k_after(text) for text in bad] == [2] * 5
    assert caplog.text.count("keeps its last good policy") == 5
    assert top_k_after("force: {top_k: 4}") == 4


@pytest.mark.usefixtures("looks_at_once")
def test_a_bad_edit_is_parsed_once_and_may_be_mended_in_a_file_that_it_names(write, monkeypatch):
    running, parsed, parse = serve(write("force: {top_k: 1}")), [], files.parse
    monkeypatch.setattr(files, "parse", lambda *given: parsed.append(given) or parse(*given))
    write("force: {top_k: 2}\npresets: {a: a.json}")
    assert [running.current().top.force for _ in range(5)] == [{"top_k": 1}] * 5
    assert len(parsed) == 1
    write('{"min_pp": 0.1}', "a.json")
    assert running.current().top.force == {"top_k": 1}
    write('{"min_p": 0.1}', "a.json")
    assert running.current().top.force == {"top_k": 2}


@pytest.mark.usefixtures("looks_at_once")
def test_a_link_that_is_swapped_for_a_file_of_equal_size_and_time_is_seen(write, tmp_path):
    old, new = write("force: {top_k: 1}", "old"), write("force: {top_k: 2}", "new")
    for path in old, new:
        os.utime(path, (1, 1))
    (link := tmp_path / "p.yaml").symlink_to(old)
    running = serve(link)
    link.unlink()
    link.symlink_to(new)
    assert running.current().top.force == {"top_k": 2}


@pytest.mark.usefixtures("looks_at_once")
def test_a_list_of_phrases_is_watched_too(write):
    write("one", "list.txt")
    running = serve(write("force: {banned_strings_file: list.txt}"))
    write("two", "list.txt")
    assert gets(running.current()) == {"banned_strings": ("two",)}
