"""Banned strings that rewind, in an offline vLLM or a fork."""

import importlib
from functools import cache

from samplerkit.engine import Vocabulary
from tests.support import reference
from tests.support.rewinding_definition import rewound
from tests.support.vllm_engine import engine_core
from tests.vllm.guarding import assert_greedy, replies

# Long enough that the reply fills a block of the cache, and a rewind crosses its end.
STORY = "It was late, and the children asked for a story. So she began. Once upon a time, a very"
LENGTH = 14
NO_DRY = {"dry_multiplier": 0}


@cache
def next_logits(*ids):
    return reference.logits_along(reference.load_model(), ids, [0])[0]


@cache
def case(tokenizer):
    """Phrases that each undo what the model would have said, and the reply without them."""
    prompt, vocabulary, phrases = tokenizer.encode(STORY), Vocabulary.of(tokenizer), []

    def reply():
        model, special = lambda said: next_logits(*prompt, *said), tokenizer.all_special_ids
        return rewound(model, phrases, vocabulary.token_bytes, LENGTH, special)

    # From the first token, in the middle, and one that the last token would complete.
    for span in (slice(0, 3), slice(6, 11), slice(LENGTH - 2, LENGTH)):
        phrases.append(tokenizer.decode(reply()[0][span]).strip())
    tokens, rewinds = reply()
    assert rewinds >= 3
    return {"banned_strings": phrases} | NO_DRY, tokens


class Rewinding:
    """Needs the fixture `llm`."""

    def test_the_reply_is_the_definitions_and_its_neighbour_is_stock(self, llm, tokenizer):
        bans, expected = case(tokenizer)
        more = {"max_tokens": LENGTH, "logprobs": 1}
        neighbour = (STORY, NO_DRY, more | {"logprobs": 3})
        reply, other = replies(llm, (STORY, bans, more), neighbour)
        assert (list(reply.token_ids), reply.finish_reason) == (expected, "length")
        assert reply.text == tokenizer.decode(expected)
        assert_greedy(tokenizer, STORY, other.token_ids)
        for each in (reply, other):
            assert_logprobs_are_the_models(tokenizer, each)
        assert not engine_core(llm).scheduler.requests

        # With a wrong hash in the prefix cache, this would read the keys of other tokens.
        prompt = STORY + reply.text
        (longer,) = replies(llm, (prompt, NO_DRY, {"max_tokens": 2}))
        assert_greedy(tokenizer, prompt, longer.token_ids)

    def test_the_prompts_logprobs_come_once_and_a_stop_string_sees_no_token_taken_back(
        self, llm, tokenizer
    ):
        bans, expected = case(tokenizer)
        first_word = bans["banned_strings"][0].split()[0]
        assert first_word not in tokenizer.decode(expected[:4])
        params_of = importlib.import_module(type(llm).__module__.partition(".")[0]).SamplingParams
        fields = {"max_tokens": 4, "stop": [first_word], "prompt_logprobs": 1}
        (result,) = llm.generate(STORY, params_of(temperature=0, extra_args=bans, **fields))
        assert list(result.outputs[0].token_ids) == expected[:4]
        assert len(result.prompt_logprobs) == len(tokenizer.encode(STORY))

    def test_once_the_retries_have_run_out_it_masks(self, llm, tokenizer):
        # So many tokens have one of these that no place has enough retries.
        vowels = {"banned_strings": [*"aeiou"], "banned_strings_match": "anywhere"} | NO_DRY
        prompt = "My favourite animal is the"
        (reply,) = replies(llm, (prompt, vowels, {"max_tokens": 3}))
        assert len(reply.token_ids) == 3
        assert not set(reply.text.lower()) & set("aeiou")


def assert_logprobs_are_the_models(tokenizer, reply):
    import torch

    tokens = list(reply.token_ids)
    rows = reference.logits_along(reference.load_model(), tokenizer.encode(STORY), tokens)
    for row, reported, token in zip(torch.tensor(rows), reply.logprobs, tokens, strict=True):
        # Processed logprobs leave out the likelier tokens, which rewinds have banned here.
        rest = row.where(row <= row[token], -torch.inf)
        expected = [float(it.log_softmax(0)[token]) for it in (row, rest)]
        assert min(abs(reported[token].logprob - it) for it in expected) < 1e-3
