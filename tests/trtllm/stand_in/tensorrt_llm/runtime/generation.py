"""Follows 655524dd (0.9)."""

import torch


class GenerationSession:
    """Greedy decoding. Each beam has a row, and they all go the same way."""

    is_medusa_mode = False

    def __init__(self, model):
        self.model = model

    def decode(self, prompts, scfg, logits_processor=None, by_keyword=False):
        lengths = torch.tensor([len(prompt) for prompt in prompts])
        longest, beams = int(lengths.max()), scfg.num_beams
        rows = [
            prompt + [scfg.pad_id] * (longest - len(prompt)) + [scfg.end_id] * scfg.max_new_tokens
            for prompt in prompts
        ]
        self.output_ids = torch.tensor(rows, dtype=torch.int32).repeat_interleave(beams, 0)
        self.sequence_length_buffer = lengths.repeat_interleave(beams)
        self.buffer = {"logits": self._run_model().zero_()}
        self.bound = self.buffer["logits"]
        for step in range(scfg.max_new_tokens):
            if by_keyword:  # As after 0.9.
                lengths = self.handle_per_step(
                    step=step,
                    beam_width=beams,
                    scfg=scfg,
                    context_lengths=lengths,
                    logits_processor=logits_processor,
                )
            else:
                lengths = self.handle_per_step(step, beams, scfg, lengths, logits_processor)
        return self.output_ids.view(len(prompts), beams, -1)

    @torch.no_grad()
    def _run_model(self):
        rows = zip(self.output_ids.tolist(), self.sequence_length_buffer.tolist(), strict=True)
        return torch.stack([self.model(ids[:length])[-1] for ids, length in rows])

    def handle_per_step(self, step, beam_width, scfg, context_lengths, logits_processor, **kwargs):
        # TensorRT writes to the address that it was given, whatever `self.buffer` holds by now.
        self.bound.copy_(self._run_model())
        if step == 0:
            context_lengths = context_lengths.repeat_interleave(beam_width)
        self.bound = logits = self.buffer["logits"]
        if logits_processor is not None:
            self.buffer["logits"] = logits = logits_processor(step, self.output_ids.clone(), logits)
        rows = torch.arange(len(logits))
        self.output_ids[rows, self.sequence_length_buffer] = logits.argmax(1).int()
        self.sequence_length_buffer += 1
        return context_lengths
