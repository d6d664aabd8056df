import json
import math
import pickle
import warnings

import pytest

from samplerkit import Settings, SettingsError
from samplerkit.config.parts import PART_SETTINGS
from samplerkit.engine import Capabilities, Request, admit, load_policy
from samplerkit.errors import SettingsWarning
from samplerkit.reply.settings import SETTINGS
from samplerkit.steps import active_steps
from samplerkit.steps.registry import registry
from tests.support.environment import CASES

DRY = {"dry_multiplier": 1}


def changed(settings):
    return settings.model_dump(exclude_defaults=True)


def served(defaults, body, extra=None):
    return admit(body, load_policy(defaults), Capabilities(), Request(extra=extra or {})).settings


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"temp": "0.5", "temperature": 0.5, "TOP_K": " 40 "}, {"temperature": 0.5, "top_k": 40}),
        ({"rep_pen": 1.1, "repeat_penalty": "1.10"}, {"repetition_penalty": 1.1}),
        ({"freq_pen": 1, "presence_pen": 2}, {"frequency_penalty": 1, "presence_penalty": 2}),
        ({"rep_pen_range": 0, "repeat_last_n": -1, "dry_penalty_last_n": 9}, {"dry_range": 9}),
        ({"dry_sequence_breaker_ids": [3, 1, 3]}, {"dry_breaker_ids": (1, 3)}),
        ({"repetition_context_size": 20}, {"penalty_range": 20}),
        ({"ngram_window": 128}, {"no_repeat_ngram_range": 128}),
        ({"loop_detect_window": "800"}, {"loop_guard": True, "loop_tokens": 800}),
        ({"loop_detect_window": 4}, {"loop_guard": True, "loop_tokens": 16}),
        ({"loop_detect_window": 800, "loop_tokens": 384}, {"loop_guard": True}),
        ({"loop_detect_window": 0, "loop_detect_error": False}, {}),
        ({"loop_detect_error": True}, {"loop_finish": "error"}),
        ({"banned_tokens": ["b", "a"], "banned_strings": "a"}, {"banned_strings": ("a", "b")}),
        ({"banned_tokens": '"a"', "send_banned_tokens": False}, {}),
        ({"nsigma": 1, "typical": 0.5}, {"top_n_sigma": 1, "typical_p": 0.5}),
        ({"tfs_z": 0.5, "mirostat": "2"}, {"tfs": 0.5, "mirostat_mode": 2}),
        ({"min_temp": 1, "dynatemp_max": 2}, {"dynatemp_low": 1, "dynatemp_high": 2}),
        ({"dynatemp_range": 1.5}, {"dynatemp_high": 2.5}),
        ({"dynatemp_high": 2, "dynatemp_range": 0.2}, {"dynatemp_high": 2}),
        ({"dynatemp_low": 0.9, "dynatemp_range": 0.5}, {"dynatemp_low": 0.9, "dynatemp_high": 1.5}),
        ({"dynatemp": False, "min_temp": -1, "max_temp": 2}, {}),
        ({"temp": 0.7, "dynatemp_exponent": -1}, {"temperature": 0.7}),
        ({"dry_sequence_breakers": ["a"] * 65, "dry_allowed_length": 2.5}, {}),
        ({"sampler_priority": [], "samplers": '["xtc"]'}, {"order": ("xtc",)}),
        ({"top_k": -1, "min_keep": 0, "adaptive_target": -0.01, "seed": -1, "nsigma": -1}, {}),
        ({"top_p": None, "max_tokens": 5, "skew": 0, "banned_strings": []}, {}),
        (
            {
                "dry_base": 0,
                "dry_allowed_length": 0,
                "dry_sequence_breakers": "[",
                "xtc_threshold": 9,
            },
            {},
        ),
        (
            {"temperature_last": 1, "ignore_prompt": "true"},
            {"temperature_last": True, "ignore_prompt": True},
        ),
        ({"do_sample": False, "temperature": 0.7}, {"temperature": 0}),
        ({"sampler_priority": "xtc\r\ntop_p_top_k\n"}, {"order": ("xtc", "top_k", "top_p")}),
        ({"samplers": ["typ_p", "infill", "tfs_z", "typical_p"]}, {"order": ("typical", "tfs")}),
        ({"sampler_priority": ["quadratic"], "samplers": ["dry"]}, {"order": ("smoothing",)}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_clients_send(sent, meant):
    assert changed(Settings.parse(sent)) == meant


@pytest.mark.parametrize("breakers", [["\n", '"', ""], '["\\n", "\\""]', '"\\n", "\\""'])
def test_the_three_forms_of_breakers(breakers):
    assert Settings.parse({"dry_sequence_breakers": breakers}).dry_sequence_breakers == ("\n", '"')


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({"temp": 1, "temperature": 2}, "temp and temperature"),
        ({"rep_pen": 0}, r"rep_pen \(repetition_penalty\) should be greater than 0; got 0"),
        ({"dry_multipler": 1}, "'dry_multipler'; the nearest is 'dry_multiplier'"),
        ({"dry_multiplier": math.nan}, "dry_multiplier should be a finite number"),
        ({"dry_multiplier": True}, "dry_multiplier should be a number"),
        ({"dry_base": "steep"}, "dry_base should be a valid number"),
        (DRY | {"dry_base": 0.5}, "dry_base should be greater than or equal to 1"),
        (DRY | {"dry_allowed_length": 257}, "dry_allowed_length .* 256"),
        (DRY | {"dry_sequence_breakers": "abc"}, "dry_sequence_breakers should be a list"),
        (DRY | {"dry_sequence_breakers": "[" * 100_000}, "dry_sequence_breakers should be a list"),
        (DRY | {"dry_sequence_breakers": ["a"] * 65}, "dry_sequence_breakers .* at most 64 items"),
        (
            DRY | {"dry_sequence_breakers": ["a" * 257]},
            "dry_sequence_breakers.* at most 256 characters",
        ),
        ({"dry_sequence_breakers": ["\ud800"]}, "dry_sequence_breakers"),
        (DRY | {"dry_breaker_ids": [0] * 1_000_000}, "dry_breaker_ids .* at most 65536"),
        ({"top_k": 1.5}, "top_k should be a valid integer"),
        ({"top_k": 10**5000}, "top_k .* a huge number"),
        ({"epsilon_cutoff": 0.0003}, "epsilon_cutoff is in units of 1e-4: .* use 3"),
        ({"mirostat_mode": 3}, "mirostat_mode should be 0 or 2"),
        ({"mirostat_mode": 2, "adaptive_target": 0.5}, "mirostat_mode and adaptive_target"),
        ({"order": ["topk"]}, "order has an unknown step 'topk'; the nearest is 'top_k'"),
        ({"samplers": "mt"}, "samplers names no step"),
        ({"samplers": [1]}, "samplers should be a list of step names"),
        ({"dynatemp": "maybe"}, "dynatemp should be a valid boolean"),
        ({"loop_detect_window": 9, "loop_guard": False}, "loop_guard and loop_detect_window"),
        ({"top_k": 1, "Top_K": 2}, "'top_k' is given twice"),
        ({"dry_base": 0, "dry_range": 3, "dry_penalty_last_n": -5}, "dry_range and dry_penalty"),
        ({"banned_strings_file": "list.txt"}, "only be in a preset or a policy"),
        ([1], "mapping"),
    ],
)
def test_a_bad_value_is_refused_by_name(sent, message):
    with pytest.raises(SettingsError, match=message) as caught:
        Settings.parse(sent)
    assert len(str(caught.value).encode()) < 250


@pytest.mark.parametrize("sent", [{"skew": 1}, {"mirostat": 1}])
def test_a_sampler_that_we_lack_gets_a_warning(sent):
    with pytest.warns(SettingsWarning, match=next(iter(sent))):
        assert Settings.parse(sent) == Settings()


def test_an_unknown_step_in_another_programs_order_gets_a_warning():
    with pytest.warns(SettingsWarning, match="a step in samplers"):
        assert Settings.parse({"samplers": ["min_pp", "xtc"]}).order == ("xtc",)


@pytest.mark.filterwarnings("error")
def test_sillytaverns_bodies():
    bodies = json.loads((CASES / "sillytavern_request_bodies.json").read_text())["bodies"]
    steps = {
        client: " ".join(step.name for step in active_steps(Settings.parse(body)))
        for client, body in bodies.items()
    }
    assert steps == {
        "vllm": "penalties top_p min_p",
        "aphrodite": "dry penalties top_p min_p xtc",
        "tabby": "penalties dry top_p min_p xtc",
        "llamacpp": "penalties dry xtc top_p min_p",
        "generic": "top_p",
    }


def test_settings_are_frozen_picklable_and_checked_when_built_directly():
    settings = Settings(dry_multiplier=1, dry_sequence_breakers=["a"])
    assert hash(pickle.loads(pickle.dumps(settings))) == hash(settings)
    with pytest.raises(ValueError, match="frozen"):
        settings.top_k = 3
    with pytest.raises(SettingsError, match="top_p"):
        Settings(top_p=2)


def test_every_setting_belongs_to_a_step_the_chain_or_the_reply():
    others = {"order", "temperature_last", "min_keep", "ignore_prompt", "seed"}
    of_steps = {name for step in registry().steps for name in step.fields}
    assert {*of_steps, *others, *SETTINGS, *PART_SETTINGS} == set(Settings.model_fields)


@pytest.mark.parametrize(
    ("defaults", "request_", "meant"),
    [
        (DRY | {"top_k": 5}, {"dry_multiplier": 0}, {"top_k": 5}),
        (DRY, {"dry_penalty_last_n": 7, "someone_elses": 1}, DRY | {"dry_range": 7}),
        ({"max_temp": 2}, {"temperature": 0}, {"temperature": 0}),
        ({"max_temp": 2}, {"dynatemp": False}, {}),
        ({"max_temp": 2}, {"dynatemp": True, "temp": 1}, {"dynatemp_high": 2}),
        ({"max_temp": 2}, {"dynatemp_range": 0}, {}),
        (
            {"temp": 2},
            {"dynatemp_range": 1},
            {"temperature": 2, "dynatemp_low": 1, "dynatemp_high": 3},
        ),
        ({"preset": "no-loops", "top_k": 5}, {}, {"dry_multiplier": 0.8, "top_k": 5}),
    ],
)
def test_a_request_over_a_servers_defaults(defaults, request_, meant):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert changed(served(defaults, request_)) == meant


def test_a_requests_value_is_checked_when_a_default_turns_its_step_on():
    with pytest.raises(SettingsError, match="dry_base"):
        served(DRY, {"dry_base": 0})


def test_a_later_temperature_turns_off_an_earlier_dynamic_range():
    assert changed(served({"dynatemp_range": 1}, {"temp": 0})) == {"temperature": 0}


def test_a_bad_default_is_refused_even_while_its_step_is_off():
    with pytest.raises(SettingsError, match="xtc_threshold"):
        load_policy({"xtc_threshold": 10})


def test_a_value_out_of_range_gives_way_to_a_stronger_layers():
    assert served(DRY, {"dry_base": 0}, {"dry_base": 2}).dry_base == 2
    with pytest.raises(SettingsError, match="dry_base"):
        served(DRY, {"dry_base": 2}, {"dry_base": 0})
