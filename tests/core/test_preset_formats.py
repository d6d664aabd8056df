"""Other programs' presets, against what those programs make of them."""

import json
import warnings

import pytest
import torch
from typer.testing import CliRunner

from samplerkit import Chain, Settings, SettingsError, apply
from samplerkit.cli import make_app
from samplerkit.config.presets import FORMATS, read_preset
from samplerkit.errors import SettingsWarning
from samplerkit.settings import from_checked
from samplerkit.steps import active_steps
from tests.support.environment import ROOT

LINES = (ROOT / "tests/cases/preset_misreads.jsonl").read_text("utf-8").splitlines()
CASES = {case["id"]: case for case in map(json.loads, LINES)}
WEBUI = "text-generation-webui"
CUTS = {"top_k": 9, "top_a": 0.1, "top_p": 0.9, "min_p": 0.1, "tfs": 0.9, "typical": 0.9}


@pytest.fixture
def write(tmp_path):
    def write(content, name="p.json"):
        path = tmp_path / name
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    return write


@pytest.fixture
def case_file(write):
    def case_file(name):
        given = CASES[name]["input"]
        return write(given.get("text") or given["settings"], given.get("file", "p.json"))

    return case_file


def run(*arguments):
    return CliRunner().invoke(make_app(), ["preset", *map(str, arguments)])


def steps(preset):
    return " ".join(step.name for step in active_steps(from_checked(preset.values)))


def overrides(**values):
    return {name: {"override": value} for name, value in values.items()}


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("textgen-dynatemp-no-high", None),
        ("textgen-dynatemp-no-low", None),
        ("textgen-range-default", WEBUI),
        ("textgen-dry-range", None),
        ("st-dynatemp-equal", None),
        ("st-master", None),
        ("tabby", None),
    ],
)
def test_a_case_has_its_programs_values(case_file, name, format):
    preset = read_preset(case_file(name), format)
    assert preset.values.items() >= CASES[name]["expected"].items()
    assert preset.is_fully_used


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("textgen-dynatemp-off", 1, ["samplerkit (assumed)", f"--format {WEBUI}"]),
        ("textgen-range-default", 0, ["penalty_range=0", "only 1024 tokens"]),
        ("st-bans", 1, ["testament", "[42]", "logit_bias", "grammar_string", "ban_eos_token"]),
        ("st-orders", 0, ["(samplers) differs: temperature, min_p", "(sampler_order) differs"]),
        ("hf-top-k", 0, ["transformers (assumed)", "top_k=50"]),
        ("hf-empty", 0, ["top_k=50"]),
        ("samplers-omitted", 0, ["leaves them out: top_k, top_p"]),
        ("samplers-unknown-name", 1, ["nucleus"]),
        ("macro-breaker", 1, ["macro", "{{char}}"]),
    ],
)
def test_the_command_says_what_became_of_a_case(case_file, name, status, words):
    result = run(case_file(name), "--strict")
    assert result.exit_code == status
    assert [word for word in words if word not in result.stdout] == []
    assert run(case_file(name)).exit_code == 0


@pytest.mark.parametrize(
    ("name", "format"),
    [*((name, None) for name in CASES), ("st-orders", "kobold"), ("textgen-range-default", WEBUI)],
)
def test_a_cases_canonical_json_loads_back_the_same(case_file, write, name, format):
    path = case_file(name)
    result = run(path, "--json", *(["--format", format] if format else []))
    again = read_preset(write(result.stdout, "canonical.json"))
    assert again.format == "samplerkit"
    assert from_checked(again.values) == from_checked(read_preset(path, format).values)


def test_kobolds_order_decides_what_can_be_drawn(case_file):
    case = CASES["kobold-order"]
    logits = torch.tensor([case["input"]["probs"]]).log()
    result = apply(logits, [[]], [Chain(Settings.load(case_file("kobold-order")))])
    assert result.softmax(1)[0].tolist() == case["expected"]["probs"]


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, "dry temperature top_k top_a top_p min_p tfs typical penalties xtc"),
        (
            {"sampler_order": "6, 4, 3, 2, 1, 0, 5"},
            "dry penalties typical tfs top_p min_p top_a top_k temperature xtc",
        ),
        ({"sampler_order": [2, 0]}, "dry penalties top_p min_p top_k xtc"),
        ({"mirostat": 2}, "dry penalties temperature mirostat"),
    ],
)
def test_kobolds_steps(write, more, expected):
    fields = CUTS | {"temp": 2, "rep_pen": 1.1, "dry_multiplier": 1, "xtc_probability": 0.5}
    preset = read_preset(write(fields | {"sampler_order": [5, 0, 1, 2, 3, 4, 6]} | more))
    assert (preset.format, steps(preset)) == ("kobold", expected)
    assert preset.is_fully_used == (more.get("sampler_order") != [2, 0])


def test_a_front_ends_order_for_kobold_can_be_chosen(case_file):
    result = run(case_file("st-orders"), "--format", "Kobold")
    assert result.stdout.split()[:4] == ["Format:", "kobold", "1.", "temperature"]
    assert "skipped: sampler_priority, samplers, temperature_last" in result.stdout


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("p.json", {"temp": 0.5, "min_temp": 0.2, "max_temp": 2}, {"dynatemp_low": 0.2}),
        ("p.json", {"dynamic_temperature": True, "dynatemp_high": 2}, {"dynatemp_low": 0}),
        ("p.yaml", {"repetition_penalty": 1.1}, {"penalty_range": 0}),
        ("p.yaml", {"rep_pen": 1.1, "dynamic_temperature": False}, {"penalty_range": 0}),
        ("p.yaml", {"repetition_penalty_range": 9, "loop_guard": True}, {"dry_range": 0}),
        ("p.json", {"do_sample": True, "eta_cutoff": 3}, {"top_k": 0, "eta_cutoff": 3}),
        ("p.json", {"order": ["min_p"], "sampler_order": [5, 2]}, {"order": ("min_p",)}),
    ],
)
def test_a_file_that_could_be_anyones_is_ours(write, name, fields, expected):
    preset = read_preset(write(fields, name))
    assert preset.format == "samplerkit"
    assert from_checked(preset.values).model_dump().items() >= expected.items()


def test_webuis_bounds_need_its_switch(case_file):
    preset = read_preset(case_file("textgen-dynatemp-off"), WEBUI)
    assert from_checked(preset.values) == Settings(temperature=0.7)
    assert "dynamic_temperature" in preset.ineffective[0]


def test_an_order_that_a_program_implies(write):
    webui = write({"no_repeat_ngram_size": 3, "top_k": 5}, "p.yaml")
    assert steps(read_preset(webui, WEBUI)) == "top_k no_repeat_ngram"
    model = write({"do_sample": True, "top_k": 0, "min_p": 0.1, "typical_p": 0.9})
    assert steps(read_preset(model, "transformers")) == "min_p typical"


def test_a_generation_config_with_only_token_ids_loads(write):
    preset = read_preset(write({"eos_token_id": 2, "suppress_tokens": [7]}))
    assert (preset.values, preset.bans) == ({}, {"custom_token_bans": [7]})
    assert Settings.load(write({"eos_token_id": 2})) == Settings()
    with pytest.raises(SettingsError, match="no sampler setting"):
        Settings.load(write({"eos_token_id": 2, "hidden_size": 64}))


def test_tabbys_neutral_values_do_nothing(write):
    fields = overrides(min_temp=1, max_temp=1, temp_exponent=1, adaptive_target=1, cfg_scale=1)
    fields |= overrides(dry_sequence_breakers=[], token_healing=False, stop=[], logit_bias=None)
    preset = read_preset(write(fields, "p.yml"))
    assert from_checked(preset.values) == Settings()
    assert preset.is_fully_used


def test_tabbys_defaults_and_force(write):
    fields = overrides(mirostat_mode=2, banned_tokens="4,5", max_tokens=9) | {
        "max_temp": {"override": 2, "force": True},
        "Top_K": {"Override": "0", "Force": "yes"},
        "typical": {"override": 0.5, "force": False, "forse": True},
        "ban_eos_token": {"override": True, "force": True},
        "dry_sequence_breakers": {"override": ["a"], "additive": True},
    }
    path = write(fields, "p.yml")
    preset = read_preset(path)
    assert preset.force == {"dynatemp_low": 1, "dynatemp_high": 2, "top_k": 0}
    expected = preset.force | {"typical_p": 0.5, "mirostat_tau": 1.5, "mirostat_eta": 0.3}
    assert preset.layer.items() >= expected.items()
    assert preset.bans == {"custom_token_bans": [4, 5], "ban_eos_token": True}
    assert preset.unknown == ["typical.forse"]
    named = [text.split()[0].rstrip(":,") for text in preset.ineffective]
    assert named == ["ban_eos_token.force", "dry_sequence_breakers.additive"]
    assert preset.budgets == {"max_tokens": 9}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Settings.load(path)
    assert str(caught[-1].message).endswith(
        "them: custom_token_bans, ban_eos_token, max_tokens, force"
    )
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize(
    ("fields", "bans", "strings"),
    [
        ({"banned_tokens": '[1, 2]\r\n"a"\r\n\r\n[2,3]'}, {"custom_token_bans": [1, 2, 3]}, "a"),
        ({"global_banned_tokens": '"a"', "ban_eos_token": "true"}, {"ban_eos_token": True}, "a"),
        ({"banned_tokens": '[1]\n"a"', "send_banned_tokens": False}, {}, ""),
        ({"banned_tokens": "", "ban_eos_token": False, "custom_token_bans": []}, {}, ""),
        ({"banned_tokens": ["a"], "custom_token_bans": "4"}, {"custom_token_bans": [4]}, "a"),
        ({"banned_strings": ["a"], "banned_tokens": '"b"\n"a"'}, {}, "ab"),
        (
            {"sampler_order": [6, 0, 1, 3, 4, 2, 5], "use_default_badwordsids": True},
            {"ban_eos_token": True},
            "",
        ),
    ],
)
def test_bans(write, fields, bans, strings):
    preset = read_preset(write({"temp": 0.5} | fields))
    assert (preset.bans, preset.values.get("banned_strings", ())) == (bans, tuple(strings))
    assert preset.is_fully_used


def test_banned_text_that_does_not_act_as_in_sillytavern_warns(write):
    preset = read_preset(write({"temp": 0.5, "banned_tokens": 'word\n" {{char}} smirks"'}))
    assert preset.values["banned_strings"] == (" {{char}} smirks",)
    assert [text.split(" in ")[0] for text in preset.ineffective] == [
        "text without quotes",
        "the macros",
    ]


def test_a_line_with_several_quoted_phrases_warns(write):
    with pytest.warns(SettingsWarning, match="a line is one phrase"):
        settings = Settings.load(write({"temp": 0.5, "banned_tokens": '"a", "b"'}))
    assert settings.banned_strings == ('a", "b',)


@pytest.mark.parametrize(
    ("lines", "cause"), [(["a", "b" * 257], "256 characters"), (range(10_001), "10000 items")]
)
def test_banned_lines_past_the_limits_are_refused(write, lines, cause):
    path = write({"temp": 0.5, "banned_tokens": "\n".join(f'"{line}"' for line in lines)})
    with pytest.raises(SettingsError, match=f"banned_tokens .* at most {cause}"):
        Settings.load(path)


def test_tabbys_loop_detection_and_length_can_be_forced(write):
    fields = {
        name: {"override": 800, "force": True} for name in ("loop_detect_window", "max_tokens")
    }
    expected = {"loop_guard": True, "loop_tokens": 800, "max_tokens": 800}
    assert read_preset(write(fields, "p.yml")).force == expected
    off = read_preset(write(overrides(loop_detect_window=0, reasoning_budget=-1), "p.yml"))
    assert (off.values, off.is_fully_used) == ({"loop_guard": False}, True)


def test_tabbys_ocr_keys_can_be_forced(write):
    fields = {"ngram_size": {"override": 30}, "window_size": {"override": 90, "force": True}}
    assert read_preset(write(fields, "p.yml")).force == {"no_repeat_ngram_range": 90}
    fields["ngram_size"]["force"] = True
    assert read_preset(write(fields, "p.yml")).force["no_repeat_ngram_size"] == 30


def test_tabbys_banned_strings_can_be_forced(write):
    preset = read_preset(write({"banned_strings": {"override": ["a"], "force": True}}, "p.yml"))
    assert preset.force == preset.values == {"banned_strings": ("a",)}


@pytest.mark.parametrize(
    "field",
    [
        {"sampler_order": [7]},
        {"sampler_order": "first"},
        {"banned_tokens": "[a]"},
        {"custom_token_bans": [-1]},
        {"ban_eos_token": "maybe"},
        {"preset": 5},
        {"preset": {"temp": 2}},
    ],
    ids=str,
)
def test_a_bad_value_that_is_no_setting_is_refused_too(write, field):
    with pytest.raises(SettingsError, match=f"{next(iter(field))} should be"):
        Settings.load(write({"temp": 0.5} | field))


def test_the_formats_are_in_the_help_and_the_manual():
    words = run("--help").stdout.replace(",", " ").replace(".", " ").split()
    manual = (ROOT / "docs/presets.md").read_text("utf-8")
    assert all(name in words and f"| `{name}` |" in manual for name in FORMATS)
    with pytest.raises(SettingsError, match="the nearest is 'kobold'"):
        read_preset("chat", "cobold")
