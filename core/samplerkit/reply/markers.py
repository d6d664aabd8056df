"""The texts with which each family of models opens and closes a thought or a tool call."""

from functools import lru_cache
from typing import Any, NamedTuple

from samplerkit.errors import SettingsError
from samplerkit.text.vocabulary import Vocabulary


class Thought(NamedTuple):
    """A marker may have several spellings, of which the first is the usual one."""

    starts: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()
    # Whether a thought may begin again once there is answer text.
    reopens: bool = False
    # False where a tool call's marker within a thought is only part of the thought.
    is_ended_by_call: bool = True
    # What lies between the end marker and the answer, and the markers that open an answer.
    bridge: str = ""
    answer_starts: tuple[str, ...] = ()
    # Whether a marker that is one token also counts when it is spelt with others.
    comes_in_pieces: bool = False


class Call(NamedTuple):
    """Without an end marker, a call lasts to the end of the reply."""

    starts: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()
    # These open a call only outside a thought.
    bare_starts: tuple[str, ...] = ()
    ends_a_thought: bool = True


class Markers(NamedTuple):
    thought: Thought = Thought()
    call: Call = Call()


_THINK = Thought(("<think>",), ("</think>",))
_REOPENING = _THINK._replace(reopens=True)
_DEEPSEEK = _THINK._replace(is_ended_by_call=False)
_MISTRAL = Thought(("[THINK]",), ("[/THINK]",), reopens=True)
_HARMONY = Thought(
    starts=("<|channel|>analysis<|message|>",),
    ends=("<|end|>",),
    reopens=True,
    bridge="<|start|>assistant<|channel|>final<|message|>",
    answer_starts=("<|channel|>final<|message|>", "<|channel|>commentary<|message|>"),
)
_GRANITE = Thought(
    starts=("Here is my thought process:", "Here's my thought process:"),
    ends=("Here is my response:", "Here's my response:"),
)
_GEMMA = Thought(("<|channel>",), ("<channel|>",), reopens=True)
_SEED = Thought(("<seed:think>",), ("</seed:think>",))
_MINIMAX_3 = Thought(
    ("<mm:think>",), ("</mm:think>",), is_ended_by_call=False, comes_in_pieces=True
)

_TOOL_CALL = Call(("<tool_call>",), ("</tool_call>",))
_QWEN_XML = _TOOL_CALL._replace(bare_starts=("<function=",))
_DEEPSEEK_CALLS = Call(("<｜tool▁calls▁begin｜>",), ("<｜tool▁calls▁end｜>",), ends_a_thought=False)
_KIMI_CALLS = Call(("<|tool_calls_section_begin|>",), ("<|tool_calls_section_end|>",))
_MINIMAX_CALLS = Call(("<minimax:tool_call>",), ("</minimax:tool_call>",), ("<invoke name=",))
_GEMMA_CALLS = Call(("<|tool_call>",), ("<tool_call|>",))
_SEED_CALLS = Call(("<seed:tool_call>",), ("</seed:tool_call>",), ("<function=",))
_MISTRAL_CALLS = Call(("[TOOL_CALLS]",))
_GRANITE_CALLS = Call(("<|tool_call|>", "<tool_call>"))
_HARMONY_CALLS = Call(
    starts=("<|channel|>commentary to=", "<|channel|>analysis to=", "<|start|>assistant to="),
    ends=("<|call|>", "<|end|>"),
)


def _dsml(*tags: str, invoke: str = "invoke", ends_a_thought: bool = True) -> Call:
    starts = tuple(f"<｜DSML｜{tag}>" for tag in tags)
    ends = tuple(f"</｜DSML｜{tag}>" for tag in tags)
    return Call(starts, ends, (f"<｜DSML｜{invoke} name=",), ends_a_thought)


# By the name of the engine's reasoning parser: vLLM's, with "_" for SGLang's "-".
THOUGHTS = {
    **dict.fromkeys(("qwen3", "qwen3_thinking", "kimi_k2", "minimax_m2", "minimax"), _THINK),
    **dict.fromkeys(("nemotron_v3", "nemotron_3", "granite_thinking_parser"), _THINK),
    **dict.fromkeys(("deepseek_r1", "deepseek_v3"), _DEEPSEEK),
    **dict.fromkeys(("deepseek_v4", "deepseek_v41", "glm45", "glm47"), _REOPENING),
    **dict.fromkeys(("openai_gptoss", "gpt_oss"), _HARMONY),
    "minimax_m3": _MINIMAX_3,
    "gemma4": _GEMMA,
    "mistral": _MISTRAL,
    "seed_oss": _SEED,
    "granite": _GRANITE,
}
# The same for its tool parser.
CALLS = {
    **dict.fromkeys(("hermes", "qwen", "qwen25", "glm", "glm45", "glm47", "granite4"), _TOOL_CALL),
    **dict.fromkeys(("qwen3_coder", "qwen3_xml"), _QWEN_XML),
    **dict.fromkeys(("deepseek_v3", "deepseek_v31", "deepseekv3", "deepseekv31"), _DEEPSEEK_CALLS),
    **dict.fromkeys(("deepseek_v32", "deepseekv32"), _dsml("function_calls", ends_a_thought=False)),
    **dict.fromkeys(("deepseek_v4", "deepseekv4"), _dsml("tool_calls", "toolcalls", "tool")),
    **dict.fromkeys(("openai", "gpt_oss"), _HARMONY_CALLS),
    **dict.fromkeys(
        ("deepseek_v41", "deepseekv41"), _dsml(" calls", " tool_calls", invoke=" invoke")
    ),
    "kimi_k2": _KIMI_CALLS,
    "minimax_m2": _MINIMAX_CALLS,
    "minimax_m3": Call(("]<]minimax[>[<tool_call>",), ("]<]minimax[>[</tool_call>",)),
    "gemma4": _GEMMA_CALLS,
    "mistral": _MISTRAL_CALLS,
    "seed_oss": _SEED_CALLS,
    "granite": _GRANITE_CALLS,
}
# Without a parser, the first of these whose markers the tokenizer has as tokens.
_USUAL_THOUGHTS = (_SEED, _MINIMAX_3, _GEMMA, _MISTRAL, _THINK)
_USUAL_CALLS = (
    *(_SEED_CALLS, _GEMMA_CALLS, _KIMI_CALLS, _DEEPSEEK_CALLS, _MISTRAL_CALLS),
    *(_MINIMAX_CALLS._replace(bare_starts=()), _TOOL_CALL),
    *(Call(("<|tool_call|>",)), Call(("<TOOLCALL>",), ("</TOOLCALL>",))),
)
# Tokens that begin a turn, but are not flagged as special or are also part of a marker.
TURN_STARTS = ("<｜User｜>", "<｜Assistant｜>", "<|start|>")


@lru_cache(maxsize=16)
def models_markers(
    vocabulary: Vocabulary,
    reasoning_parser: str | None = None,
    tool_parser: str | None = None,
    thinking_ids: tuple[tuple[int, ...], tuple[int, ...]] = ((), ()),
) -> Markers:
    """`thinking_ids` are the engine's own start and end marker, which win over a family's."""

    def has(*texts: str) -> bool:
        return all(vocabulary.token_of(text) for text in texts)

    if has("<|channel|>", "<|message|>", "<|start|>", "<|end|>"):
        thought, call = _HARMONY, _HARMONY_CALLS
    else:
        thought = next((it for it in _USUAL_THOUGHTS if has(*it.starts, *it.ends)), Thought())
        call = next((it for it in _USUAL_CALLS if has(*it.starts, *it.ends)), Call())
    thought = THOUGHTS.get((reasoning_parser or "").replace("-", "_"), thought)
    call = CALLS.get((tool_parser or "").replace("-", "_"), call)
    if thought is _MISTRAL and not has("[THINK]"):
        thought = _REOPENING  # Magistral's first tokenizer.
    start, end = ("".join(vocabulary.texts[token] for token in ids) for ids in thinking_ids)
    if start and end and not (start in thought.starts and end in thought.ends):
        thought = thought._replace(starts=(start,), ends=(end,), bridge="")
    return Markers(thought, call)


def chosen_markers(settings: Any, models: Markers) -> Markers:
    """The model's markers, with those that the settings give in their place."""
    thought, call = models
    if settings.thinking_start is not None:
        thought = thought._replace(starts=_spellings(settings.thinking_start))
    if settings.thinking_end is not None and settings.thinking_end not in thought.ends[:1]:
        thought = thought._replace(ends=_spellings(settings.thinking_end), bridge="")
    if settings.tool_call_start is not None:
        call = call._replace(starts=_spellings(settings.tool_call_start), bare_starts=())
    if settings.tool_call_end is not None:
        call = call._replace(ends=_spellings(settings.tool_call_end))

    if not (thought.starts and thought.ends):
        if settings.thinking_start or settings.thinking_end:
            raise SettingsError("one of thinking_start and thinking_end needs the other marker too")
        thought = Thought()
    if not call.starts:
        if settings.tool_call_end:
            raise SettingsError("tool_call_end needs tool_call_start too")
        call = Call()
    for one, other, names in [
        (thought.starts, thought.ends, "thinking_start and thinking_end"),
        (thought.starts, call.starts, "thinking_start and tool_call_start"),
        (thought.ends, call.starts, "thinking_end and tool_call_start"),
        (call.starts, call.ends, "tool_call_start and tool_call_end"),
    ]:
        if set(one) & set(other):
            raise SettingsError(f"{names} should differ")
    return Markers(thought, call)


def _spellings(given: str) -> tuple[str, ...]:
    return (given,) if given else ()
