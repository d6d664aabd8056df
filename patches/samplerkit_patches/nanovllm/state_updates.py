"""`run` reports the sampled token to the first sequence's processor only."""

from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.nanovllm import RUNNER
from samplerkit_patches.structure import expect, expect_parameters, source_of

CALL = ".logits_processor_update_state("


def update_the_others(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    tokens = wrapped(*args, **kwargs)
    if tokens:
        seqs = args[0] if args else kwargs["seqs"]
        # ACE-Step gives a whole batch one processor that counts steps: it must hear each once.
        called = [None, seqs[0].logits_processor_update_state]
        for seq, token in zip(seqs, tokens, strict=False):  # CFG has one token per pair.
            if seq.logits_processor_update_state not in called:
                called.append(seq.logits_processor_update_state)
                seq.logits_processor_update_state(token)
    return tokens


def plan(module: ModuleType) -> list[Wrap]:
    source = source_of(module.ModelRunner.run)
    first_only = source.count(f"seqs[0]{CALL}")
    if not first_only:
        raise AlreadyFixed("this copy does not single out the first sequence")
    expect(first_only == source.count(CALL), "ModelRunner.run updates processors in two ways")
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
