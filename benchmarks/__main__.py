"""Time a decode step beside its peers: llama.cpp on a CPU, and plain torch on a GPU."""

import argparse
import os
import sys

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument(
    "--device",
    choices=["cpu", "cuda", "rehearsal"],
    default="cpu",
    help="rehearsal: the GPU's benchmark on a CPU, at a small size",
)
parser.add_argument("--zipf", type=float, default=1.5, help="the logits' exponent")
parser.add_argument("--only", default="", help="only the rows whose label has this text")
parser.add_argument("--vllm-example", help="examples/features/logits_processor/dry.py of its sdist")
options = parser.parse_args()

if options.device == "cpu":
    from benchmarks.against_llama_cpp import main

    main(options)
else:
    os.environ["SAMPLERKIT_TEST_GPU"] = str(int(options.device == "cuda"))
    from benchmarks.on_gpu import main
    from tests.core.paths import on_kernels

    with on_kernels():
        sys.exit(not main(options))
