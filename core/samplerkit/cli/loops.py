"""`samplerkit loops`: which logged replies the loop guard would have cut."""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any, BinaryIO, NoReturn

import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from samplerkit.printable import printable
from samplerkit.reply.loops.replay import Replay, replay
from samplerkit.reply.settings import LOOP_DATA_TOKENS, LOOP_TOKENS


def loops(
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(
            metavar="FILE.jsonl",
            help="One to a line: a string, or a reply of OpenAI, Anthropic or Ollama. - is stdin.",
        ),
    ],
    tokenizer: Annotated[
        str, typer.Option(metavar="NAME", help="The model's name on Hugging Face, or its folder.")
    ],
    loop_tokens: Annotated[
        int, typer.Option(min=1, help="The fewest repeated tokens that count as a loop.")
    ] = LOOP_TOKENS,
    loop_data_tokens: Annotated[
        int, typer.Option(min=16, help="The same for data, code and tool calls.")
    ] = LOOP_DATA_TOKENS,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Show which logged replies the loop guard would have cut, and the tokens saved.

    Exits 0 if every line was read, 1 if some were not, 2 if there was no reply to judge.
    """
    result = replay(_with_progress(file), _load_tokenizer(tokenizer), loop_tokens, loop_data_tokens)
    for number, reason in result.bad_lines.items():
        print(f"line {number}: {reason}", file=sys.stderr)
    if not result.replies:
        _fail("no replies found; the file should be JSON Lines in UTF-8")
    if as_json:
        print(json.dumps(asdict(result), indent=2))
    else:
        _print_report(result)
    raise typer.Exit(1 if result.bad_lines else 0)


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    raise typer.Exit(2)


def _load_tokenizer(name: str) -> Any:
    try:
        from transformers import AutoTokenizer
    except ImportError:
        _fail(
            "samplerkit loops needs transformers. In your clone of samplerkit, run:\n"
            '  pip install ".[transformers]"'
        )
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Each file format and each transport has exceptions of its own.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        _fail(printable(f"--tokenizer: cannot load {name!r}: {reason}"))


def _with_progress(file: BinaryIO) -> Iterator[bytes]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        # A pipe's size is 0, which gives a bar without an end.
        task = bar.add_task("Reading", total=os.fstat(file.fileno()).st_size or None)
        for line in file:
            yield line
            bar.advance(task, len(line))


def _print_report(result: Replay) -> None:
    if result.cuts:
        console = Console()
        console.print(_table(result, console.encoding), "")
    print(
        f"{len(result.cuts):,} of {result.replies:,} replies would have been cut, saving "
        f"{result.tokens_saved:,} of {result.tokens:,} tokens "
        f"({result.tokens_saved / max(result.tokens, 1):.1%})."
    )
    if unknown := sum(not cut.has_prompt for cut in result.cuts):
        print(f"The log has no prompt for {unknown:,} of them; a copy from the prompt is not cut.")
    if result.bad_lines:
        print(f"Lines that could not be read: {len(result.bad_lines):,}.")


def _table(result: Replay, encoding: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("Line", "Tokens", "Cut at", "Saved"):
        table.add_column(heading, justify="right")
    for heading in ("In", "Ended by", "Repeating"):
        table.add_column(heading, overflow="fold")
    for cut in result.cuts:
        line = f"{cut.line}[{cut.choice}]" if cut.choice else str(cut.line)
        counts = (f"{count:,}" for count in (cut.tokens, cut.cut_at, cut.tokens_saved))
        cells = (line, *counts, cut.part, cut.finish_reason or "", printable(cut.excerpt)[-32:])
        # Redirected output on Windows cannot hold every character.
        safe = (printable(cell).encode(encoding, "replace").decode(encoding) for cell in cells)
        table.add_row(*map(Text, safe))
    return table
