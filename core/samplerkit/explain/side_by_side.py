"""The demo: one prompt continued without DRY and with it, side by side; then with the guard."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import torch
from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from samplerkit.explain.repeats import SHORTEST_REPEAT, repeated
from samplerkit.printable import printable
from samplerkit.reply.loops import find_loop
from samplerkit.reply.settings import LOOP_DATA_TOKENS, LOOP_TOKENS
from samplerkit.settings import Settings

MULTIPLIER = 0.8
GUARD_TOKENS, GUARDED_LIMIT = 32, 256
WIDEST = 100
REPEAT_STYLE = "red"


@dataclass
class Side:
    """One column, and the streamer that fills it."""

    title: str
    settings: Settings
    prompt: list[int]
    tokenizer: Any
    on_token: Callable[[], None]
    tokens: list[int] = field(default_factory=list)

    def put(self, ids: torch.Tensor) -> None:
        if ids.dim() == 1:  # The prompt comes first, as a batch.
            self.tokens += ids.tolist()
            self.on_token()

    def end(self) -> None:
        pass

    def text(self) -> Text:
        # A token cannot be decoded alone: it may hold part of a character, or lose its space.
        def decoded(count: int) -> str:
            ids = self.prompt + self.tokens[:count]
            return str(self.tokenizer.decode(ids, skip_special_tokens=True))

        whole, start, count = decoded(len(self.tokens)), len(decoded(0)), 0
        text = Text(overflow="fold").append(printable(whole[:start], keep="\n"), style="bold")
        for is_repeat, run in groupby(repeated(self.prompt, self.tokens)):
            count += len(list(run))
            end = len(decoded(count))
            part, start = printable(whole[start:end], keep="\n"), end
            if is_repeat:
                text.append(part.removesuffix(part.lstrip()))
                text.append(f"[{part.lstrip()}]", style=REPEAT_STYLE)
            else:
                text.append(part)
        return text

    def count(self) -> Text:
        repeats = sum(repeated(self.prompt, self.tokens))
        style = REPEAT_STYLE if repeats else "green"
        return Text(f"Repeated tokens: {repeats} of {len(self.tokens)}", style=style)


def compare(
    generate: Callable[[int, Settings, Side], None],
    prompt: list[int],
    tokenizer: Any,
    max_tokens: int,
) -> None:
    """`generate(max_tokens, settings, streamer)` continues the prompt."""
    console = Console()
    live = Live(console=console, auto_refresh=False, transient=True)

    def show() -> None:
        live.update(_screen(sides, console), refresh=True)

    sides = [
        Side(title, Settings(temperature=0, dry_multiplier=value), prompt, tokenizer, show)
        for title, value in [("Without DRY", 0), (f"With dry_multiplier={MULTIPLIER}", MULTIPLIER)]
    ]
    with live:
        for side in sides:
            generate(max_tokens, side.settings, side)
    console.print(_screen(sides, console))

    # The demo says what the guard did in its own words.
    logging.getLogger("samplerkit").addHandler(logging.NullHandler())
    guard = Settings(
        temperature=0, loop_guard=True, loop_tokens=GUARD_TOKENS, loop_data_tokens=GUARD_TOKENS
    )
    guarded = Side("", guard, prompt, tokenizer, lambda: None)
    with console.status("With the loop guard"):
        generate(GUARDED_LIMIT, guard, guarded)
    console.print()
    console.print(_guards_result(guarded))


def _guards_result(side: Side) -> Text:
    cut = find_loop(
        side.tokens, side.prompt, GUARD_TOKENS, side.tokenizer, loop_data_tokens=GUARD_TOKENS
    )
    if cut is None:
        outcome = f"finds no loop in its {len(side.tokens)} tokens"
    else:
        outcome = f"ends it after {cut} tokens, of the {GUARDED_LIMIT} that it was allowed"
    return Text.assemble(
        ("With loop_guard", "bold"),
        f" the text is the left one, token for token, and the guard {outcome}. To be quick, ",
        f"loop_tokens and loop_data_tokens are {GUARD_TOKENS} here, ",
        f"and not {LOOP_TOKENS} and {LOOP_DATA_TOKENS:,}.",
    )


def _screen(sides: list[Side], console: Console) -> Group:
    width = min(console.width, WIDEST)
    table = Table(box=box.ROUNDED, width=width, show_footer=True, footer_style="")
    for side in sides:
        table.add_column(side.title, footer=side.count(), ratio=1)
    table.add_row(*(side.text() for side in sides))
    legend = Text.assemble(
        "Both sides take the likeliest token. ",
        ("[Brackets]", REPEAT_STYLE),
        f" mark {SHORTEST_REPEAT} or more tokens in a row that came earlier in the text.",
    )
    return Group(table, legend)
