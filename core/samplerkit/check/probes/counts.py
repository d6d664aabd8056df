"""The frequency and presence penalties, which the API limits to 2: too little to break a loop.

Instead, logprobs find a place in a greedy text where a repeated token leads a new one by well
under 2. The penalty has to change the text there or earlier.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from samplerkit.check.bench import Bench
from samplerkit.check.client import Refused
from samplerkit.check.reply import Position
from samplerkit.check.report import Finding, Undecided, Verdict

PROMPTS = ("Once upon a time", "Names: Tom", "He said that", "Things to buy: milk", "A cat is")
TOKENS = 12
PENALTY = 2
# Differences between batches overturn neither this lead nor what the penalty leaves of the other.
SAFE_LEAD, NARROW_LEAD = 0.5, 1.3


@dataclass(frozen=True)
class CountPenalty:
    name: str

    def __call__(self, bench: Bench) -> Finding:
        setting = f"{self.name}={PENALTY}"
        for prompt, positions in narrow_repeats(bench):
            request = {"prompt": prompt, "max_tokens": len(positions), "temperature": 0}
            texts = [bench.text({**request, self.name: PENALTY}) for _ in range(2)]
            changes = [first_change(positions, text) for text in texts]
            if changes == [None, None]:
                last = positions[-1]
                evidence = f"kept the repeat of {last.token!r}, which led by only {last.lead:.1f}"
                return Finding(Verdict.IGNORED, f"{setting} {evidence}")
            change = changes[0]
            if change and change is changes[1] and change.lead >= SAFE_LEAD:
                evidence = f"displaced {change.token!r}, which led by {change.lead:.1f}"
                return Finding(Verdict.WORKS, f"{setting} {evidence}")
        raise Undecided("found no repeat with a lead that a penalty of 2 must overturn")


def narrow_repeats(bench: Bench) -> Iterator[tuple[str, Sequence[Position]]]:
    """Prompts, each with its greedy tokens up to a repeat that the penalty would overturn."""
    for prompt in PROMPTS:
        if prompt not in bench.greedy_positions:
            request = {"prompt": prompt, "max_tokens": TOKENS, "temperature": 0, "logprobs": 5}
            try:
                bench.greedy_positions[prompt] = bench.server.ask(request).positions
            except Refused:
                raise Undecided("needs logprobs, which the server refuses") from None
        positions = bench.greedy_positions[prompt]
        for at, position in enumerate(positions):
            if is_narrow_repeat(position, prompt, [earlier.token for earlier in positions[:at]]):
                yield prompt, positions[: at + 1]
                break
    if not any(bench.greedy_positions.values()):
        raise Undecided("needs logprobs, which the server does not give")


def is_narrow_repeat(position: Position, prompt: str, generated: list[str]) -> bool:
    # Some servers count the prompt too, so the rival must be new to both. Equal text means an
    # equal token only for whole characters.
    seen = prompt + "".join(generated)
    rivals = [gap for text, gap in position.gaps.items() if text.strip() not in seen]
    repeats = position.token in generated and position.token.isascii() and position.token != ""
    return repeats and position.lead >= SAFE_LEAD and any(gap <= NARROW_LEAD for gap in rivals)


def first_change(positions: Sequence[Position], text: str) -> Position | None:
    for position in positions:
        if not text.startswith(position.token):
            return position
        text = text.removeprefix(position.token)
    return positions[-1] if text else None


COUNT_PENALTIES = (CountPenalty("frequency_penalty"), CountPenalty("presence_penalty"))
