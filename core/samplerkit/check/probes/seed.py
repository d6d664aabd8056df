"""A seed must repeat its text, and other seeds must give other texts."""

from samplerkit.check.bench import Bench
from samplerkit.check.report import Finding, Verdict

SEEDS = 6
TOSSES = 10


def seed(bench: Bench) -> Finding:
    if refusal := bench.server.refusals.get("seed"):
        return Finding(Verdict.REFUSED, f"seed=1 got {refusal}")
    heat = bench.heat
    if not heat.repeats:
        return toss_coins(bench)
    different = len(set(heat.draws.values()))
    if different == 1:
        return Finding(Verdict.UNDECIDED, f"{len(heat.draws)} seeds gave one and the same text")
    evidence = f"repeated its text at temperature {heat.temperature}; other seeds gave other texts"
    return Finding(Verdict.WORKS, evidence)


def toss_coins(bench: Bench) -> Finding:
    """The least change of logits can move a draw among thousands of tokens, but rarely among two.

    So each seed tosses a coin several times: does the loop hold under top-k 2?
    """
    bench.require("top_k")
    loop = bench.loop
    request = loop.request(temperature=bench.heat.temperature, top_k=2)

    def sides(seed: int) -> frozenset[bool]:
        seen = set()
        for _ in range(TOSSES):
            seen.add(loop.holds(bench.text({**request, "seed": seed})))
            if len(seen) == 2:
                break
        return frozenset(seen)

    results = [sides(seed) for seed in range(1, SEEDS + 1)]
    unsteady = sum(len(result) == 2 for result in results)
    if unsteady >= SEEDS - 1:
        evidence = f"{unsteady} of {SEEDS} seeds did not repeat even a choice between two tokens"
        return Finding(Verdict.IGNORED, evidence)
    if {frozenset([True]), frozenset([False])} <= set(results):
        evidence = "repeats a choice between two tokens, though not a draw among thousands"
        return Finding(Verdict.WORKS, evidence)
    return Finding(Verdict.UNDECIDED, "texts did not repeat, but varying logits could explain it")
