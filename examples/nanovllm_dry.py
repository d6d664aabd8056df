"""ACE-Step's nano-vllm with a repetition penalty that works, and with DRY.

python examples/nanovllm_dry.py /path/to/Qwen3-0.6B
"""

import argparse

from nanovllm import LLM, SamplingParams

import samplerkit_patches.auto  # noqa: F401  (repairs the engine's own samplers)
from samplerkit_nanovllm import attach

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a folder with a Qwen3 model")
parser.add_argument("--prompt", default="She said it again and again and again and again and")
parser.add_argument("--tokens", type=int, default=60)
args = parser.parse_args()

llm = LLM(args.model, enforce_eager=True)


def show(title, params):
    (output,) = llm.generate([args.prompt], params, use_tqdm=False)
    print(f"{title}: {output['text']!r}")


# The engine refuses temperature 0.
show("Greedy", SamplingParams(temperature=1e-5, max_tokens=args.tokens))

# Without the patches this penalty is ignored, or crashes.
show("Penalty", SamplingParams(temperature=1e-5, max_tokens=args.tokens, repetition_penalty=1.3))

settings = {"dry_multiplier": 0.8, "temperature": 0}
show("DRY", attach(SamplingParams(max_tokens=args.tokens), settings, llm.tokenizer))
