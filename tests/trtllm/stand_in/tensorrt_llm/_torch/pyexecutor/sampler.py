"""Follows 0a299cbd, and for "1.0" e0521718."""

import random
from dataclasses import dataclass, replace

import torch

from tensorrt_llm.llmapi.llm_args import MIXED_FLAGS


def generation_rows(request):
    return request.sampling_config.beam_width * (1 + len(request.py_draft_tokens))


class GuidedDecoder:
    @torch.inference_mode()
    def execute(self, batch, logits):
        row = 0
        for request in batch.all_requests():
            count = 1 if request in batch.context_requests else generation_rows(request)
            if (allowed := request.params.guided_decoding) is not None:
                forbidden = [token for token in range(logits.shape[1]) if token not in allowed]
                logits[row : row + count, forbidden] = -torch.inf
            row += count


@dataclass
class SampleStateTensors:
    new_tokens: dict  # By request id: one for each beam, or for each position among the drafts.


@dataclass
class SampleState:
    requests: list
    host: SampleStateTensors | None = None

    @property
    def tokens(self):
        return self.host.new_tokens


class TorchSampler:
    def __init__(self, era, enable_mixed_sampler):
        self.era, self._is_mixed = era, enable_mixed_sampler
        if era in MIXED_FLAGS:
            setattr(self, MIXED_FLAGS[era], enable_mixed_sampler)

    def is_generation_model(self):
        return True

    def sample_async(self, batch, outputs):
        logits = outputs.get("verified_logits", outputs["logits"])
        whole_chunks = self.era not in MIXED_FLAGS and not outputs.get("context_logits_handled")
        state, row = SampleState([], SampleStateTensors({})), 0
        for request in batch.context_requests:
            if whole_chunks and request.py_return_context_logits:
                chunk = logits[row : row + request.context_chunk_size]
                request.py_result.append_context_logits(chunk)
                row += request.context_chunk_size - 1
            if request.is_last_context_chunk:
                beams = request.sampling_config.beam_width
                best = logits[row].topk(beams).indices.tolist()
                first = best if beams > 1 else [self._draw(logits[row], request, 0)]
                state.requests.append(request)
                state.tokens[request.py_request_id] = first
            row += 1
        for request in batch.generation_requests:
            rows = range(row, row := row + generation_rows(request))
            state.requests.append(request)
            state.tokens[request.py_request_id] = [
                self._draw(logits[at], request, ahead) for ahead, at in enumerate(rows)
            ]
        return state

    def _draw(self, logits, request, ahead):
        params = request.params
        if self.era in MIXED_FLAGS:
            # e0521718, `_process_requests`: without the flag, no request's strategy is looked at.
            if not self._is_mixed:
                return int(logits.argmax())
            # e0521718, `request_strategy`: top-p if it is set, else top-k, and no temperature.
            top_k = params.top_k if params.top_p is None else None
            params = replace(params, temperature=None, top_k=top_k)
        return draw(logits, request, params, ahead)

    def update_requests(self, state):
        for request in state.requests:
            tokens = state.tokens[request.py_request_id]
            if request.is_finished:
                continue
            if request.sampling_config.beam_width > 1:
                # Each slot goes its own way. The engine also reorders them.
                for beam, token in enumerate(tokens):
                    request.add_new_token(token, beam)
                continue
            for token, draft in zip(tokens, [*request.py_draft_tokens, None], strict=True):
                request.add_new_token(token, 0)
                if request.is_finished or token != draft:
                    break


def draw(logits, request, params, ahead):
    if len(request.slots[0]) + ahead - request.py_orig_prompt_len < (params.min_tokens or 0):
        logits = logits.index_fill(0, torch.tensor(params.end_id), -torch.inf)
    unset = (params.temperature, params.top_k, params.top_p) == (None, None, None)
    if unset or params.temperature == 0:
        return int(logits.argmax())
    scores, tokens = (logits / (params.temperature or 1)).sort(descending=True)
    chances = scores[: params.top_k or None].softmax(0)
    chances = chances[chances.cumsum(0) - chances < (params.top_p or 1)]
    chance = random.Random(f"{params.seed} {len(request.slots[0]) + ahead}")
    return int(tokens[chance.choices(range(len(chances)), chances.tolist())[0]])
