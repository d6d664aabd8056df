"""A prompt that loops, continued by ExLlamaV2 with and without DRY.

python examples/exllamav2_dry.py /path/to/model
"""

import argparse

from exllamav2 import ExLlamaV2, ExLlamaV2Cache, ExLlamaV2Config, ExLlamaV2Tokenizer
from exllamav2.generator import ExLlamaV2DynamicGenerator, ExLlamaV2Sampler

import samplerkit_patches.auto  # noqa: F401  (repairs the engine's own samplers)
from samplerkit_exllamav2 import attach

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a folder with a model that ExLlamaV2 loads")
parser.add_argument("--prompt", default="She said it again and again and again and again and")
parser.add_argument("--tokens", type=int, default=60)
parser.add_argument("--unpaged", action="store_true", help="for a GPU without flash-attn")
args = parser.parse_args()

config = ExLlamaV2Config(args.model)
model = ExLlamaV2(config)
cache = ExLlamaV2Cache(model, max_seq_len=1024, lazy=True)
model.load_autosplit(cache)
generator = ExLlamaV2DynamicGenerator(
    model, cache, ExLlamaV2Tokenizer(config), max_batch_size=1, paged=not args.unpaged
)


def show(title, gen_settings=None):
    text = generator.generate(
        args.prompt, args.tokens, gen_settings=gen_settings, completion_only=True
    )
    print(f"{title}: {text!r}")


show("Greedy", ExLlamaV2Sampler.Settings.greedy())

# With the patches, a front end's own settings are enough.
show("Patched DRY", ExLlamaV2Sampler.Settings.greedy(dry_multiplier=0.8))

# The plugin adds the samplers that the engine lacks. It takes a job as well as a generator.
attach(generator, {"dry_multiplier": 0.8, "top_n_sigma": 1, "temperature": 1.5, "seed": 1})
show("DRY and top-n-sigma")
