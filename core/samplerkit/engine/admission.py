"""Every decision about a request is made here, while the request can still be refused."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from samplerkit.config.fields import Layer, default_values
from samplerkit.config.reading import Reading, is_setting, merge, read_shared
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.http import token_bans
from samplerkit.engine.native import NEUTRAL, Split, split
from samplerkit.engine.plan import Plan
from samplerkit.engine.request import Request
from samplerkit.errors import SettingsError, SettingsWarning
from samplerkit.settings import Settings, from_checked, given_values
from samplerkit.steps import Step, active_steps
from samplerkit.steps.builtin.loop_guard import STEP as GUARD

_PLAIN = Request()


def admit(
    fields: Settings | Mapping[str, Any],
    defaults: Layer,
    capabilities: Capabilities,
    request: Request = _PLAIN,
) -> Plan:
    """Raises `SettingsError`, naming the field, for whatever would not take effect exactly once.

    From weakest to strongest: the model's defaults, the server's, `fields`, and `request.extra`.
    """
    guard_defaults, defaults = _defaults_for(request, defaults)
    extra = _read(request.extra, capabilities)
    # The guard alone leaves sampling to the engine, so that every other reply is the stock one.
    samples = bool(defaults or _apart(extra.layer)[1]) or _asks_for_a_sampler(fields, capabilities)
    sent = _read(fields, capabilities, with_own_fields=samples)
    notes = (*sent.warnings, *extra.warnings)
    for note in notes:
        warnings.warn(note, SettingsWarning, stacklevel=2)
    bans = () if isinstance(fields, Settings) else token_bans(fields, capabilities)

    model = {name: request.model_defaults.get(name) for name in NEUTRAL if samples}
    layers = (read_shared(model).layer, guard_defaults, defaults, sent.layer, extra.layer)
    settings = from_checked(merge(*layers))
    if (settings.seed or 0) > capabilities.largest_seed:
        raise SettingsError(f"seed should be at most {capabilities.largest_seed}")
    guard, samplers = _apart(given_values(settings))
    chain, engine = None, dict[str, Any]()
    if samples:
        chain, engine = _split(from_checked(samplers), capabilities, request)
        engine = engine | {"seed": settings.seed}
    if settings.loop_guard and not capabilities.runs_guard:
        if request.ignores_eos and settings.loop_guard is True:
            raise SettingsError("loop_guard cannot end a request that ignores its end token")
        chain = from_checked(guard | ({} if chain is None else given_values(chain)))
    if chain is not None:
        _refuse_what_cannot_run(chain, capabilities)
    plan = Plan(settings, engine, chain, bans, notes, capabilities)
    if settings.loop_guard:
        GUARD.check(settings, has_tokenizer=capabilities.tokenizer is not None)
        plan.guard_table()  # Refuses half a pair of markers before a stream has begun.
    return plan


def _defaults_for(request: Request, defaults: Layer) -> tuple[Layer, Layer]:
    """The guard's and the samplers'. The guard does no harm to a reply that has to copy."""
    guard, samplers = _apart({} if request.beams else defaults)
    if request.ignores_eos:
        guard.pop("loop_guard", None)
    return guard, samplers if request.takes_defaults and not request.must_copy else {}


def _apart(layer: Layer) -> tuple[Layer, Layer]:
    """The guard's settings, and the others."""
    guard = {name: value for name, value in layer.items() if name in GUARD.settings}
    return guard, {name: value for name, value in layer.items() if name not in guard}


def _asks_for_a_sampler(fields: Settings | Mapping[str, Any], engine: Capabilities) -> bool:
    if isinstance(fields, Settings):
        return bool(fields.model_fields_set - GUARD.settings.keys())
    sent = (name for name, value in fields.items() if value is not None)
    ours = (name for name in sent if name not in engine.own_fields and is_setting(name))
    return any(name.strip().lower() not in GUARD.settings for name in ours)


def _read(
    fields: Settings | Mapping[str, Any], engine: Capabilities, with_own_fields: bool = True
) -> Reading:
    if isinstance(fields, Settings):
        return Reading(given_values(fields))
    skipped = {*engine.own_samplers, *(() if with_own_fields else engine.own_fields)}
    return read_shared({name: value for name, value in fields.items() if name not in skipped})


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

            try_step(step, chain)


def _switched(step: Step, settings: Settings) -> list[str]:
    return [name for name in step.switches if getattr(settings, name) != default_values()[name]]
