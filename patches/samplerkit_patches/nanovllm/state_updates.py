"""`run` reports the sampled token to the first sequence's processor only."""

from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.nanovllm import RUNNER
from samplerkit_patches.structure import expect, expect_parameters

HOOK = "logits_processor_update_state"


def update_the_others(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    tokens = wrapped(*args, **kwargs)
    if tokens:
        seqs = args[0] if args else kwargs["seqs"]
        # ACE-Step shares one processor across a batch. It counts steps, so call it only once.
        called = [None, seqs[0].logits_processor_update_state]
        for seq, token in zip(seqs, tokens, strict=False):  # CFG has one token per pair.
            if seq.logits_processor_update_state not in called:
                called.append(seq.logits_processor_update_state)
                seq.logits_processor_update_state(token)
    return tokens


def notified_rows(module: ModuleType, cfg: bool) -> list[int] | None:
    """Which of two requests' hooks one step calls. None if this copy has no such hook."""
    from samplerkit_patches.nanovllm._probe import run_step

    rows: list[int] = []
    step = run_step(
        module, ({HOOK: lambda _: rows.append(0)}, {HOOK: lambda _: rows.append(1)}), cfg
    )
    return sorted(rows) if HOOK in step.fields_read else None


def plan(module: ModuleType) -> list[Wrap]:
    plain, with_cfg = notified_rows(module, cfg=False), notified_rows(module, cfg=True)
    if plain == with_cfg and plain in (None, [0, 1]):
        raise AlreadyFixed(f"this copy calls {HOOK} for every request, or has no such hook")
    # On any other copy, the patch would call some hooks twice or miss some.
    expect(
        plain == with_cfg == [0],
        f"of two requests, ModelRunner.run notifies {plain}, and with CFG {with_cfg}",
    )
    expect_parameters(module.ModelRunner.run, "self", "seqs")
    return [Wrap(module.ModelRunner, "run", update_the_others)]


PATCH = Patch(
    name="nanovllm.state-updates",
    engine="nanovllm",
    symptom="logits_processor_update_state is called for the first request of a batch only.",
    changes_output=True,
    modules=(RUNNER,),
    plan=plan,
)
