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
