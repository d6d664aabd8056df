"""A reply's parts and its thinking budget, stated plainly. It shares no code with the product.

Here a history is a list of texts, and every marker is one of them.
"""

import math
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    thought: tuple[str, str] = ("<think>", "</think>")
    call: tuple[str, str] = ("<tool_call>", "</tool_call>")
    call_ends_thought: bool = True
    reopens: bool = False
    turn_end: str = "<eos>"


def part_after(prompt, reply, family=Family()):
    """ "thought", "answer" or "tool_call": the part in which the next token is drawn."""
    while family.turn_end in prompt:
        prompt = prompt[prompt.index(family.turn_end) + 1 :]
    part, has_answer = "answer", False
    for at, text in enumerate([*prompt, *reply]):
        in_prompt = at < len(prompt)
        may_open = in_prompt or (part == "answer" and (family.reopens or not has_answer))
        if text == family.thought[0] and may_open:
            part, has_answer = "thought", False
        elif text == family.thought[1]:
            part = "answer" if part == "thought" else part
        elif text == family.call[0] and (part != "thought" or family.call_ends_thought):
            part = "tool_call"
        elif text == family.call[1] and part == "tool_call":
            part, has_answer = "answer", not in_prompt
        elif part == "answer" and not in_prompt and text not in (*family.call, family.turn_end):
            has_answer = has_answer or bool(text.strip())
    return part


def settings_in(part, settings):
    """Those that hold in this part of a reply."""
    own = {n: v for n, v in settings.items() if not n.startswith(("in_", "post_"))}
    if part == "thought":
        return own | settings.get("in_thought", {})
    own |= settings.get("post_thinking", {})
    return own | settings.get("in_tool_call", {}) if part == "tool_call" else own


def ends_a_sentence(reply):
    if reply and re.search(r"\n\s*$", reply[-1]):
        return True
    after_digit = len(reply) > 1 and reply[-2][-1:].isdigit()
    return bool(reply) and reply[-1].rstrip().endswith((".", "!", "?")) and not after_digit


def budget_closes(prompt, reply, closing_length, budget=None, answer=0, most=None, family=Family()):
    """Whether the closing, of so many tokens, begins after this reply."""
    if part_after(prompt, reply, family) != "thought":
        return False
    waits = []
    if budget is not None:
        parts = [part_after(prompt, reply[:at], family) for at in range(len(reply))]
        waits.append((parts.count("thought"), budget, budget + budget // 10))
    if answer:
        last = max(most - min(answer, most // 2) - closing_length, 0)
        waits.append((len(reply), last - last // 11, last))
    return any(
        count >= hard or (count >= soft and ends_a_sentence(reply)) for count, soft, hard in waits
    )


def with_answer_ensured(logits, end_ids, end_marker):
    """A row, as a list, of a reply that is in its thought."""
    if logits[end_marker] == -math.inf:
        return list(logits)
    moved = math.log(sum(math.exp(logits[token]) for token in (*end_ids, end_marker)))
    row = [-math.inf if token in end_ids else logit for token, logit in enumerate(logits)]
    row[end_marker] = moved
    return row
