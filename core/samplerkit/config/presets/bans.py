"""The tokens and phrases that a preset bans. Any format may have these fields."""

import re
from typing import Any

from samplerkit.config.bans import MOST_BANS_IN_A_FILE, read_switch, split_bans, token_ids
from samplerkit.config.fields import check
from samplerkit.config.names import PHRASE_FILE
from samplerkit.config.places import errors_in
from samplerkit.config.presets.draft import Draft
from samplerkit.config.presets.files import Files
from samplerkit.config.presets.phrase_files import phrases_of
from samplerkit.config.presets.request_fields import as_switch
from samplerkit.config.reading import as_text_only
from samplerkit.errors import SettingsError, shown


def read_bans(draft: Draft, files: Files) -> None:
    if as_switch(draft.get("send_banned_tokens")) is not False:
        _read_banned_tokens(draft, "banned_tokens")
        _read_banned_tokens(draft, "global_banned_tokens")
    ban_ids(draft, "custom_token_bans", draft.get("custom_token_bans"))
    ban_eos(draft, "ban_eos_token", draft.get("ban_eos_token"))
    _read_phrase_files(draft, files)
    if expressions := draft.reading.regular_expressions:
        draft.ineffective.append(as_text_only(expressions))


def ban_ids(draft: Draft, name: str, ids: Any) -> None:
    if ids is not None:
        banned = draft.bans.setdefault("custom_token_bans", [])
        banned += token_ids(ids or [], name, MOST_BANS_IN_A_FILE)


def ban_eos(draft: Draft, name: str, value: Any) -> None:
    if value is not None:
        is_on = read_switch(name, value)
        draft.bans["ban_eos_token"] = is_on or draft.bans.get("ban_eos_token", False)


def listed_phrases(draft: Draft, document: Any) -> list[str]:
    """The phrases of a file that is only a list."""
    phrases = phrases_of(document)
    if not all(isinstance(entry, str) for entry in document):
        draft.notes.append("Each phrase of the list is banned, whatever the number beside it")
    if any(re.search(r'"\s*,\s*"', phrase) for phrase in phrases):
        draft.ineffective.append("the commas between quotes in the list: a line is one phrase")
    return phrases


def _read_phrase_files(draft: Draft, files: Files) -> None:
    if (names := draft.get(PHRASE_FILE)) is None:
        return
    for name in names if isinstance(names, list) else [names]:
        if not isinstance(name, str):
            raise SettingsError(f"{PHRASE_FILE} should be a path or several; got {shown(names)}")
        path = draft.path.parent / name
        with errors_in(f"{PHRASE_FILE}: {path}"):
            _ban_phrases(draft, listed_phrases(draft, files.document(path)), "banned_strings")


def _read_banned_tokens(draft: Draft, name: str) -> None:
    if not (given := draft.get(name)):
        # An empty list undoes an extended preset's, but SillyTavern saves "" in every file.
        ban_ids(draft, name, [] if given == [] else None)
        return
    ids, phrases, bare_lines = split_bans(given, name, MOST_BANS_IN_A_FILE)
    if ids or isinstance(given, list):
        ban_ids(draft, name, ids)
    if phrases:
        _ban_phrases(draft, phrases, name)
    if bare_lines:
        draft.ineffective.append(f"text without quotes in {name}; quoted, it would be banned")
    if isinstance(given, str) and any("{{" in phrase for phrase in phrases):
        draft.ineffective.append(f"the macros in {name}: they stay as text")
    if isinstance(given, str) and any(re.search(r'"\s*,\s*"', phrase) for phrase in phrases):
        draft.ineffective.append(f"the commas between quotes in {name}: a line is one phrase")


def _ban_phrases(draft: Draft, phrases: list[str], sent_as: str) -> None:
    joined = list(dict.fromkeys([*draft.layer.get("banned_strings", ()), *phrases]))
    draft.layer["banned_strings"] = check("banned_strings", joined, sent_as)
