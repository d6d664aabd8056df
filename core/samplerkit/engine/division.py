"""Which of a request's settings go to a chain, and whether that chain can run."""

from dataclasses import replace
from typing import Any

from samplerkit.config.fields import default_values
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.native import Native, Split, split
from samplerkit.engine.request import Request
from samplerkit.errors import SettingsError
from samplerkit.reply import settings as reply
from samplerkit.reply.markers import Markers
from samplerkit.settings import Settings, from_checked, given_values
from samplerkit.steps import active_steps
from samplerkit.steps.base import Feature
from samplerkit.steps.builtin.temperature import is_greedy


def divide(
    settings: Settings, samples: bool, markers: Markers, engine: Capabilities, request: Request
) -> Split:
    """`samples` is False where the engine's own samplers are to stay as they are."""
    if (settings.seed or 0) > engine.largest_seed:
        raise SettingsError(f"seed should be at most {engine.largest_seed}")
    given = given_values(settings)
    chain, theirs = None, dict[str, Any]()
    if samples:
        samplers = {name: given[name] for name in given.keys() - reply.SETTINGS.keys()}
        # An engine's penalties would take each embedding for token 0, and would not spare a marker.
        takes_penalties = request.has_embeddings or markers != Markers()
        chain, theirs = _split(from_checked(samplers), engine, takes_penalties)
        theirs = theirs | {"seed": settings.seed}

    features = [reply.ENSURE_ANSWER] if engine.runs_guard else reply.FEATURES
    active = [feature for feature in features if feature.is_active(settings)]
    if request.ignores_eos and reply.GUARD in active and settings.loop_guard is True:
        raise SettingsError("loop_guard cannot end a request that ignores its end token")
    if chain is None and not active:
        return Split(None, theirs)
    names = {*reply.MARKERS, *(name for feature in active for name in feature.settings)}
    own = {name: given[name] for name in names & given.keys()}
    chain = from_checked(own | ({} if chain is None else given_values(chain)))
    _refuse_what_cannot_run(chain, engine)
    return Split(chain, theirs)


def plugin_draws(settings: Settings, engine: Capabilities) -> bool:
    """Such a draw comes before the engine's own steps, so it leaves them nothing to do."""
    if engine.keeps_seeds or engine.no_chain or settings.seed is None:
        return False
    return not all(map(is_greedy, settings.by_part()))


def _split(settings: Settings, engine: Capabilities, takes_penalties: bool) -> Split:
    if plugin_draws(settings, engine):
        return split(settings, Native())
    alone = split(settings, engine.native_alone or engine.native)
    if alone.chain is None or not (engine.native_alone or takes_penalties):
        return alone
    native = engine.native
    if takes_penalties:
        before, after = (
            tuple(name for name in names if name != "penalties")
            for names in (native.before, native.after)
        )
        native = replace(native, before=before, after=after)
    return split(settings, native)


def _refuse_what_cannot_run(chain: Settings, engine: Capabilities) -> None:
    if engine.no_chain:
        raise SettingsError(
            f"{', '.join(_switches_of(chain))} cannot be used with {engine.no_chain}"
        )
    for settings in chain.by_part():
        for step in active_steps(settings):
            if step.stateful and engine.no_state:
                name = step.fields[0]
                raise SettingsError(f"{name} keeps state, which {engine.no_state} does not allow")
            if step.may_mask and engine.no_masks:
                raise SettingsError(f"{engine.no_masks} cannot be used with {step.name}")
            step.check(settings, has_tokenizer=engine.tokenizer is not None)
            if not step.is_builtin:
                from samplerkit.runtime.trial import try_step

                try_step(step, settings, engine.tokenizer, engine.vocab_size)
    if engine.no_masks and (features := reply.active_features(chain)):
        raise SettingsError(f"{engine.no_masks} cannot be used with {features[0].name}")


def _switches_of(chain: Settings) -> list[str]:
    active: list[Feature] = [*reply.active_features(chain), *active_steps(chain)]
    names = [*(name for it in active for name in it.switches), *chain.part_names()]
    return [name for name in names if getattr(chain, name) != default_values()[name]]
