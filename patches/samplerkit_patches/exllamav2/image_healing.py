"""Healing looks up the tokens that begin with the prompt's last one, and an image has no text."""

import inspect
from types import ModuleType
from typing import Any

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.exllamav2 import DYNAMIC
from samplerkit_patches.structure import expect_parameters, expect_source


def plan(dynamic: ModuleType, embedding: ModuleType) -> list[Wrap]:
    job, first_image_id = dynamic.ExLlamaV2DynamicJob, embedding.EMBEDDING_INDEX
    expect_parameters(job.__init__, "self", "input_ids")
    expect_source(job.__init__, "if token_healing and")
    signature = inspect.signature(job.__init__)

    def heal_text_only(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        call = signature.bind(instance, *args, **kwargs)
        given = call.arguments["input_ids"]
        prompts = given if isinstance(given, list) else [given]
        if any((prompt[..., -1:] >= first_image_id).any() for prompt in prompts):
            call.arguments["token_healing"] = False
        return wrapped(*call.args[1:], **call.kwargs)

    return [Wrap(job, "__init__", heal_text_only)]


PATCH = Patch(
    name="exllamav2.image-healing",
    engine="exllamav2",
    symptom="Token healing raises KeyError if the prompt ends in an image.",
    changes_output=False,
    versions=">=0.2.4",
    modules=(DYNAMIC, "exllamav2.embedding"),
    plan=plan,
)
