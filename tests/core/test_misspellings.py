"""A request's misspelt setting is refused, and no field of an engine or a client is."""

import pytest

from samplerkit import SettingsError
from samplerkit.config.fields import every_setting
from samplerkit.config.names import spellings
from samplerkit.engine import Capabilities, Request, admit

# Of vLLM, SGLang, Aphrodite, TensorRT-LLM, llama.cpp, transformers and the hosted APIs, those that
# come nearest to a setting.
REAL = """
    top_n top_h top_p_min top_p_decay top_logprobs min_tokens max_time max_steps speed samples text
    fps border repetition_detection length_penalty prompt_ignore_length dry_run banned_token_ids
    bad_words reasoning reasoning_effort reasoning_format thinking enable_thinking thinking_mode
    max_thinking_tokens tool_calls tool_call_id tools_called gc_threshold n_keep num_keep n_indent
    sampler_seed random_seed sampling_params priority stream_reasoning separate_reasoning
"""


def sent(body):
    return admit(body, {}, Capabilities())


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("banned_string", "banned_strings"),
        ("loop_mesage", "loop_message"),
        ("Temprature", "temperature"),
        ("repitition_penality", "repetition_penalty"),
        ("smoothingFactor", "smoothing_factor"),
        ("top-k", "top_k"),
        ("min_pp", "min_p"),
        ("microstat", "mirostat"),
        ("ensure_anwser", "ensure_answer"),
        ("in_thoughts", "in_thought"),
        ("custom_token_ban", "custom_token_bans"),
        ("presets", "preset"),
    ],
)
def test_a_near_miss_is_refused_with_the_name_that_was_meant(key, meant):
    for fields, extra in ({key: 1}, {}), ({}, {key: 1}):
        with pytest.raises(SettingsError, match=f"the nearest is '{meant}'"):
            admit(fields, {}, Capabilities(), Request(extra=extra))
    assert sent({key: None}).chain is None


@pytest.mark.parametrize("name", every_setting())
def test_every_setting_with_a_slip_of_the_fingers(name):
    middle = len(name) // 2
    head, letter, tail = name[:middle], name[middle], name[middle + 1 :]
    slips = {head + letter * 2 + tail, head + tail[0] + letter + tail[1:]}
    if len(name.replace("_", "")) > 8:
        slips |= {head + tail, head + "q" + tail, name + "s"}
    for slip in slips - spellings().keys():
        with pytest.raises(SettingsError, match="unknown setting"):
            sent({slip: 1})


@pytest.mark.filterwarnings("error")
def test_real_fields_and_any_number_of_others_pass():
    for key in REAL.split():
        assert sent({key: 1}).engine == {}
    body = {f"field_{n}": 1 for n in range(5000)} | {"x" * 100_000: 1, "Own": 1, "own": 2, 3: 4}
    assert sent(body).engine == {}
