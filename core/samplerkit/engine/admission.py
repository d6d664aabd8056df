"""Every decision about a request is made here, while the request can still be refused."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from samplerkit.config.bans import read_bans
from samplerkit.config.fields import Layer, default_values
from samplerkit.config.policy import BUDGETS, Choice, Policy, Profile
from samplerkit.config.reading import Reading, overlay, read_shared, settings_in
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.dialects import unused_fields
from samplerkit.engine.native import NEUTRAL, Split, split
from samplerkit.engine.plan import Plan
from samplerkit.engine.request import Request
from samplerkit.engine.rules import rule
from samplerkit.errors import SettingsError, SettingsWarning, shown
from samplerkit.settings import Settings, from_checked, given_values
from samplerkit.steps import Step, active_steps
from samplerkit.steps.builtin.loop_guard import STEP as GUARD

Fields = Settings | Mapping[str, Any]

_PLAIN = Request()
# These leave sampling to the engine, so that with them alone every token is the stock one.
_NO_SAMPLERS = frozenset([*GUARD.settings, *BUDGETS])


def admit(
    fields: Fields, defaults: Policy | Layer, capabilities: Capabilities, request: Request = _PLAIN
) -> Plan:
    """Raises `SettingsError`, naming the field, for whatever would not take effect exactly once.

    From weakest to strongest: the model's defaults, the policy's, its named preset, `fields`,
    `request.extra`, and what the policy forces.
    """
    raw = [part for part in (fields, request.extra) if not isinstance(part, Settings)]
    wanted = next((part["preset"] for part in reversed(raw) if part.get("preset")), None)
    policy = defaults if isinstance(defaults, Policy) else Policy(Profile(defaults))
    choice = _choose(policy, wanted, request)
    extra = _read(request.extra, capabilities)
    layers = [extra.layer, *(it.values for it in choice.defaults)]
    named = [*layers, *(it.force for it in choice.rules), *(it.limits for it in choice.rules)]
    samples = any(each.keys() - _NO_SAMPLERS for each in named) or _asks(fields, capabilities)
    sent = _read(fields, capabilities, with_own_fields=samples)

    model = read_shared({name: request.model_defaults.get(name) for name in NEUTRAL if samples})
    under = overlay(model.layer, *(profile.values for profile in choice.defaults))
    # What the request asks of the engine's own sampler replaces our default.
    under = {name: under[name] for name in under if name not in capabilities.own_samplers}
    ruling = rule(
        under, overlay(sent.layer, extra.layer, _sent_budgets(choice, request)), choice.rules
    )
    budgets = {name: ruling.values.pop(name) for name in BUDGETS if name in ruling.values}
    if request.most_tokens and "max_tokens" in budgets:
        budgets["max_tokens"] = min(budgets["max_tokens"], request.most_tokens)
    unguarded = bool(capabilities.no_guard and ruling.values.get("loop_guard"))
    if unguarded and (sent.layer | extra.layer).get("loop_guard"):
        raise SettingsError(f"loop_guard cannot be used with {capabilities.no_guard}")
    unreadable = capabilities.tokenizer is None and bool(ruling.values.pop("banned_strings", ()))
    settings = from_checked(ruling.values | ({"loop_guard": False} if unguarded else {}))
    chain, engine = _divide(settings, samples, capabilities, request)
    bans, lifted = _bans(choice, raw, capabilities, request)

    ignored = [
        # What stands in brackets is the client's text, which belongs in no header or log.
        *(name.partition(" (")[0] for name in (*sent.lacking, *extra.lacking)),
        *unused_fields(raw),
        *lifted,
        *["loop_guard"] * unguarded,
        *["banned_strings"] * unreadable,
    ]
    if wanted is not None and (choice.preset or "").lower() != str(wanted).lower():
        ignored.append("preset")
    plan = Plan(
        settings=settings,
        engine=engine,
        chain=chain,
        bans=bans,
        budgets={name: it for name, it in budgets.items() if it != request.budgets.get(name)},
        ceilings=ruling.ceilings,
        preset=choice.preset,
        forced=ruling.forced,
        ignored=tuple(ignored),
        capabilities=capabilities,
    )
    if unknown := {*plan.budgets, *plan.ceilings}.difference(capabilities.budgets):
        raise SettingsError(f"{min(unknown)} cannot be used with this engine as it is set up")
    if settings.loop_guard:
        GUARD.check(settings, has_tokenizer=capabilities.tokenizer is not None)
        plan.guard_table()  # Refuses half a pair of markers before a stream has begun.
    for note in plan.warnings:
        warnings.warn(note, SettingsWarning, stacklevel=2)
    return plan


def _choose(policy: Policy, wanted: object, request: Request) -> Choice:
    """The guard does no harm to a reply that has to copy, so it goes further than the rest."""
    if request.beams:
        return Choice()
    guard = Profile(_guards(policy.top.values), _guards(policy.top.force))
    choice = Choice(rules=(guard,))
    if request.takes_defaults:
        choice = policy.choose(request.model, wanted, request.must_copy)
    defaults = (guard, *choice.defaults)
    if request.ignores_eos and any("loop_guard" in profile.values for profile in defaults):
        defaults += (Profile({"loop_guard": False}),)
    return replace(choice, defaults=defaults)


def _sent_budgets(choice: Choice, request: Request) -> Layer:
    """Those that the policy has a say in. The others are the engine's to check."""
    profiles = (*choice.defaults, *choice.rules)
    ruled = {name for it in profiles for name in (*it.values, *it.force, *it.limits)}
    budgets = {name: value for name, value in request.budgets.items() if name in ruled}
    for name, value in budgets.items():
        if type(value) is not int or abs(value) >= 2**63:
            raise SettingsError(f"{name} should be a whole number; got {shown(value)}")
    return budgets


def _guards(layer: Layer) -> Layer:
    return {name: value for name, value in layer.items() if name in GUARD.settings}


def _asks(fields: Fields, engine: Capabilities) -> bool:
    """Whether the fields ask for a sampler that is not the engine's to handle."""
    if isinstance(fields, Settings):
        return bool(fields.model_fields_set - _NO_SAMPLERS)
    sent = settings_in({name: value for name, value in fields.items() if value is not None})
    ours = sent.keys() - engine.own_fields - set(engine.own_samplers)
    return any(name.strip().lower() not in _NO_SAMPLERS for name in ours)


def _read(fields: Fields, engine: Capabilities, with_own_fields: bool = True) -> Reading:
    if isinstance(fields, Settings):
        return Reading(given_values(fields))
    skipped = {*engine.own_samplers, *(() if with_own_fields else engine.own_fields)}
    return read_shared({name: value for name, value in fields.items() if name not in skipped})


def _divide(settings: Settings, samples: bool, engine: Capabilities, request: Request) -> Split:
    """What is left for a chain, and what the engine gets."""
    if (settings.seed or 0) > engine.largest_seed:
        raise SettingsError(f"seed should be at most {engine.largest_seed}")
    given = given_values(settings)
    guard, chain, theirs = _guards(given), None, dict[str, Any]()
    if samples:
        samplers = from_checked({name: given[name] for name in given.keys() - guard.keys()})
        chain, theirs = _split(samplers, engine, request)
        theirs = theirs | {"seed": settings.seed}
    if settings.loop_guard and not engine.runs_guard:
        if request.ignores_eos and settings.loop_guard is True:
            raise SettingsError("loop_guard cannot end a request that ignores its end token")
        chain = from_checked(guard | ({} if chain is None else given_values(chain)))
    if chain is not None:
        _refuse_what_cannot_run(chain, engine)
    return Split(chain, theirs)


def _split(settings: Settings, engine: Capabilities, request: Request) -> Split:
    alone = split(settings, engine.native_alone or engine.native)
    if alone.chain is None or not (engine.native_alone or request.has_embeddings):
        return alone
    native = engine.native
    if request.has_embeddings:
        # An engine's penalties would take each embedding for token 0.
        before, after = (
            tuple(name for name in names if name != "penalties")
            for names in (native.before, native.after)
        )
        native = replace(native, before=before, after=after)
    return split(settings, native)


def _refuse_what_cannot_run(chain: Settings, engine: Capabilities) -> None:
    steps = active_steps(chain)
    if engine.no_chain:
        names = ", ".join(name for step in steps for name in _switched(step, chain))
        raise SettingsError(f"{names} cannot be used with {engine.no_chain}")
    for step in steps:
        if step.stateful and engine.no_state:
            name = step.fields[0]
            raise SettingsError(f"{name} keeps state, which {engine.no_state} does not allow")
        if step.may_mask and engine.no_masks:
            raise SettingsError(f"{engine.no_masks} cannot be used with {step.name}")
        step.check(chain, has_tokenizer=engine.tokenizer is not None)
        if not step.is_builtin:
            from samplerkit.runtime.trial import try_step

            try_step(step, chain, engine.tokenizer, engine.vocab_size)


def _switched(step: Step, settings: Settings) -> list[str]:
    return [name for name in step.switches if getattr(settings, name) != default_values()[name]]


def _bans(
    choice: Choice, sent: list[Mapping[str, Any]], engine: Capabilities, request: Request
) -> tuple[tuple[int, ...], list[str]]:
    """The tokens to ban, and the fields of the policy's bans that cannot hold for this request."""
    own = overlay(*map(read_bans, sent))
    wanted = overlay(*(dict(profile.bans) for profile in choice.defaults), own)
    tokens: list[int] = []
    lifted = []
    for name in filter(wanted.get, wanted):
        ids = [engine.eos_id] if name == "ban_eos_token" else wanted[name]
        # Once a grammar is complete, the end token is the only one that it allows.
        empties = request.has_grammar and engine.eos_id in ids
        if not engine.most_bans or empties:
            if name in own:
                what = "a schema or grammar, if it bans the end token" if empties else "this engine"
                raise SettingsError(f"{name} cannot be used with {what}")
            lifted.append(name)
            continue
        tokens += [token for token in ids if token is not None]
    for token in tokens:
        if engine.vocab_size is not None and not 0 <= token < engine.vocab_size:
            raise SettingsError(f"custom_token_bans has {shown(token)}, which is no token")
    biased = [str(token) for part in sent if tokens for token in part.get("logit_bias") or ()]
    if len({*map(str, tokens), *biased}) > engine.most_bans:
        raise SettingsError(f"custom_token_bans and logit_bias have over {engine.most_bans} tokens")
    return tuple(tokens), lifted
