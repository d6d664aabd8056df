"""Drafts make generation faster, and must change no token."""

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from samplerkit_transformers import generate_kwargs
from tests.support import reference
from tests.transformers.batches import generate

PROMPT = [1, 2, 3, 21, 63, 31, 21, 33, 35, 7, 21, 7, 21]
GREEDY = {"temperature": 0, "dry_multiplier": 0.4, "presence_penalty": 0.3}
SAMPLED = {**GREEDY, "temperature": 0.5, "xtc_probability": 0.5, "seed": 1}


@pytest.fixture(scope="module")
def assistant():
    """Like the model, so that some of its drafts are accepted and some are not."""
    model = reference.tiny_model()
    model.generation_config.assistant_confidence_threshold = 0
    model.generation_config.num_assistant_tokens = 4
    noise = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
    model.lm_head.weight.data += 0.04 * noise
    return model


@pytest.mark.parametrize("settings", [GREEDY, SAMPLED])
@pytest.mark.parametrize("drafts", ["model", "lookup"])
def test_drafts_change_no_token(tiny, assistant, settings, drafts):
    helper = {"model": {"assistant_model": assistant}, "lookup": {"prompt_lookup_num_tokens": 3}}
    arguments, passes = generate_kwargs(settings), []
    expected = generate(tiny, [PROMPT], 40, **arguments)
    with tiny.register_forward_hook(lambda *_: passes.append(1)):
        assert generate(tiny, [PROMPT], 40, **arguments, **helper[drafts]) == expected
    assert len(passes) < 40, "no draft was accepted"


def word_tokenizer(words):
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, words[0]))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend)


def test_an_assistant_with_another_tokenizer_changes_no_token(tiny):
    words = [f"w{i}" for i in range(64)]
    helper = {
        "assistant_model": reference.tiny_model(vocab_size=60),
        "tokenizer": word_tokenizer(words),
        "assistant_tokenizer": word_tokenizer(words[:3:-1]),
    }
    tokens = generate(tiny, [PROMPT], 12, **generate_kwargs(GREEDY), **helper)
    assert tokens == [reference.greedy(tiny, PROMPT, GREEDY, 12)]
