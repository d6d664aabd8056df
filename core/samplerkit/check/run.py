"""Run the probes in order, and turn a server's errors into verdicts."""

from collections.abc import Callable
from dataclasses import replace

from samplerkit.check.bench import Bench
from samplerkit.check.client import Busy, CheckError, Client, Failed, Fields, Refused, RequestError
from samplerkit.check.cures import cure
from samplerkit.check.probes.added import Added
from samplerkit.check.probes.banned import BANNED
from samplerkit.check.probes.breaks import BREAKS
from samplerkit.check.probes.budget import BUDGET
from samplerkit.check.probes.counts import COUNT_PENALTIES
from samplerkit.check.probes.cuts import CUTS, dynamic_temperature
from samplerkit.check.probes.dry import dry_history, dry_in_chat
from samplerkit.check.probes.guard import Guard
from samplerkit.check.probes.neighbours import neighbours, prompt_logprobs
from samplerkit.check.probes.routes import ROUTES
from samplerkit.check.probes.seed import seed
from samplerkit.check.probes.temperature import temperature
from samplerkit.check.report import Finding, Report, Undecided, Verdict
from samplerkit.check.server import Server, added_steps

Probe = Callable[[Bench], Finding]

# Later probes use the samplers that earlier ones found to work.
PROBES: dict[str, Probe] = {
    "temperature": temperature,
    **{cut.name: cut for cut in CUTS},
    "dynamic_temperature": dynamic_temperature,
    **{penalty.name: penalty for penalty in COUNT_PENALTIES},
    **{breaker.name: breaker for breaker in BREAKS},
    BANNED.name: BANNED,
    "loop_guard": Guard("loop_guard", [{"loop_guard": True, "loop_tokens": 16}]),
    BUDGET.name: BUDGET,
    **{step.name: Added(step.name, [dict(step.example)]) for step in added_steps()},
    "dry_history": dry_history,
    "dry_in_chat": dry_in_chat,
    "seed": seed,
    "neighbours": neighbours,
    "prompt_logprobs": prompt_logprobs,
}


def run_check(client: Client, model: str | None, on_probe: Callable[[str], None]) -> Report:
    """Raises CheckError if there is nothing to probe. A later one leaves a partial report."""
    server = Server(client, model)
    bench = Bench(server)
    report = Report(client.url, client.hide_key(server.model))

    def record(name: str, probe: Probe) -> None:
        finding = run_probe(bench, probe)
        evidence = client.hide_key(finding.evidence)
        remedy = cure(server.owner, name, finding.verdict)
        report.findings[name] = replace(finding, evidence=evidence, cure=remedy)

    try:
        for name, probe in PROBES.items():
            on_probe(name)
            record(name, probe)
        for route in ROUTES:
            if client.has(name := route.path):
                record(name, route)
    except CheckError as error:
        report.error = f"stopped at {name}: {error}"
    else:
        if not bench.effects:
            report.error = "no sampler could be seen to work"
    report.requests = client.requests
    return report


def run_probe(bench: Bench, probe: Probe) -> Finding:
    try:
        return probe(bench)
    except Undecided as lack:
        return Finding(Verdict.UNDECIDED, str(lack))
    except Refused as refusal:
        return Finding(Verdict.REFUSED, f"got {refusal}")
    except (Failed, Busy) as error:
        bench.server.require_answer()
        if isinstance(error, Failed) and always_fails(bench.server, error.body):
            return Finding(Verdict.WRONG, f"fails every time, with {error}")
        return Finding(Verdict.UNDECIDED, f"got {error}")


def always_fails(server: Server, body: Fields) -> bool:
    """With other seeds too, since a draw can be at fault; and while plain requests succeed."""
    for other_seed in range(101, 105):
        try:
            server.ask({**body, "seed": other_seed})
        except Failed:
            server.require_answer()
            continue
        except RequestError:
            pass
        return False
    return True
