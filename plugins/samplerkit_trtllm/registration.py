"""What `samplerkit doctor` and the patch machinery know of this plugin."""

from samplerkit.hooks import Engine, Fault, hookimpl
from samplerkit_patches import Patch, PatchError, is_chosen
from samplerkit_patches.trtllm import FIRST_RELEASE
from samplerkit_trtllm import serve_patch


def _obstacle(version: str | None) -> str | None:
    from samplerkit.engine import within

    if not within(version, f">={FIRST_RELEASE}"):
        return f"The PyTorch backend and trtllm-serve need release {FIRST_RELEASE} or later."
    try:
        if is_chosen(serve_patch.PATCH.name):
            return None
    except PatchError as error:
        return f"SAMPLERKIT_PATCHES: {error}"
    return "trtllm-serve needs SAMPLERKIT_PATCHES=trtllm. Programs do not."


@hookimpl
def samplerkit_engines() -> list[Engine]:
    return [
        Engine(
            name="trtllm",
            module="tensorrt_llm",
            distributions=("tensorrt-llm",),
            enable=(
                "llm.generate(prompt, samplerkit_trtllm.sampling_params(settings, llm)), "
                "or SAMPLERKIT_PATCHES=trtllm trtllm-serve MODEL"
            ),
            tested="Against a stand-in only. The real engine has never been run.",
            faults=(
                Fault(
                    symptom="Until mid-2026, the default sampler ignored penalties and min-p.",
                    cover="The plugin: `sampling_params` has the chain apply them.",
                ),
                Fault(
                    symptom="Sampling is always greedy, unless enable_mixed_sampler is set.",
                    cover="The plugin: the chain makes the draw.",
                    versions=">=1.0.0rc0,<1.1",
                ),
                Fault(
                    symptom="Under one-model speculation a logits processor has no effect.",
                    cover="The plugin refuses the request. Other processors stay without effect.",
                ),
            ),
            obstacle=_obstacle,
        )
    ]


@hookimpl
def samplerkit_patches() -> list[Patch]:
    return [serve_patch.PATCH]
