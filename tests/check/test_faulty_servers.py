"""Each probe catches its fault, and no other probe takes the blame."""

import time

import pytest

from samplerkit.check.run import PROBES
from tests.check.running import check_toy, faults, troubles
from tests.check.toy_model import ToyModel
from tests.check.toy_server import HttpError, ToyServer
from tests.support.definitions import DEFAULT_ORDER, LAST_STEPS

FIELDS = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "typical": "typical_p",
    "top_n_sigma": "top_n_sigma",
    "tfs": "tfs",
    "top_a": "top_a",
    "epsilon": "epsilon_cutoff",
    "eta": "eta_cutoff",
    "smoothing": "smoothing_factor",
    "dynamic_temperature": "dynatemp_high",
    "mirostat": "mirostat_mode",
    "frequency_penalty": "frequency_penalty",
    "presence_penalty": "presence_penalty",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "banned_strings": "banned_strings",
    "dry": "dry_multiplier",
    "xtc": "xtc_probability",
    "adaptive_p": "adaptive_target",
    "seed": "seed",
}


def test_every_step_has_a_probe():
    assert {*DEFAULT_ORDER, *LAST_STEPS} - {"penalties"} <= FIELDS.keys() <= PROBES.keys()


@pytest.mark.parametrize(("probe", "field"), FIELDS.items())
def test_an_ignored_field(probe, field):
    report = check_toy(ToyServer(ignores=[field]))
    assert faults(report) == {probe: "ignored"}
    assert report.exit_code == 1


def test_a_server_that_is_always_greedy():
    report = check_toy(ToyServer(ignores=["temperature"], defaults={"temperature": 0}))
    assert report.findings["temperature"].verdict == "ignored"
    assert report.findings["top_k"].verdict == "undecided"


def test_ignored_samplers_are_caught_without_a_seed_or_logprobs():
    report = check_toy(ToyServer(ignores=["seed", "logprobs", "min_p", "dry_multiplier"]))
    assert faults(report) == dict.fromkeys(["seed", "min_p", "dry"], "ignored")


class BansTooLate(ToyServer):
    def banned(self, phrases, generated):
        return super().banned(phrases, generated[:-1]) | set(generated[-2:-1])


def test_a_ban_that_lets_the_string_through():
    assert faults(check_toy(BansTooLate())) == {"banned_strings": "wrong"}


class LooseMinP(ToyServer):
    def settings(self, body):
        return body | {"min_p": 0, "top_p": 0.9} if body.get("min_p") else body


def test_a_cut_that_acts_but_leaves_too_much():
    assert troubles(check_toy(LooseMinP(ToyModel(loop_logit=9.5)))) == {"min_p": "wrong"}


class FrozenHistory(ToyServer):
    def history(self, prompt, generated):
        return prompt


class LaggingHistory(ToyServer):
    def history(self, prompt, generated):
        return prompt + generated[:-1]


class IgnoredAllowedLength(ToyServer):
    def settings(self, body):
        return body | {"dry_allowed_length": 1}


def only_in_dry(kind):
    """The real faults spare the other steps, which read the engine's own buffers."""

    class Server(ToyServer):
        def generate(self, settings, prompt):
            toy = kind() if settings.get("dry_multiplier") else ToyServer()
            return toy.generate(toy.settings(settings), prompt)

    return Server()


@pytest.mark.parametrize(
    ("kind", "evidence"),
    [
        (FrozenHistory, "sees only the prompt"),
        (LaggingHistory, "misses the newest"),
        (IgnoredAllowedLength, "below the allowed length"),
    ],
)
def test_dry_on_generated_text(kind, evidence):
    report = check_toy(only_in_dry(kind))
    assert faults(report) == {"dry_history": "wrong"}
    assert evidence in report.findings["dry_history"].evidence


class ChatDropsDry(ToyServer):
    def settings(self, body):
        return body | {"dry_multiplier": 0} if "messages" in body else body


def test_dry_dropped_from_chat():
    assert troubles(check_toy(ChatDropsDry())) == {"dry_in_chat": "ignored"}


class Leaky(ToyServer):
    """A request with `culprit` set forces `leak` on plain requests that overlap it."""

    def __init__(self, culprit, leak):
        super().__init__()
        self.culprit, self.leak = culprit, leak
        self.culprits_running = self.culprits_seen = 0

    def settings(self, body):
        if body.get(self.culprit):
            self.culprits_running += 1
            self.culprits_seen += 1
            time.sleep(0.05)
            self.culprits_running -= 1
        elif body["max_tokens"] == 4 and self.is_plain(body):
            finished = self.culprits_seen - self.culprits_running
            time.sleep(0.05)
            if self.culprits_seen > finished:
                return body | self.leak
        return body

    def is_plain(self, body):
        # The second request carries every sampler's neutral value.
        neutral = self.bodies[1]
        own = {"prompt", "max_tokens", "temperature", "seed"}
        return all(neutral.get(name) == body[name] for name in body.keys() - own)


@pytest.mark.parametrize(
    ("culprit", "leak", "probe", "victim"),
    [
        ("top_n_sigma", {"temperature": 0}, "neighbours", "hot"),
        ("dry_multiplier", {"dry_multiplier": 100}, "neighbours", "greedy"),
        ("prompt_logprobs", {"logit_bias": {"77": 100}}, "prompt_logprobs", "greedy"),
    ],
)
def test_a_neighbour_that_leaks(culprit, leak, probe, victim):
    report = check_toy(Leaky(culprit, leak))
    assert troubles(report) == {probe: "wrong"}
    assert f"the {victim} request" in report.findings[probe].evidence


class AskerLosesItsProcessors(ToyServer):
    def settings(self, body):
        return body | {"logit_bias": {}} if "prompt_logprobs" in body else body


def test_prompt_logprobs_change_their_own_request():
    assert troubles(check_toy(AskerLosesItsProcessors())) == {"prompt_logprobs": "wrong"}


class CrashingPenalty(ToyServer):
    def settings(self, body):
        if body.get("repetition_penalty", 1) != 1:
            raise HttpError(500, "Inplace update to inference tensor")
        return body


def test_a_sampler_that_raises():
    report = check_toy(CrashingPenalty())
    assert troubles(report) == {"repetition_penalty": "wrong"}
    assert "Inplace update" in report.findings["repetition_penalty"].evidence


class DropsSettingsOnOneRoute(ToyServer):
    def respond(self, path, body, headers):
        if path not in ("/invocations", "/v1/responses"):
            return super().respond(path, body, headers)
        if not body:
            raise HttpError(405, "POST only")
        if path == "/invocations":
            return {"choices": [self.complete(body)]}
        bare = {"prompt": body["input"], "max_tokens": 6, "temperature": 0}
        return {"output": [{"content": [{"text": self.complete(bare)["text"]}]}]}


def test_each_route_that_the_server_has_is_probed():
    findings = check_toy(DropsSettingsOnOneRoute()).findings
    routes = {name: it.verdict.value for name, it in findings.items() if name.startswith("/")}
    assert routes == {"/v1/responses": "ignored", "/invocations": "works"}
