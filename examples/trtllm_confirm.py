"""Confirm samplerkit on the real TensorRT-LLM, and print a report to paste into a bug.

    python examples/trtllm_confirm.py [MODEL]                          # every line says "right"
    SAMPLERKIT_PATCHES=none python examples/trtllm_confirm.py [MODEL]  # the engine as it is

With two GPUs it also runs the parallel layouts. The exit status is 1 if a line is wrong.
"""

import argparse
import os
import platform
import sys
import threading
from contextlib import contextmanager
from importlib.metadata import version
from importlib.resources import files

import tensorrt_llm
import torch
from tensorrt_llm import LLM, SamplingParams
from tensorrt_llm.llmapi import KvCacheConfig

import samplerkit_patches
import samplerkit_trtllm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["1, 2, 3, 4,", "A B C A B C A B C", "The cat sat. The cat sat."]
LAYOUTS = {
    "one-gpu": {},
    "pipeline": {"pipeline_parallel_size": 2},
    "attention-dp": {"tensor_parallel_size": 2, "enable_attention_dp": True},
}
PATIENCE = 300  # Seconds for one check. The first that needs the kernels compiles them.


class NotRun(Exception):
    pass


# Ordinary processors, not samplerkit's: that one would bring the patches to the workers itself.
class Force:
    def __init__(self, token):
        self.token = token

    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        logits.fill_(float("-inf"))[..., self.token] = 0


class Count:
    """Forces the id after the newest one, so a history that lags shows in the output."""

    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        logits.fill_(float("-inf"))[..., token_ids[0][-1] + 1] = 0


class AskWorker:
    """Forces the id 101 if the process that calls it is patched, and otherwise 100."""

    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        patched = samplerkit_patches.status()["trtllm.processor-calls"].state == "applied"
        logits.fill_(float("-inf"))[..., 100 + patched] = 0


class Raise:
    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        raise ValueError("raised on purpose")


def greedy(length, **fields):
    return SamplingParams(max_tokens=length, ignore_eos=True, **fields)


def tokens(request):
    return list(request.result().outputs[0].token_ids)


# Each check returns what the engine gave, and what is right.
def workers_are_patched(llm):
    return tokens(llm.generate_async([100], greedy(1, logits_processor=AskWorker()))), [101]


def forced_with_context_logits(llm):
    params = greedy(3, logits_processor=Force(100), return_context_logits=True)
    return llm.generate_async("Say a letter:", params)


def context_logits_alone(llm):
    return tokens(forced_with_context_logits(llm)), [100] * 3


def context_logits_in_company(llm):
    jobs = list(zip(PROMPTS, [greedy(8), greedy(3), greedy(3)], strict=True))
    alone = [tokens(llm.generate_async(*job)) for job in jobs]
    # The first request must be generating when the others arrive.
    running = llm.generate_async(*jobs[0], streaming=True)
    next(running)
    requests = [forced_with_context_logits(llm), running]
    requests += [llm.generate_async(*job) for job in jobs[1:]]
    return [*map(tokens, requests)], [[100] * 3, *alone]


def newest_token_is_seen(llm):
    counted = llm.generate_async([100, 101], greedy(4, logits_processor=Count()))
    return tokens(counted), [102, 103, 104, 105]


def sampling_is_not_greedy(llm):
    def sample(seed):
        settings = {"temperature": 2, "min_p": 0.01, "seed": seed}
        params = samplerkit_trtllm.sampling_params(settings, llm, max_tokens=4)
        return tuple(tokens(llm.generate_async("Once upon a", params)))

    return "varied" if len({*map(sample, range(4))}) > 1 else "one text for 4 seeds", "varied"


def one_request_fails_alone(llm):
    def outcome(request):
        try:
            output = request.result().outputs[0]
        except Exception as error:
            return "failed" if "on purpose" in str(error) else repr(error)
        return "failed" if output.finish_reason == "cancelled" else list(output.token_ids)

    got, right = [], []
    # In both orders, so that under attention data parallelism each rank gets the failure.
    for processors in ([Raise(), Force(100)], [Force(100), Raise()]):
        requests = [llm.generate_async([100], greedy(3, logits_processor=p)) for p in processors]
        got += map(outcome, requests)
        right += ["failed" if isinstance(p, Raise) else [100] * 3 for p in processors]
    return got, right


def dry_reads_a_mistral_tokenizer():
    try:
        from tensorrt_llm._torch.models.checkpoints.mistral.tokenizer import MistralTokenizer
    except ImportError as error:
        raise NotRun(error) from None
    tekken = files("mistral_common") / "data/tekken_240911.json"
    tokenizer = MistralTokenizer.from_pretrained(str(tekken))
    history = tokenizer.encode(" one two\n one two three one two", add_special_tokens=False)
    logits = torch.zeros(1, 1, 2**17)
    samplerkit_trtllm.LogitsProcessor({"dry_multiplier": 1}, tokenizer)(1, logits, [history], None)
    # The line break has followed "one two" as well, but it is a breaker.
    penalised = logits.flatten().nonzero().flatten().tolist()
    return penalised, tokenizer.encode(" three", add_special_tokens=False)


ENGINE_CHECKS = [
    workers_are_patched,
    context_logits_alone,
    context_logits_in_company,
    newest_token_is_seen,
    sampling_is_not_greedy,
    one_request_fails_alone,  # Last, because unpatched it can stop the engine.
]


@contextmanager
def patience(name):
    """Ranks that disagree wait for ever, and so would the engine's shutdown."""

    def give_up():
        print(f"{name}: WRONG, no answer in {PATIENCE} s. Run any others with --layout", flush=True)
        os._exit(1)

    timer = threading.Timer(PATIENCE, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def report(check, *arguments):
    """Print the check's line, and return whether it is wrong."""
    name = "  " + check.__name__.replace("_", " ")
    try:
        with patience(name):
            got, right = check(*arguments)
        verdict = "right" if got == right else f"WRONG, {got} for {right}"
    except NotRun as reason:
        verdict = f"not run, {reason}"
    except Exception as error:
        verdict = f"WRONG, {type(error).__name__}: {error}"
    print(f"{name}: {verdict}", flush=True)
    return verdict.startswith("WRONG")


def report_layout(model, layout):
    print(f"{layout}:", flush=True)
    # A reused prefix would leave the prompt too few rows to go astray in.
    cache = KvCacheConfig(enable_block_reuse=False)
    llm = LLM(model=model, kv_cache_config=cache, **LAYOUTS[layout])
    for name, now in samplerkit_patches.status().items():
        if name.startswith("trtllm."):
            print(f"  {name}: {now}")
    wrong = sum(report(check, llm) for check in ENGINE_CHECKS)
    with patience("  shutdown"):
        llm.shutdown()
    return wrong


def main(model=MODEL, layouts=None):
    # Here and not at the top, which the workers run too: the patches must get there by themselves.
    samplerkit_patches.apply(*(os.environ.get("SAMPLERKIT_PATCHES") or "trtllm").split(","))
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    print(f"samplerkit {version('samplerkit')}, TensorRT-LLM {tensorrt_llm.__version__}")
    print(f"torch {torch.__version__}, Python {platform.python_version()}, GPUs {gpus}")
    print(f"{model}, SAMPLERKIT_PATCHES={os.environ.get('SAMPLERKIT_PATCHES', '')}")
    print("tokenizers:")
    wrong = report(dry_reads_a_mistral_tokenizer)
    for layout in layouts or LAYOUTS:
        if layouts or not LAYOUTS[layout] or len(gpus) > 1:
            wrong += report_layout(model, layout)
        else:
            print(f"{layout}: not run, it needs two GPUs")
    return 1 if wrong else 0


# The engine's workers import this file too.
if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--layout", action="append", choices=LAYOUTS, help="only these")
    arguments = parser.parse_args()
    sys.exit(main(arguments.model, arguments.layout))
