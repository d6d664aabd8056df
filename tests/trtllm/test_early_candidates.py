"""The first candidates for 1.0, in which a chain cannot take effect."""

import pytest

import samplerkit_patches
from samplerkit import SettingsError, hooks
from samplerkit_trtllm import sampling_params
from tests.trtllm.toys import count_up, scramble, tokens

NAMES = ["trtllm.context-logits", "trtllm.processor-calls", "trtllm.workers"]


@pytest.fixture
def early(trtllm, monkeypatch):
    monkeypatch.setattr(trtllm, "__version__", "1.0.0rc3")
    return trtllm.LLM(scramble, era="1.0rc")


def test_there_the_patches_would_not_give_a_processor_the_newest_token(trtllm, patched):
    params = trtllm.SamplingParams(max_tokens=4, logits_processor=count_up)
    assert tokens(trtllm.LLM(scramble, era="1.0rc").generate([10], params)) == [11, 11, 12, 12]


def test_so_they_are_not_applied(trtllm, early, monkeypatch):
    samplerkit_patches.apply("trtllm")
    assert all("1.0.0rc4" in samplerkit_patches.status()[name].reason for name in NAMES)
    monkeypatch.setattr(trtllm, "__version__", "1.0.0rc4")
    samplerkit_patches.apply("trtllm")
    assert samplerkit_patches.status()["trtllm.processor-calls"].state == "applied"


def test_and_a_chain_is_refused(early):
    with pytest.raises(SettingsError, match=r"dry_multiplier.*before 1\.0\.0rc4"):
        sampling_params({"dry_multiplier": 1}, early)


def test_but_not_on_the_tensorrt_backend(early):
    early.args.backend = None
    assert sampling_params({"dry_multiplier": 1}, early).logits_processor


def test_and_a_policy_stops_the_server(early, patched, monkeypatch):
    from tensorrt_llm.serve.openai_server import OpenAIServer

    monkeypatch.setenv("SAMPLERKIT_CONFIG", "no-loops")
    with pytest.raises(SettingsError, match=r"before 1\.0\.0rc4"):
        OpenAIServer(early, "m")


def test_and_doctor_says_so(monkeypatch):
    monkeypatch.setenv("SAMPLERKIT_PATCHES", "trtllm")
    (engine,) = (engine for engine in hooks.engines() if engine.name == "trtllm")
    assert "1.0.0rc4" in engine.obstacle("1.0.0rc3")
    assert engine.obstacle("1.0.0rc4") is None
