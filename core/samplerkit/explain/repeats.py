"""Which generated tokens only copy earlier text."""

# Shorter runs, such as "with a few", recur in any good text.
SHORTEST_REPEAT = 6


def repeated(prompt: list[int], tokens: list[int]) -> list[bool]:
    """For each of `tokens`, whether it lies in a run that the prompt or `tokens` had before."""
    history = prompt + tokens
    flags, seen = [False] * len(history), set()
    for start in range(len(history) - SHORTEST_REPEAT + 1):
        run = tuple(history[start : start + SHORTEST_REPEAT])
        if run in seen:
            flags[start : start + SHORTEST_REPEAT] = [True] * SHORTEST_REPEAT
        seen.add(run)
    return flags[len(prompt) :]
