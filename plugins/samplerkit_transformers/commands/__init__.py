"""The arguments of `samplerkit demo`, `generate` and `explain`.

`--help` imports this module, so each command imports torch and transformers only when it runs.
"""

import os
from functools import partial
from typing import Annotated

from typer import Argument, Option

from samplerkit.explain import read_settings, show_demo, show_steps
from samplerkit_transformers.commands.errors import require_transformers

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LOOPING_PROMPT = "This town is very small. It is"

Prompt = Annotated[str, Argument(metavar="PROMPT", help="The text to continue.")]
ModelName = Annotated[
    str, Option("--model", "-m", metavar="NAME", help="A Hugging Face model, or its folder.")
]
Preset = Annotated[
    str | None,
    Option("--preset", "-p", metavar="FILE", help="A preset file, or a shipped preset's name."),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", "-s", metavar="NAME=VALUE", help="A setting, over the preset. Repeatable."),
]
Chat = Annotated[bool, Option("--chat", help="Send the prompt as a user's chat message.")]
MaxTokens = Annotated[
    int, Option("--max-tokens", "-n", min=1, metavar="N", help="Stop after this many tokens.")
]


def demo(
    prompt: Prompt = LOOPING_PROMPT, model: ModelName = SMALL_MODEL, max_tokens: MaxTokens = 64
) -> None:
    """Watch a small model loop, go on with DRY, and be stopped by the loop guard, on the CPU."""
    require_transformers("demo")
    from samplerkit_transformers.commands.local_model import LocalModel

    if model == SMALL_MODEL and "OMP_NUM_THREADS" not in os.environ:
        import torch

        # So small a model gains little from more, and on busy cores they wait for each other.
        torch.set_num_threads(1)
    local = LocalModel.load(model, device="cpu")
    ids = local.encode(prompt, room=max(max_tokens, 256))
    show_demo(partial(local.generate, ids), ids, local.tokenizer, max_tokens)


def generate(
    prompt: Prompt,
    model: ModelName = SMALL_MODEL,
    preset: Preset = None,
    assignments: Assignments = None,
    chat: Chat = False,
    max_tokens: MaxTokens = 200,
) -> None:
    """Stream a model's text under your settings."""
    require_transformers("generate")
    settings = read_settings(preset, assignments)
    from transformers import TextStreamer

    from samplerkit_transformers.commands.local_model import LocalModel

    local = LocalModel.load(model)
    streamer = TextStreamer(local.tokenizer, skip_prompt=True, skip_special_tokens=True)
    local.generate(local.encode(prompt, chat, room=max_tokens), max_tokens, settings, streamer)


def explain(
    prompt: Prompt,
    model: ModelName = SMALL_MODEL,
    preset: Preset = None,
    assignments: Assignments = None,
    chat: Chat = False,
    top: Annotated[int, Option(min=1, max=100, metavar="N", help="Candidates to show.")] = 8,
) -> None:
    """Show what each step does to the candidates for the next token."""
    require_transformers("explain")
    settings = read_settings(preset, assignments)
    from samplerkit_transformers.commands.local_model import LocalModel

    local = LocalModel.load(model)
    ids = local.encode(prompt, chat, room=1)
    show_steps(local.next_logits(ids), ids, settings, local.tokenizer, local.end_ids, top)
