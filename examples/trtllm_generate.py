"""DRY in TensorRT-LLM: a prompt that loops, and the same prompt with the loop broken.

python examples/trtllm_generate.py [MODEL]
"""

import sys

from tensorrt_llm import LLM

from samplerkit_trtllm import sampling_params

PROMPT = " one two three" * 3


def main(model="HuggingFaceTB/SmolLM2-135M-Instruct"):
    texts = {}
    with LLM(model=model) as llm:
        for name, settings in [("plain", {}), ("dry", {"dry_multiplier": 5})]:
            params = sampling_params({"temperature": 0, **settings}, llm, max_tokens=6)
            texts[name] = llm.generate(PROMPT, params).outputs[0].text
            print(f"{name}: {texts[name]!r}")
    return 0 if texts["plain"] != texts["dry"] else 1


# The engine's workers import this file too.
if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
