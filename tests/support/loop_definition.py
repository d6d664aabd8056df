"""The loop guard's definition, plain and slow."""


def find_loop(generated, prompt, loop_tokens):
    """The first multiple of 32 tokens at which the reply is in a loop, or None."""
    generated, prompt = [int(t) for t in generated], [int(t) for t in prompt]
    for length in range(32, len(generated) + 1, 32):
        if is_in_loop(generated[:length], prompt, loop_tokens):
            return length
    return None


def is_in_loop(reply, prompt, loop_tokens):
    grams = {end: tuple(reply[end - 8 : end]) for end in range(8, len(reply) + 1)}
    first_end = {}
    for end, gram in grams.items():
        first_end.setdefault(gram, end)
    last_new = max(first_end.values())
    stretch = reply[last_new:]
    distinct = {gram for end, gram in grams.items() if end > last_new}
    return (
        len(stretch) >= loop_tokens
        and len(stretch) >= 3 * len(distinct)
        and not any(prompt[at : at + len(stretch)] == stretch for at in range(len(prompt)))
    )


def forced_tokens(generated, prompt, loop_tokens, start, end, closing, end_ids):
    """The tokens that the guard leaves for the next one, or None."""
    found = find_loop(generated, prompt, loop_tokens)
    if found is None:
        return None
    before, thinking = prompt + generated[:found], False
    for at in range(1, len(before) + 1):
        if before[:at][-len(start) :] == start:
            thinking = True
        if before[:at][-len(end) :] == end or before[at - 1] in end_ids:
            thinking = False
    written, answer = generated[found:][: len(closing)], generated[found + len(closing) :]
    if not thinking or written != closing[: len(written)]:
        return end_ids
    if written != closing:
        return [closing[len(written)]]
    return None if find_loop(answer, prompt, loop_tokens) is None else end_ids
