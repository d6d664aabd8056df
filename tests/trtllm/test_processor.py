"""`LogitsProcessor`, beyond what the conformance suite checks."""

import contextlib
import copy
import gc
import pickle
import subprocess
import sys
import warnings
import weakref

import pytest
import torch

import samplerkit_patches
from samplerkit_patches import PatchWarning
from samplerkit_trtllm import LogitsProcessor, generations
from tests.trtllm.toys import VOCAB, expected, scramble, tokens

DRY = {"dry_multiplier": 3, "dry_allowed_length": 1, "presence_penalty": 0.5}
COIN = {"xtc_probability": 0.5, "xtc_threshold": 0.01}
PROMPT = [0, 1, 2, 0, 1]


def call(processor, request_id, history, stream=None):
    """As the TensorRT backend calls it."""
    logits = scramble(history[-3:])[-1].clone().view(1, 1, VOCAB)
    processor(request_id, logits, [history], stream, None)
    return logits.flatten()


def coins(processor, request_id):
    return [bool(call(processor, request_id, [1] * n).isinf().any()) for n in range(1, 40)]


def test_it_is_small_and_unpickles_where_there_is_no_engine(tokenizer):
    pickled = pickle.dumps(LogitsProcessor({"dry_multiplier": 1, **COIN}, tokenizer))
    assert len(pickled) < len(tokenizer) / 4 + 2000
    script = """if True:
        import pickle, sys
        processor = pickle.load(sys.stdin.buffer)
        print(type(processor).__name__, {"tensorrt_llm", "transformers"} & set(sys.modules))"""
    done = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True)
    assert done.stdout.split() == [b"LogitsProcessor", b"set()"], done.stderr


def test_what_it_remembers_is_not_pickled():
    processor = LogitsProcessor(DRY)
    fresh = pickle.dumps(processor)
    call(processor, 1, PROMPT * 100)
    assert pickle.dumps(processor) == fresh


def test_ranks_agree_without_a_seed_but_requests_differ():
    processor = LogitsProcessor(COIN)
    ranks = [pickle.loads(pickle.dumps(processor)), copy.deepcopy(processor)]
    assert coins(ranks[0], 7) == coins(ranks[1], 7) != coins(ranks[1], 8)


def test_with_a_seed_the_request_id_does_not_matter():
    processor = LogitsProcessor({**COIN, "seed": 1})
    assert coins(processor, 7) == coins(processor, 8)
    assert set(coins(processor, 9)) == {True, False}


def test_it_works_on_the_stream_that_it_is_given(monkeypatch):
    logits, seen = torch.zeros(1, 1, VOCAB), []

    @contextlib.contextmanager
    def stream(which):
        seen.append((which, bool(logits.any())))
        yield
        seen.append((which, bool(logits.any())))

    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda pointer: f"stream {pointer}")
    monkeypatch.setattr(torch.cuda, "stream", stream)
    LogitsProcessor(DRY)(1, logits, [PROMPT], 1234, None)
    assert seen == [("stream 1234", False), ("stream 1234", True)]


def test_only_new_tokens_are_converted():
    class Token:
        def __init__(self, id):
            self.id = id

        def __eq__(self, other):
            return self.id == other

        def __int__(self):
            converted.append(self.id)
            return self.id

    processor, history, converted = LogitsProcessor(DRY), [Token(1) for _ in range(500)], []
    processor(1, torch.zeros(1, 1, VOCAB), [history], None, None)
    converted.clear()
    processor(1, torch.zeros(1, 1, VOCAB), [[*history, Token(2)]], None, None)
    assert converted == [2]


@pytest.mark.parametrize("other", [PROMPT[:3], [3, 3, 1, 2, 3, 3]], ids=["shorter", "different"])
def test_a_request_id_that_is_used_again_starts_afresh(other):
    processor = LogitsProcessor(DRY)
    call(processor, 1, PROMPT)
    assert torch.equal(call(processor, 1, other), call(LogitsProcessor(DRY), 1, other))


@pytest.mark.parametrize(("settings", "kept"), [(DRY, 8), ({"mirostat_mode": 2}, 3)])
def test_unpatched_it_remembers_a_bounded_number_of_requests(settings, kept, monkeypatch):
    monkeypatch.setattr(generations, "MOST_REQUESTS", 8)
    monkeypatch.setattr(generations, "MOST_BYTES", 3 * 12 * VOCAB)
    processor = LogitsProcessor(settings)
    for request_id in range(20):
        call(processor, request_id, PROMPT)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        call(processor, 20 - kept, [*PROMPT, 1])
    with pytest.warns(PatchWarning, match="more requests at once"):
        call(processor, 19 - kept, [*PROMPT, 1])


def test_patched_its_state_ends_with_the_request(trtllm):
    llm, processor = trtllm.LLM(scramble, disable_overlap_scheduler=True), LogitsProcessor(DRY)
    output = llm.generate(PROMPT, trtllm.SamplingParams(max_tokens=2, logits_processor=processor))
    state = weakref.ref(output.request.samplerkit_state[processor])
    del output
    gc.collect()
    assert state() is None


def test_a_stateful_chain_survives_pauses_chunks_and_sharing(trtllm):
    processor = LogitsProcessor({"mirostat_mode": 2, "mirostat_tau": 2, "mirostat_eta": 1})
    params = trtllm.SamplingParams(max_tokens=30, temperature=1, seed=1, logits_processor=processor)
    alone = tokens(trtllm.LLM(scramble, disable_overlap_scheduler=True).generate(PROMPT, params))
    llm = trtllm.LLM(scramble, chunk_size=4, pauses={(6, 2), (20, 2)})
    llm.generate_async([3, 2], params)
    assert tokens(llm.generate(PROMPT, params)) == alone
    params.logits_processor = None
    assert tokens(llm.generate(PROMPT, params)) != alone


def test_it_applies_the_patches_once(trtllm):
    params = trtllm.SamplingParams(max_tokens=12, logits_processor=LogitsProcessor(DRY))
    assert tokens(trtllm.LLM(scramble).generate(PROMPT, params)) == expected(PROMPT, DRY, 12)
    samplerkit_patches.revert()
    LogitsProcessor(DRY)
    assert samplerkit_patches.status()["trtllm.processor-calls"].state == "off"


def test_unpatched_it_says_when_the_history_lags(trtllm, unpatched):
    params = trtllm.SamplingParams(max_tokens=12, logits_processor=LogitsProcessor(DRY))
    with pytest.warns(PatchWarning, match="disable_overlap_scheduler=True"):
        assert tokens(trtllm.LLM(scramble).generate(PROMPT, params)) != expected(PROMPT, DRY, 12)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        llm = trtllm.LLM(scramble, disable_overlap_scheduler=True)
        assert tokens(llm.generate(PROMPT, params)) == expected(PROMPT, DRY, 12)


@pytest.mark.parametrize(
    ("settings", "fields", "speculation", "overlap", "reason"),
    [
        (DRY, {"use_beam_search": True, "n": 2}, None, True, "use_beam_search"),
        (DRY, {}, {"one_model": True}, False, "one-model"),
        (DRY, {}, {"eagle_choices": [[0], [1]]}, False, "tree"),
        ({"mirostat_mode": 2}, {}, {}, False, "mirostat_mode"),
        (DRY, {}, {}, True, "disable_overlap_scheduler"),
    ],
)
def test_an_unsupported_mode_fails_only_that_request(
    trtllm, settings, fields, speculation, overlap, reason
):
    config = None if speculation is None else trtllm.llmapi.SpeculativeConfig(**speculation)
    llm = trtllm.LLM(scramble, speculative_config=config, disable_overlap_scheduler=not overlap)
    params = trtllm.SamplingParams(logits_processor=LogitsProcessor(settings), **fields)
    refused = llm.generate_async(PROMPT, params)
    assert tokens(llm.generate([1], trtllm.SamplingParams(max_tokens=3))) == expected([1], {}, 3)
    with pytest.raises(trtllm.llmapi.RequestError, match=reason):
        refused.result()


def test_unpatched_it_ends_a_beam_search_without_raising(trtllm, unpatched):
    llm = trtllm.LLM(scramble, era="1.3", disable_overlap_scheduler=True)
    processor = LogitsProcessor(DRY, end_ids=[39])
    params = trtllm.SamplingParams(logits_processor=processor, use_beam_search=True, n=2, end_id=39)
    with pytest.warns(PatchWarning, match="beam search"):
        beams = llm.generate(PROMPT, params).outputs
    assert [beam.token_ids[1:] for beam in beams] == [[39], [39]]


def test_a_thinking_budget_does_not_hide_an_unsupported_mode(trtllm):
    llm = trtllm.LLM(scramble, speculative_config=trtllm.llmapi.SpeculativeConfig(one_model=True))
    params = trtllm.SamplingParams(logits_processor=LogitsProcessor(DRY), thinking_token_budget=9)
    with pytest.raises(trtllm.llmapi.RequestError, match="one-model"):
        llm.generate(PROMPT, params)
