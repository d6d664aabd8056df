"""The faults of the engine's own samplers, seen in the logits that it draws from."""

import math
from unittest.mock import patch

import pytest
import torch

from tests.conformance import Request
from tests.support import reference
from tests.support.patching import unpatched_and_patched
from tests.support.vllm_engine import model_runner
from tests.vllm_v1.runner_v1 import recording

SAMPLERS = "aphrodite.samplers aphrodite.async-history"
MIROSTAT = {"mirostat_mode": 2, "mirostat_tau": 3, "mirostat_eta": 0.1}
WORDS = [*range(4000, 4020)]


def live(row):
    return int(row.isfinite().sum())


def model_logits(prompt):
    return torch.tensor(reference.logits_along(reference.load_model(), prompt, [0])[0])


class Faults:
    """Needs the fixtures `llm` and `oracle`."""

    @pytest.fixture
    def drawn_from(self, llm, oracle):
        """The logits for each request's last token. All must be equally long."""

        def run(*requests):
            sampler = model_runner(llm).sampler
            with recording(sampler, "sample", lambda logits, _: [logits.clone()]) as steps:
                oracle.generate(*requests)
            return steps[-1]

        return run

    @pytest.mark.parametrize(
        ("match", "more", "engines", "defined"),
        [
            pytest.param(2, {"dry_allowed_length": 3}, 2**-1, 0, id="a short match"),
            pytest.param(2, {"dry_breaker_ids": [WORDS[2]]}, 1, 0, id="a breaker"),
            pytest.param(15, {}, 2**11, 2**13, id="a long match"),
        ],
    )
    def test_dry(self, llm, drawn_from, match, more, engines, defined):
        prompt, token = WORDS + WORDS[:match], WORDS[match]
        settings = {"dry_multiplier": 1, "dry_base": 2} | more
        logit = model_logits(prompt)[token]

        def penalty():
            return round(float(logit - drawn_from(Request(prompt, settings, 1))[0, token]), 2)

        # Without the views the engine takes its DRY in Python. The compiled one needs CUDA.
        batch = model_runner(llm).input_batch
        with patch.object(batch, "_get_token_history_cpu_views", lambda _: (None, None)):
            assert unpatched_and_patched(SAMPLERS, penalty) == (engines, defined)

    def test_penalties_are_applied_twice(self, oracle, drawn_from):
        logits = model_logits(oracle.loop)
        best = int(logits.argmax())
        assert best in oracle.loop
        following = model_logits([*oracle.loop, best])[best]
        additive = {"temperature": 0, "presence_penalty": 1, "frequency_penalty": 0.5}

        def observe():
            divided = drawn_from(Request(oracle.loop, {"repetition_penalty": 1.5}, 1))[0, best]
            lowered = drawn_from(Request(oracle.loop, additive, 2))[0, best]
            return round(float(logits[best] / divided), 2), round(float(following - lowered), 2)

        assert unpatched_and_patched("aphrodite.double-penalties", observe) == (
            (2.25, 3),
            (1.5, 1.5),
        )

    @pytest.mark.parametrize("settings", [{"top_n_sigma": 1}, {"tfs": 0.9}], ids=str)
    def test_a_cut_reaches_the_neighbour(self, oracle, drawn_from, settings):
        def observe():
            cut, neighbour = drawn_from(*(Request(oracle.story, s, 1) for s in (settings, {})))
            assert live(cut) < len(cut) / 2
            return live(neighbour)

        unpatched, patched = unpatched_and_patched(SAMPLERS, observe)
        assert patched == len(model_logits(oracle.story))
        assert unpatched == 1 if "top_n_sigma" in settings else unpatched < patched

    def test_mirostat_alone_does_nothing(self, oracle, drawn_from):
        logits = model_logits(oracle.story)
        kept = int((-logits.log_softmax(0) / math.log(2) <= 6).sum())
        request = Request(oracle.story, MIROSTAT, 1)
        counts = unpatched_and_patched(SAMPLERS, lambda: live(drawn_from(request)[0]))
        assert counts == (len(logits), kept)

    def test_mirostat_takes_the_neighbours_temperature(self, oracle, drawn_from):
        logits = model_logits(oracle.story)
        # A penalty in the batch is what wakes the engine's mirostat.
        chains = [MIROSTAT, {"temperature": 0.5, "presence_penalty": 0.1}]

        def temperature():
            _, row = drawn_from(*(Request(oracle.story, settings, 1) for settings in chains))
            return round(float(logits.max() / row.max()), 2)

        assert unpatched_and_patched(SAMPLERS, temperature) == (1, 0.5)

    def test_xtc_ignores_the_seed(self, oracle):
        coin = {"temperature": 0, "xtc_probability": 0.5, "xtc_threshold": 0.01, "seed": 1}
        request = Request(oracle.story, coin, 4, allowed=tuple(WORDS))

        def different_results():
            torch.manual_seed(0)
            return len(set(map(tuple, oracle.generate(*[request] * 4))))

        unpatched, patched = unpatched_and_patched(SAMPLERS, different_results)
        assert unpatched > patched == 1
