"""Requests sent at once must each give what they give alone."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from samplerkit.check.bench import Bench, Effect
from samplerkit.check.client import Failed, Fields, Refused
from samplerkit.check.report import Finding, Undecided, Verdict

SAMPLERS_AT_ONCE = 4
# A change is a fault if it comes back in most further rounds, and never alone.
FURTHER_ROUNDS, RECURRENCES, RUNS_ALONE = 6, 4, 8
ASKER = {"prompt": "The door was", "max_tokens": 4, "temperature": 0}


@dataclass(frozen=True)
class Member:
    name: str
    request: Fields
    expects: Callable[[str], bool]

    def is_right(self, bench: Bench) -> bool:
        try:
            return self.expects(bench.text(self.request))
        except Failed:
            return False


def neighbours(bench: Bench) -> Finding:
    others = [member(bench, name, effect) for name, effect in bench.effects.items()]
    if not others:
        raise Undecided("needs a sampler that works")
    for start in range(0, len(others), SAMPLERS_AT_ONCE):
        crowd = [*bystanders(bench), *others[start : start + SAMPLERS_AT_ONCE]]
        if finding := find_change(bench, crowd):
            return finding
    return Finding(Verdict.WORKS, f"no request changed beside others with {len(others)} samplers")


def prompt_logprobs(bench: Bench) -> Finding:
    others = bystanders(bench)
    forced = bench.forced
    request = {**(forced.request if forced else ASKER), "prompt_logprobs": 1}
    try:
        reply = bench.server.ask(request)
    except Refused as refusal:
        return Finding(Verdict.REFUSED, f"prompt_logprobs=1 got {refusal}")
    if not reply.has_prompt_logprobs:
        raise Undecided("the server gives no prompt logprobs")
    if forced and reply.text != forced.text and bench.text(request) != forced.text:
        evidence = f"asking for them turned the forced {forced.text!r} into {reply.text!r}"
        return Finding(Verdict.WRONG, evidence)
    asker = Member("prompt_logprobs", request, lambda text: not forced or text == forced.text)
    # Rows shift after the asker's, so the others come both before and after it.
    crowd = [others[0], asker, *others]
    unchanged = Finding(Verdict.WORKS, "no request changed beside one that asked for them")
    return find_change(bench, crowd) or unchanged


def member(bench: Bench, name: str, effect: Effect) -> Member:
    return Member(name, effect.request, lambda text: bench.loop.holds(text) == effect.holds)


def bystanders(bench: Bench) -> list[Member]:
    """A greedy request, which shows a neighbour's penalty, and a hot one, which shows its cut."""
    loop = bench.loop
    members = [member(bench, "greedy", Effect(loop.request(), holds=True))]
    if loop.heat:
        hot = loop.request(temperature=loop.heat.temperature, seed=next(iter(loop.heat.draws)))
        members.append(member(bench, "hot", Effect(hot, holds=False)))
    return members


def find_change(bench: Bench, crowd: list[Member]) -> Finding | None:
    first = send_at_once(bench, crowd)
    if all(first):
        return None
    rounds = [send_at_once(bench, crowd) for _ in range(FURTHER_ROUNDS)]
    changes = [sum(not results[at] for results in rounds) for at in range(len(crowd))]
    count = max(changes)
    victim = crowd[changes.index(count) if count else first.index(False)]
    names = ", ".join(dict.fromkeys(other.name for other in crowd if other is not victim))
    seen = (
        f"the {victim.name} request changed beside {names}, and in {count} of {len(rounds)} reruns"
    )
    if count < RECURRENCES:
        return Finding(Verdict.UNDECIDED, f"{seen}: too few to be sure")
    if not all(victim.is_right(bench) for _ in range(RUNS_ALONE)):
        return Finding(Verdict.UNDECIDED, f"{seen}, but also alone")
    return Finding(Verdict.WRONG, f"{seen}; never in {RUNS_ALONE} runs alone")


def send_at_once(bench: Bench, crowd: list[Member]) -> list[bool]:
    ready = threading.Barrier(len(crowd))

    def send(member: Member) -> bool:
        ready.wait()
        return member.is_right(bench)

    with ThreadPoolExecutor(len(crowd)) as pool:
        return list(pool.map(send, crowd))
