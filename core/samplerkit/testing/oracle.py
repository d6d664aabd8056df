"""What an engine should generate: the model's logits, then the engine's mask, then the steps."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from samplerkit import Chain, apply
from samplerkit.testing.adapter import Adapter, Job, Logits
from samplerkit.testing.prompts import looping_prompt, open_prompt
from samplerkit.testing.verdict import require

# The checks use ids below this as ordinary tokens.
SMALLEST_VOCABULARY = 64


def read_logits(logits: Logits, ids: list[int]) -> Tensor:
    with torch.no_grad():
        rows = torch.as_tensor(logits(list(ids))).detach().to("cpu").double()
    if rows.ndim != 2 or len(rows) != len(ids) or rows.shape[1] < SMALLEST_VOCABULARY:
        raise ValueError(
            f"logits should give a row for each id, of {SMALLEST_VOCABULARY} tokens or more; "
            f"for {len(ids)} ids it gave the shape {list(rows.shape)}"
        )
    return rows


class Oracle:
    def __init__(self, adapter: Adapter, loop: list[int] | None = None) -> None:
        self.adapter = adapter
        self.story = open_prompt(adapter.tokenizer)
        self.loop = loop or looping_prompt(partial(read_logits, adapter.logits), adapter.tokenizer)

    def steps(self, job: Job) -> Callable[[Tensor, list[int]], Tensor]:
        """The job's steps, as a function of one row of logits and its history."""
        chain = Chain(job.settings, self.adapter.tokenizer, len(job.prompt), self.adapter.end_ids)
        return lambda row, history: apply(row[None], [history], [chain])[0]

    def model_logits(self, job: Job, tokens: list[int]) -> Tensor:
        """The row that the steps should receive at each of `tokens`."""
        rows = read_logits(self.adapter.logits, job.prompt + tokens[:-1])[-len(tokens) :]
        if job.allowed is None:
            return rows
        masked = torch.full_like(rows, -math.inf)
        masked[:, list(job.allowed)] = rows[:, list(job.allowed)]
        return masked

    def processed(self, job: Job, tokens: list[int], rows: Tensor | None = None) -> Tensor:
        """The row from which each of `tokens` should have been drawn."""
        rows = self.model_logits(job, tokens) if rows is None else rows
        steps, prompt = self.steps(job), job.prompt_with(lambda _: -1)
        return torch.stack([steps(row, prompt + tokens[:at]) for at, row in enumerate(rows)])

    def choices(self, job: Job, tokens: list[int], rows: Tensor | None = None) -> list[int]:
        """The best token at each position, given the earlier `tokens`."""
        return self.processed(job, tokens, rows).argmax(1).tolist()

    def generate(self, *jobs: Job) -> list[list[int]]:
        """Run one batch in the engine."""
        results = [[*map(int, tokens)] for tokens in self.adapter.generate(list(jobs))]
        got, wanted = [len(tokens) for tokens in results], [job.length for job in jobs]
        require(got == wanted, f"the replies have {got} tokens, not {wanted}")
        return results

    def check_greedy(self, *jobs: Job) -> list[list[int]]:
        """Run one batch; each job must get the tokens that greedy decoding defines."""
        results = self.generate(*jobs)
        for job, tokens in zip(jobs, results, strict=True):
            for at, best in enumerate(self.choices(job, tokens)):
                require(tokens[at] == best, f"token {at} of {tokens} should be {best}, for {job}")
        return results

    def check_sampled(self, job: Job) -> tuple[list[int], Tensor]:
        """Run one job, whose tokens must have survived the cuts. Returns them and their rows."""
        (tokens,) = self.generate(job)
        rows = self.processed(job, tokens)
        for at, token in enumerate(tokens):
            require(rows[at, token] > -math.inf, f"token {at} of {tokens} was cut, for {job}")
        return tokens, rows

    def tipping_point(self, job_at: Callable[[float], Job]) -> float:
        """The strength, to within 5%, at which `job_at(strength)` gets another first token."""
        rows = self.model_logits(job_at(0), [0])

        def tips(strength: float) -> bool:
            return self.choices(job_at(strength), [0], rows) != [int(rows[0].argmax())]

        low, high = 2.0**-12, 2.0**5
        require(
            tips(high) and not tips(low),
            f"cannot tell with this model, whose choice no strength tips, for {job_at(high)}",
        )
        while high > 1.05 * low:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if tips(middle) else (middle, high)
        return high
