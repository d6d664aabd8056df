"""Fitting settings to a model: its markers, and the settings that cannot work with it."""

from collections.abc import Iterable, Mapping
from typing import Any

from samplerkit.config.fields import default_values
from samplerkit.errors import SettingsError
from samplerkit.reply.automaton import spelling
from samplerkit.reply.markers import Markers, chosen_markers
from samplerkit.reply.settings import MARKERS, SETTINGS
from samplerkit.settings import Settings
from samplerkit.steps import Step, active_steps
from samplerkit.text.vocabulary import Tokens, Vocabulary


def vocabulary_for(settings: Settings, tokenizer: Any) -> Vocabulary | None:
    """Reading a tokenizer takes a moment, which most cuts can do without."""
    if tokenizer is None or isinstance(tokenizer, Vocabulary):
        return tokenizer
    has_table = any(type(it).make_table is not Step.make_table for it in active_steps(settings))
    reads_text = has_table or settings.part_names() or settings.model_fields_set & SETTINGS.keys()
    return Vocabulary.of(tokenizer) if reads_text else None


def markers_of(settings: Settings, vocabulary: Vocabulary | None, models: Markers) -> Markers:
    for name in MARKERS if vocabulary is None else ():
        if getattr(settings, name):
            raise SettingsError(f"{name} needs a tokenizer")
    return chosen_markers(settings, models)


def tokens_of(
    vocabulary: Vocabulary | None, markers: Markers, end_ids: Iterable[int], vocab_size: int
) -> Tokens:
    atoms = {} if vocabulary is None else spelling(vocabulary, markers).atoms
    ends = tuple(sorted(set(map(int, end_ids))))
    return Tokens(vocabulary, ends, vocab_size, tuple(sorted(atoms.values())))


def leave_out(settings: Settings, faults: Mapping[str, str], required: Iterable[str]) -> Settings:
    """`faults` says why each setting cannot work. One of those that is `required` is refused."""
    for name in required:
        if name in faults:
            raise SettingsError(f"{name} {faults[name]}")
    if not faults:
        return settings
    return settings.model_copy(update={name: default_values()[name] for name in faults})
