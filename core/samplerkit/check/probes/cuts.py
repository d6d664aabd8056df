"""Samplers that, at their extreme, leave only the best token: the loop must survive heat."""

from collections.abc import Sequence
from dataclasses import dataclass

from samplerkit.check.bench import Bench, Effect
from samplerkit.check.client import Fields
from samplerkit.check.probes.spellings import try_spellings
from samplerkit.check.report import Finding, Verdict


@dataclass(frozen=True)
class Cut:
    name: str
    spellings: Sequence[Fields]
    # Whether only the best is left both before and after the temperature. If not, the probe asks
    # for temperature last, and a text outside the loop proves nothing by itself.
    any_order: bool = True

    def __call__(self, bench: Bench) -> Finding:
        return try_spellings(self.spellings, lambda fields: self.attempt(bench, fields))

    def attempt(self, bench: Bench, fields: Fields) -> Finding:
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


def mirostat(switch: str) -> Fields:
    return {switch: 2, "mirostat_tau": 0.01, "mirostat_eta": 0.01}


def dynamic_temperature(low: str, high: str) -> Fields:
    return {low: 0.1, high: 0.2, "dynatemp_exponent": 1}


# Each value lies within the range that servers document, so that none can upset one.
CUTS = (
    Cut("top_k", [{"top_k": 1}]),
    Cut("top_p", [{"top_p": 1e-5}]),
    Cut("min_p", [{"min_p": 0.99}]),
    Cut("typical", [{"typical_p": 0.01}], any_order=False),
    Cut("top_n_sigma", [{"top_n_sigma": 0.01}, {"nsigma": 0.01}]),
    Cut("tfs", [{"tfs": 0.01}, {"tfs_z": 0.01}]),
    Cut("top_a", [{"top_a": 1}], any_order=False),
    Cut("epsilon", [{"epsilon_cutoff": 1000}]),
    Cut("eta", [{"eta_cutoff": 9000}], any_order=False),
    Cut("smoothing", [{"smoothing_factor": 10, "smoothing_curve": 1}]),
    Cut(
        "dynamic_temperature",
        [
            {**dynamic_temperature("dynatemp_low", "dynatemp_high"), "dynamic_temperature": True},
            dynamic_temperature("dynatemp_min", "dynatemp_max"),
            dynamic_temperature("min_temp", "max_temp"),
            {"dynatemp_range": 1.875, "dynatemp_exponent": 5},
        ],
    ),
    Cut("mirostat", [mirostat("mirostat_mode"), mirostat("mirostat")]),
)
