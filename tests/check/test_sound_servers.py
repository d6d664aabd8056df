"""Servers that differ from ours, or are noisy, without being at fault."""

import pytest

from samplerkit.check.client import MOST_REQUESTS
from samplerkit.check.probes.routes import ROUTES
from samplerkit.check.run import PROBES
from tests.check.running import check_toy, faults, troubles
from tests.check.toy_model import ToyModel
from tests.check.toy_server import HttpError, ToyServer

NEED_HEAT = {"temperature", "top_k", "top_p", "min_p", "seed"}
NEED_LOGPROBS = dict.fromkeys(["frequency_penalty", "presence_penalty"], "undecided")


def test_everything_works_in_few_short_requests():
    toy = ToyServer()
    report = check_toy(toy)
    assert list(report.findings) == list(PROBES)
    assert troubles(report) == {}
    assert report.exit_code == 0
    assert report.requests == len(toy.bodies) + 1 + len(ROUTES) < 100
    # The loop guard's probe, and that request without the guard.
    assert [body["max_tokens"] for body in toy.bodies if body["max_tokens"] > 12] == [36, 36]


def test_default_samplers_are_turned_off():
    defaults = {"top_k": 1, "min_p": 0.5, "dry_multiplier": 5, "xtc_probability": 1, "min_keep": 9}
    defaults |= {"mirostat_mode": 2, "dynatemp_low": 0.1, "dynatemp_high": 0.2}
    assert troubles(check_toy(ToyServer(defaults=defaults))) == {}


class OtherSpellings(ToyServer):
    def settings(self, body):
        ours = {"nsigma": "top_n_sigma", "repeat_penalty": "repetition_penalty", "tfs_z": "tfs"}
        ours |= {"mirostat": "mirostat_mode", "min_temp": "dynatemp_low"}
        ours |= {"max_temp": "dynatemp_high"}
        return {ours.get(name, name): body[name] for name in body if name not in ours.values()}


def test_the_spelling_that_works_is_named():
    report = check_toy(OtherSpellings())
    assert troubles(report) == {}
    assert report.findings["top_n_sigma"].evidence.startswith("nsigma=")
    assert report.findings["repetition_penalty"].evidence.startswith("repeat_penalty=")


class DynamicRange(ToyServer):
    def settings(self, body):
        middle, spread = body["temperature"], body.get("dynatemp_range", 0)
        return body | {"dynatemp_low": middle - spread, "dynatemp_high": middle + spread}


class TemperatureAlwaysFirst(ToyServer):
    def settings(self, body):
        return body | {"temperature_last": False}


@pytest.mark.parametrize("model", [ToyModel(), ToyModel(14.6, 8.6), ToyModel(14.2, 11.7)])
def test_cuts_that_need_temperature_last_are_not_accused(model):
    found = troubles(check_toy(TemperatureAlwaysFirst(model)))
    assert {"typical", "eta"} <= found.keys() <= {"typical", "eta", "top_a"}
    assert set(found.values()) == {"undecided"}


class XtcFirstByDefault(ToyServer):
    def settings(self, body):
        return body | {"order": body.get("samplers", ["xtc"])}


@pytest.mark.parametrize(
    "toy",
    [
        pytest.param(
            ToyServer(ignores=["temperature_last"], defaults={"temperature_last": True}),
            id="temperature last",
        ),
        pytest.param(
            ToyServer(ignores=["ignore_prompt"], defaults={"ignore_prompt": True}),
            id="skips the prompt",
        ),
        pytest.param(XtcFirstByDefault(), id="xtc first"),
        pytest.param(ToyServer(ToyModel(offset=-8)), id="one positive logit"),
        pytest.param(ToyServer(ToyModel(offset=-100)), id="negative logits"),
        pytest.param(DynamicRange(ToyModel(loop_logit=19)), id="needs more heat"),
    ],
)
def test_variants_that_work(toy):
    assert troubles(check_toy(toy)) == {}


class ProcessedLogprobs(ToyServer):
    def logprobs(self, raw, processed):
        return processed


@pytest.mark.parametrize("toy", [ProcessedLogprobs(), ToyServer(ignores=["logprobs"])])
def test_only_the_count_penalties_need_logprobs(toy):
    assert troubles(check_toy(toy)) == NEED_LOGPROBS


def test_without_logit_bias():
    found = troubles(check_toy(ToyServer(ignores=["logit_bias"])))
    assert found == dict.fromkeys(["dry_history", "dry_in_chat"], "undecided")


class Strict(ToyServer):
    KNOWN = frozenset(
        [
            *["model", "prompt", "max_tokens", "temperature", "top_k", "top_p"],
            "repetition_penalty",
        ]
    )

    def settings(self, body):
        if extra := sorted(body.keys() - self.KNOWN):
            raise HttpError(400, f"extra field {extra[0]}")
        if body.get("top_k") == 0 or body.get("repetition_penalty", 1) > 2:
            raise HttpError(422, "out of range")
        return super().settings(body)


def test_a_refusal_is_no_fault():
    report = check_toy(Strict(ToyModel(loop_logit=9.5, rival_logit=6), defaults={"top_k": 1}))
    for name in ("temperature", "top_k", "top_p", "repetition_penalty"):
        assert report.findings[name].verdict == "works"
    for name in ("min_p", "dry", "xtc", "mirostat", "seed", "prompt_logprobs"):
        assert report.findings[name].verdict == "refused"
    assert "extra field dry_" in report.findings["dry"].evidence
    assert report.exit_code == 0


def test_a_model_too_sure_for_any_heat():
    report = check_toy(ToyServer(ToyModel(loop_logit=60)))
    assert faults(report) == {}
    assert troubles(report).keys() >= NEED_HEAT
    assert report.findings["dry"].verdict == "works"


@pytest.mark.parametrize("ignores", [[], ["logprobs"]])
def test_a_model_with_near_ties_cannot_be_checked(ignores):
    report = check_toy(ToyServer(ToyModel(rival_logit=9.9), noise=0.1, ignores=ignores))
    assert faults(report) == {}
    assert report.findings["dry"].verdict == "undecided"


@pytest.mark.parametrize("entropy", range(0, 10, 2))
def test_noise_never_leads_to_an_accusation(entropy):
    model = ToyModel(loop_logit=9.5 + entropy / 2, rival_logit=5 + entropy / 2, weights=entropy)
    report = check_toy(ToyServer(model, noise=0.15, entropy=entropy))
    assert faults(report) == {}
    assert report.findings["dry"].verdict == report.findings["min_p"].verdict == "works"
    assert report.requests < MOST_REQUESTS / 2


def test_noise_does_not_hide_ignored_samplers():
    report = check_toy(ToyServer(noise=0.15, ignores=["top_p", "xtc_probability"]))
    assert faults(report).keys() == {"top_p", "xtc"}


class FailsOnce(ToyServer):
    status = 500

    def settings(self, body):
        if body.get("min_p") and self.status:
            status, self.status = self.status, None
            raise HttpError(status, "bad luck")
        return body


@pytest.mark.parametrize(("status", "found"), [(500, {"min_p": "undecided"}), (429, {})])
def test_a_passing_failure_is_no_fault(status, found):
    toy = FailsOnce()
    toy.status = status
    assert troubles(check_toy(toy)) == found
