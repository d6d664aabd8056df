"""`sampling_params`: who applies what, and what is refused in the client."""

from types import SimpleNamespace

import pytest
import torch

from samplerkit import SettingsError
from samplerkit_trtllm import sampling_params
from tests.trtllm.toys import VOCAB, count_up, echo, expected, scramble, tokens

CUTS = {"temperature": 0.7, "top_k": 20, "top_p": 0.9}
OFF = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
DRY = {"dry_multiplier": 1}


@pytest.fixture
def llm(trtllm):
    return trtllm.LLM(scramble)


@pytest.mark.parametrize(
    ("version", "settings", "engine", "has_chain"),
    [
        ("1.2.0", {}, {}, False),
        ("1.2.0", CUTS, CUTS, False),
        ("1.2.0", CUTS | DRY, CUTS, True),
        ("1.2.0", CUTS | {"xtc_probability": 1}, {}, True),
        ("1.2.0", CUTS | {"min_p": 0.1}, {}, True),
        ("1.2.0", CUTS | {"repetition_penalty": 1.1}, CUTS, True),
        ("1.2.0", {"temperature": 0, "xtc_probability": 1}, {"temperature": 0}, True),
        ("1.0.0", CUTS, {}, True),
        ("1.3.0rc5", {"repetition_penalty": 1.1}, {}, True),
        ("1.3.0", {"repetition_penalty": 1.1}, {"repetition_penalty": 1.1}, False),
        ("1.3.0", DRY | {"repetition_penalty": 1.1, "min_p": 0.1}, {}, True),
        ("unknown", {"repetition_penalty": 1.1}, {}, True),
    ],
)
def test_who_applies_what(trtllm, llm, monkeypatch, version, settings, engine, has_chain):
    monkeypatch.setattr(trtllm, "__version__", version)
    params = sampling_params(settings, llm)
    assert {name: getattr(params, name) for name in OFF} == OFF | engine
    assert (params.logits_processor is not None) == has_chain


def test_penalties_that_the_engine_ignores_take_effect(trtllm, llm):
    settings, prompt = {"temperature": 0, "repetition_penalty": 3}, [0, 1]
    stock = llm.generate(prompt, trtllm.SamplingParams(max_tokens=8, **settings))
    ours = llm.generate(prompt, sampling_params(settings, llm, max_tokens=8))
    assert tokens(stock) == expected(prompt, {}, 8)
    assert tokens(ours) == expected(prompt, settings, 8) != tokens(stock)


def test_the_chain_runs_after_the_callers_processors_and_leaves_their_list_alone(llm):
    theirs = [count_up]
    params = sampling_params({"min_p": 1}, llm, max_tokens=3, logits_processor=theirs)
    assert tokens(llm.generate([20], params)) == [21, 22, 23]
    assert theirs == [count_up]


def test_dry_spares_every_kind_of_stop_token(llm):
    llm._generation_config = SimpleNamespace(eos_token_id=[3])
    params = sampling_params(DRY, llm, end_id=1, stop_token_ids=[2])
    logits = torch.zeros(1, 1, VOCAB)
    params.logits_processor(
        1, logits, [[t for x in (1, 2, 3, 4) for t in (8, 9, x)] + [8, 9]], None
    )
    assert logits.flatten().nonzero().tolist() == [[4]]


def test_min_tokens_bans_the_end_before_a_cut_can_leave_nothing_else(trtllm):
    def wants_to_end(ids):
        return echo(ids) + 2 * echo([7])

    llm = trtllm.LLM(wants_to_end, pickles=True)
    params = sampling_params({"min_p": 1}, llm, min_tokens=2, end_id=7, stop_token_ids=[10**6])
    assert tokens(llm.generate([5], params)) == [5, 5, 7]


def test_bad_words_are_refused_where_a_cut_could_leave_nothing_else(llm):
    with pytest.raises(SettingsError, match=r"bad_token_ids.*min_p"):
        sampling_params(DRY | {"min_p": 0.1}, llm, bad_token_ids=[3])
    assert sampling_params(DRY | CUTS, llm, bad_token_ids=[3]).bad_token_ids == [3]


def test_a_setting_among_the_other_fields_is_refused(llm):
    with pytest.raises(SettingsError, match="temperature belongs in the settings"):
        sampling_params(DRY, llm, temperature=0.5)


def test_beams_and_one_model_speculation_are_refused_only_if_the_chain_is_needed(trtllm, llm):
    one_model = trtllm.LLM(
        scramble, speculative_config=trtllm.llmapi.SpeculativeConfig(one_model=True)
    )
    for engine, fields, reason in [
        (llm, {"use_beam_search": True, "n": 2}, "use_beam_search"),
        (one_model, {}, "speculative_config"),
    ]:
        with pytest.raises(SettingsError, match=reason):
            sampling_params(DRY, engine, **fields)
        params = sampling_params({"repetition_penalty": 1.1}, engine, **fields)
        assert (params.repetition_penalty, params.logits_processor) == (1.1, None)


def test_the_tensorrt_backends_speculation_is_refused_by_name(trtllm, llm):
    llm.args.speculative_config = trtllm.llmapi.MedusaDecodingConfig()
    with pytest.raises(SettingsError, match=r"speculative_config.*Medusa"):
        sampling_params(DRY, llm)
    params = sampling_params({"repetition_penalty": 1.1}, llm)
    assert (params.repetition_penalty, params.logits_processor) == (1.1, None)
