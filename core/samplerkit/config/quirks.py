"""The habits of other programs' clients and files, turned into plain settings.

`sent` holds a source's fields under their normal keys, without nulls.
"""

from collections.abc import Mapping
from typing import Any

from samplerkit.config.bans import split_sent_bans
from samplerkit.config.fields import Layer, check, check_as
from samplerkit.config.foreign_fields import as_number
from samplerkit.config.layers import DEFAULT_NGRAM_RANGE, DYNAMIC_TEMPERATURE
from samplerkit.config.names import NESTED_BUDGETS
from samplerkit.config.order import order_names, steps_named
from samplerkit.errors import SettingsError, shown
from samplerkit.steps import Setting, values

Sent = dict[str, Any]

_SWITCH, _SPREAD = Setting(False), Setting(0.0, minimum=0)
_WINDOW = Setting(0, annotation=values.Count)
_OCR_RANGE = 100
_LEAST_LOOP_TOKENS = 16
_FOREIGN_ORDERS = ("sampler_priority", "samplers")
_SILLYTAVERN_ORDER = [
    *("dry", "penalties", "no_repeat_ngram", "temperature", "top_n_sigma", "top_k", "top_p"),
    *("top_a", "min_p", "tfs", "eta", "epsilon", "typical", "smoothing", "xtc"),
]


def lift_budgets(sent: Sent) -> None:
    """Give a budget within another object a key of its own, such as reasoning.max_tokens."""
    for outer in NESTED_BUDGETS.keys() & sent.keys():
        fields = sent[outer]
        if isinstance(fields, Mapping) and fields.get("type") != "disabled":
            budgets = {
                f"{outer}.{key}": fields[key] for key in NESTED_BUDGETS[outer] if key in fields
            }
            if budgets:
                del sent[outer]
                sent |= {key: value for key, value in budgets.items() if value is not None}


def defers(name: str, value: Any) -> bool:
    """With a budget of -1, llama.cpp's and TabbyAPI's clients leave it to the server."""
    return name == "thinking_token_budget" and as_number(value) == -1


def rewrite(sent: Sent) -> dict[str, str]:
    """Change the fields into ones that can be checked one by one.

    Returns those that ask for something which we lack, each with what that is.
    """
    lacking: dict[str, str] = {}
    for key in ("mirostat_mode", "mirostat"):
        if key in sent and as_number(sent[key]) == 1:
            sent[key], lacking[key] = 0, f"{key} 1"
    _choose_order(sent)
    for key in _FOREIGN_ORDERS:
        if key in sent and (others := _drop_unknown_steps(sent, key)):
            lacking[key] = f"a step in {key} ({shown(others)})"
    if "banned_tokens" in sent and _move_banned_phrases(sent):
        lacking["banned_tokens"] = "text without quotes in banned_tokens"
    if "reasoning_budget_end_tags" in sent and _keep_first_end_tag(sent):
        lacking["reasoning_budget_end_tags"] = "a second tag in reasoning_budget_end_tags"
    return lacking


def check_shorthand(name: str, value: Any, sent_as: str) -> Any:
    if name == "loop_detect_window":
        return check_as(_WINDOW, value, sent_as)
    if name != "dynatemp_range":
        return check_as(_SWITCH, value, sent_as)
    # It is refused later, if the dynamic temperature is not switched off.
    if (spread := as_number(value)) is not None and spread < 0:
        return spread
    return check_as(_SPREAD, value, sent_as)


def spell_out(layer: Layer, sent_as: Mapping[str, str]) -> None:
    """Add to checked values what their shorthands imply."""
    if sent_as.get("no_repeat_ngram_size") == "ngram_size":
        layer.setdefault("no_repeat_ngram_ignore_prompt", True)
        layer[DEFAULT_NGRAM_RANGE] = _OCR_RANGE
    if "loop_detect_window" in layer:
        _turn_on_the_guard(layer, layer.pop("loop_detect_window"))
    if layer.pop("loop_detect_error", False):
        layer.setdefault("loop_finish", "error")
    if not layer.pop("do_sample", True):
        # It stays, since the order that it has to undo may come from another layer.
        layer.update(do_sample=False, temperature=0.0, dynatemp=False)
    # Presets keep the bounds while their switch is off.
    if not layer.get("dynatemp", True):
        layer.update(dict.fromkeys(DYNAMIC_TEMPERATURE, 0.0))
        layer.pop("dynatemp_exponent", None)
    if layer.get("dynatemp_range", 0) < 0:
        # SillyTavern derives it from the two bounds, and its user sees only those.
        raise SettingsError(
            "the minimum temperature is above the maximum one (dynatemp_range is negative)"
        )


def _choose_order(sent: Sent) -> None:
    # A SillyTavern preset has one order per back end, and this one names the most steps.
    if sent.get("sampler_priority", "") not in ("", []):
        sent.pop("samplers", None)
    elif "samplers" in sent:
        sent.pop("sampler_priority", None)
    # SillyTavern sends no order until its user has changed the one that it shows.
    if sent.get("api_type") == "aphrodite" and sent.keys().isdisjoint(["order", *_FOREIGN_ORDERS]):
        sent["order"] = _SILLYTAVERN_ORDER


def _drop_unknown_steps(sent: Sent, key: str) -> list[str]:
    """Another program's order may name any step of that program. Returns those dropped."""
    try:
        names = order_names(sent[key])
    except ValueError as error:
        raise SettingsError(f"{key} {error}; got {shown(sent[key])}") from None
    sent[key] = [name for name in names if steps_named(name) is not None]
    if names and not sent[key]:
        raise SettingsError(f"{key} names no step that samplerkit knows; got {shown(names)}")
    return [name for name in names if steps_named(name) is None]


def _move_banned_phrases(sent: Sent) -> list[str]:
    """Returns the lines that are neither phrases nor ids. `read_bans` reads the ids."""
    bans = sent.pop("banned_tokens")
    if not bans or sent.get("send_banned_tokens") is False:
        return []
    _, phrases, bare_lines = split_sent_bans(bans)
    if phrases:
        own = check("banned_strings", sent.get("banned_strings", ()))
        more = check("banned_strings", phrases, "banned_tokens")
        sent["banned_strings"] = tuple(dict.fromkeys(own + more)) if own else more
    return bare_lines


def _keep_first_end_tag(sent: Sent) -> bool:
    """Returns whether there were more."""
    tags = sent.pop("reasoning_budget_end_tags")
    if not isinstance(tags, list):
        raise SettingsError(f"reasoning_budget_end_tags should be a list; got {shown(tags)}")
    if tags and sent.setdefault("reasoning_budget_end_tag", tags[0]) not in tags:
        raise SettingsError("reasoning_budget_end_tag is not among reasoning_budget_end_tags")
    return len(tags) > 1


def _turn_on_the_guard(layer: Layer, window: int) -> None:
    """TabbyAPI ends a reply whose last so many tokens repeat. A window of 0 turns that off."""
    is_on = window > 0
    if bool(layer.setdefault("loop_guard", is_on)) != is_on:
        raise SettingsError("loop_guard and loop_detect_window are one switch, but they differ")
    if is_on:
        layer.setdefault("loop_tokens", max(window, _LEAST_LOOP_TOKENS))
