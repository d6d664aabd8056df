"""The state of stateful steps behind `apply`, where each chain keeps its own."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from samplerkit.arrays import Ids
from samplerkit.backends.layout import BLANK, LOG_P, PENDING, POSITIONS, RING, STATES
from samplerkit.backends.plain.rows import Rows
from samplerkit.backends.plain.transfer import copy_into, upload
from samplerkit.runtime.chain import Chain


@dataclass
class Member:
    chain: Chain
    length: int
    # Its history, if that is on the host; and if not, where it starts among the batch's tokens.
    history: Ids
    start: int


@dataclass
class ChainMemory:
    """For the members that run one step in one stage. `tokens` has the histories on the device."""

    members: list[Member]
    logits: Tensor
    tokens: Tensor | None

    def recall(self, rows: Rows) -> tuple[Tensor, Tensor]:
        return self._recall(self.members[rows.span.start : rows.span.stop])

    def remember(self, rows: Rows, state: Tensor, log_p: Tensor) -> None:
        _remember(self.members[rows.span.start : rows.span.stop], state, log_p)

    def pack(self) -> Tensor:
        """The members' memory as the kernels read it, a line for each."""
        state, pending = (part.view(torch.int32) for part in self._recall(self.members))
        previous = np.array([[member.length - 1] for member in self.members], np.int32)
        positions = upload(previous, state.device).expand(-1, PENDING - POSITIONS)
        lines = state.new_full((len(state), LOG_P + 2 * self.logits.shape[1]), BLANK)
        head = torch.cat([state.expand(-1, RING), positions, pending], 1)
        copy_into(lines.narrow(1, 0, head.shape[1]), head)
        return lines

    def unpack(self, lines: Tensor) -> None:
        floats = lines.view(torch.float32)
        newest = np.array([[STATES + member.length % RING] for member in self.members], np.int64)
        state = floats.gather(1, upload(newest, lines.device))
        _remember(self.members, state, floats.narrow(1, LOG_P, self.logits.shape[1]))

    def _recall(self, members: list[Member]) -> tuple[Tensor, Tensor]:
        for member in members:
            if len(member.history):
                member.chain.state.follow(member.history)
        recalled = [member.chain.state.recall(member.length) for member in members]
        nan = self.logits.new_full((1,), math.nan)
        nan_row = nan.expand(self.logits.shape[1])
        states = torch.stack([nan if state is None else state for state, _ in recalled])
        log_p = torch.stack([nan_row if log_p is None else log_p for _, log_p in recalled])
        tokens = self._newest_tokens(members)
        inside = tokens.clamp(0, log_p.shape[1] - 1)
        return states, log_p.gather(1, inside.long()).where(inside == tokens, math.nan)

    def _newest_tokens(self, members: list[Member]) -> Tensor:
        if self.tokens is None:
            newest = [[member.history[-1] if member.length else -1] for member in members]
            return upload(np.array(newest, np.int64), self.logits.device)
        places = [[max(member.start + member.length - 1, 0)] for member in members]
        return self.tokens.take(upload(np.array(places, np.int64), self.logits.device))


def _remember(members: list[Member], state: Tensor, log_p: Tensor) -> None:
    for member, *kept in zip(members, state.unbind(), log_p.unbind(), strict=True):
        # Chunked prefill calls at positions inside the prompt, where nothing is drawn.
        if member.length >= member.chain.prompt_length:
            member.chain.state.remember(member.length, *kept)
