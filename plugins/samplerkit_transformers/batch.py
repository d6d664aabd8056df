"""One generation: each row's prompt without its padding, and its chain."""

import torch

from samplerkit import Chain


class Batch:
    def __init__(self, prompt_ids: torch.Tensor, is_text: torch.Tensor, chains: list[Chain]):
        self.prompt_ids = prompt_ids.to("cpu", copy=True)
        self.width = self.reached = prompt_ids.shape[1]
        # Padding is left out, not blanked: it would shift the positions that random draws follow.
        rows = zip(self.prompt_ids, is_text.cpu(), strict=True)
        self.prompts = [ids[keep] for ids, keep in rows]
        self.chains = [
            chain.fork(prompt_length=len(prompt))
            for chain, prompt in zip(chains, self.prompts, strict=True)
        ]

    def histories(self, input_ids: torch.Tensor) -> list[torch.Tensor]:
        """Built afresh for each step, because beams change rows and drafts are taken back."""
        self.reached = input_ids.shape[1]
        generated = input_ids[:, self.width :].cpu()
        return [torch.cat(parts) for parts in zip(self.prompts, generated, strict=True)]

    def leads_to(self, input_ids: torch.Tensor) -> bool:
        """Whether these ids are a repeat of the last step, the next step, or a rewind."""
        width = input_ids.shape[1]
        starts_over = width == self.width < self.reached
        if starts_over or width > self.reached + 1:
            return False
        return torch.equal(input_ids[:, : self.width].cpu(), self.prompt_ids)
