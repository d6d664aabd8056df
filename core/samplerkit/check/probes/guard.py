"""The loop guard must end a loop that goes on without it."""

from samplerkit.check.bench import Bench
from samplerkit.check.client import Fields
from samplerkit.check.probes.sampler import SamplerProbe
from samplerkit.check.report import Finding, Verdict

# The guard first looks at the 32nd token. It lets a reply repeat twice as much as its prompt does.
LENGTH, MOST_TURNS = 36, 8
# Two words in turn are no prose, so they are left to the patient rule.
SHORT_WINDOW = {"loop_data_tokens": 32}


class Guard(SamplerProbe):
    def judge(self, bench: Bench, fields: Fields) -> Finding:
        loop = bench.loop
        turns = min(loop.prompt.count(loop.turn), MOST_TURNS)
        prompt = loop.prompt.partition(loop.turn)[0] + loop.turn * turns
        request = loop.request(prompt=prompt, max_tokens=LENGTH)
        guarded = bench.server.ask({**request, **fields, **SHORT_WINDOW})
        if guarded.text.strip() not in loop.turn * LENGTH:
            return Finding(Verdict.UNDECIDED, "left the loop, which the model may do by itself")
        unguarded = bench.text(request)
        if unguarded.startswith(guarded.text) and len(unguarded) > len(guarded.text):
            said = ", and said that it was cut" if guarded.finish_reason == "length" else ""
            return Finding(Verdict.WORKS, f"ended the loop{said}")
        if unguarded == guarded.text and guarded.finish_reason != "stop":
            return Finding(Verdict.IGNORED, f"let the loop run for all {LENGTH} tokens")
        return Finding(Verdict.UNDECIDED, "gave a loop that ends as soon without it")
