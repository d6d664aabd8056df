"""Prompts that suit the adapter's model, and what the plain definitions make of its logits."""

import functools

from tests.support import reference

LOOPING_TEXT = "I like trains. I like trains. I like trains."
LOOP_TOKENS = 8


def repeats(history, start, match=4):
    """For each token from `start` on, whether it and the `match` before it had occurred before."""
    grams = [tuple(history[max(at - match, 0) : at + 1]) for at in range(len(history))]
    return [grams[at] in grams[:at] for at in range(start, len(history))]


@functools.cache
def looping_prompt(model, tokenizer):
    """A prompt whose greedy continuation only repeats it."""
    if tokenizer is not None:
        prompt = tokenizer.encode(LOOPING_TEXT, add_special_tokens=False)
        if all(repeats(prompt + reference.greedy(model, prompt, {}, LOOP_TOKENS), len(prompt))):
            return prompt
    # A random model knows no text, but falls into a loop of its own.
    for first in range(1, 30):
        text = [first, first + 1, first + 2]
        text += reference.greedy(model, text, {}, 48)
        flags = repeats(text, 0)
        for cut in range(8, len(text) - LOOP_TOKENS):
            if all(flags[cut - 2 : cut + LOOP_TOKENS]):
                return text[:cut]
    raise AssertionError("found no prompt on which this model loops")


class Oracle:
    def __init__(self, adapter):
        self.adapter = adapter
        model, tokenizer = adapter.model, adapter.tokenizer
        self.loop = looping_prompt(model, tokenizer)
        self.story = [11, 7, 23, 5, 19]
        if tokenizer is not None:
            self.story = tokenizer.encode("Once upon a time, a very", add_special_tokens=False)

    def steps(self, request, **facts):
        adapter = self.adapter
        return reference.plain_request(
            request.settings, len(request.prompt), adapter.tokenizer, adapter.end_ids, **facts
        )

    def model_logits(self, request, tokens):
        assert len(tokens) == request.length
        rows = reference.logits_along(self.adapter.model, request.prompt, tokens)
        return [reference.mask(row, request.allowed) for row in rows]

    def processed(self, request, tokens, rows=None, **facts):
        """Yield the logits from which each of `tokens` should have been drawn."""
        steps, history = self.steps(request, **facts), request.prompt_with(lambda _: -1)
        for at, row in enumerate(rows or self.model_logits(request, tokens)):
            yield steps(row, history + tokens[:at])

    def choices(self, request, tokens, rows=None, **facts):
        """The best token at each position, given the earlier `tokens`."""
        return [reference.best(row) for row in self.processed(request, tokens, rows, **facts)]

    def check_greedy(self, *requests):
        """Run one batch; each request must get the tokens that greedy decoding defines."""
        results = self.generate(*requests)
        for request, tokens in zip(requests, results, strict=True):
            assert tokens == self.choices(request, tokens), request
        return results

    def generate(self, *requests):
        results = [list(tokens) for tokens in self.adapter.generate(list(requests))]
        assert [len(tokens) for tokens in results] == [request.length for request in requests]
        return results

    def tipping_point(self, request_at):
        """The strength, to within 5%, at which `request_at(strength)` gets another first token."""
        rows = self.model_logits(request_at(0), [0])
        untouched, low, high = [reference.best(rows[0])], 2**-12, 2**5
        assert self.choices(request_at(low), [0], rows) == untouched
        assert self.choices(request_at(high), [0], rows) != untouched
        while high > 1.05 * low:
            middle = (low * high) ** 0.5
            same = self.choices(request_at(middle), [0], rows) == untouched
            low, high = (middle, high) if same else (low, middle)
        return high
