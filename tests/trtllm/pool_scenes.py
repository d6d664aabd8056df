"""A program that starts MPI pools as the engine does, and prints what it saw as JSON.

Its workers import it too, so it applies no patch at the top.
"""

import json
import os
import sys

from mpi4py import MPI  # Starts MPI before any patch is applied, as importing the engine does.
from tensorrt_llm.llmapi import mpi_session

import samplerkit_patches

CALLS, CONTEXT, WORKERS = "trtllm.processor-calls", "trtllm.context-logits", "trtllm.workers"


def in_worker(processor=None):
    """Four tokens under overlap, and the states of the worker's patches."""
    from tensorrt_llm import LLM, SamplingParams

    from tests.trtllm.toys import count_up, echo, tokens

    MPI.COMM_WORLD.barrier()  # So that each worker takes one task, as with the engine's.
    mpi_session.ENABLE_MULTI_DEVICE = False  # This process is to run the model itself.
    params = SamplingParams(max_tokens=4, logits_processor=processor or count_up)
    generated, now = tokens(LLM(echo).generate([10], params)), samplerkit_patches.status()
    return {"tokens": generated, CALLS: now[CALLS].state, CONTEXT: now[CONTEXT].state}


def change_the_executor():
    from tensorrt_llm._torch.pyexecutor.py_executor import PyExecutor

    samplerkit_patches.revert(CALLS)
    PyExecutor._sample_async = lambda self, outputs: None
    samplerkit_patches.apply("trtllm")


def status():
    return {name: vars(now) for name, now in samplerkit_patches.status().items()}


def main():
    from samplerkit_trtllm import LogitsProcessor

    seen = {}
    samplerkit_patches.apply("trtllm", f"-{WORKERS}")
    pool = mpi_session.MpiPoolSession(1)
    seen["without the patch"] = pool.submit_sync(in_worker)
    processor = LogitsProcessor({"no_repeat_ngram_size": 1})  # This applies every patch here.
    seen["with our processor"] = pool.submit_sync(in_worker, processor)
    seen["status with an older pool"] = status()
    pool.shutdown()

    pool = mpi_session.MpiPoolSession(2)
    seen["with the patch"] = pool.submit_sync(in_worker)
    seen["status"] = status()
    pool.shutdown()

    samplerkit_patches.revert(CONTEXT)
    pool = mpi_session.MpiPoolSession(1, passes_env=False)
    seen["reverted, and no env"] = pool.submit_sync(in_worker, processor)
    pool.shutdown()

    with mpi_session.MPIPoolExecutor(1, change_the_executor, path=sys.path) as other:
        other.submit(os.getpid).result()
    seen["status with a misfit"] = status()
    print(json.dumps(seen))


if __name__ == "__main__":
    main()
