"""An offline engine with n-gram speculative decoding and server-wide defaults."""

import asyncio
import contextlib
from unittest.mock import patch

import pytest
from vllm import SamplingParams
from vllm.sampling_params import BeamSearchParams, StructuredOutputsParams

from samplerkit import SettingsError
from samplerkit.engine import Plan
from samplerkit_vllm import http, rewriting
from samplerkit_vllm.engine import VLLM
from samplerkit_vllm.payload import has_chain
from samplerkit_vllm.routes import route_of
from tests.conformance import Request
from tests.conformance.oracle import Oracle
from tests.support import vllm_engine
from tests.vllm import offline
from tests.vllm.guarding import GUARD, LOOP, MARKERS, Guarding, replies
from tests.vllm.rewinding import Rewinding
from tests.vllm.thinking import Thinking

DEFAULTS = {"dry_multiplier": 4}


@pytest.fixture(scope="module")
def llm():
    ngram = {"num_speculative_tokens": 3, "prompt_lookup_max": 3, "prompt_lookup_min": 1}
    with vllm_engine.offline(
        speculative_config={"method": "ngram", **ngram}, additional_config={"samplerkit": DEFAULTS}
    ) as llm:
        yield llm


@pytest.fixture
def oracle(llm, tokenizer):
    return Oracle(offline.adapter_of(llm, tokenizer))


def watching(llm, method):
    processor = offline.processors(llm)[0]
    return patch.object(processor, method, wraps=getattr(processor, method))


@pytest.mark.parametrize("kernels", [contextlib.nullcontext, offline.on_triton_kernels])
def test_each_draft_row_sees_the_drafts_before_it(llm, oracle, kernels):
    # Weak enough that some drafts are accepted, until the growing penalty rejects one.
    weak = {"temperature": 0, "dry_multiplier": 0.01, "dry_base": 1.6}
    counted = weak | {"dry_multiplier": 0, "frequency_penalty": 1.9, "penalty_range": 9}
    off = {"temperature": 0, "dry_multiplier": 0}
    requests = [Request(oracle.loop, settings, 12) for settings in (weak, off, counted)]
    with kernels(llm), watching(llm, "apply") as step:
        cured, plain, _ = oracle.check_greedy(*requests)
    assert cured[:3] == plain[:3]
    assert cured != plain
    assert max(int(call.args[1].expanded_local_pos.max()) for call in step.call_args_list) == 3


@pytest.mark.parametrize("kernels", [contextlib.nullcontext, offline.on_triton_kernels])
def test_a_draft_that_completes_a_banned_string_is_rejected(llm, oracle, tokenizer, kernels):
    off = {"temperature": 0, "dry_multiplier": 0}
    plain = offline.generate(llm, [Request(oracle.loop, off, 4)])[0]
    # The first token comes from the prefill, and the other three are drafts.
    settings = off | {"banned_strings": [tokenizer.decode(plain).upper()]}
    masking = patch.object(Plan, "rewinds", False)
    with masking, kernels(llm), watching(llm, "apply") as step:
        (tokens,) = offline.generate(llm, [Request(oracle.loop, settings, 5)])
    assert tokens[:3] == plain[:3]
    assert tokens[3] != plain[3]
    assert max(int(call.args[1].expanded_local_pos.max()) for call in step.call_args_list) == 3


@pytest.mark.parametrize("settings", [{"mirostat_mode": 2}, {"adaptive_target": 0.3}])
def test_steps_with_state_are_refused(llm, oracle, settings):
    with pytest.raises(SettingsError, match=f"{next(iter(settings))} .* speculative decoding"):
        offline.generate(llm, [Request(oracle.story, settings, 1)])


def test_defaults_apply_to_a_request_that_says_nothing(llm, oracle):
    (tokens,) = offline.generate(llm, [Request(oracle.loop, {"temperature": 0}, 4)])
    assert tokens == oracle.choices(Request(oracle.loop, DEFAULTS, 4), tokens)
    assert tokens != oracle.choices(Request(oracle.loop, {}, 4), tokens)


def test_wanting_the_rust_front_end_leaves_an_offline_engine_as_it_is(llm, oracle):
    request = Request(oracle.loop, {"temperature": 0}, 2)
    with patch.object(VLLM, "wants_rust", True):
        (tokens,) = offline.generate(llm, [request])
    assert tokens == oracle.choices(Request(oracle.loop, DEFAULTS, 2), tokens)


def test_defaults_skip_beams_tools_and_structured_output(llm):
    one_token = SamplingParams(max_tokens=1)
    choice = SamplingParams(max_tokens=1, structured_outputs=StructuredOutputsParams(choice=["a"]))
    messages = [{"role": "user", "content": "Hi"}]
    tools = [{"type": "function", "function": {"name": "f", "parameters": {}}}]

    def gets_defaults(call, *args, **kwargs):
        with watching(llm, "add_request") as add:
            call(*args, **kwargs, use_tqdm=False)
        return {has_chain(added.args[1]) for added in add.call_args_list}

    beams = BeamSearchParams(beam_width=2, max_tokens=1)
    assert gets_defaults(llm.beam_search, [{"prompt": "Hi"}], beams) == {False}
    assert gets_defaults(llm.generate, "Hi", choice) == {False}
    assert gets_defaults(llm.chat, messages, one_token, tools=tools) == {False}
    assert gets_defaults(llm.chat, messages, one_token) == {True}


def test_defaults_skip_speech(llm):
    """No speech model runs here, so this goes as far as the parameters that a worker would get."""
    from vllm.entrypoints.speech_to_text.transcription.protocol import TranscriptionRequest

    processor = llm.llm_engine.input_processor

    def gets_a_chain(**fields):
        sent = TranscriptionRequest.model_construct(**fields)
        asyncio.run(http.admit_on(route_of(None, sent), processor.samplerkit, None, sent))
        params = sent.to_sampling_params(4)
        prompt = {"type": "token", "prompt_token_ids": [5, 6]}
        request = processor.process_inputs("id", prompt, params, ("generate",))
        return has_chain(request.sampling_params)

    assert not gets_a_chain()
    assert gets_a_chain(vllm_xargs=DEFAULTS)


class TestRewinding(Rewinding):
    pass


class TestThinking(Thinking):
    def test_the_gpus_path_knows_the_parts_too(self, llm, tokenizer):
        with offline.on_triton_kernels(llm):
            self.test_each_token_is_drawn_with_the_settings_of_its_part(llm, tokenizer)
            self.test_a_thought_that_would_end_the_reply_ends_only_itself(llm, tokenizer)


class TestLoopGuard(Guarding):
    def test_a_closing_that_raises_ends_its_request_and_not_the_engine(self, llm):
        thought = ("<issue_start>" + LOOP, GUARD | MARKERS, {"max_tokens": 70})
        with patch.object(rewriting, "restart", side_effect=AttributeError) as closing:
            ended, other = replies(llm, thought, (LOOP, {"dry_multiplier": 0}, {"max_tokens": 48}))
        assert (closing.call_count, ended.finish_reason) == (1, "error")
        assert (other.finish_reason, len(other.token_ids)) == ("length", 48)


def test_a_program_that_converts_http_requests_itself_gets_the_defaults(llm):
    from vllm.entrypoints.openai.completion.protocol import CompletionRequest

    def admitted(**fields):
        params = CompletionRequest(prompt="a", **fields).to_sampling_params(4)
        prompt, processor = (
            {"type": "token", "prompt_token_ids": [5]},
            llm.llm_engine.input_processor,
        )
        return processor.process_inputs("id", prompt, params, ("generate",)).sampling_params

    assert (has_chain(admitted()), has_chain(admitted(dry_multiplier=0))) == (True, False)
    assert admitted(ban_eos_token=True).logit_bias == {2: -float("inf")}
