"""What the loop guard would have done to the replies in a log."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any

from samplerkit.reply.loops.detector import find_loop
from samplerkit.reply.loops.logs import REASONING, BadLine, Reply, read_line

_EXCERPT_TOKENS = 24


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


def replay(lines: Iterable[bytes], tokenizer: Any, loop_tokens: int) -> Replay:
    result = Replay()
    for number, line in enumerate(lines, 1):
        try:
            replies = read_line(line) if line.strip() else []
        except BadLine as error:
            result.bad_lines[number] = str(error)
            continue
        for reply in replies:
            parts = [encode(tokenizer, part.text) for part in reply.parts]
            result.replies += 1
            result.tokens += sum(map(len, parts))
            if cut := _cut(number, reply, parts, tokenizer, loop_tokens):
                result.cuts.append(cut)
                result.tokens_saved += cut.tokens_saved
    return result


def _cut(
    line: int, reply: Reply, parts: list[list[int]], tokenizer: Any, loop_tokens: int
) -> Cut | None:
    ids = [*chain(*parts)]
    at = find_loop(ids, (), loop_tokens)
    # A prompt can only excuse a reply, so most are never tokenized.
    if at and reply.prompt:
        at = find_loop(ids, encode(tokenizer, reply.prompt), loop_tokens)
    if at is None:
        return None
    ends = [*accumulate(map(len, parts))]
    index = bisect_left(ends, at)
    kind = reply.parts[index].kind
    # The guard closes a looping thought, and the answer is still written.
    end = ends[index] if kind == REASONING else len(ids)
    return Cut(
        line=line,
        choice=reply.choice,
        id=reply.id,
        finish_reason=reply.finish_reason,
        has_prompt=bool(reply.prompt),
        tokens=len(ids),
        cut_at=at,
        part=kind,
        tokens_saved=end - at,
        excerpt=tokenizer.decode(ids[at - _EXCERPT_TOKENS : at]),
    )
