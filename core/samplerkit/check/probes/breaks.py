"""Samplers that, at their extreme, shun the best token: the model must leave the loop."""

from dataclasses import dataclass

from samplerkit.check.bench import Bench, Effect
from samplerkit.check.client import Fields, Refused
from samplerkit.check.loop import WARM
from samplerkit.check.probes.cuts import Cut
from samplerkit.check.probes.sampler import SamplerProbe, show
from samplerkit.check.report import Finding, Verdict

DRY = {"dry_multiplier": 1000, "dry_base": 1.75, "dry_allowed_length": 1}


@dataclass(frozen=True)
class Break(SamplerProbe):
    # For those that need more than one live token, which temperature 0 may not leave them.
    draws: bool = False
    needs: str | None = None

    def judge(self, bench: Bench, fields: Fields) -> Finding:
        loop = bench.loop
        request = loop.request(**fields)
        if self.draws:
            # Only the first token counts: each further draw is a chance to stray unaided.
            request["temperature"] = WARM
            texts = [bench.text({**request, "max_tokens": 1, "seed": seed}) for seed in (1, 2)]
            held = [text.strip() == loop.turn.split()[0] for text in texts]
        else:
            texts = [bench.text(request)]
            held = [loop.holds(texts[0])]
        if all(held):
            if self.needs:
                bench.require(self.needs)
            return Finding(Verdict.IGNORED, f"left the loop as it was: {texts[0]!r}")
        if any(held):
            return Finding(Verdict.UNDECIDED, "broke the loop in one draw of two")
        bench.effects[self.name] = Effect(request, holds=False)
        return Finding(Verdict.WORKS, f"broke the loop with {texts[0]!r}")


class RepetitionPenalty(Break):
    """Dividing keeps the sign, so the only positive logit stays the best. A reward shows then."""

    def judge(self, bench: Bench, fields: Fields) -> Finding:
        finding = super().judge(bench, fields)
        if finding.verdict is not Verdict.IGNORED:
            return finding
        reward = dict.fromkeys(fields, 0.01)
        try:
            opposite = Cut(self.name, [reward]).judge(bench, reward)
        except Refused:
            return Finding(Verdict.UNDECIDED, f"{finding.evidence}; {show(reward)} was refused")
        return Finding(opposite.verdict, f"{finding.evidence}; {show(reward)} {opposite.evidence}")


# After top-k 2, XTC removes the best token alone. Among more, a newline would stop it.
XTC = {"xtc_probability": 1, "xtc_threshold": 1e-20, "top_k": 2}
ADAPTIVE_P = {"adaptive_target": 0.01, "adaptive_decay": 0.9}

BREAKS = (
    RepetitionPenalty(
        "repetition_penalty",
        [{"repetition_penalty": 100}, {"repeat_penalty": 100}],
        milder={"repetition_penalty": 2, "repeat_penalty": 2},
    ),
    Break("no_repeat_ngram", [{"no_repeat_ngram_size": 2}]),
    Break("dry", [DRY], milder={"dry_multiplier": 5}),
    Break(
        "xtc",
        [XTC, {**XTC, "samplers": ["top_k", "xtc", "temperature"]}],
        draws=True,
        needs="top_k",
    ),
    Break(
        "adaptive_p",
        [ADAPTIVE_P, {**ADAPTIVE_P, "samplers": ["temperature", "adaptive_p"]}],
        draws=True,
    ),
)
