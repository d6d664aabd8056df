"""The replies on which the rules are tried."""

import gzip
import json
import random
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.loop_guard.files import ordinary_files
from benchmarks.workloads import encode, tokenizer
from samplerkit.reply.loops import logs, replay
from samplerkit.reply.parts import Part
from tests.support import loop_cases, tokenizers
from tests.support.watching import OPENINGS, encoded

RECORDED = Path(__file__).with_name("smollm2_replies.jsonl.gz")
LOOP_LENGTH = 16_384
PARTS = {"answer": "Answer", "tool_call": "Tool call", "thought": "Thought"}


@dataclass(frozen=True)
class Sample:
    """Its prompt opens the part in which the reply stands."""

    ids: list
    prompt: list
    tokenizer: object
    name: str = ""
    # For a made-up loop, the token by which the guard is meant to act.
    within: int | None = None


@cache
def all_tokenizers():
    from transformers import AutoTokenizer

    others = map(
        AutoTokenizer.from_pretrained, ("HuggingFaceTB/SmolLM3-3B", "openai-community/gpt2")
    )
    mistrals = map(tokenizers.mistral, (tokenizers.SENTENCEPIECE, tokenizers.TEKKEN))
    names = "SmolLM2", "SmolLM3", "GPT-2", "Mistral v1", "Tekken"
    return dict(zip(names, (tokenizer(), *others, *mistrals), strict=True))


def chat_prompt(text):
    chat = [{"role": "user", "content": text}]
    return encode(tokenizer().apply_chat_template(chat, add_generation_prompt=True, tokenize=False))


def in_part(part, ids, prompt=(), name=""):
    opening = [] if part == "answer" else encode(OPENINGS[part])
    return Sample(list(ids), [*prompt, *opening], tokenizer(), name)


def recorded(part, ran_away):
    with gzip.open(RECORDED, "rt") as file:
        records = [json.loads(line) for line in file]
    return [
        in_part(part, record["ids"], chat_prompt(record["prompt"]), f"seed {record['seed']}")
        for record in records
        if record["ran_away"] == ran_away
    ]


def files(part):
    return [
        in_part(part, ids, name="/".join(path.parts[-3:]))
        for kind in ordinary_files().values()
        for ids, path in kind.items()
    ]


def made_up(cases):
    return [
        Sample(*encoded(case, each), each, f"{case.name} ({name})", case.within)
        for case in cases
        for name, each in all_tokenizers().items()
    ]


def right_replies(part):
    answers = (case for case in loop_cases.right_replies() if case.part == "answer")
    return made_up(case._replace(part=part) for case in answers)


@cache
def sentences():
    prose = " ".join(" ".join(topics.values()).split())
    return sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{50,120}\.", prose)))


def shuffled(part, count):
    """Loops in which each sentence is drawn at random from so many."""

    def loop(rng):
        chosen = rng.sample(sentences(), count)
        return encode(" ".join(rng.choices(chosen, k=LOOP_LENGTH // 10)))[:LOOP_LENGTH]

    return [in_part(part, loop(random.Random(seed))) for seed in range(30)]


def to_leave_alone():
    kinds = {
        "Ordinary files": files,
        "SmolLM2's replies that ended": lambda part: recorded(part, ran_away=False),
        "Repetitive right replies": right_replies,
    }
    return {(kind, PARTS[part]): make(part) for kind, make in kinds.items() for part in PARTS}


def to_catch():
    kinds = {
        "SmolLM2's runaways": lambda part: recorded(part, ran_away=True),
        "Made-up loops": lambda part: made_up(it for it in loop_cases.loops() if it.part == part),
        "12 sentences in any order": lambda part: shuffled(part, 12),
    }
    groups = {(kind, PARTS[part]): make(part) for kind, make in kinds.items() for part in PARTS}
    # Those in prose were not continued far enough for the rule of a tool call.
    del groups["SmolLM2's runaways", "Tool call"]
    return groups


def logged(file, own_tokenizer):
    """A user's replies, in the formats of `samplerkit loops`, by their finish reason and part."""
    groups = {}
    for number, reply in logs.read_log(file):
        if isinstance(reply, logs.BadLine):
            print(f"line {number}: {reply}", file=sys.stderr)
            continue
        for part in Part:
            text = "".join(section.text for section in reply.sections if section.part is part)
            if text:
                prompt = reply.prompt + OPENINGS[part.label]
                ids, prompt = (replay.encode(own_tokenizer, it) for it in (text, prompt))
                label = f"Finish reason {reply.finish_reason!r}", PARTS[part.label]
                groups.setdefault(label, []).append(Sample(ids, prompt, own_tokenizer))
    return groups
