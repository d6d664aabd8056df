"""TensorRT-LLM's legacy runtime: a processor that returns a new tensor, and DRY.

    python examples/trtllm_legacy.py ENGINE_DIR [TOKENIZER]

ENGINE_DIR is the output of trtllm-build. Put SAMPLERKIT_PATCHES=none in front to see the fault.
"""

import sys

import torch
from tensorrt_llm.runtime import ModelRunner
from transformers import AutoTokenizer

import samplerkit_patches.auto  # noqa: F401
from samplerkit_trtllm import LegacyLogitsProcessor

LENGTH = 6


def main(engine_dir, tokenizer_name="HuggingFaceTB/SmolLM2-135M-Instruct"):
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    runner = ModelRunner.from_dir(engine_dir)
    prompt = torch.tensor(tokenizer.encode(" one two three" * 3), dtype=torch.int32)

    def generate(name, processor):
        end = tokenizer.eos_token_id
        ids = runner.generate(
            [prompt], max_new_tokens=LENGTH, end_id=end, pad_id=end, logits_processor=processor
        )
        new = ids[0, 0, len(prompt) : len(prompt) + LENGTH].tolist()
        print(f"{name}: {tokenizer.decode(new)!r}")
        return new

    plain = generate("no processor", None)
    if generate("1.0 * logits", lambda step, input_ids, logits: 1.0 * logits) != plain:
        return 1
    cured = generate("dry", LegacyLogitsProcessor({"dry_multiplier": 5}, tokenizer))
    return 0 if cured != plain else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
