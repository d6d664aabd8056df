"""Instant models for the stand-in, and other people's processors."""

import functools
import random

import torch

from tests.support import reference

VOCAB = 40


def echo(ids):
    """After each token the best is that token again, so a row shows where it came from."""
    return torch.eye(VOCAB)[ids]


def scramble(ids):
    """Logits that depend on the whole history, and favour a few tokens so that text repeats."""
    return torch.stack([_scrambled(tuple(ids[: end + 1])) for end in range(len(ids))])


@functools.cache
def _scrambled(ids):
    chance = random.Random(str(ids))
    return torch.tensor([chance.gauss(3 if token < 4 else 0, 1) for token in range(VOCAB)])


def expected(prompt, settings, length, model=scramble):
    """Greedy decoding by the plain definitions."""
    steps, history = reference.plain_request(settings, len(prompt)), list(prompt)
    for _ in range(length):
        history.append(reference.best(steps(model(history)[-1].tolist(), history)))
    return history[len(prompt) :]


def tokens(output):
    return output.result().outputs[0].token_ids


class Digits:
    """A tokenizer in which each digit is its own id, and no token is special or a breaker."""

    eos_token_id, all_special_ids = None, ()

    def __len__(self):
        return VOCAB

    def encode(self, text, add_special_tokens=True):
        return [int(character) for character in text if character.isdigit()]

    def decode(self, ids, skip_special_tokens=False):
        return "".join(f"{token} " for token in ids)


class Watch:
    """Notes the best token of each row that it is given, and the histories."""

    def __init__(self):
        self.rows, self.histories = [], []

    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        self.rows += logits.argmax(-1).flatten().tolist()
        self.histories.append(list(token_ids))


def count_up(req_id, logits, token_ids, stream_ptr, client_id):
    """Forces the id after each beam's newest."""
    for row, history in zip(logits, token_ids, strict=True):
        row[..., (history[-1] + 1) % VOCAB] += 100
