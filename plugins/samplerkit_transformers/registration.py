"""The entry point. It may load while Python starts, so it imports nothing heavy."""

from collections.abc import Callable
from typing import Any

from samplerkit.hooks import Engine, Fault, hookimpl


@hookimpl
def samplerkit_engines() -> list[Engine]:
    return [
        Engine(
            name="transformers",
            module="transformers",
            distributions=("transformers",),
            enable="model.generate(**inputs, **samplerkit_transformers.generate_kwargs(...))",
            tested="The real library on a CPU: 5.27.1.",
            faults=(
                Fault(
                    symptom="generate applies its own temperature and top-k (50 by default) "
                    "after custom processors.",
                    cover="samplerkit_transformers.generate_kwargs",
                ),
            ),
        )
    ]


@hookimpl
def samplerkit_commands() -> list[Callable[..., Any]]:
    from samplerkit_transformers.commands import demo, explain, generate

    return [demo, generate, explain]
