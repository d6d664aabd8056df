"""Under `chat`'s DRY a real model copies from its prompt, and still leaves a loop."""

import pytest
import torch

from samplerkit import Settings
from samplerkit_transformers import generate_kwargs
from tests.support import reference

URL, NAME = "https://example.org/docs/guide/install.html", "Xanthippe Quarrelsworth"
STORY = f"{NAME} came in. {NAME} sat down. Nobody spoke to {NAME}. At last {NAME} got up, and"
CHAT = Settings.load("chat").model_dump(exclude_defaults=True)
UNSPARING = CHAT | {"dry_spares_copies": False}
LINE = "for name in sorted(names): print(name, len(name), file=sys.stderr)"
SENTENCE = "The old ferry leaves the north pier every morning at a quarter past six"
# Its copy repeats itself, so that ignoring the prompt would not save it.
QUERY = """
SELECT name, count(id) AS total FROM orders WHERE year = 2023 GROUP BY name
UNION ALL
SELECT name, count(id) AS total FROM orders WHERE year = 2024 GROUP BY name"""


def goes_on_with(text, prompt, settings, tokenizer):
    ids = torch.tensor([tokenizer.encode(prompt)])
    arguments = generate_kwargs(settings | {"temperature": 0}, tokenizer)
    length = len(tokenizer.encode(text))
    reply = reference.load_model().generate(ids, max_new_tokens=length, **arguments)
    return tokenizer.decode(reply[0, ids.shape[1] :]) == text


def asking(content, tokenizer):
    question = [{"role": "user", "content": content}]
    return tokenizer.apply_chat_template(question, add_generation_prompt=True, tokenize=False)


def test_whole_words_are_enough_for_a_url(tokenizer):
    prompt = asking(f"Repeat this URL exactly: {URL}", tokenizer) + "https"
    assert goes_on_with(URL[5:], prompt, UNSPARING, tokenizer)
    assert not goes_on_with(URL[5:], prompt, UNSPARING | {"dry_whole_words": False}, tokenizer)


@pytest.mark.parametrize(
    ("question", "reply", "fails"),
    [
        # The model writes the capital without DRY too.
        (f"Repeat this code exactly: {LINE}", f"F{LINE[1:]}", UNSPARING),
        (f"Repeat this sentence exactly: {SENTENCE}", SENTENCE, UNSPARING),
        (f"Repeat this code exactly: {QUERY}", QUERY.strip(), UNSPARING | {"ignore_prompt": True}),
    ],
    ids=["line", "sentence", "lines"],
)
def test_chat_copies_code_and_sentences(tokenizer, question, reply, fails):
    assert goes_on_with(reply, asking(question, tokenizer), CHAT, tokenizer)
    assert not goes_on_with(reply, asking(question, tokenizer), fails, tokenizer)


@pytest.mark.parametrize("whole_words", [False, True])
def test_a_name_that_is_a_breaker_stays_whole(tokenizer, whole_words):
    settings = {"dry_multiplier": 0.8, "dry_sequence_breakers": [NAME]}
    settings["dry_whole_words"] = whole_words
    assert goes_on_with("relsworth", f"{STORY} {NAME[:-9]}", settings, tokenizer) == whole_words


def test_a_loop_of_words_is_broken(tokenizer):
    unit, settings = " I like trains.", {"dry_multiplier": 0.8, "dry_whole_words": True}
    assert goes_on_with(unit, unit * 4, {}, tokenizer)
    assert not goes_on_with(unit, unit * 4, settings, tokenizer)


def test_chat_breaks_a_loop_that_the_prompt_began(tokenizer):
    unit = " I like trains."
    assert goes_on_with(unit * 4, unit * 4, {}, tokenizer)
    assert not goes_on_with(unit * 4, unit * 4, CHAT, tokenizer)
