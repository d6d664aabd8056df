"""What a policy asks of an engine, for one that has to refuse at start what it cannot keep."""

from samplerkit.config.policy import Policy
from samplerkit.reply import settings as reply


def needs_watchers(policy: Policy) -> bool:
    profiles = (policy.top, policy.for_tools, *policy.presets.values())
    names = {name for it in profiles for name in (*it.values, *it.force, *it.limits)}
    watchers = {*reply.GUARD.switches, *reply.THINKING_BUDGET.switches}
    return bool(names & watchers or policy.thinking_budgets)


def beyond_the_guard(policy: Policy) -> list[str]:
    """Its keys, but for a default or forced loop guard. Only that holds on every route."""
    top, guards = policy.top, {*reply.GUARD.settings, *reply.MARKERS, "parts_optional"}
    parts = {
        "force": top.force.keys() - guards,
        "limits": top.limits,
        "for_tools": policy.for_tools != type(top)(),
        "presets": policy.presets,
        "thinking_budgets": policy.thinking_budgets,
    }
    defaults = [name for name in (*top.values, *top.bans) if name not in guards]
    return defaults + [name for name, given in parts.items() if given]
