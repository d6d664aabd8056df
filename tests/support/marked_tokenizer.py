"""The small model's tokenizer, with spare tokens renamed to a reasoning family's markers."""

import json

from tests.support.environment import MODEL

QWEN = ("<think>", "</think>", "<tool_call>", "</tool_call>")
# The model has no use for these ids.
FIRST_SPARE, SPARES = 3, 14


def save_with_markers(folder, markers=QWEN, special=False):
    """Returns the folder. The markers have the ids from `FIRST_SPARE` on."""
    from transformers import AutoTokenizer

    assert len(markers) <= SPARES
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    whole = json.loads(tokenizer.backend_tokenizer.to_str())
    for added, marker in zip(whole["added_tokens"][FIRST_SPARE:], markers, strict=False):
        whole["model"]["vocab"][marker] = whole["model"]["vocab"].pop(added["content"])
        added |= {"content": marker, "special": special}
    config = {name: getattr(tokenizer, name) for name in ("bos_token", "eos_token", "pad_token")}
    config |= {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": tokenizer.chat_template,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(whole))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)


def with_markers(folder, markers=QWEN, special=False):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(save_with_markers(folder, markers, special))
