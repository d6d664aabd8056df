"""Every decision about a request is made here, while the request can still be refused."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from samplerkit.config.fields import Layer
from samplerkit.config.layers import overlay
from samplerkit.config.policy import Choice, Policy, Profile
from samplerkit.config.reading import Reading, read_shared, settings_asked
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.dialects import unused_fields
from samplerkit.engine.division import divide
from samplerkit.engine.fitting import THINKING_BUDGET, fit
from samplerkit.engine.native import NEUTRAL
from samplerkit.engine.plan import Plan
from samplerkit.engine.request import Request
from samplerkit.engine.rules import rule
from samplerkit.engine.token_bans import token_bans
from samplerkit.errors import SettingsError, shown
from samplerkit.reply import settings as reply
from samplerkit.settings import Settings, from_checked, given_values

Fields = Settings | Mapping[str, Any]

_PLAIN = Request()
# These leave sampling to the engine, so that with them alone it draws as it always does.
_NO_SAMPLERS = frozenset([*reply.SETTINGS, "max_tokens"])
_OF_THE_GUARD = frozenset([*reply.GUARD.settings, *reply.MARKERS])


def admit(
    fields: Fields, defaults: Policy | Layer, capabilities: Capabilities, request: Request = _PLAIN
) -> Plan:
    """Raises `SettingsError`, naming the field, for whatever would not take effect exactly once.

    From weakest to strongest: the model's defaults, the policy's, its named preset, `fields`,
    `request.extra`, and what the policy forces.
    """
    bodies = [part for part in (fields, request.extra) if not isinstance(part, Settings)]
    wanted = next((part["preset"] for part in reversed(bodies) if part.get("preset")), None)
    policy = defaults if isinstance(defaults, Policy) else Policy(Profile(defaults))
    choice = _choose(policy, wanted, request)
    extra = _read(request.extra, capabilities.own_samplers)

    ours = {*extra.layer, *_names_in(choice), *_not_the_engines(fields, capabilities)}
    samples = not ours <= _NO_SAMPLERS
    own = _read(fields, _left_to_the_engine(capabilities, bool(ours - {"max_tokens"}), samples))
    sent = own.under(_sent_budgets(request, ours)).under(extra)
    model = read_shared({name: request.model_defaults.get(name) for name in NEUTRAL if samples})
    under = overlay(model.layer, *(profile.values for profile in choice.defaults))
    # What the request asks of the engine's own sampler replaces our default.
    under = {name: under[name] for name in under if name not in capabilities.own_samplers}
    ruling = rule(under, sent, choice.rules)

    values, ceilings, budgets = ruling.values, ruling.ceilings, dict[str, int | None]()
    if THINKING_BUDGET in ceilings:
        values[THINKING_BUDGET] = ceilings.pop(THINKING_BUDGET)
    if "max_tokens" in values:
        most = values.pop("max_tokens")
        budgets["max_tokens"] = min(most, request.most_tokens or most)
    fitted = fit(from_checked(values), sent.layer, capabilities, request)
    if values.get(THINKING_BUDGET) is not None:
        budgets[THINKING_BUDGET] = fitted.engines_budget
    chain, engine = divide(fitted.settings, samples, fitted.markers, capabilities, request)
    bans, lifted = token_bans(choice, bodies, capabilities, request)

    ignored = [
        *sent.ignored,
        *unused_fields(bodies),
        *lifted,
        *fitted.ignored,
    ]
    if wanted is not None and (choice.preset or "").lower() != str(wanted).lower():
        ignored.append("preset")
    plan = Plan(
        settings=fitted.settings,
        engine=engine,
        chain=chain,
        bans=bans,
        budgets={name: it for name, it in budgets.items() if it != request.budgets.get(name)},
        ceilings=ceilings,
        preset=choice.preset,
        forced=ruling.forced,
        ignored=tuple(ignored),
        idle=fitted.idle,
        markers=fitted.markers,
        has_grammar=request.has_grammar,
        capabilities=capabilities,
    )
    if "max_tokens" in plan.budgets | ceilings and "max_tokens" not in capabilities.budgets:
        raise SettingsError("max_tokens cannot be used with this engine as it is set up")
    plan.check_closings()
    plan.warn()
    return plan


def _choose(policy: Policy, wanted: object, request: Request) -> Choice:
    """The guard does no harm to a reply that has to copy, so it goes further than the rest."""
    if request.beams:
        return Choice()
    guard = Profile(_of_the_guard(policy.top.values), _of_the_guard(policy.top.force))
    choice = Choice(rules=(guard,))
    if request.takes_defaults:
        model = request.model if request.model in policy.presets else request.served_name
        choice = policy.choose(model, wanted, request.must_copy)
    defaults = (guard, *choice.defaults)
    budget = policy.thinking_budgets.get(request.effort or "")
    if request.takes_defaults and budget is not None:
        defaults += (Profile({THINKING_BUDGET: budget}),)
    if request.ignores_eos and any("loop_guard" in profile.values for profile in defaults):
        defaults += (Profile({"loop_guard": False}),)
    return replace(choice, defaults=defaults)


def _of_the_guard(layer: Layer) -> Layer:
    return {name: value for name, value in layer.items() if name in _OF_THE_GUARD}


def _names_in(choice: Choice) -> set[str]:
    names = {name for profile in choice.defaults for name in profile.values}
    return names.union(*(profile.force.keys() | profile.limits.keys() for profile in choice.rules))


def _not_the_engines(fields: Fields, engine: Capabilities) -> set[str]:
    """The settings among the fields that the engine would not handle by itself."""
    if isinstance(fields, Settings):
        return fields.model_fields_set
    return settings_asked(fields, {*engine.own_fields, *engine.own_samplers, *engine.budgets})


def _left_to_the_engine(engine: Capabilities, applies: bool, samples: bool) -> set[str]:
    """Its own fields are ours beside a sampler of ours, and its budget beside any setting."""
    theirs = {*engine.own_samplers, *(() if samples else (*engine.own_fields, *engine.budgets))}
    return theirs - {THINKING_BUDGET} if applies else theirs


def _read(fields: Fields, skipped: Any) -> Reading:
    if isinstance(fields, Settings):
        return Reading(given_values(fields))
    return read_shared(fields, skipped)


def _sent_budgets(request: Request, ours: set[str]) -> Reading:
    """Those that we have a say in. The others are the engine's to check."""
    budgets: Layer = {}
    for name, value in request.budgets.items():
        if name in ours or (name == THINKING_BUDGET and ours - {"max_tokens"}):
            if type(value) is not int or abs(value) >= 2**63:
                raise SettingsError(f"{name} should be a whole number; got {shown(value)}")
            budget = {name: value}
            budgets |= read_shared(budget).layer if name == THINKING_BUDGET else budget
    return Reading(budgets)
