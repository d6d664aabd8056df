"""Lists of phrases as they are published, and entries that were meant as regular expressions."""

import json

import pytest
from typer.testing import CliRunner

from samplerkit import Settings, SettingsError
from samplerkit.cli import make_app
from samplerkit.engine import Request, admit, load_policy, reports
from samplerkit.engine.live_policy import ABLE_ENGINE
from samplerkit.errors import SettingsWarning
from samplerkit.steps.phrase_lists import regular_expressions

PHRASES = ("a testament to", "couldn't help", "café")
FORMS = {
    "strings.json": json.dumps(PHRASES),
    "pairs.json": json.dumps([[phrase, 0.03 * n] for n, phrase in enumerate(PHRASES)]),
    "lines.txt": "\n".join(PHRASES),
    "windows.TXT": "\ufeff" + " \r\n\r\n".join(PHRASES) + "\r\n",
    "quoted.txt": "".join(f'"{phrase}"\n' for phrase in PHRASES),
    "commas.txt": ",\n".join(f"“{phrase}”" for phrase in PHRASES),
    "copied.txt": "a\xa0testament to\ncouldn't help\ncafe\u0301",
    "list.yaml": "".join(f"- {phrase}\n" for phrase in PHRASES),
}
REGEX = "/lips? (curl|quirk)/"


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


def banned(config, **body):
    return admit(body, load_policy(config), ABLE_ENGINE).settings.banned_strings


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.filterwarnings("error")
def test_a_list_is_a_preset_and_can_be_named_by_its_path(write, name):
    path = write(name, FORMS[name])
    assert Settings.load(path) == Settings(banned_strings=PHRASES)
    assert banned(path) == banned(write("heir.toml", f'preset = "{name}"')) == PHRASES
    preset = write("preset.yaml", f"banned_strings: own\nbanned_strings_file: [{name}, {name}]")
    assert Settings.load(preset).banned_strings == ("own", *PHRASES)
    policy = write("policy.yaml", f"presets: {{rp: {{force: {{banned_strings_file: {name}}}}}}}")
    assert banned(policy, preset="rp", banned_strings=["other"]) == PHRASES
    assert CliRunner().invoke(make_app(), ["preset", str(path), "--strict"]).exit_code == 0


def test_quotes_keep_a_phrases_spaces_and_brackets(write):
    path = write("list.txt", '" ember"\n"[1]"\n[OOC\n# x')
    assert Settings.load(path).banned_strings == (" ember", "[1]", "[OOC", "# x")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '["a", ["b"]]', "item 2 should be a phrase or"),
        ("a.json", '[["a", "b"]]', "item 1 should be a phrase or"),
        ("a.yaml", "- a\n- no", "item 2 should be a phrase or"),
        ("a.txt", '[\n"a"\n]', "line 1 looks like JSON"),
        ("a.txt", '"a"\n[42, 43]', "line 2 looks like JSON or token ids"),
        ("a.txt", "a\n" + "b" * 257, "at most 256 characters"),
        ("a.txt", "a\nb".encode("utf-16"), "not UTF-8"),
        ("a.txt", "a\nb".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_bad_list_is_refused_with_its_name(write, name, content, cause):
    path = write(name, content)
    for config in path, {"banned_strings_file": str(path)}:
        with pytest.raises(SettingsError, match=f"{name}: .*{cause}"):
            load_policy(config)


def test_a_client_can_never_name_a_file(write):
    path = str(write("list.txt", "secret"))
    assert banned({}, banned_strings=path) == (path,)
    assert Settings.load(write("p.yaml", "banned_strings: list.txt")).banned_strings == (
        "list.txt",
    )
    with pytest.warns(SettingsWarning, match="preset has no effect"):
        assert banned({}, preset=path) == ()
    named = {"banned_strings_file": path}
    for fields, extra in (named, {}), ({}, named), ({"in_thought": named}, {}):
        with pytest.raises(SettingsError, match="banned_strings_file can only be in a preset"):
            admit(fields, {}, ABLE_ENGINE, Request(extra=extra))


def test_what_is_plainly_a_regular_expression():
    meant = [REGEX, "/shivers/i", "/a b/", r"\bember\b", "(?i)not", r"eyes\s+wide", "a.{3,9}b"]
    text = ["/usr/bin/", "and/or", "*smiles.*", r"\boxed", "(sighs)", "really?", "[OOC]", "a | b"]
    assert regular_expressions((*text, *meant)) == tuple(meant)


def test_the_client_is_told_of_a_regular_expression_and_the_rest_of_its_list_holds():
    with pytest.warns(SettingsWarning, match="regex_in_banned_strings"):
        plan = admit({"banned_strings": ["a", REGEX]}, {}, ABLE_ENGINE)
    assert plan.settings.banned_strings == ("a", REGEX)
    assert reports.header(plan).endswith(b"; ignored=regex_in_banned_strings")


def test_a_stored_file_with_one_opens_with_a_warning(write):
    fields = {"banned_strings": ["a", REGEX]}
    path = write("p.json", json.dumps(fields))
    for load, source in (Settings.load, path), (load_policy, path), (Settings.parse, fields):
        with pytest.warns(SettingsWarning, match="regular expressions .*lips"):
            load(source)
    policy = write("policy.json", json.dumps({"force": fields}))
    assert CliRunner().invoke(make_app(), ["preset", str(policy), "--strict"]).exit_code == 1


def test_a_list_that_was_seen_is_not_checked_again_and_not_taken_for_another():
    def read(*phrases):
        return Settings.parse({"banned_strings": list(phrases)}).banned_strings

    assert read("a", "b") is read("a", "b")
    assert [read("a\0b"), read("a", "b", ""), read("")] == [("a\0b",), ("a", "b"), ()]
