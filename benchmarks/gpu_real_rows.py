"""Rows of logits that a model gave while it wrote a story. Run this module to record them anew."""

from functools import cache
from pathlib import Path

from tests.support.environment import MODEL

# isort: split
import numpy as np
import torch

FILE = Path(__file__).with_suffix(".npz")
STEPS, STORED = 128, 8


@cache
def real_rows():
    """Float32 [STORED, vocab], from the story's broadest row to its narrowest in equal steps."""
    with np.load(FILE) as file:
        return torch.from_numpy(file["bfloat16"]).view(torch.bfloat16).float().numpy()


def record():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    asked = [{"role": "user", "content": "Write a story about a lighthouse keeper."}]
    prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
    sampling = {"do_sample": True, "temperature": 0.8, "min_p": 0.05, "top_k": 0}
    sampling |= {"min_new_tokens": STEPS, "max_new_tokens": STEPS}
    torch.manual_seed(0)
    story = model.generate(**prompt, **sampling, output_logits=True, return_dict_in_generate=True)
    rows = torch.cat(story.logits).bfloat16()
    # A row's breadth is how many tokens top-p 0.95 keeps at temperature 1.5.
    masses = (rows.float() / 1.5).softmax(1).sort(1, descending=True).values.cumsum(1)
    by_breadth = (masses < 0.95).sum(1).argsort(descending=True)
    chosen = by_breadth[torch.linspace(0, STEPS - 1, STORED).long()]
    np.savez_compressed(FILE, bfloat16=rows[chosen].view(torch.int16).numpy())


if __name__ == "__main__":
    record()
