"""The processor for `SamplingParams(logits_processor=...)`."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import torch

from samplerkit import Settings, SettingsError, apply
from samplerkit.engine.scheduler import Part
from samplerkit.engine.worker import draw
from samplerkit_patches import PatchWarning, is_applied
from samplerkit_patches.trtllm import CutShort, Step
from samplerkit_trtllm.engine import BEAMS, in_mode
from samplerkit_trtllm.generations import Generation, RecentGenerations
from samplerkit_trtllm.template import ChainTemplate, apply_patches

NO_BEAMS = f"samplerkit's settings cannot be used with {BEAMS}"


class LogitsProcessor:
    """Runs the whole chain. One instance may serve any number of requests.

    The engine's own temperature and cuts follow it: `sampling_params` keeps the two from adding
    up. `end_ids` are stop tokens that the tokenizer does not flag as special.
    """

    def __init__(
        self,
        settings: Settings | Mapping[str, Any],
        tokenizer: Any = None,
        *,
        end_ids: Iterable[int] = (),
    ) -> None:
        self.__setstate__(ChainTemplate.of(settings, tokenizer, end_ids))

    @classmethod
    def _of(cls, template: ChainTemplate) -> "LogitsProcessor":
        processor = cls.__new__(cls)
        processor.__setstate__(template)
        return processor

    def __getstate__(self) -> ChainTemplate:
        return self._template

    def __setstate__(self, template: ChainTemplate) -> None:
        self._template, self._recent = template, RecentGenerations()
        # Unpickling is the one moment at which our code is sure to run in every worker.
        apply_patches()

    def check_mode(self, beams: int, speculation: Any, overlap: bool) -> None:
        if beams > 1 or speculation is not None:
            self._template.check(in_mode(beams > 1, speculation, overlap))

    def looped(self, prompt: list[int], generated: list[int]) -> bool:
        """Whether the loop guard ended this reply."""
        return self._template.chain(0, len(prompt)).looped([*prompt, *generated])

    def __call__(
        self,
        req_id: int,
        logits: torch.Tensor,
        token_ids: list[list[int]],
        stream_ptr: int | None,
        client_id: int | None = None,
    ) -> None:
        stream = None if stream_ptr is None else torch.cuda.ExternalStream(stream_ptr)
        with nullcontext() if stream is None else torch.cuda.stream(stream):
            step = getattr(token_ids, "step", None)
            # Alone, trtllm.context-logits describes only some of a request's steps.
            if step is not None and is_applied("trtllm.processor-calls"):
                self._process_step(req_id, token_ids, step)
            elif len(token_ids) > 1:
                self._end_beams(logits)
            else:
                self._process_unaided(req_id, logits[0], token_ids[0])

    def _process_step(self, req_id: int, token_ids: list[list[int]], step: Step) -> None:
        if len(token_ids) > 1:
            raise SettingsError(NO_BEAMS)
        request = step.state.get(self)
        if request is None or not request.history.is_start_of(token_ids[0]):
            request = step.state[self] = Generation(
                self._template.chain(req_id, step.prompt_length, step.max_tokens)
            )
        request.chain.forces_end = False
        self._run(request, step.logits, token_ids[0], step.drafts, step.forced_greedy)
        if request.chain.error:
            raise request.chain.error
        # An end token would pass the reply off as complete, half a tool call too.
        history = request.histories(token_ids[0], [])[0]
        may_end = len(history) - step.prompt_length >= self._template.min_tokens
        if may_end and (end := request.chain.must_end(history)):
            if end.is_error or (self._template.fails_within_a_call and end.part is Part.TOOL_CALL):
                raise RuntimeError(f"The reply was cut short: {end.cause}")
            raise CutShort

    def _process_unaided(self, req_id: int, logits: torch.Tensor, tokens: list[int]) -> None:
        """On the TensorRT backend, or on the PyTorch backend without the patch."""
        request = self._recent.get(req_id)
        if request is None or not request.history.is_start_of(tokens):
            request = Generation(self._template.chain(req_id, len(tokens)))
            self._recent.add(req_id, request, logits.shape[-1])
        elif len(tokens) != request.history.length + 1:
            warnings.warn(
                "TensorRT-LLM is not calling samplerkit once for each token, so the history may "
                "lag and the output be wrong. Apply the patch trtllm.processor-calls, or set "
                "disable_overlap_scheduler=True and turn off chunked prefill and speculation.",
                PatchWarning,
                stacklevel=1,
            )
        self._run(request, logits, tokens, [], draws=False)

    def _run(
        self,
        request: Generation,
        logits: torch.Tensor,
        tokens: list[int],
        drafts: list[int],
        draws: bool,
    ) -> None:
        too_early = self._template.min_tokens - (len(tokens) - request.chain.prompt_length)
        if too_early > 0:
            ends = [end for end in self._template.end_ids if end < logits.shape[-1]]
            with torch.inference_mode():
                logits[:too_early, ends] = -torch.inf
        histories = request.histories(tokens, drafts)
        apply(logits, histories, [request.chain] * len(histories), inplace=True)
        if draws or self._template.draws:
            with torch.inference_mode():
                for row, history in zip(logits.split(1), histories, strict=True):
                    token = draw(row, request.chain.seed, len(history))
                    row.fill_(-torch.inf).scatter_(1, token, 0)

    def _end_beams(self, logits: torch.Tensor) -> None:
        """An exception here would fail every active request, so stop just this one."""
        if not self._template.end_ids:
            raise SettingsError(NO_BEAMS)
        warnings.warn(f"{NO_BEAMS}: the request was ended", PatchWarning, stacklevel=1)
        with torch.inference_mode():
            logits.fill_(-torch.inf)[..., self._template.end_ids[0]] = 0
