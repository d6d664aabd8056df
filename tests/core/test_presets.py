import json

import pytest
from typer.testing import CliRunner

from samplerkit import Settings, SettingsError
from samplerkit.cli import main, make_app
from samplerkit.config.presets import SHIPPED
from samplerkit.errors import SettingsWarning

FRONT_END_PRESET = {
    "temp": 1.25,
    "temperature_last": True,
    "rep_pen": 1.05,
    "rep_pen_slope": 1,
    "dynatemp": False,
    "min_temp": 0.5,
    "max_temp": 3,
    "dry_multiplier": 0.7,
    "dry_sequence_breakers": '["\\n", "[bold]é"]',
    "min_p": 0.04,
    "banned_tokens": "",
    "json_schema": None,
    "sampler_priority": ["min_p", "temperature", "encoder_repetition_penalty", "dry"],
    "samplers": ["dry", "top_k"],
    "samplers_priorities": ["xtc"],
    "sampler_order": [6, 0],
}
TEXTS = {
    ".json": '{\n"min_p": 0.04,\n"dry_sequence_breakers": ["é"]\n}',
    ".yaml": "min_p: 4e-2\ndry_sequence_breakers: '\"é\"'\n",
    ".toml": 'min_p = 0.04\ndry_sequence_breakers = ["é"]\n',
}


def command(*arguments):
    result = CliRunner().invoke(make_app(), ["preset", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("suffix", TEXTS)
def test_a_file_as_users_save_it(tmp_path, suffix):
    clean, windows = tmp_path / f"a{suffix}", tmp_path / f"B{suffix.upper()}"
    clean.write_text(TEXTS[suffix], "utf-8")
    windows.write_text(TEXTS[suffix].replace("min_p", "Min_P"), "utf-8-sig", newline="\r\n")
    expected = Settings(min_p=0.04, dry_sequence_breakers=["é"])
    assert Settings.load(clean) == Settings.load(str(windows)) == expected


@pytest.mark.filterwarnings("error")
def test_a_generation_config_has_its_cutoffs_in_raw_units(tmp_path):
    path = tmp_path / "generation_config.json"
    path.write_text('{"do_sample": true, "eta_cutoff": 0.0009, "top_k": 20, "eos_token_id": [2]}')
    assert Settings.load(path) == Settings(eta_cutoff=9, top_k=20)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", None, "cannot be read"),
        ("a.json", b"", "not valid JSON.*empty"),
        ("a.json", b'```json\n{"top_k": 1}\n```', "line 1 .*near '```json"),
        ("a.json", b'{"top_k": 1,}', "near .*1,}"),
        ("a.json", b"[" * 200_000, "not valid JSON"),
        ("a.json", b"1", "mapping"),
        ("a.json", b'{"max_tokens": 5, "colour": 1}', "no sampler setting"),
        ("a.json", b'{"top_p": 7}', "top_p"),
        ("a.json", b" " * 1_000_001, "larger than 1 MB"),
        ("a.json", '{"top_k": 1}'.encode("utf-16"), "not UTF-8"),
        ("a.yaml", b"top_k: [", "not valid YAML"),
        ("a.yaml", b"top_k: !!python/object/apply:int []", "not valid YAML"),
        ("a.yaml", b"top_k: !!bool x", "not valid YAML"),
        ("a.yaml", b"top_k: [0x" + b"f" * 5000 + b"]", "top_k"),
        ("a.toml", b"top_k = ", "not valid TOML"),
        ("a.ini", b"top_k = 1", ".json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_name_and_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SettingsError, match=f"{name}: .*{cause}"):
        Settings.load(tmp_path / name)


def test_the_command_shows_the_running_order_and_what_was_not_understood(tmp_path):
    path = tmp_path / "story.json"
    path.write_text(json.dumps(FRONT_END_PRESET | {"skew": 2, "[red]mood": 1}))
    lines = command(path).splitlines()
    steps = [line.split()[1] for line in lines if line[0].isdigit()]
    assert steps == ["penalties", "min_p", "dry", "temperature"]
    assert '"[bold]é"' in "".join(lines)
    assert lines[-2:] == ["Samplers that samplerkit lacks: skew", "Not understood: [red]mood"]
    with pytest.warns(SettingsWarning, match=r"story.json.*skew.*mood"):
        Settings.load(path)


@pytest.mark.parametrize(
    "fields",
    [
        FRONT_END_PRESET,
        {"top_k": 0},
        {"eta_cutoff": 9, "max_temp": 2},
        {"max_temp": 2, "in_thought": {"temp": 0}, "reasoning_budget": 0},
    ],
)
@pytest.mark.filterwarnings("error")
def test_canonical_json_loads_back_the_same(tmp_path, fields):
    original, canonical = tmp_path / "original.json", tmp_path / "canonical.json"
    original.write_text(json.dumps(fields))
    canonical.write_text(command(original, "--json"))
    assert Settings.load(canonical) == Settings.load(original)


@pytest.mark.filterwarnings("error")
def test_each_shipped_preset_loads_and_says_when_to_use_it():
    listing = command()
    assert list(SHIPPED) == ["agent", "chat", "creative", "no-loops", "precise", "reasoning"]
    assert listing.count(" For ") == len(SHIPPED)
    assert all(Settings.load(name) != Settings() for name in SHIPPED)


def test_the_command_on_a_terminal_that_has_only_ascii(tmp_path):
    path = tmp_path / "story.json"
    path.write_text(json.dumps(FRONT_END_PRESET))
    result = CliRunner(charset="ascii").invoke(make_app(), ["preset", str(path)])
    assert result.exit_code == 0
    assert "[bold]\\xe9" in result.stdout


def test_the_command_ends_with_one_line_on_a_bad_file(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["samplerkit", "preset", "missing.json"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert capsys.readouterr().err.startswith("error: missing.json: cannot be read")
