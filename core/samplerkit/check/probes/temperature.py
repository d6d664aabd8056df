"""Temperature: 0 must be greedy, and a high one must not."""

from typing import Any

from samplerkit.check.bench import Bench
from samplerkit.check.loop import HOT
from samplerkit.check.report import Finding, Verdict

OPEN_ENDED = {"prompt": "A random sentence:", "max_tokens": 8}
DRAWS = 6


def temperature(bench: Bench) -> Finding:
    loop = bench.found_loop
    if loop and loop.heat:
        stray = next(iter(loop.heat.draws.values()))
        return Finding(Verdict.WORKS, f"0 held the loop; {loop.heat.temperature} gave {stray!r}")

    def texts(**fields: Any) -> set[str]:
        seeds = range(1, DRAWS + 1)
        return {bench.text({**OPEN_ENDED, **fields, "seed": seed}) for seed in seeds}

    greedy = texts(temperature=0)
    if len(greedy) == 1 and any(greedy) and texts(temperature=HOT[0]) == greedy:
        return Finding(Verdict.IGNORED, f"{HOT[0]} gave the greedy text with each of {DRAWS} seeds")
    # Top-k 1 shows that the differences do not come from the model's arithmetic.
    if len(greedy) == DRAWS and len(texts(temperature=1, top_k=1)) == 1:
        return Finding(Verdict.IGNORED, f"0 gave {DRAWS} different texts, where top_k=1 gave one")
    return Finding(Verdict.UNDECIDED, "found no loop that 0 holds and a high one breaks")
