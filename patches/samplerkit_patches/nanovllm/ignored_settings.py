"""`prepare_sample` sends top-p and the penalty only if some request has them at 1."""

from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.nanovllm import RUNNER, SAMPLE_PARAMETERS
from samplerkit_patches.nanovllm.inference_tensor import writable_logits
from samplerkit_patches.structure import expect_parameters, expect_source, source_of

INVERTED = ("seq.top_p == 1.0", "seq.repetition_penalty == 1.0")


def send_what_is_set(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    temperatures, cfg_scales, top_ks, _, _ = wrapped(*args, **kwargs)
    # With CFG the unconditional sequences come last, and have no row here.
    seqs = (args[0] if args else kwargs["seqs"])[: len(temperatures)]

    def column(name: str) -> Any:
        values = [getattr(seq, name) or 1.0 for seq in seqs]
        return temperatures.new_tensor(values) if set(values) != {1.0} else None

    return temperatures, cfg_scales, top_ks, column("top_p"), column("repetition_penalty")


def plan(module: ModuleType) -> list[Wrap]:
    runner = module.ModelRunner
    if not any(test in source_of(runner.prepare_sample) for test in INVERTED):
        raise AlreadyFixed("this copy has no inverted test in prepare_sample")
    expect_parameters(runner.prepare_sample, "self", "seqs")
    expect_source(runner.prepare_sample, SAMPLE_PARAMETERS)
    return [
        Wrap(runner, "prepare_sample", send_what_is_set),
        # A penalty that is no longer ignored would otherwise meet the crash that this fault hides.
        Wrap(runner, "run_model", writable_logits),
    ]


PATCH = Patch(
    name="nanovllm.ignored-settings",
    engine="nanovllm",
    symptom="repetition_penalty and top_p do nothing unless another request in the batch has 1.",
    changes_output=True,
    modules=(RUNNER,),
    plan=plan,
)
