"""`banned_strings`, stated plainly and slowly. It shares no code with the product."""

import codecs
import math
import unicodedata
from functools import cache

UNSPACED = ("CJK ", "IDEOGRAPHIC ", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO")
UNSPACED += ("THAI ", "LAO ", "TIBETAN ", "MYANMAR ", "KHMER ", "HENTAIGANA", "COMBINING KATAKANA")
QUOTES = {"SINGLE": "'", "DOUBLE": '"'}
CURLS = ("LEFT {}", "RIGHT {}", "{} LOW-9", "{} HIGH-REVERSED-9")
STRAIGHT = {
    ord(unicodedata.lookup(f"{curl.format(kind)} QUOTATION MARK")): quote
    for kind, quote in QUOTES.items()
    for curl in CURLS
}
# What a token without text adds: a byte that is no character.
NO_TEXT = b"\xff"


def fold(text):
    return text.casefold().translate(STRAIGHT)


def decode(data):
    """Bytes that are no character become lone surrogates, which no phrase has."""
    return data.decode(errors="surrogateescape")


@cache
def is_in_word(character):
    is_letter_or_digit = character.isalpha() or character.isdecimal()
    is_mark = unicodedata.category(character) in ("Mn", "Mc")
    name = unicodedata.name(character, "")
    return (is_letter_or_digit or is_mark) and not name.startswith((*UNSPACED, "VARIATION "))


def may_start(phrase, text, start, match):
    must = match != "anywhere" and phrase[0].isalnum() and is_in_word(phrase[0])
    return not must or start == 0 or not is_in_word(text[start - 1])


def must_end_a_word(phrase, match):
    return match == "word" and is_in_word(phrase[-1])


def may_end(phrase, text, end, match):
    return not must_end_a_word(phrase, match) or end == len(text) or not is_in_word(text[end])


def occurrences(phrase, text):
    start = text.find(phrase)
    while start >= 0:
        yield start, start + len(phrase)
        start = text.find(phrase, start + 1)


def matches(phrases, text, match="start"):
    """The start and end of each match in a whole text, counted after folding."""
    text = fold(text)
    return sorted(
        (start, end)
        for phrase in map(fold, filter(None, phrases))
        for start, end in occurrences(phrase, text)
        if may_start(phrase, text, start, match) and may_end(phrase, text, end, match)
    )


def bytes_of(token, token_bytes, special):
    has_text = 0 <= token < len(token_bytes) and token not in special and token_bytes[token]
    return token_bytes[token] if has_text else NO_TEXT


def banned_tokens(
    phrases, token_bytes, generated, special=(), end_ids=(), match="start", among=None
):
    """Those after which the text would hold a match that ends in what the token has added."""
    text = b"".join(bytes_of(token, token_bytes, special) for token in generated)
    phrases = [fold(phrase) for phrase in phrases if phrase]
    before = fold(decode(text))
    banned = set()
    for token in range(len(token_bytes)) if among is None else among:
        data = token_bytes[token]
        after = fold(decode(text + data))
        old = len(before)
        while after[:old] != before[:old]:  # The token has finished a character.
            old -= 1
        # Masking cannot tell what that character is, so a word may start after it.
        after_split = len(after) - len(fold(decode(data.lstrip(bytes(range(0x80, 0xC0))))))
        is_split = b"\x80" <= data < b"\xc0"
        if any(
            (may_start(phrase, after, start, match) or (is_split and start == after_split))
            and may_end(phrase, after, end, match)
            for phrase in phrases
            for start, end in occurrences(phrase, after)
            if end > old
        ):
            banned.add(token)
    return banned - {*special, *end_ids}


def without(logits, banned):
    if not any(logit > -1e9 for token, logit in enumerate(logits) if token not in banned):
        return list(logits)
    return [-math.inf if token in banned else logit for token, logit in enumerate(logits)]


def characters_of(reply):
    """For each token's bytes: the whole characters, folded; the token in which each began; and
    the token in which an unfinished character began, as a list of one or none.
    """
    owners = [position for position, data in enumerate(reply) for _ in data]
    text, starts, used = "", [], 0
    for character in codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(
        b"".join(reply)
    ):
        text += fold(character)
        starts += [owners[used]] * len(fold(character))
        used += len(character.encode(errors="surrogateescape"))
    return text, starts, owners[used : used + 1]


def followed(phrases, token_bytes, generated, special=(), match="start"):
    """What a matcher says after these tokens: `begun`, `matched` and `matched_at_end()`."""
    reply = [bytes_of(token, token_bytes, special) for token in generated]
    text, starts, unfinished = characters_of(reply)
    old = len(characters_of(reply[:-1])[0])
    begun, matched, waiting = [*unfinished], [], []
    for phrase in map(fold, filter(None, phrases)):
        for start in range(len(text)):
            end = start + len(phrase)
            if not (phrase.startswith(text[start:end]) and may_start(phrase, text, start, match)):
                continue
            # A whole word is known to be one only with the next character.
            known_at = end + 1 if must_end_a_word(phrase, match) else end
            if known_at > len(text):
                (waiting if end == len(text) else begun).append(starts[start])
            elif known_at > old and may_end(phrase, text, end, match):
                matched.append(starts[start])
    return tuple(
        len(reply) - min(positions, default=len(reply))
        for positions in (begun + waiting + matched, matched, matched + waiting)
    )
