"""`prepare_sample` sends top-p and the penalty only if some request has them at 1."""

from types import ModuleType
from typing import Any

from samplerkit_patches import AlreadyFixed, Patch, Wrap
from samplerkit_patches.nanovllm import RUNNER, SAMPLE_PARAMETERS
from samplerkit_patches.nanovllm.inference_tensor import writable_logits
from samplerkit_patches.structure import expect_parameters, expect_source

LONE_REQUEST = {"top_p": 0.5, "repetition_penalty": 1.5}


def send_what_is_set(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    temperatures, cfg_scales, top_ks, _, _ = wrapped(*args, **kwargs)
    # With CFG the unconditional sequences come last, and have no row here.
    seqs = (args[0] if args else kwargs["seqs"])[: len(temperatures)]

    def column(name: str) -> Any:
        values = [getattr(seq, name) or 1.0 for seq in seqs]
        return temperatures.new_tensor(values) if set(values) != {1.0} else None

    return temperatures, cfg_scales, top_ks, column("top_p"), column("repetition_penalty")


def plan(module: ModuleType) -> list[Wrap]:
    from samplerkit_patches.nanovllm._probe import Step, holds

    def nothing_ignored(step: Step) -> bool:
        return not any(step.ignored(name, value) for name, value in LONE_REQUEST.items())

    if holds(module, nothing_ignored, LONE_REQUEST):
        raise AlreadyFixed("this copy applies top_p and the penalty, or has neither")
    runner = module.ModelRunner
    expect_parameters(runner.prepare_sample, "self", "seqs")
    expect_source(runner.prepare_sample, SAMPLE_PARAMETERS)
    return [
        Wrap(runner, "prepare_sample", send_what_is_set),
        # Once the penalty is sent, it would hit the crash that nanovllm.inference-tensor repairs.
        Wrap(runner, "run_model", writable_logits),
    ]


PATCH = Patch(
    name="nanovllm.ignored-settings",
    engine="nanovllm",
    symptom="repetition_penalty and top_p do nothing unless another request in the batch has 1.",
    changes_output=True,
    cures=("repetition_penalty", "top_p"),
    modules=(RUNNER,),
    plan=plan,
)
