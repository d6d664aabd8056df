"""The chain as a logits processor for `generate`."""

import threading
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from samplerkit import Chain, Settings, SettingsError, apply
from samplerkit.engine import Capabilities, Request, admit
from samplerkit_transformers import continuous_batching
from samplerkit_transformers.batch import Batch
from samplerkit_transformers.generate_call import GenerateCall, end_ids_of, running_calls

# The settings that `generate` has under the same name, with their neutral values.
PENALTIES = {"repetition_penalty": 1, "no_repeat_ngram_size": 0}
WARPERS = {
    "temperature": 1,
    "top_k": 0,
    "top_p": 1,
    "min_p": 0,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
}


def _capabilities(tokenizer: Any, no_state: str | None = None) -> Capabilities:
    return Capabilities(tokenizer=tokenizer, no_state=no_state, knows_max_tokens=True)


class _Current(threading.local):
    """The batch in progress. Streaming runs `generate` on threads, which may share a processor."""

    batch: Batch | None = None
    config: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


class LogitsProcessor(transformers.LogitsProcessor):
    """Applies `settings` to every row. One instance serves any number of `generate` calls.

    `generate` runs its own temperature and cuts afterwards; `generate_kwargs` turns them off.
    """

    def __init__(self, settings: Settings | Mapping[str, Any], tokenizer: Any = None):
        self.plan = admit(Settings.parse(settings), {}, _capabilities(tokenizer))
        # Builds the tables now. Only a call of `generate` shows the real end ids.
        self._recipe = self.plan.start(end_ids=[0]).recipe
        self._tokenizer = tokenizer
        self._current = _Current()

    @property
    def supports_continuous_batching(self) -> bool:  # type: ignore[override]
        """With False, transformers would go on without this processor."""
        raise SettingsError(continuous_batching.REFUSAL)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        calls = running_calls()
        if calls and calls[-1].vocab_size != calls[0].vocab_size:
            return scores  # A draft in another tokenizer's ids. The model's own pass checks it.
        batch = self._batch_of(calls[0]) if calls else self._batch_of_own_loop(input_ids)
        scores = self._process(scores, batch.histories(input_ids), batch.chains)
        if error := next((chain.error for chain in batch.chains if chain.error), None):
            raise error
        return scores

    def looped(self, sequences: torch.Tensor) -> list[bool]:
        """For each row that this thread's last `generate` returned: did the loop guard end it?"""
        if (batch := self._current.batch) is None:
            raise RuntimeError("looped comes after generate, on the same thread")
        # Beams have more rows than they return.
        stride = len(batch.chains) // len(sequences)
        rows = zip(batch.chains[::stride], batch.prompts[::stride], sequences.cpu(), strict=True)
        return [chain.looped(torch.cat([ids, row[batch.width :]])) for chain, ids, row in rows]

    def _process(
        self, scores: torch.Tensor, histories: list[torch.Tensor], chains: list[Chain]
    ) -> torch.Tensor:
        return apply(scores, histories, chains) if self.plan.chain else scores

    def _batch_of(self, call: GenerateCall) -> Batch:
        current = self._current
        if current.batch is None or current.config is not call.config:
            self._admit(call)
            ids, mask = call.prompt_ids, call.attention_mask
            # With `inputs_embeds`, the mask may describe a prompt that has no ids.
            if mask is None or mask.shape != ids.shape:
                mask = torch.ones_like(ids)
            copies = 1 if call.beams else call.config.num_return_sequences
            end_ids = end_ids_of(call.config)
            room = call.config.max_length - ids.shape[1]
            chains = [self._new_chain(row % copies, end_ids, room) for row in range(len(ids))]
            current.batch, current.config = Batch(ids, mask != 0, chains), call.config
        return current.batch

    def _batch_of_own_loop(self, ids: torch.Tensor) -> Batch:
        current = self._current
        if current.batch is None or current.config is not None or not current.batch.leads_to(ids):
            admit(self.plan.settings, {}, Capabilities(tokenizer=self._tokenizer))
            pad = getattr(self._tokenizer, "pad_token_id", None)
            is_text = torch.ones_like(ids).bool() if pad is None else (ids != pad).cumsum(1) > 0
            chains = [self._new_chain(0, [], None) for _ in ids]
            current.batch, current.config = Batch(ids, is_text, chains), None
        return current.batch

    def _new_chain(self, copy: int, end_ids: list[int], max_tokens: int | None) -> Chain:
        seed = self.plan.settings.seed
        if seed is not None:
            # Or every one of `num_return_sequences` would be the same.
            seed += copy
        elif any(step.uses_randomness for step in self._recipe.steps):
            # From torch, so that `set_seed` repeats a run and tensor-parallel ranks agree.
            seed = int(torch.randint(2**62, ()))
        return self.plan.start(0, end_ids, seed, max_tokens)

    def _admit(self, call: GenerateCall) -> None:
        mode = "beam search" if call.beams else "assisted generation" if call.assisted else None
        request = Request(
            ignores_eos=not end_ids_of(call.config),
            has_stop_strings=bool(call.config.stop_strings),
        )
        admit(self.plan.settings, {}, _capabilities(self._tokenizer, mode), request)
        active = {field for step in self._recipe.steps for field in step.fields}
        for name, neutral in (PENALTIES | (WARPERS if call.config.do_sample else {})).items():
            value = getattr(call.config, name)
            if name in active and value not in (None, neutral):
                warnings.warn(
                    f"{name} is applied twice: by samplerkit's settings, and by generate with "
                    f"{name}={value}. samplerkit_transformers.generate_kwargs prevents that.",
                    stacklevel=1,
                )


continuous_batching.refuse(LogitsProcessor)
