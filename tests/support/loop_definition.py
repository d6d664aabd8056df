"""The loop guard's definition, plain and slow. It shares no code with the product.

`texts[id]` is a token's text, in whole characters. Without them there is only the quick rule.
"""

import re
import unicodedata
from collections import Counter


def find_loop(generated, prompt, loop_tokens, *more, **named):
    """The number of tokens at which the reply is first in a loop, or None."""
    found = verdict(generated, prompt, loop_tokens, *more, **named)
    return found and found[0]


def verdict(
    generated,
    prompt,
    loop_tokens,
    loop_data_tokens=4096,
    texts=None,
    part_at=lambda _: "answer",
    has_grammar=False,
):
    """The number of tokens, the rule, and how many of those tokens repeat; or None."""
    generated, prompt = [int(t) for t in generated], [int(t) for t in prompt]
    data_tokens = max(loop_data_tokens, loop_tokens)
    thought_tokens = max(data_tokens // 2, loop_tokens)
    if texts is None and has_grammar:
        loop_tokens = data_tokens
    looks = range(32, len(generated) + 1, 32)
    # The guard starts afresh at its first look after the first thought.
    fresh = next((at for at in looks[1:] if part_at(at - 32) == "thought" != part_at(at)), None)
    start = outside_thought = long_thought = allowed_until = 0
    left_to_patient_rule = set()

    for at in looks:
        part = part_at(at)
        if at == fresh:
            start = at
        if part != "thought":
            outside_thought = at
        elif at - outside_thought >= thought_tokens:
            long_thought = at
        if at == fresh:
            allowed_until = 0
            continue
        reply = generated[start:at]
        stretch, goes_round = last_stretch(reply)
        stretch_start, repeated = at - len(stretch), []

        if goes_round and len(stretch) >= loop_tokens:
            if stretch_start not in left_to_patient_rule:
                if texts is None or part == "thought":
                    if not stands_in(stretch, prompt):
                        return at, "quick", len(stretch)
                elif (
                    part == "answer" and not has_grammar and loops_as_prose(stretch, prompt, texts)
                ):
                    return at, "quick", len(stretch)
                else:
                    left_to_patient_rule.add(stretch_start)
            if stretch_start in left_to_patient_rule and len(stretch) >= data_tokens:
                repeated.append(len(stretch))
        for size, new_share, after in [
            (thought_tokens, 0.02, outside_thought),
            (data_tokens, 0.002, max(start, long_thought)),
        ]:
            is_due = at - after >= size and len(reply) % (32 * max(size // 1024, 1)) == 0
            if texts is not None and is_due and is_stuck(reply, size, new_share, texts):
                repeated.append(size)

        if repeated and at >= allowed_until:
            allowed = allowance(reply, repeated[0], prompt, texts)
            if allowed <= 0:
                return at, "patient", repeated[0]
            allowed_until = at + min(allowed, 4096)
    return None


def grams(items, size):
    return [tuple(items[end - size : end]) for end in range(size, len(items) + 1)]


def last_stretch(reply):
    """All since the last new token; and whether it has three tokens for each distinct 8-gram."""
    last_end, last_new = {}, 0
    for end, gram in enumerate(grams(reply, 8), 8):
        if gram not in last_end or end - last_end[gram] > 32_768:
            last_new = end
        last_end[gram] = end
    distinct = sum(end > last_new for end in last_end.values())
    return reply[last_new:], len(reply) - last_new >= 3 * distinct


def stands_in(stretch, prompt):
    return any(prompt[at : at + len(stretch)] == stretch for at in range(len(prompt)))


def symbol(text):
    return "".join(text.split()).casefold()


def is_digits(text):
    return re.fullmatch(r"\s*[0-9]{1,9}", text) is not None


def is_word(text):
    return symbol(text).isalpha()


def is_markup(text):
    return re.search(r"""[][{}<>|\\\t]|["'][:,]|[,;][A-Za-z]""", text) is not None


def is_wide(character):
    return unicodedata.east_asian_width(character) in "WF"


def is_prose(pieces):
    has_markup = any(map(is_markup, pieces))
    has_fields = any(
        one.endswith((",", ";")) and is_word(other) and not other[0].isspace()
        for one, other in grams(pieces, 2)
    )
    lines = sum("\n" in it for it in pieces)
    columns = sum(1 + is_wide(character) for it in pieces for character in symbol(it))
    words = [it for it in pieces if is_word(it)]
    spaces = sum(it[0].isspace() or (is_word(it) and is_wide(it[0])) for it in pieces)
    return (
        not (has_markup or has_fields)
        and len(pieces) >= 20 * lines
        and columns >= 50 * lines
        and len(pieces) <= 16 * spaces
        and len(words) >= 0.6 * len(pieces)
        and len({symbol(it) for it in words if not it.isupper()}) >= 4
    )


def loops_as_prose(stretch, prompt, texts):
    pieces = [texts[token] for token in stretch]
    words = [symbol(it) for it in pieces if is_word(it)]
    in_prompt = {symbol(texts[token]) for token in prompt}
    return (
        is_prose(pieces)
        and sum(word in in_prompt for word in words) < 0.7 * len(words)
        and repeated_tokens(prompt) < 96
    )


def repeated_tokens(prompt):
    """The most tokens in a row whose 8-grams have each occurred three times before."""
    counts, run, longest = Counter(), 0, 0
    for gram in grams(prompt, 8):
        run = run + 1 if counts[gram] >= 3 else 0
        counts[gram] += 1
        longest = max(longest, run)
    return longest


def symbols_of(pieces):
    """Each with the index of its first token."""
    groups = []
    for at, text in enumerate(pieces):
        goes_on = at and is_digits(pieces[at - 1]) and is_digits(text) and text.isdigit()
        if goes_on and len(groups[-1][1]) < 6:
            groups[-1][1].append(text)
        elif symbol(text):
            groups.append((at, [text]))
    if is_digits(pieces[-1]):
        groups.pop()  # It may not be whole yet.
    numbers = []
    for at, group in groups:
        if is_digits(group[0]):
            number = int("".join(group))
            counts_on = number - 1 in numbers[-8:] and numbers.count(number) < 8
            yield at, "the next number" if counts_on else number
            numbers.append(number)
        else:
            yield at, symbol(group[0])


def is_stuck(reply, size, new_share, texts):
    """The patient rule, for the last `size` tokens."""
    pieces = [texts[token] for token in reply[-size - min(6 * size, 12_288) :]]
    read = list(symbols_of(pieces))
    symbols, before = [it for _, it in read], sum(at < len(pieces) - size for at, _ in read)
    earlier = set(grams(symbols[:before], 4))
    in_window = set(grams(symbols[max(before - 3, 0) :], 4))
    if sum(map(is_markup, pieces[-size:])) > 0.02 * size:
        new_share = 0.002
    has_few_symbols = len(set(symbols[before:])) <= min(16, size // 8)
    has_few_new = len(in_window - earlier) <= new_share * size and 3 * len(in_window) <= size
    return has_few_symbols or has_few_new


def allowance(reply, size, prompt, texts):
    """How many more such tokens the prompt accounts for."""

    def kinds(tokens):
        pieces = (texts[token] for token in tokens)
        return ["any digits" if is_digits(it) else symbol(it) for it in pieces if symbol(it)]

    own = set(kinds(reply[-size:]))

    def passage(tokens):
        """Its own tokens, in the first part of the text where they most outweigh the others."""
        score = count = best_score = best_count = 0
        for kind in kinds(tokens):
            score, count = (score + 1, count + 1) if kind in own else (score - 3, count)
            if score < 0:
                score = count = 0
            if score > best_score:
                best_score, best_count = score, count
        return best_count

    as_a_copy = 2 * passage(prompt) - passage(reply)
    return as_a_copy if as_a_copy > 0 else 2 * repeated_tokens(prompt) - len(reply)


def forced_tokens(generated, find, part_after, closing, end_ids):
    """The tokens that the guard leaves for the next one, or None.

    `find(start)` is `find_loop` for the reply from there on.
    """
    found = find(0)
    if found is None:
        return None
    written = generated[found:][: len(closing)]
    if part_after(generated[:found]) != "thought" or written != closing[: len(written)]:
        return end_ids
    if written != closing:
        return [closing[len(written)]]
    return None if find(found + len(closing)) is None else end_ids
