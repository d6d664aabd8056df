"""A thinking budget must close a thought that goes on without it."""

from samplerkit.check.bench import Bench
from samplerkit.check.client import Fields
from samplerkit.check.probes.sampler import SamplerProbe
from samplerkit.check.report import Finding, Verdict

LENGTH, START, END = 12, "<think>", "</think>"


class Budget(SamplerProbe):
    def judge(self, bench: Bench, fields: Fields) -> Finding:
        loop = bench.loop
        prompt = loop.prompt.replace(loop.turn, f" {START}{loop.turn}", 1)
        request = loop.request(prompt=prompt, max_tokens=LENGTH)
        # With these, any model can be made to think.
        markers = {"thinking_start": START, "thinking_end": END, "thinking_message": " Enough."}
        bounded = bench.text({**request, **fields, **markers})
        if "Enough." in bounded:
            return Finding(Verdict.WORKS, "closed the thought, after a message")
        unbounded = bench.text(request)
        if not loop.starts(unbounded) or unbounded.strip() not in loop.turn * LENGTH:
            return Finding(Verdict.UNDECIDED, "got a thought that the model left by itself")
        if bounded == unbounded:
            return Finding(Verdict.IGNORED, f"let a thought in {START} run for {LENGTH} tokens")
        return Finding(Verdict.WORKS, "closed the thought")


BUDGET = Budget("thinking_budget", [{"thinking_token_budget": 2}, {"reasoning_budget_tokens": 2}])
