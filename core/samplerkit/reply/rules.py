"""From a request's settings and its model's markers to the rules of its watchers."""

from typing import Any, NamedTuple

from samplerkit.arrays import Ids
from samplerkit.errors import SettingsError
from samplerkit.reply.automaton import parts_table, spelling
from samplerkit.reply.budget import BudgetRules
from samplerkit.reply.guard import GuardRules
from samplerkit.reply.markers import Markers
from samplerkit.reply.parts import Part, PartReader, has_spelt_markers
from samplerkit.reply.rewinding import RewindRules
from samplerkit.reply.settings import NEED_A_CALL, NEED_A_THOUGHT, THINKING_BUDGET, is_set
from samplerkit.reply.watch import WatchRules
from samplerkit.text.matcher import matcher_tables
from samplerkit.text.sentences import sentence_table
from samplerkit.text.symbols import symbol_table
from samplerkit.text.vocabulary import Tokens


def without_markers(settings: Any, markers: Markers) -> dict[str, str]:
    """The settings that the model lacks the markers for, each with what it needs."""
    lacking: dict[str, str] = {}
    if not markers.thought.starts:
        lacking |= dict.fromkeys(NEED_A_THOUGHT, "thinking_start and thinking_end")
    if not markers.call.starts:
        lacking |= dict.fromkeys(NEED_A_CALL, "tool_call_start")
    return {
        name: f"needs {needed}, and none is known for this model"
        for name, needed in lacking.items()
        if is_set(settings, name)
    }


def table_of(tokens: Tokens, markers: Markers) -> Ids | None:
    """None for a model whose replies have only an answer."""
    if tokens.vocabulary is None or markers == Markers():
        return None
    return parts_table(tokens.vocabulary, markers, tokens.end_ids)


class Abilities(NamedTuple):
    """What an engine's adapter can do for a request, besides ending it."""

    writes: bool = True
    rewinds: bool = False
    defers_stops: bool = False


def watch_rules(
    settings: Any, tokens: Tokens, markers: Markers, has_grammar: bool, can: Abilities
) -> WatchRules | None:
    has_budget = THINKING_BUDGET.is_active(settings)
    rewinds = can.rewinds and bool(settings.banned_strings)
    defers_stops = can.defers_stops and settings.ensure_answer
    if not (settings.loop_guard or has_budget or rewinds or defers_stops):
        return None
    guard = budget = rewinding = None
    if settings.loop_guard:
        message, end_marker = _closing(settings, "loop_message", tokens, markers)
        guard = GuardRules(
            only_watches=settings.loop_guard == "watch",
            loop_tokens=settings.loop_tokens,
            loop_data_tokens=settings.loop_data_tokens,
            has_grammar=has_grammar,
            ends_with_error=settings.loop_finish == "error",
            closing=message + end_marker if can.writes else (),
            symbols=None if tokens.vocabulary is None else symbol_table(tokens.vocabulary),
        )
    if has_budget:
        assert tokens.vocabulary is not None
        budget = BudgetRules(
            settings.thinking_token_budget,
            settings.answer_tokens,
            *_closing(settings, "thinking_message", tokens, markers),
            sentence_table(tokens.vocabulary),
        )
    table = table_of(tokens, markers)
    if rewinds:
        assert tokens.vocabulary is not None
        phrases = settings.banned_strings, settings.banned_strings_match
        rewinding = RewindRules(
            matcher_tables(tokens.vocabulary, *phrases),
            tokens.end_ids + tokens.marker_ids,
            table if table is not None and has_spelt_markers(table) else None,
        )
    knows_calls = bool(markers.call.starts)
    return WatchRules(
        table, guard, budget, rewinding, knows_calls, defers_stops, settings.loop_log_text
    )


def _closing(
    settings: Any, name: str, tokens: Tokens, markers: Markers
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The tokens of the message of this name, and those of the end marker."""
    thought, table = markers.thought, table_of(tokens, markers)
    if tokens.vocabulary is None or table is None or not thought.ends:
        return (), ()
    spelt = spelling(tokens.vocabulary, markers)
    message = spelt.tokens(getattr(settings, name))
    end_marker = spelt.tokens(thought.ends[0] + thought.bridge)
    # A tokenizer may have tokens that its model lacks, and an engine would look those up.
    if max(message + end_marker, default=0) >= tokens.vocab_size:
        raise SettingsError(f"{name} or thinking_end has a token that the model lacks")
    reader = PartReader(table, spelt.tokens(thought.starts[0]))
    parts = [reader.read(message + end_marker, at) for at in range(len(message + end_marker) + 1)]
    if parts[0] is not Part.THOUGHT or parts[-1] is not Part.ANSWER:
        raise SettingsError(f"with these markers, {name} and thinking_end cannot close a thought")
    if set(parts[: len(message) + 1]) != {Part.THOUGHT}:
        raise SettingsError(f"{name} should hold no marker")
    # The request stops at an end id, so one in the message would lose the answer.
    if set(end_marker) & set(tokens.end_ids):
        return (), ()
    return () if set(message) & set(tokens.end_ids) else message, end_marker
