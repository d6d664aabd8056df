"""ExLlamaV2's stock DRY against the patched one at 32k tokens of history, and the cuts' cost.

In the ExLlamaV2 test environment, from the project's root: python -m benchmarks.exllamav2_dry
"""

import itertools
from pydoc_data.topics import topics
from statistics import mean, median
from time import perf_counter

from tests.support.exllamav2 import EngineSettings, encode, load_tokenizer

# isort: split
import exllamav2
import torch
from exllamav2.generator import ExLlamaV2Sampler

import samplerkit_patches

HISTORY, STEPS, REQUESTS = 32_768, 200, 5
# No two requests are alike, so that none finds its chain ready-made.
multipliers = (0.8 + n / 1000 for n in itertools.count())


def seconds(function, *arguments):
    start = perf_counter()
    function(*arguments)
    return perf_counter() - start


def dry_request(tokens, logits, **fields):
    """The time of the first step, and the mean of the later ones."""
    settings = EngineSettings(dry_multiplier=next(multipliers), **fields)
    arguments = (ExLlamaV2Sampler.apply_dry, settings, load_tokenizer())
    times = [seconds(*arguments, tokens[:, : HISTORY + n], logits) for n in range(STEPS + 1)]
    return times[0], mean(times[1:])


def sample_request(tokens, logits):
    arguments = (EngineSettings(), tokens[:, :512], 0.5, load_tokenizer())
    return [
        mean(seconds(ExLlamaV2Sampler.sample, logits.clone(), *arguments) for _ in range(STEPS))
    ]


def compare(title, labels, request):
    """Stock and patched requests take turns, so that both meet the same load."""
    stock, patched = [], []
    for _ in range(REQUESTS + 1):
        stock.append(request())
        samplerkit_patches.apply("exllamav2")
        patched.append(request())
        samplerkit_patches.revert()
    for at, label in enumerate(labels):
        before, after = (1000 * median(run[at] for run in runs[1:]) for runs in (stock, patched))
        print(f"| {title} | {label} | {before:.3g} | {after:.3g} | {before / after:.3g} |")


@torch.inference_mode()
def main():
    tokenizer, length = load_tokenizer(), HISTORY + STEPS
    prose = torch.tensor([encode(" ".join(" ".join(topics.values()).split()))[:length]])
    loop = torch.tensor([(encode(" and the rain kept falling on the roof") * length)[:length]])
    assert prose.shape[1] == length
    width = tokenizer.get_vocab_size()
    logits = 3 * torch.randn(1, 1, width, generator=torch.Generator().manual_seed(0))
    given = set(encode("\n") + encode(":") + encode('"') + encode("*"))

    print(f"ExLlamaV2 {exllamav2.__version__}, {HISTORY} tokens of history, vocabulary {width}\n")
    loading = seconds(samplerkit_patches.apply, "exllamav2")
    samplerkit_patches.revert()
    print(f"Applying the patches, which loads the kernels: {loading:.1f} s\n")
    print("| Case | Step | Stock, ms | Patched, ms | Ratio |\n|---|---|---|---|---|")
    steps = ("first", "later")
    compare("DRY, prose", steps, lambda: dry_request(prose, logits.clone()))
    compare(
        "DRY, prose, four breakers",
        steps,
        lambda: dry_request(prose, logits.clone(), dry_sequence_breakers=given),
    )
    compare("DRY, one long loop", steps, lambda: dry_request(loop, logits.clone()))
    compare("`sample`, default settings", ["each"], lambda: sample_request(prose, logits))


if __name__ == "__main__":
    main()
