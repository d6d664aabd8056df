"""The loop guard as a server runs it, on a reply that is already written."""

from functools import cache

from samplerkit.engine import Capabilities, Vocabulary, admit
from samplerkit.reply.watch import Watch

# Given as settings, so that a tokenizer need not have them as tokens.
MARKERS = {
    "thinking_start": "<think>",
    "thinking_end": "</think>",
    "tool_call_start": "<tool_call>",
    "tool_call_end": "</tool_call>",
}
OPENINGS = {"answer": "\n", "thought": "\n<think>", "tool_call": "\n<tool_call>"}


@cache
def watch_rules(tokenizer):
    engine = Capabilities(tokenizer=Vocabulary.of(tokenizer), runs_guard=True)
    return admit({"loop_guard": "watch", **MARKERS}, {}, engine).watch_rules()


def first_event(rules, prompt, reply):
    """What the guard would do first, or None."""
    watch = Watch(rules, prompt)
    watch.look(reply)
    return next(iter(watch.take_events()), None)


def encoded(case, tokenizer):
    """Its reply, and its prompt, which opens the case's part."""
    encode = Vocabulary.of(tokenizer).encode_mid_line
    return encode(case.text), encode(case.prompt + OPENINGS[case.part])
