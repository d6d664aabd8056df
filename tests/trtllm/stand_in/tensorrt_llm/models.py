"""Here a model is a function from a list of ids to the logits after each of them."""

import functools

import torch


def from_transformers(model):
    @functools.lru_cache(maxsize=64)
    @torch.no_grad()
    def logits(ids):
        # An id above the vocabulary stands for an embedding: here, that of the id a lap lower.
        tokens = torch.tensor([ids]) % model.config.vocab_size
        return model(tokens, use_cache=False).logits[0].float()

    return lambda ids: logits(tuple(ids))


def load(model):
    """The function, and the tokenizer if the model is given by name."""
    if model == "toy":
        return _toy, _ToyTokenizer()
    return (model, None) if callable(model) else _load_by_name(model)


def _toy(ids):
    """Instant, for fresh processes. One next token is the likeliest, but not by much."""
    return torch.eye(128)[[(token + 7) % 128 for token in ids]]


class _ToyTokenizer:
    eos_token_id = 0

    def encode(self, text, add_special_tokens=True):
        return list(text.encode("ascii"))

    def decode(self, ids):
        return bytes(ids).decode()


@functools.cache
def _load_by_name(name):
    from transformers import AutoTokenizer

    from tests.support import reference

    assert name == reference.MODEL
    return from_transformers(reference.load_model()), AutoTokenizer.from_pretrained(name)
