"""What an engine should generate: a transformers model followed by the plain definitions."""

import functools
import inspect

from tests.support import definitions
from tests.support.environment import MODEL

# isort: split
import torch


@functools.cache
def load_model():
    """The tests' small model in float32, loaded once."""
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()


def tiny_model(vocab_size=64, seed=0):
    """A random Qwen3 with no end token. In float64, so that batching flips no near tie."""
    from transformers import Qwen3Config, Qwen3ForCausalLM

    config = Qwen3Config(
        vocab_size=vocab_size,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        max_position_embeddings=512,
        initializer_range=0.1,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Qwen3ForCausalLM(config).double().eval()


_tokenizer_facts = functools.cache(definitions.tokenizer_facts)


def plain_request(settings, prompt_length=0, tokenizer=None, end_ids=(), **keywords):
    """A `definitions.Request` that knows the tokenizer's breakers and protected tokens."""
    facts = {"breakers": set(), "protected": set()}
    if tokenizer is not None:
        given = settings.get("dry_sequence_breakers")
        facts = dict(_tokenizer_facts(tokenizer, *([] if given is None else [tuple(given)])))
    for name in ("breakers", "protected"):
        facts[name] = facts[name] | set(end_ids)
    return definitions.Request(settings, prompt_length, **{**facts, **keywords})


def mask(logits, allowed):
    if allowed is None:
        return logits
    allowed = set(allowed)
    return [x if token in allowed else definitions.MASKED for token, x in enumerate(logits)]


def best(logits):
    return logits.index(max(logits))


@torch.inference_mode()
def greedy(model, prompt, settings, length, tokenizer=None, *, history=None, allowed=None, **facts):
    """The best token after the steps, `length` times. An end token does not stop it.

    `history` is the prompt as the steps see it, if that differs: -1 where it came as embeddings.
    `allowed` masks all other tokens first. Other keywords go to `plain_request`.
    """
    from transformers import DynamicCache

    steps = plain_request(settings, len(prompt), tokenizer, **facts)
    history = list(prompt if history is None else history)
    tokens, unread, cache = [], list(prompt), DynamicCache()
    # transformers renamed the argument between the versions that the engines pin.
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    for _ in range(length):
        ids = torch.tensor([unread], device=model.device)
        output = model(ids, use_cache=True, logits_to_keep=1, **{name: cache})
        tokens.append(best(steps(mask(output.logits[0, -1].tolist(), allowed), history + tokens)))
        unread = tokens[-1:]
    return tokens


@torch.inference_mode()
def logits_along(model, prompt, tokens):
    """The model's logits at each of `tokens`, as lists. One pass, so far cheaper than `greedy`."""
    ids = torch.tensor([[*prompt, *tokens[:-1]]], device=model.device)
    return model(ids, use_cache=False, logits_to_keep=len(tokens)).logits[0].tolist()
