"""Where each of the engine's generators starts a request, the request gets its chain."""

import inspect
import threading
from collections.abc import Mapping
from typing import Any

from exllamav2 import generator as engine

from samplerkit import Settings
from samplerkit.engine.worker import warm_up
from samplerkit_exllamav2 import sampling
from samplerkit_exllamav2.generation import GENERATION, Reply, with_chain
from samplerkit_exllamav2.rewinding import can_rewind
from samplerkit_patches import Wrap, expect_parameters

ATTACHED = "_samplerkit_settings"
OWN_SETTINGS = "_samplerkit_own_settings"

_lock = threading.Lock()
_installed: list[Wrap] = []


def attach(target: Any, settings: Settings | Mapping[str, Any]) -> None:
    if isinstance(target, engine.ExLlamaV2DynamicJobAsync):
        target = target.job
    elif isinstance(target, engine.ExLlamaV2DynamicGeneratorAsync):
        target = target.generator
    is_job = isinstance(target, engine.ExLlamaV2DynamicJob)
    generators = (engine.ExLlamaV2DynamicGenerator, engine.ExLlamaV2BaseGenerator)
    if not is_job and not isinstance(target, generators):
        raise TypeError(f"attach takes an ExLlamaV2 job or generator; got {type(target).__name__}")
    parsed = Settings.parse(settings)
    ours = parsed if parsed.model_fields_set else None
    _install()
    if is_job and target.generator is not None:  # An async job is queued as it is made.
        _admit_job(target, target.generator, ours)
    setattr(target, ATTACHED, ours)


def looped(target: Any) -> bool:
    target = getattr(target, "job", target)
    if isinstance(target, engine.ExLlamaV2DynamicJob):
        owner, histories = target.gen_settings, target.sequences[0].sequence_ids.torch()
    else:
        owner, histories = target, target.sequence_ids
    chains = getattr(owner, GENERATION).chains if hasattr(owner, GENERATION) else []
    return any(chain.looped(ids) for chain, ids in zip(chains, histories, strict=False))


def _install() -> None:
    with _lock:
        if _installed:
            return
        job = engine.ExLlamaV2DynamicJob
        expect_parameters(job.prepare_for_queue, "self", "generator", "serial_number")
        wraps = [
            *sampling.plan(),
            Wrap(job, "prepare_for_queue", _queue_job),
            Wrap(job, "receive_sample", _receive),
            Wrap(engine.ExLlamaV2StreamingGenerator, "begin_stream_ex", _begin),
            Wrap(engine.ExLlamaV2BaseGenerator, "generate_simple", _begin),
        ]
        warm_up()
        for wrap in wraps:
            wrap.do()
        _installed.extend(wraps)


def _queue_job(wrapped: Any, job: Any, args: Any, kwargs: Any) -> Any:
    generator = args[0] if args else kwargs["generator"]
    if ours := getattr(job, ATTACHED, getattr(generator, ATTACHED, None)):
        _admit_job(job, generator, ours)
    return wrapped(*args, **kwargs)


def _admit_job(job: Any, generator: Any, ours: Settings | None) -> None:
    own = vars(job).setdefault(OWN_SETTINGS, job.gen_settings)
    if not ours:
        job.gen_settings = own
        return
    reply = Reply(
        job.stop_tokens,
        # The engine ends a job as soon as it has no room left for a whole draft.
        job.max_new_tokens - generator.num_draft_tokens,
        bool(job.stop_strings),
        bool(job.filters),
        job.sequences[0].input_ids.torch()[0].tolist(),
        can_rewind(job, generator),
    )
    job.gen_settings = with_chain(own, ours, generator.tokenizer, reply)


def _receive(wrapped: Any, job: Any, args: Any, kwargs: Any) -> Any:
    generation = getattr(job.gen_settings, GENERATION, None)
    if generation is None or generation.rewinding is None or not generation.chains:
        return wrapped(*args, **kwargs)
    return generation.rewinding.receive(job, generation.chains[0], wrapped, *args)


def _begin(wrapped: Any, generator: Any, args: Any, kwargs: Any) -> Any:
    """For the two older generators, which serve one call at a time."""
    ours = getattr(generator, ATTACHED, None)
    if not ours:
        return wrapped(*args, **kwargs)
    call = inspect.signature(wrapped).bind(*args, **kwargs)
    stops = getattr(generator, "stop_tokens", None)
    if stops is None:
        stop = call.arguments.get("stop_token", -1)
        stops = [generator.tokenizer.eos_token_id if stop == -1 else stop]
    reply = Reply(
        [token for token in stops if token is not None],
        call.arguments.get("num_tokens"),
        bool(getattr(generator, "stop_strings", None)),
        bool(call.arguments.get("filters")),
    )
    own = call.arguments["gen_settings"]
    latest = call.arguments["gen_settings"] = with_chain(own, ours, generator.tokenizer, reply)
    setattr(generator, GENERATION, getattr(latest, GENERATION))
    return wrapped(*call.args, **call.kwargs)
