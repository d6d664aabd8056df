"""The environment in which tests and benchmarks run engines. Import this before torch."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests/cases"
LLAMA_CPP = ROOT / ".nox/llama.cpp"
OLDER_TRITON = ROOT / ".nox/triton-3.6"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# GPU tests are asked for, because the engines' CPU support has to hide the GPU.
USE_GPU = os.environ.get("SAMPLERKIT_TEST_GPU") == "1"

os.environ.update(DO_NOT_TRACK="1", HF_HUB_DISABLE_TELEMETRY="1", GLOO_SOCKET_IFNAME="lo")
for engine in ("VLLM", "APHRODITE"):
    os.environ[f"{engine}_NO_USAGE_STATS"] = "1"
    # Left alone, the engines look for an outward address and listen on it.
    os.environ[f"{engine}_HOST_IP"] = os.environ[f"{engine}_LOOPBACK_IP"] = "127.0.0.1"
    # An offline engine stays in this process, where a test can look into it.
    os.environ.setdefault(f"{engine}_ENABLE_V1_MULTIPROCESSING", "0")
# SGLang's CUDA wheel takes its CPU platform only when told to.
os.environ.update(SGLANG_HOST_IP="127.0.0.1", SGLANG_USE_CPU_ENGINE="1")

# The models are so small that more threads only compete.
os.environ["OMP_NUM_THREADS"] = "1"

if not USE_GPU:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.setdefault("TRITON_INTERPRET", "1")
