"""DRY in transformers: the same batch without it, with it, and with a whole chain."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from samplerkit_transformers import LogitsProcessor, generate_kwargs

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
prompts = ["I like trains. I like", "The moon is bright. The moon is"]
inputs = tokenizer(prompts, padding=True, return_tensors="pt")


def show(title, **arguments):
    output = model.generate(**inputs, max_new_tokens=16, **arguments)
    for text in tokenizer.batch_decode(output, skip_special_tokens=True):
        print(f"{title}: {text!r}")


show("plain", do_sample=False)

# One more processor among generate's own.
dry = LogitsProcessor({"dry_multiplier": 0.8}, tokenizer)
show("DRY", do_sample=False, logits_processor=[dry])

# The settings alone choose each token.
settings = {"dry_multiplier": 0.8, "temperature": 1.2, "min_p": 0.1, "seed": 7}
show("chain", **generate_kwargs(settings, tokenizer))
