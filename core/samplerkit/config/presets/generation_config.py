"""A model's generation_config.json, as transformers reads it."""

from samplerkit.config.presets.bans import ban_ids
from samplerkit.config.presets.draft import Draft
from samplerkit.config.presets.request_fields import as_switch
from samplerkit.errors import SettingsError

_MARKS = {"transformers_version", "_from_model_config", "eos_token_id"}
_TOP_K = 50
_ORDER = (
    *("penalties", "no_repeat_ngram", "temperature", "top_k", "top_p", "min_p", "typical"),
    *("epsilon", "eta"),
)
# Those that it has no place for would run last, where our order has some of them earlier.
_NOT_ITS_OWN = {"dry", "top_n_sigma", "smoothing", "tfs", "top_a"}


def recognises(draft: Draft) -> bool:
    return draft.path.name.lower() == "generation_config.json" or bool(_MARKS & draft.names)


def read(draft: Draft) -> None:
    for name in ("epsilon_cutoff", "eta_cutoff"):
        # It gives these two as plain probabilities.
        if (probability := draft.get(name)) is not None:
            try:
                draft.put(name, round(float(probability) * 1e4, 10))
            except (TypeError, ValueError, OverflowError):
                raise SettingsError(f"{name} should be a number") from None
    ban_ids(draft, "suppress_tokens", draft.take("suppress_tokens"))
    if draft.take("bad_words_ids"):
        draft.lacking.append("bad_words_ids")
    draft.read_settings()

    samples = as_switch(draft.get("do_sample"))
    if samples is None:
        draft.notes.append("Without do_sample, transformers takes the best token; we sample")
    elif samples and "top_k" not in draft.names:
        draft.layer["top_k"] = _TOP_K
        draft.notes.append(f"Without top_k, transformers takes {_TOP_K}, and so do we")
    if _NOT_ITS_OWN.isdisjoint(draft.running()):
        draft.imply_order(_ORDER)
