"""Time a decode step beside its peers: llama.cpp on a CPU, vLLM's example and torch on a GPU."""

import argparse
import os

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument("--zipf", type=float, default=1.5, help="the logits' exponent")
parser.add_argument("--only", default="", help="only the rows whose label has this text")
parser.add_argument("--vllm-example", help="examples/features/logits_processor/dry.py of its sdist")
options = parser.parse_args()

if options.device == "cuda":
    os.environ["SAMPLERKIT_TEST_GPU"] = "1"
    from benchmarks.on_gpu import main
else:
    from benchmarks.against_llama_cpp import main
main(options)
