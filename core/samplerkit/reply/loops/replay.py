"""What the loop guard would have done to the replies in a log."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any

from samplerkit.reply.loops.detector import Detector, PartAt
from samplerkit.reply.loops.logs import BadLine, Reply, read_log
from samplerkit.reply.loops.whole_reply import first_loop, marked_parts
from samplerkit.reply.parts import Part
from samplerkit.text.symbols import symbol_table
from samplerkit.text.vocabulary import Vocabulary

_EXCERPT_TOKENS = 24
# A chat template opens a thought within so many characters of a prompt's end.
_OPENING = 32
_NAMES = {Part.THOUGHT: "reasoning", Part.ANSWER: "text", Part.TOOL_CALL: "tool call"}


@dataclass(frozen=True)
class Cut:
    line: int
    choice: int
    id: str | None
    finish_reason: str | None
    has_prompt: bool
    tokens: int
    cut_at: int
    part: str
    rule: str
    tokens_saved: int
    excerpt: str


@dataclass
class Replay:
    replies: int = 0
    tokens: int = 0
    tokens_saved: int = 0
    cuts: list[Cut] = field(default_factory=list)
    bad_lines: dict[int, str] = field(default_factory=dict)


def encode(tokenizer: Any, text: str) -> list[int]:
    # JSON can hold half of a surrogate pair, which tokenizers refuse.
    text = text.encode(errors="replace").decode()
    return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))


def tokens_and_parts(reply: Reply, tokenizer: Any) -> tuple[list[int], PartAt]:
    sections = [encode(tokenizer, section.text) for section in reply.sections]
    ids, parts = [*chain(*sections)], [section.part for section in reply.sections]
    if set(parts) <= {Part.ANSWER}:
        # A server without parsers leaves the markers in the text.
        opening = encode(tokenizer, reply.prompt[-_OPENING:])
        return ids, marked_parts(Vocabulary.of(tokenizer), opening, ids)
    later_starts = [*accumulate(map(len, sections[:-1]))]
    return ids, lambda position: parts[bisect_right(later_starts, position)]


def replay(
    lines: Iterable[bytes], tokenizer: Any, loop_tokens: int, loop_data_tokens: int
) -> Replay:
    result = Replay()
    for number, reply in read_log(lines):
        if isinstance(reply, BadLine):
            result.bad_lines[number] = str(reply)
            continue
        ids, part_at = tokens_and_parts(reply, tokenizer)
        result.replies += 1
        result.tokens += len(ids)
        if cut := _cut(number, reply, ids, part_at, tokenizer, (loop_tokens, loop_data_tokens)):
            result.cuts.append(cut)
            result.tokens_saved += cut.tokens_saved
    return result


def _cut(
    line: int,
    reply: Reply,
    ids: list[int],
    part_at: PartAt,
    tokenizer: Any,
    thresholds: tuple[int, int],
) -> Cut | None:
    table = symbol_table(Vocabulary.of(tokenizer))
    found = first_loop(Detector((), part_at, table, *thresholds), ids)
    # A prompt can only excuse a reply, so most are never tokenized.
    if found and reply.prompt:
        prompt = encode(tokenizer, reply.prompt)
        found = first_loop(Detector(prompt, part_at, table, *thresholds), ids)
    if found is None:
        return None
    part, end = part_at(found.at), len(ids)
    if part is Part.THOUGHT:
        # The guard closes a looping thought, and the answer is still written.
        end = next((at for at in range(found.at, end) if part_at(at) is not Part.THOUGHT), end)
    return Cut(
        line=line,
        choice=reply.choice,
        id=reply.id,
        finish_reason=reply.finish_reason,
        has_prompt=bool(reply.prompt),
        tokens=len(ids),
        cut_at=found.at,
        part=_NAMES[part],
        rule=found.loop.rule,
        tokens_saved=end - found.at,
        excerpt=tokenizer.decode(ids[found.at - _EXCERPT_TOKENS : found.at]),
    )
