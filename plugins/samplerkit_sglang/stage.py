"""Our stage among a step's custom logit processors. It needs no flag, and nothing is unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from msgspec.structs import replace
from sglang.srt.layers.sampler import multinomial_with_seed
from sglang.srt.sampling.sampling_batch_info import ProcessorRows
from sglang.srt.utils.device import async_h2d

from samplerkit.engine.wiring import Call
from samplerkit.engine.worker import Pilot, steer
from samplerkit_sglang.scheduler import Followed

# The engine collects a request's uncommitted tokens only if it names a processor.
_NAME = "samplerkit"


class Stage:
    supports_uncommitted_output_ids = True

    def __init__(self, pilots: dict[int, Pilot]) -> None:
        self._pilots, self.seeded = pilots, list[tuple[int, int, int]]()

    def __call__(self, logits: torch.Tensor, params: list[dict[str, Any]]) -> torch.Tensor:
        tails = [row.get("__uncommitted_output_ids__", []) for row in params]
        self.seeded = steer(logits, self._pilots, tails)
        return logits


@contextmanager
def add(call: Call) -> Iterator[None]:
    info, reqs = call.instance, call["reqs"]
    followed = {place: req for place, req in enumerate(reqs) if isinstance(req, Followed)}
    for req in followed.values():
        if req.custom_logit_processor is _NAME:
            req.custom_logit_processor = None  # The engine would try to unpickle it.
    yield
    pilots = {at: it for at, req in followed.items() if (it := req.current_pilot()).needs_logits}
    if pilots:
        for place in pilots:
            reqs[place].custom_logit_processor = reqs[place].custom_logit_processor or _NAME
        rows = async_h2d([*pilots], dtype=torch.long, device=info.device)
        ours = ProcessorRows(Stage(pilots), [*pilots], rows)
        info.custom_logit_processors = [*(info.custom_logit_processors or ()), ours]
        info.custom_params = [req.sampling_params.custom_params for req in reqs]
        info.facts = replace(info.facts, custom_logit_processor=True)


@contextmanager
def draw(call: Call) -> Iterator[None]:
    logits = call["logits_output"].next_token_logits
    if (before := _draw(logits, call["sampling_info"], call["return_logprob"])) is not None:
        call["logprob_logits"] = before
    yield


@contextmanager
def draw_for_drafts(call: Call) -> Iterator[None]:
    yield
    logits, info = call.result
    if (before := _draw(logits, info, call.instance.batch.return_logprob)) is not None:
        call["logits_output"].next_token_logits = before


def _draw(logits: torch.Tensor, info: Any, needs_logprobs: bool) -> torch.Tensor | None:
    """Leaves each seeded row one token. Logprobs come from a copy, as under a watermark."""
    stages = [entry.processor for entry in info.custom_logit_processors or ()]
    if not (seeded := [row for it in stages if isinstance(it, Stage) for row in it.seeded]):
        return None
    before = logits.clone() if needs_logprobs else None
    columns = [*zip(*seeded, strict=True)]
    rows, seeds, positions = async_h2d(columns, dtype=torch.long, device=logits.device)
    tokens = multinomial_with_seed(logits[rows], seeds, positions).view(-1)
    logits.index_fill_(0, rows, -torch.inf).index_put_((rows, tokens), logits.new_zeros(()))
    return before
