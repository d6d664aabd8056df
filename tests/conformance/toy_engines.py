"""A sound engine made of the plain definitions, and one subclass for each way to go wrong."""

import math
import random
from dataclasses import replace

from tests.support import reference
from tests.support.banned_definition import banned_tokens, without
from tests.support.definitions import MASKED, softmax
from tests.support.tokenizers import MADE_UP_WORDS


class Sound:
    def __init__(self, model, tokenizer=None):
        self.model, self.tokenizer = model, tokenizer

    def generate(self, requests):
        for request in requests:
            self.admit(request.settings)
        return [self.run(request, row) for row, request in enumerate(requests)]

    def admit(self, settings):
        for name, value in settings.items():
            too_long = name == "dry_sequence_breakers" and len(value[0]) > 256
            no_number = name == "dry_multiplier" and (isinstance(value, str) or math.isnan(value))
            no_chance = name == "xtc_probability" and value > 1
            if too_long or no_number or no_chance or name == "dry_multipler":
                self.refuse(name)

    def refuse(self, name):
        raise ValueError(f"{name} is wrong")

    def run(self, request, row):
        steps = reference.plain_request(request.settings, len(request.prompt), self.tokenizer)
        tokens = []
        for _ in range(request.length):
            (logits,) = reference.logits_along(self.model, request.prompt + tokens, [0])
            coin, draw = (self.chance(request, row, len(tokens), use) for use in ("coin", "draw"))
            steps.xtc_fires = coin.random() < request.settings.get("xtc_probability", 0)
            logits = self.process(steps, logits, self.history(request, tokens), request)
            tokens.append(self.draw(logits, request, draw))
        return tokens

    def chance(self, request, row, position, use):
        return random.Random(f"{request.settings.get('seed')} {position} {use}")

    def history(self, request, tokens):
        return request.prompt_with(lambda _: -1) + tokens

    def process(self, steps, logits, history, request):
        logits = reference.mask(logits, request.allowed)
        if phrases := request.settings.get("banned_strings"):
            reply = history[steps.prompt_length :]
            logits = without(logits, banned_tokens(phrases, MADE_UP_WORDS.token_bytes, reply))
        return steps(logits, history)

    def draw(self, logits, request, chance):
        if request.settings.get("temperature") == 0 or max(logits) == MASKED:
            return reference.best(logits)
        return chance.choices(range(len(logits)), softmax(logits))[0]


class ReadsTheOldBuffer(Sound):
    def process(self, steps, logits, history, request):
        return reference.mask(logits, request.allowed)


class MasksAfterTheCuts(Sound):
    def process(self, steps, logits, history, request):
        return reference.mask(steps(logits, history), request.allowed)


class MasksTheLastToken(Sound):
    def process(self, steps, logits, history, request):
        banned = set(history) if request.settings.get("no_repeat_ngram_size") == 1 else ()
        logits = super().process(steps, logits, history, request)
        return [MASKED if token in banned else x for token, x in enumerate(logits)]


class CutsOutForeignIds(Sound):
    def history(self, request, tokens):
        return [token for token in super().history(request, tokens) if token >= 0]


class FreezesTheHistory(Sound):
    def history(self, request, tokens):
        return super().history(request, [])


class LacksTheNewestToken(Sound):
    def history(self, request, tokens):
        return super().history(request, tokens[:-1])


class SeesPlaceholders(Sound):
    def history(self, request, tokens):
        return super().history(request, [-1] * len(tokens))


class ForgetsThePromptLength(Sound):
    def process(self, steps, logits, history, request):
        return super().process(replace(steps, prompt_length=0), logits, history, request)


class GivesAllRowsTheFirstSettings(Sound):
    def generate(self, requests):
        return super().generate([replace(r, settings=requests[0].settings) for r in requests])


class TossesByRow(Sound):
    def chance(self, request, row, position, use):
        return super().chance(request, row, position, (use, row) if use == "coin" else use)


class DrawsByRow(Sound):
    def chance(self, request, row, position, use):
        return super().chance(request, row, position, (use, row) if use == "draw" else use)


class TossesOnce(Sound):
    def chance(self, request, row, position, use):
        return super().chance(request, row, 0, use)


class IgnoresTheSeed(Sound):
    def chance(self, request, row, position, use):
        return super().chance(replace(request, settings={}), row, position, use)


class KeepsItsOwnOrder(Sound):
    def run(self, request, row):
        settings = {**request.settings, "temperature_last": False}
        return super().run(replace(request, settings=settings), row)


class RepeatsDry(Sound):
    def process(self, steps, logits, history, request):
        return super().process(steps, steps.dry(logits, history), history, request)


class RepeatsThePenalties(Sound):
    def process(self, steps, logits, history, request):
        return super().process(steps, steps.penalties(logits, history), history, request)


class RepeatsTheTemperature(Sound):
    def process(self, steps, logits, history, request):
        return steps.temperature(super().process(steps, logits, history, request), history)


class IgnoresAMisspeltName(Sound):
    def refuse(self, name):
        if name != "dry_multipler":
            super().refuse(name)


class RefusesWithoutAName(Sound):
    def refuse(self, name):
        raise ValueError("bad request")


class DiesOfABadValue(Sound):
    def refuse(self, name):
        self.run = lambda request, row: []
        super().refuse(name)


class LeavesSettingsInTheSlot(Sound):
    def run(self, request, row):
        self.left = {**getattr(self, "left", {}), **request.settings}
        return super().run(replace(request, settings=self.left), row)


class KeepsAPromptWithItsSettings(Sound):
    def history(self, request, tokens):
        first = vars(self).setdefault(repr(request.settings), request)
        return super().history(first, tokens)
