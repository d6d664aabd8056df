"""Follows 0a299cbd and d32dec71, and for "1.3" engine/runners/decoder/runner.py at 11790e7d."""

import inspect

import torch


class PyTorchModelEngine:
    """`era` is "1.0rc" for the first candidates, "1.0", "1.2", "1.3", or "fixed".

    The last is 1.3 with context_logits_plan.py at d07efb8a.
    """

    def __init__(self, model, era, spec_config=None, padding=()):
        self.model, self.era, self.spec_config = model, era, spec_config
        self.padding = padding  # A token for each row that a CUDA graph adds.
        self.outputs = {}  # A graph's replay returns the same dict every time.

    def forward_hidden_states(self):
        """A pipeline stage before the last has no logits to speak of, and calls no processor."""
        return self.outputs

    @torch.inference_mode()
    def forward(self, batch, new_tokens, gather_context_logits):
        # Speculation gathers the rows that it needs, and drops the context logits with the rest.
        every_token = gather_context_logits and self.spec_config is None
        handled = every_token and self.era == "fixed"
        rows = []
        for request in batch.context_requests:
            start = request.context_current_position
            chunk = self.model(request.get_tokens(0)[: start + request.context_chunk_size])[start:]
            if handled and request.py_return_context_logits:
                request.py_result.append_context_logits(chunk)
            rows.append(chunk if every_token and not handled else chunk[-1:])
        for request in batch.generation_requests:
            drafts = request.py_draft_tokens
            for beam in range(request.sampling_config.beam_width):
                # Under overlap the newest token is on the device, and not yet in the request.
                newest = new_tokens.get(request.py_request_id, [])[beam : beam + 1]
                ids = request.get_tokens(beam) + newest + drafts
                rows.append(self.model(ids)[-1 - len(drafts) :])
        if not (self.spec_config and batch.context_requests):
            rows += [self.model([token]) for token in self.padding]

        # A vocabulary padded for tensor parallelism and cut again: the rows are not contiguous.
        self.outputs.clear()
        self.outputs["logits"] = torch.nn.functional.pad(torch.cat(rows), (0, 3))[:, :-3]
        if handled:
            self.outputs["context_logits_handled"] = True
        if self.spec_config and self.spec_config.spec_dec_mode.use_one_engine():
            self.outputs["verified_logits"] = self.outputs["logits"].clone()
        self._execute_logit_post_processors(batch, self.outputs)
        return self.outputs

    def _execute_logit_post_processors(self, batch, outputs):
        row = 0
        for request in batch.all_requests():
            in_context = request in batch.context_requests
            knows_beams = self.era in ("1.3", "fixed") and not in_context
            beams = request.sampling_config.beam_width if knows_beams else 1
            logits, row = outputs["logits"][row : row + beams, None], row + beams
            token_ids = [request.get_tokens(beam) for beam in range(beams)]
            if in_context and len(token_ids[0]) > request.py_orig_prompt_len:
                continue
            for processor in request.py_logits_post_processors or []:
                assert len(inspect.signature(processor).parameters) in (4, 5)
                processor(request.py_request_id, logits, token_ids, None, None)
