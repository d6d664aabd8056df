"""What ExLlamaV2's tokenizer knows about tokens that are not text."""

from typing import Any


def special_ids(tokenizer: Any) -> set[int]:
    """The control tokens, and every id that the model's configuration names as an end."""
    generation = getattr(tokenizer.config, "generation_config", None) or {}
    ids = {*tokenizer.extended_id_to_piece, *(generation.get("eos_token_id") or ())}
    return (ids | {tokenizer.eos_token_id}) - {None}
