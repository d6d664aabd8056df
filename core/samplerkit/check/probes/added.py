"""Another package's step. All that is known of it is an example that should change a text."""

from samplerkit.check.bench import Bench
from samplerkit.check.client import Fields
from samplerkit.check.probes.sampler import SamplerProbe
from samplerkit.check.report import Finding, Verdict


class Added(SamplerProbe):
    def judge(self, bench: Bench, fields: Fields) -> Finding:
        loop = bench.loop
        if not loop.holds(text := bench.text(loop.request(**fields))):
            return Finding(Verdict.WORKS, f"left the loop, for {text!r}")
        heat = bench.heat
        if not heat.repeats:
            return Finding(Verdict.UNDECIDED, "held the loop, and seeded texts do not repeat here")
        request = loop.request(temperature=heat.temperature, **fields)
        for seed, without in heat.draws.items():
            if (text := bench.text({**request, "seed": seed})) != without:
                return Finding(Verdict.WORKS, f"gave {text!r} where its seed gives {without!r}")
        return Finding(Verdict.IGNORED, f"changed none of {1 + len(heat.draws)} texts")
