"""How people see what applied: a line for the policy, a reply header, and counters."""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import quote

from samplerkit.config.policy import Policy, Profile
from samplerkit.engine.plan import Plan
from samplerkit.engine.request import Request
from samplerkit.errors import shown
from samplerkit.reply.settings import active_features
from samplerkit.steps import active_steps

HEADER = b"x-samplerkit"

_Send = Callable[[dict[str, Any]], Awaitable[None]]


@dataclass
class Exchange:
    """One HTTP request and its reply. Its handler may run in another task, so this is shared."""

    # As the client sent it, for a route whose request class drops our fields.
    body: dict[str, Any] = field(default_factory=dict)
    plan: Plan | None = None
    # For an engine that makes a request's parameters far from its handler: the route's name, and
    # what admission has found for each set of parameters in the body.
    route: str | None = None
    admitted: list[tuple[Plan, Request]] = field(default_factory=list)


exchange: ContextVar[Exchange | None] = ContextVar("samplerkit_exchange", default=None)


class ReplyHeader:
    """ASGI middleware that adds the header for the plan which has been passed to `report`."""

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: dict[str, Any], receive: Any, send: _Send) -> None:
        current = Exchange()

        async def with_header(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start" and current.plan is not None:
                message["headers"] = [*message.get("headers", ()), (HEADER, header(current.plan))]
            await send(message)

        token = exchange.set(current)
        try:
            await self.app(scope, receive, with_header)
        finally:
            exchange.reset(token)


def report(plan: Plan) -> None:
    """Count the request and give its reply the header, once however many prompts it has."""
    if (current := exchange.get()) is None or current.plan is not None:
        return
    current.plan, (requests, steps) = plan, _counters()
    requests.labels(plan.preset or "").inc()
    for name in step_names(plan):
        steps.labels(plan.preset or "", name).inc()


def step_names(plan: Plan) -> list[str]:
    """What acts on the reply as a whole, then the answer's steps, then those of other parts."""
    steps = (step for part in plan.settings.by_part() for step in active_steps(part))
    active = [*active_features(plan.settings), *steps]
    return [*dict.fromkeys(it.name for it in active), *plan.settings.part_names()]


def header(plan: Plan) -> bytes:
    """Every name in it is ours or the operator's, never a client's."""
    watching = ["loop_guard"] if plan.settings.loop_guard == "watch" else []
    bans = ["rewind" if plan.rewinds else "mask"] if plan.settings.banned_strings else []
    parts: dict[str, Iterable[str]] = {
        "preset": filter(None, [plan.preset]),
        "steps": [name for name in step_names(plan) if name not in watching],
        "watching": watching,
        "bans": bans,
        "forced": plan.forced,
        "idle": plan.idle,
        "ignored": plan.ignored,
    }
    lists = {key: ",".join(quote(name, safe="/") for name in names) for key, names in parts.items()}
    return "; ".join(f"{key}={it}" for key, it in lists.items() if it or key == "steps").encode()


def describe(policy: Policy) -> str:
    def listed(profile: Profile) -> str:
        values = [
            f"{name}={shown(value)}"
            for name, value in (profile.values | dict(profile.bans)).items()
        ]
        forced = [f"forces {name}={shown(value)}" for name, value in profile.force.items()]
        limits = [f"{low:g}<={name}<={high:g}" for name, (low, high) in profile.limits.items()]
        return " ".join(values + forced + limits) or "none"

    parts = [f"defaults: {listed(policy.top)}", f"for tools: {listed(policy.for_tools)}"]
    return "; ".join([*parts, f"presets: {', '.join(map(repr, policy.presets)) or 'none'}"])


@cache
def _counters() -> tuple[Any, Any]:
    """Every engine that has a server brings this library, and serves its default registry."""
    from prometheus_client import Counter

    return (
        Counter("samplerkit_requests", "Requests admitted, by preset.", ["preset"]),
        Counter("samplerkit_steps", "Requests that ran a step, by preset.", ["preset", "step"]),
    )
