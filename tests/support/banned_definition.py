"""`banned_strings`, stated plainly and slowly. It shares no code with the product."""

import math


def fold(data):
    """Bytes that are no character become lone surrogates, which no phrase has."""
    return data.decode(errors="surrogateescape").casefold()


def banned_tokens(phrases, token_bytes, generated, special=(), end_ids=()):
    """Those after which the text would hold a phrase that ends in what the token has added."""
    text = b""
    for token in generated:
        has_text = 0 <= token < len(token_bytes) and token not in special and token_bytes[token]
        text = text + token_bytes[token] if has_text else b""
    phrases = [phrase.casefold() for phrase in phrases if phrase]
    before = fold(text)
    banned = set()
    for token, data in enumerate(token_bytes):
        after = fold(text + data)
        old = len(before)
        while after[:old] != before[:old]:  # The token has finished a character.
            old -= 1
        if any(phrase in after[max(old - len(phrase) + 1, 0) :] for phrase in phrases):
            banned.add(token)
    return banned - {*special, *end_ids}


def without(logits, banned):
    if not any(logit > -1e9 for token, logit in enumerate(logits) if token not in banned):
        return list(logits)
    return [-math.inf if token in banned else logit for token, logit in enumerate(logits)]
