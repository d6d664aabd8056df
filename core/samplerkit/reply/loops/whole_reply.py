"""The guard's verdict on a reply that is already written."""

from typing import Any, NamedTuple

from samplerkit.reply.automaton import parts_table
from samplerkit.reply.loops.detector import Detector, Loop, PartAt
from samplerkit.reply.loops.ids import Tokens, as_ids, as_string
from samplerkit.reply.markers import Markers, models_markers
from samplerkit.reply.parts import Part, PartReader
from samplerkit.reply.settings import LOOP_DATA_TOKENS, LOOP_TOKENS
from samplerkit.text.symbols import symbol_table
from samplerkit.text.vocabulary import Vocabulary


class Found(NamedTuple):
    at: int
    loop: Loop


def find_loop(
    generated: Tokens,
    prompt: Tokens = (),
    loop_tokens: int = LOOP_TOKENS,
    tokenizer: Any = None,
    *,
    loop_data_tokens: int = LOOP_DATA_TOKENS,
) -> int | None:
    """The number of generated tokens after which the loop guard would act, or None.

    With the model's tokenizer this is a server's verdict. Without one it knows no parts or words,
    and has only the quick rule, which also holds for data.
    """
    for name, value in ("loop_tokens", loop_tokens), ("loop_data_tokens", loop_data_tokens):
        if value < 1:
            raise ValueError(f"{name} should be at least 1; got {value}")
    vocabulary = None if tokenizer is None else Vocabulary.of(tokenizer)
    table = None if vocabulary is None else symbol_table(vocabulary)
    generated = as_ids(as_string(generated))
    part_at = marked_parts(vocabulary, prompt, generated)
    found = first_loop(Detector(prompt, part_at, table, loop_tokens, loop_data_tokens), generated)
    return None if found is None else found.at


def first_loop(detector: Detector, generated: Tokens) -> Found | None:
    while (position := detector.due) <= len(generated):
        if loop := detector.look(generated):
            return Found(position, loop)
    return None


def marked_parts(vocabulary: Vocabulary | None, prompt: Tokens, generated: Tokens) -> PartAt:
    """By the markers that the tokenizer has as tokens."""
    if vocabulary is None or (markers := models_markers(vocabulary)) == Markers():
        return lambda _: Part.ANSWER
    prompt_ids, ids = (as_ids(as_string(tokens)).tolist() for tokens in (prompt, generated))
    reader = PartReader(parts_table(vocabulary, markers), prompt_ids)
    return lambda position: reader.read(ids, position)
