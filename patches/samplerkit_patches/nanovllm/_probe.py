"""Runs the engine's `ModelRunner.run` once on the CPU, with stand-ins for the model and the draw.

It shows what this copy does with a request's settings, however its code is written.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from samplerkit_patches import Wrap

WIDTH = 4
NEUTRAL = {
    "temperature": 1.0,
    "top_k": None,
    "top_p": None,
    "repetition_penalty": 1.0,
    "logits_processor": None,
    "logits_processor_update_state": None,
    "token_ids": [1, 0],
    "completion_token_ids": [0],
}


@dataclass
class Step:
    """What the runner did."""

    fields_read: set[str] = field(default_factory=set)
    changed_logits: bool = False
    sampler_arguments: set[float] = field(default_factory=set)

    def ignored(self, name: str, value: float) -> bool:
        """The copy has this setting, and the value neither reached the sampler nor was applied."""
        applied = name == "repetition_penalty" and self.changed_logits
        return name in self.fields_read and not applied and value not in self.sampler_arguments


def holds(
    module: ModuleType,
    check: Callable[[Step], bool],
    *requests: dict[str, Any],
    read_only: bool = False,
) -> bool:
    """Whether the check passes with and without CFG. A step that raises an error does not pass."""
    try:
        return all(check(run_step(module, requests, cfg, read_only)) for cfg in (False, True))
    except Exception:
        return False


def run_step(
    module: ModuleType, requests: tuple[dict[str, Any], ...], cfg: bool, read_only: bool = False
) -> Step:
    """With `read_only`, the logits are an inference tensor, as the real model's are."""
    step = Step()

    class Sequence:
        def __init__(self, request: dict[str, Any]) -> None:
            pairing = {"cfg_scale": 2.0 if cfg else 1.0, "paired_seq": self if cfg else None}
            self.fields = NEUTRAL | pairing | request

        def __getattr__(self, name: str) -> Any:
            step.fields_read.add(name)
            if name not in self.fields:
                raise AttributeError(f"the test request has no {name}")
            return self.fields[name]

    # With CFG, the second half of the batch holds the unconditional sequences.
    sequences = [Sequence(request) for request in requests * (2 if cfg else 1)]

    class Runner(module.ModelRunner):  # type: ignore[name-defined, misc]
        rank, world_size = 0, 1

        def __init__(self) -> None:
            pass

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_cpu_"):
                raise AttributeError(f"the test runner has no {name}")
            setattr(self, name, buffer := torch.zeros(len(sequences)))  # For copies to the GPU.
            return buffer

        def prepare_decode(self, *_: Any) -> Any:
            return torch.zeros(len(sequences)), torch.zeros(len(sequences))

        def run_model(self, *_: Any) -> Any:
            with torch.inference_mode(read_only):
                return torch.ones(len(sequences), WIDTH)

        def sampler(self, logits: Any, *args: Any, **kwargs: Any) -> Any:
            step.changed_logits = bool((logits != 1).any())
            for argument in filter(torch.is_tensor, (*args, *kwargs.values())):
                step.sampler_arguments.update(argument.flatten().tolist())
            return logits.argmax(-1)

    with _context_untouched(module), torch.inference_mode(False), torch.device("cpu"), _NoCuda():
        Runner().run(sequences, False)
    return step


class _NoCuda(TorchFunctionMode):
    """Keeps tensors on the CPU. Starting CUDA during the import would claim memory on GPU 0."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in ("cuda", "pin_memory"):
            return args[0]
        args = ["cpu" if isinstance(arg, str | torch.device) else arg for arg in args]
        kwargs = {k: v for k, v in (kwargs or {}).items() if k not in ("device", "pin_memory")}
        return func(*args, **kwargs)


@contextmanager
def _context_untouched(module: ModuleType) -> Iterator[None]:
    """`run` resets a global attention context, which a real step on another thread may be using."""
    probing = threading.get_ident()

    def on_other_threads(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return None if threading.get_ident() == probing else wrapped(*args, **kwargs)

    wrap = Wrap(module, "reset_context", on_other_threads)
    if hasattr(module, "reset_context"):
        wrap.do()
    try:
        yield
    finally:
        wrap.undo()
