"""trtllm-serve has no entry points, so the plugin gets into it as a patch."""

from types import ModuleType
from typing import Any

from samplerkit_patches import Patch, Wrap, expect, expect_source


def extend(wrapped: Any, server: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    from samplerkit_trtllm.server import extend

    extend(server)


def add_chain(wrapped: Any, request: Any, args: Any, kwargs: Any) -> Any:
    from samplerkit_trtllm.server import add_chain

    return add_chain(wrapped(*args, **kwargs))


def plan(protocol: ModuleType, server: ModuleType) -> list[Wrap]:
    owner = server.OpenAIServer
    expect_source(owner.__init__, "self.app")
    expect(hasattr(owner, "create_error_response"), "OpenAIServer has no create_error_response")
    requests = (protocol.CompletionRequest, protocol.ChatCompletionRequest)
    return [
        *(Wrap(request, "to_sampling_params", add_chain) for request in requests),
        Wrap(owner, "__init__", extend),
    ]


PATCH = Patch(
    name="trtllm.serve",
    engine="trtllm",
    symptom=(
        "trtllm-serve rejects DRY, XTC and the other samplers' fields, and before 1.3 ignores "
        "penalties and min-p."
    ),
    changes_output=True,
    cures=("dry", "xtc", "min_p", "repetition_penalty", "frequency_penalty", "presence_penalty"),
    # Also where no chain can run, so that a policy stops the server and is not ignored.
    versions=">=1.0.0rc0",
    upstream="https://github.com/NVIDIA/TensorRT-LLM/issues/9442",
    modules=("tensorrt_llm.serve.openai_protocol", "tensorrt_llm.serve.openai_server"),
    plan=plan,
)
