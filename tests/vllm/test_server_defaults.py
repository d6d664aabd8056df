"""A server with a preset as its defaults, over the model's generation config."""

import pytest

from tests.support import reference, vllm_engine
from tests.vllm.http import GOING_ON, LOOP, chat, choice_of, complete, refusal, tokens

DRY = {"dry_multiplier": 5, "dry_allowed_length": 1}
OFF = {"dry_multiplier": 0}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    preset = tmp_path_factory.mktemp("presets") / "house.yaml"
    preset.write_text("dry_multiplier: 1\ndry_allowed_length: 1\ntop_k: 3\n")
    with vllm_engine.serve(
        additional_config={"samplerkit": {"preset": str(preset), "dry_multiplier": 5}},
        override_generation_config={"top_k": 5, "temperature": 2},
        logprobs_mode="processed_logprobs",
        speculative_config={"method": "ngram", "num_speculative_tokens": 1},
        enable_auto_tool_choice=True,
        tool_call_parser="hermes",
        max_model_len=300,
    ) as url:
        yield url


def test_defaults_apply_and_a_request_can_turn_them_off(server, tokenizer):
    model, prompt = reference.load_model(), tokenizer.encode(LOOP)
    assert tokens(server) == reference.greedy(model, prompt, DRY, 5, tokenizer)
    assert tokens(server, **OFF) == reference.greedy(model, prompt, {}, 5) != tokens(server)


def test_precedence(server):
    def live_tokens(**fields):
        response = complete(server, temperature=None, max_tokens=1, logprobs=10, **fields)
        (logprobs,) = choice_of(response)["logprobs"]["top_logprobs"]
        return sum(logprob > -1000 for logprob in logprobs.values())

    assert live_tokens(top_k=2, vllm_xargs={"top_k": 4}) == 4
    assert live_tokens(top_k=2) == 2
    assert live_tokens() == 3
    # The model's temperature holds where no other layer has one: at 1, this cut leaves one token.
    assert live_tokens(**OFF, min_p=0.02) > 1
    assert live_tokens(structured_outputs={"regex": ".*"}) == 5


def test_defaults_skip_tools_structured_output_and_beams(server):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {}}}]
    for send, fields in [
        (chat, {"tools": tools, **GOING_ON}),
        (complete, {"structured_outputs": {"regex": ".*"}}),
    ]:
        unset = tokens(server, send, **fields)
        assert (
            unset == tokens(server, send, **fields, **OFF) != tokens(server, send, **fields, **DRY)
        )
    beams = choice_of(complete(server, use_beam_search=True, n=1, max_tokens=3))
    assert beams["text"] == " trains. I"


def test_what_the_engines_mode_rules_out_is_a_400_when_streaming(server):
    assert "mirostat_mode" in refusal(complete(server, mirostat_mode=2, stream=True))
