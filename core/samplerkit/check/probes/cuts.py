"""Samplers that, at their extreme, leave only the best token: the loop must survive heat."""

import math
from dataclasses import dataclass

from samplerkit.check.bench import Bench, Effect
from samplerkit.check.client import Fields, Refused
from samplerkit.check.probes.sampler import SamplerProbe
from samplerkit.check.reply import Position
from samplerkit.check.report import Finding, Verdict


@dataclass(frozen=True)
class Cut(SamplerProbe):
    # Whether only the best is left both before and after the temperature. If not, the probe asks
    # for temperature last, and a text outside the loop proves nothing by itself.
    any_order: bool = True

    def judge(self, bench: Bench, fields: Fields) -> Finding:
        loop, heat = bench.loop, bench.heat
        request = loop.request(temperature=heat.temperature, **fields)
        if not self.any_order:
            request["temperature_last"] = True
        hot = f"at temperature {heat.temperature}"
        texts: list[str] = []
        for seed, uncut in heat.draws.items():
            texts.append(bench.text({**request, "seed": seed}))
            if self.any_order and texts == [uncut]:
                return Finding(Verdict.IGNORED, f"{hot} gave {uncut!r}, as without it")
            enough = 2 if heat.repeats else len(heat.draws)
            if len(texts) == enough and all(map(loop.holds, texts)):
                bench.effects[self.name] = Effect(request, holds=True)
                return Finding(Verdict.WORKS, f"held the loop {hot}")
        if texts == list(heat.draws.values()):
            return Finding(Verdict.IGNORED, f"{hot} changed none of {len(texts)} seeded texts")
        return self.judge_strays(bench, texts)

    def judge_strays(self, bench: Bench, texts: list[str]) -> Finding:
        loop, heat = bench.loop, bench.heat
        strays = [text for text in texts if not loop.holds(text)]
        seen = f"left the loop in {len(strays)} of {len(texts)} draws, as in {strays[0]!r}"
        if not self.any_order:
            return Finding(Verdict.UNDECIDED, f"{seen}, which is right if temperature runs first")
        if len(strays) < len(texts) - 1:
            return Finding(Verdict.UNDECIDED, f"{seen}: too few to be sure")
        # Either way it fails. It did something if it changed texts that otherwise repeat.
        acted = heat.repeats and not set(texts) & set(heat.draws.values())
        verdict = Verdict.WRONG if acted else Verdict.IGNORED
        return Finding(verdict, f"should leave only the best token, but {seen}")


class TopA(Cut):
    """After a high temperature, top-a rightly cuts next to nothing. So it is accused at 1."""

    def judge(self, bench: Bench, fields: Fields) -> Finding:
        finding = super().judge(bench, fields)
        if finding.verdict is not Verdict.IGNORED:
            return finding
        for seed in bench.heat.draws:
            request = {"prompt": "He said that", "max_tokens": 6, "temperature": 1, "seed": seed}
            try:
                uncut = bench.server.ask({**request, "logprobs": 5})
            except Refused:
                break
            doomed = [position.token for position in uncut.positions if is_below_top_a(position)]
            if doomed and bench.text({**request, **fields}) == uncut.text:
                return Finding(Verdict.IGNORED, f"let {doomed[0]!r} through, far below its limit")
        return Finding(Verdict.UNDECIDED, f"{finding.evidence}, and logprobs did not settle it")


def is_below_top_a(position: Position) -> bool:
    listed = position.logprobs.values()
    at_most = position.logprobs.get(position.token, min(listed, default=0.0))
    return at_most < 2 * max(listed, default=0.0) - math.log(3)


def dynamic_temperature(bench: Bench) -> Finding:
    def bounds(low: str, high: str) -> Fields:
        return {low: 0.1, high: 0.2, "dynatemp_exponent": 1}

    variants = [
        {**bounds("dynatemp_low", "dynatemp_high"), "dynamic_temperature": True},
        bounds("dynatemp_min", "dynatemp_max"),
        bounds("min_temp", "max_temp"),
        # The loop's low entropy selects the lower bound, which is 0.125.
        {"dynatemp_range": bench.heat.temperature - 0.125, "dynatemp_exponent": 5},
    ]
    return Cut("dynamic_temperature", variants)(bench)


MIROSTAT = {"mirostat_tau": 0.01, "mirostat_eta": 0.01}

# Each value is one that the sampler's definition allows, so that none should upset a server.
CUTS = (
    Cut("top_k", [{"top_k": 1}]),
    Cut("top_p", [{"top_p": 1e-6}], milder={"top_p": 0.01}),
    Cut("min_p", [{"min_p": 0.99}]),
    Cut("typical", [{"typical_p": 0.01}], any_order=False),
    Cut("top_n_sigma", [{"top_n_sigma": 0.01}, {"nsigma": 0.01}]),
    Cut("tfs", [{"tfs": 1e-4}, {"tfs_z": 1e-4}]),
    TopA("top_a", [{"top_a": 1}], any_order=False),
    Cut("epsilon", [{"epsilon_cutoff": 9000}], milder={"epsilon_cutoff": 1000}),
    Cut("eta", [{"eta_cutoff": 9000}], milder={"eta_cutoff": 1000}, any_order=False),
    Cut(
        "smoothing",
        [{"smoothing_factor": 100, "smoothing_curve": 1}],
        milder={"smoothing_factor": 10},
    ),
    Cut("mirostat", [{"mirostat_mode": 2, **MIROSTAT}, {"mirostat": 2, **MIROSTAT}]),
)
