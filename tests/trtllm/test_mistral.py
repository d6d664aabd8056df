"""Mistral-format checkpoints, with the real mistral_common and the tokenizers that it ships."""

from importlib.resources import files

import pytest
import torch

from samplerkit import Chain, apply
from samplerkit_trtllm import sampling_params
from tests.trtllm.toys import echo

FILES = ["tekken_240911.json", "mistral_instruct_tokenizer_240323.model.v3"]
DRY = {"dry_multiplier": 1}
XTC = {"xtc_probability": 1, "xtc_threshold": 0.1}
TEXT = "Say one two\nSay one two three one two"


@pytest.fixture(scope="module", params=FILES)
def path(request):
    return str(files("mistral_common") / "data" / request.param)


@pytest.fixture(scope="module")
def mistral(trtllm, path):
    from tensorrt_llm._torch.models.checkpoints.mistral.tokenizer import MistralTokenizer

    return MistralTokenizer.from_pretrained(path)


@pytest.fixture
def process(trtllm, mistral):
    def run(settings, history, logits):
        llm = trtllm.LLM(echo)
        llm.tokenizer = mistral
        sampling_params(settings, llm).logits_processor(1, logits[None, None], [history], None)
        return logits

    return run


def last_token(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)[-1]


def test_dry_penalises_a_repeat_but_no_line_break_or_special_token(mistral, process):
    history = mistral.encode(TEXT)
    history += [mistral.tokenizer.bos_id, *history[-2:]]
    logits = process(DRY, history, torch.zeros(2**17))
    assert logits.nonzero().flatten().tolist() == [last_token(mistral, "two three")]


@pytest.mark.parametrize(("best", "masked"), [("a one", True), ("a\n", False)])
def test_xtc_spares_a_line_break(mistral, process, best, masked):
    best, second = last_token(mistral, best), last_token(mistral, "a two")
    logits = torch.full([2**17], -30.0)
    logits[best], logits[second] = 1, 0
    assert bool(process(XTC, [1], logits)[best].isinf()) == masked


def test_transformers_own_wrapper_is_read_too():
    from transformers import MistralCommonBackend

    tokenizer = MistralCommonBackend(str(files("mistral_common") / "data" / FILES[1]))
    logits = apply(torch.zeros(1, 2**15), [tokenizer.encode(TEXT)], [Chain(DRY, tokenizer)])
    assert logits[0].nonzero().flatten().tolist() == [last_token(tokenizer, "two three")]
