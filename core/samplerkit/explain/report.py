"""The layout of `samplerkit explain`. Colour only stresses what words and signs already say."""

import json
from collections.abc import Iterator

from rich.bar import Bar
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from samplerkit.explain.explanation import PARTIAL, Explanation, Match, Stage
from samplerkit.printable import printable, quoted
from samplerkit.reply.parts import Part

WIDEST = 110
TOKEN_WIDTH = 16
PERCENT_WIDTH = len("100.0%")
GAP = 2
PROMPT_TAIL = 30  # Tokens.
LEAD_IN = 3  # Tokens shown before a match.
MATCH_TAIL = 24  # Tokens shown of a long match.
_PARTS = {
    None: "",
    Part.ANSWER: ", in the answer",
    Part.THOUGHT: ", in a thought",
    Part.TOOL_CALL: ", in a tool call",
}


def report(facts: Explanation, top: int, width: int) -> Group:
    width = min(width, WIDEST) - GAP
    tokens = facts.candidates(top)
    cut = "…" if len(facts.history) > PROMPT_TAIL else ""
    prompt = Text(cut + quoted(facts.tokenizer.decode(facts.history[-PROMPT_TAIL:])))
    sections: dict[str, list[RenderableType]] = {
        f"Prompt ({_count(len(facts.history))})": [prompt],
        f"Next token{_PARTS[facts.part]}": [_bars(facts, tokens, width)],
    }
    if facts.stages:
        sections["Steps"] = [_steps(facts)]
        sections["Probability after each step"] = list(_matrices(facts, tokens, width))
    else:
        sections["Steps"] = [Text("None is on. Try --set min_p=0.1 or --preset.")]
    if matches := facts.matches():
        sections["What DRY matched: [earlier text], and the token that followed it"] = [
            _matches(facts, matches, top)
        ]
    parts: list[RenderableType] = []
    for title, bodies in sections.items():
        parts += [Text(), Text(title, style="bold")]
        parts += [Padding(body, (0, 0, 0, GAP), expand=False) for body in bodies]
    return Group(*parts[1:])


def _bars(facts: Explanation, tokens: list[int], width: int) -> Table:
    labels = [_label(facts, token) for token in tokens]
    room = width - _label_width(labels) - 2 * PERCENT_WIDTH - 4 * GAP
    first, last = facts.probabilities[0], facts.probabilities[-1]
    longest = float(max(first.max(), last.max()))
    table = _table()
    table.add_column("token", no_wrap=True)
    for heading in ("model", "final"):
        table.add_column(heading, justify="right", no_wrap=True)
        table.add_column(width=max(room // 2, 1))
    for token, label in zip(tokens, labels, strict=True):
        before, after = float(first[token]), float(last[token])
        if step := facts.removed_by(token):
            outcome: list[RenderableType] = ["-", Text(f"removed by {step}", style="red")]
        else:
            outcome = [_percent(after), Bar(longest, 0, after, color="green")]
        table.add_row(label, _percent(before), Bar(longest, 0, before, color="blue"), *outcome)
    return table


def _matrices(facts: Explanation, tokens: list[int], width: int) -> Iterator[RenderableType]:
    """One column a step, in as many tables as the width calls for."""
    labels = [*(_label(facts, token) for token in tokens), Text("tokens left", style="dim")]
    names = ["model", *(stage.step.name for stage in facts.stages)]
    groups: list[list[int]] = []
    room = 0
    for at, name in enumerate(names):
        needed = GAP + max(len(name), len(f"{len(facts.live[0]):,}"), PERCENT_WIDTH)
        if needed > room:
            groups.append([])
            room = width - _label_width(labels)
        groups[-1].append(at)
        room -= needed
    for group in groups:
        table = _table()
        table.add_column("token", no_wrap=True)
        for at in group:
            table.add_column(names[at], justify="right", no_wrap=True)
        for token, label in zip(tokens, labels, strict=False):
            table.add_row(label, *(_cell(facts, at, token) for at in group))
        left = (f"{int(facts.live[at].sum()):,}" for at in group)
        table.add_row(labels[-1], *left, style="dim")
        yield table if group is groups[0] else Group(Text(), table)


def _cell(facts: Explanation, at: int, token: int) -> Text:
    if facts.live[at][token]:
        return Text(_percent(float(facts.probabilities[at][token])))
    return Text("cut", style="red") if at and facts.live[at - 1][token] else Text("-")


def _steps(facts: Explanation) -> Table:
    table = _table(show_header=False)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for stage in facts.stages:
        values = facts.settings.model_dump(include={*stage.step.fields}, exclude_defaults=True)
        given = " ".join(f"{name}={_value(value)}" for name, value in values.items())
        effect = Text.assemble((given, "dim"), "\n", _effect(facts, stage))
        table.add_row(Text(stage.step.name, style="cyan"), effect)
    return table


def _effect(facts: Explanation, stage: Stage) -> str:
    before, after = stage.before.softmax(0), stage.after.softmax(0)
    changed = int((stage.before != stage.after).sum())
    if removed := int(stage.removed.sum()):
        best = int(stage.before.where(stage.removed, -float("inf")).argmax())
        name = _name(facts, best)
        which = name if removed == 1 else f"{_count(removed)}, from {name} down"
        effect = f"removed {which} ({_percent(float(before[stage.removed].sum()))} of the mass)"
        if stage.step.name == "banned_strings" and (phrase := facts.completed_by(best)):
            effect += f"\nIf the text were a reply, {name} would complete {quoted(phrase)}."
    elif not changed:
        effect = "changed nothing"
    elif stage.step.name in ("dry", "penalties"):
        verb = "penalised" if (stage.after < stage.before).any() else "raised"
        effect = f"{verb} {_count(changed)}"
    else:
        best = int(after.argmax())
        change = f"from {_percent(float(before[best]))} to {_percent(float(after[best]))}"
        effect = f"took {_name(facts, best)} {change}"
    if stage.step.name == "xtc" and facts.settings.xtc_probability < 1:
        chance = f"{facts.settings.xtc_probability * 100:g}% of the time"
        coin = "shown as if this were one" if facts.forces_xtc else "here the seed decided"
        effect += f"\nIt acts {chance}; {coin}."
    return effect


def _matches(facts: Explanation, matches: list[Match], top: int) -> Table:
    table = _table()
    table.add_column("token", no_wrap=True)
    table.add_column("logit", justify="right", no_wrap=True)
    table.add_column("length", justify="right", no_wrap=True)
    table.add_column("earlier text", overflow="fold")
    for match in matches[:top]:
        penalty, length = f"-{match.penalty:,.2f}", f"{match.end - match.start:,}"
        table.add_row(_label(facts, match.token), penalty, length, _earlier_text(facts, match))
    if len(matches) > top:
        table.add_row("", "", "", Text(f"and {len(matches) - top} more", style="dim"))
    return table


def _earlier_text(facts: Explanation, match: Match) -> Text:
    lead, tail = max(match.start - LEAD_IN, 0), max(match.end - MATCH_TAIL, match.start)
    before = printable(facts.text_between(lead, match.start).rstrip(PARTIAL))
    matched = printable(facts.text_between(tail, match.end))
    return Text.assemble(
        (f"…{before}" if lead > 0 else before, "dim"),
        (f"[…{matched}]" if tail > match.start else f"[{matched}]", "yellow"),
        (printable(facts.text_of(match.token)) or _name(facts, match.token), "bold"),
    )


def _table(show_header: bool = True) -> Table:
    return Table(box=None, pad_edge=False, show_header=show_header, header_style="dim")


def _name(facts: Explanation, token: int) -> str:
    text = facts.text_of(token)
    return quoted(text) if text else f"<id {token}>"


def _label(facts: Explanation, token: int) -> Text:
    label = Text(_name(facts, token))
    label.truncate(TOKEN_WIDTH, overflow="ellipsis")
    return label


def _label_width(labels: list[Text]) -> int:
    return max(len("token"), *(label.cell_len for label in labels))


def _percent(probability: float) -> str:
    return "<0.1%" if probability < 0.0005 else f"{probability:.1%}"


def _count(tokens: int) -> str:
    return "1 token" if tokens == 1 else f"{tokens:,} tokens"


def _value(value: object) -> str:
    text = f"{value:g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
    return printable(text if len(text) <= 60 else f"{text[:59]}…")
