"""A banned string must not appear, though the model would go on repeating it."""

from samplerkit.check.bench import Bench
from samplerkit.check.client import Fields
from samplerkit.check.loop import CANDIDATES
from samplerkit.check.probes.sampler import SamplerProbe
from samplerkit.check.report import Finding, Verdict


class Banned(SamplerProbe):
    def judge(self, bench: Bench, fields: Fields) -> Finding:
        loop = bench.loop
        text = bench.text(loop.request(**fields))
        if loop.holds(text):
            return Finding(Verdict.IGNORED, f"left the loop as it was: {text!r}")
        if loop.turn.strip() in text:
            return Finding(Verdict.WRONG, f"changed the text, but let the string through: {text!r}")
        return Finding(Verdict.WORKS, f"kept the string out of {text!r}")


BANNED = Banned(
    "banned_strings", [{"banned_strings": sorted({turn.strip() for turn, _ in CANDIDATES})}]
)
