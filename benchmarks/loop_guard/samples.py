"""The replies on which the rules are tried."""

import gzip
import json
import random
import re
import sys
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.loop_guard.files import ordinary_files
from benchmarks.workloads import encode, tokenizer
from samplerkit.reply.loops import logs, replay

RECORDED = Path(__file__).with_name("smollm2_replies.jsonl.gz")
LOOP_LENGTH = 8192


@dataclass(frozen=True)
class Sample:
    ids: list
    prompt: list
    name: str = ""


def chat_prompt(text):
    chat = [{"role": "user", "content": text}]
    return encode(tokenizer().apply_chat_template(chat, add_generation_prompt=True, tokenize=False))


def recorded(ran_away):
    with gzip.open(RECORDED, "rt") as file:
        records = [json.loads(line) for line in file]
    return [
        Sample(record["ids"], chat_prompt(record["prompt"]), f"seed {record['seed']}")
        for record in records
        if record["ran_away"] == ran_away
    ]


def files():
    return [
        Sample(list(ids), [], "/".join(path.parts[-3:]))
        for kind in ordinary_files().values()
        for ids, path in kind.items()
    ]


@cache
def sentences():
    prose = " ".join(" ".join(topics.values()).split())
    return sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{50,120}\.", prose)))


@cache
def code_lines():
    texts = (tokenizer().decode(ids) for ids in list(ordinary_files()["code"])[:100])
    return sorted({line for text in texts for line in text.splitlines() if 8 <= len(line) <= 60})


def redraft(rng):
    start = rng.randrange(1500)
    code = rng.choice(list(ordinary_files()["code"]))[start : start + 500]
    thoughts = [encode(f"\n```\n{thought}\n```\n") for thought in rng.sample(sentences(), 6)]
    return Sample([token for thought in thoughts for token in (*thought, *code)], [])


def copied_lines(rng, change=str):
    """What follows the lines varies, since it can alter how their end is tokenized."""
    lines = "\n".join([rng.choice(code_lines())] * 300)
    frame = rng.choice(["Copy this:\n{}", "Copy this:\n```\n{}\n```", "{}\n\nCopy that."])
    reply = f"{rng.choice(sentences())}\n```\n{change(lines)}\n```\n{rng.choice(sentences())}"
    return Sample(encode(reply), chat_prompt(frame.format(lines)))


def reindented_lines(rng):
    return copied_lines(rng, lambda lines: textwrap.indent(lines, "    "))


def escaped_lines(rng):
    return copied_lines(rng, json.dumps)


def zero_matrix(rng):
    size = rng.randint(16, 32)
    return Sample(encode(json.dumps([[0] * size] * size)), chat_prompt(f"{size} by {size} zeros"))


def endless(pieces):
    ids = []
    while len(ids) < LOOP_LENGTH:
        ids += encode(next(pieces))
    return Sample(ids[:LOOP_LENGTH], [])


def exact_loop(rng, count):
    text = "".join(f" {sentence}" for sentence in rng.sample(sentences(), count))
    return endless(text for _ in range(LOOP_LENGTH))


def shuffled_loop(rng, count):
    chosen = rng.sample(sentences(), count)
    return endless(f" {rng.choice(chosen)}" for _ in range(LOOP_LENGTH))


def counting_table(rng):
    text, start = rng.choice(sentences()), rng.randrange(100)
    return endless(f"| {start + row} | {text} |\n" for row in range(LOOP_LENGTH))


def made(count, make, *arguments):
    return [make(random.Random(seed), *arguments) for seed in range(count)]


def to_leave_alone():
    return {
        "Ordinary files": files(),
        "SmolLM2's replies that ended": recorded(ran_away=False),
        "500 tokens of code, drafted six times": made(300, redraft),
        "300 identical lines, copied": made(300, copied_lines),
        "The same, indented further": made(30, reindented_lines),
        "The same, as a JSON string": made(30, escaped_lines),
        "A matrix of zeros, as asked": made(30, zero_matrix),
    }


def to_catch():
    return {
        "SmolLM2's runaways": recorded(ran_away=True),
        "1 sentence, repeated": made(30, exact_loop, 1),
        "15 sentences, repeated": made(30, exact_loop, 15),
        "50 sentences, repeated": made(30, exact_loop, 50),
        "3 sentences, shuffled": made(30, shuffled_loop, 3),
        "6 sentences, shuffled": made(30, shuffled_loop, 6),
        "12 sentences, shuffled": made(30, shuffled_loop, 12),
        "A table that counts on": made(30, counting_table),
    }


def logged(file, own_tokenizer):
    """A user's replies, in the formats of `samplerkit loops`, by their finish reason."""
    groups = {}
    for number, line in enumerate(file, 1):
        try:
            replies = logs.read_line(line) if line.strip() else []
        except logs.BadLine as error:
            print(f"line {number}: {error}", file=sys.stderr)
            continue
        for reply in replies:
            ids = [t for part in reply.parts for t in replay.encode(own_tokenizer, part.text)]
            sample = Sample(ids, replay.encode(own_tokenizer, reply.prompt), f"line {number}")
            groups.setdefault(f"Finish reason {reply.finish_reason!r}", []).append(sample)
    return groups
