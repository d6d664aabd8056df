"""A real model copies a URL and a name under `dry_whole_words`, and still leaves a loop."""

import pytest
import torch

from samplerkit import Settings
from samplerkit_transformers import generate_kwargs
from tests.support import reference

URL, NAME = "https://example.org/docs/guide/install.html", "Xanthippe Quarrelsworth"
STORY = f"{NAME} came in. {NAME} sat down. Nobody spoke to {NAME}. At last {NAME} got up, and"


def goes_on_with(text, prompt, settings, tokenizer):
    ids = torch.tensor([tokenizer.encode(prompt)])
    arguments = generate_kwargs(settings | {"temperature": 0}, tokenizer)
    length = len(tokenizer.encode(text))
    reply = reference.load_model().generate(ids, max_new_tokens=length, **arguments)
    return tokenizer.decode(reply[0, ids.shape[1] :]) == text


def test_the_chat_preset_copies_a_url(tokenizer):
    chat = Settings.load("chat").model_dump(exclude_defaults=True)
    question = [{"role": "user", "content": f"Repeat this URL exactly: {URL}"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, tokenize=False)
    assert goes_on_with(URL[5:], prompt + "https", chat, tokenizer)
    assert not goes_on_with(URL[5:], prompt + "https", chat | {"dry_whole_words": False}, tokenizer)


@pytest.mark.parametrize("whole_words", [False, True])
def test_a_name_that_is_a_breaker_stays_whole(tokenizer, whole_words):
    settings = {"dry_multiplier": 0.8, "dry_sequence_breakers": [NAME]}
    settings["dry_whole_words"] = whole_words
    assert goes_on_with("relsworth", f"{STORY} {NAME[:-9]}", settings, tokenizer) == whole_words


def test_a_loop_of_words_is_broken(tokenizer):
    unit, settings = " I like trains.", {"dry_multiplier": 0.8, "dry_whole_words": True}
    assert goes_on_with(unit, unit * 4, {}, tokenizer)
    assert not goes_on_with(unit, unit * 4, settings, tokenizer)
