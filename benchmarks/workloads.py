"""The logits, histories and settings that the benchmarks share."""

import platform
import re
import sysconfig
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

from tests.support.environment import MODEL

# isort: split
import numpy as np

from tests.support.definitions import tokenizer_facts

VOCAB = 128_256
POPULAR = {"min_p": 0.05, "xtc_probability": 1, "xtc_threshold": 0.05, "temperature": 1.2}
POPULAR_ORDER = ["dry", "min_p", "xtc", "temperature"]


@cache
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL)


@cache
def dry():
    """The default breakers, as ids: llama.cpp cannot take strings without a model."""
    breakers = sorted(tokenizer_facts(tokenizer())["breakers"])
    return {"dry_multiplier": 0.8, "dry_breaker_ids": breakers}


def popular():
    return dry() | POPULAR | {"order": POPULAR_ORDER}


def encode(text):
    return tokenizer().backend_tokenizer.encode(text).ids


@cache
def text(length):
    """Python's language reference as running text, and after it the standard library's source."""
    ids = encode(re.sub(r"(?<!\n)\n(?!\n) *", " ", "\n\n".join(dict.fromkeys(topics.values()))))
    for source in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        if len(ids) >= length:
            break
        ids += encode(source.read_text("utf-8"))
    assert len(ids) >= length
    return np.array(ids[:length])


def words(length):
    """Like `text`, with a word for a token, so that it needs no tokenizer."""
    ids = {}
    found = re.findall(r"\w+|\S", " ".join(dict.fromkeys(topics.values())))
    return np.resize([ids.setdefault(word, len(ids)) for word in found], length)


def loop(length):
    return np.resize(encode(" and then she said that it was all a dream,"), length)


def near_loop(length):
    """A run of one token with a flaw about every 250: many long matches, few at the cap."""
    flaws = np.random.default_rng(0).random(length) < 1 / 250
    return np.where(flaws, 1000 + np.arange(length) % 5000, 900)


def zipf_logits(rows, exponent, vocab_size=VOCAB):
    rng = np.random.default_rng(0)
    ranks = np.array([rng.permutation(vocab_size) for _ in range(rows)]) + 1
    return (15 - exponent * np.log(ranks)).astype(np.float32)


def hardware():
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{found[1] if found else platform.machine()}, one thread"
