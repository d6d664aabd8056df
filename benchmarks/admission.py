"""What admission adds to a request in vLLM's front end, beside the engine's own work on it."""

import asyncio
import statistics
import time
from itertools import count
from types import SimpleNamespace

from tests.support.environment import MODEL

# isort: split
from vllm import EngineArgs, SamplingParams
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.v1.engine.input_processor import InputProcessor

from benchmarks import workloads
from samplerkit_vllm import http
from samplerkit_vllm.routes import ROUTES

ROUNDS = 300
PROMPT = {"type": "token", "prompt_token_ids": [5] * 100}
LIST = {"banned_strings": [f"phrase no. {n}" for n in range(2500)]}
# Each makes the fields of the request with that number.
CASES = {
    "Nothing": lambda _: {},
    "The guard": lambda _: {"loop_guard": True},
    "DRY, min-p and XTC": lambda _: {"dry_multiplier": 0.8, "min_p": 0.05, "xtc_probability": 0.5},
    "A known list of 2,500 strings": lambda _: LIST,
    "The same, with a new seed each time": lambda number: LIST | {"seed": number},
}
_names = map(str, count())


def ways(processor, fields):
    """For each entry: with the plugin, and with its wrappers taken off."""
    wrapped = processor.process_inputs
    route, handler = ROUTES["OpenAIServingCompletion"], SimpleNamespace()
    plain, tuned = SamplingParams(), SamplingParams(extra_args=fields or None)

    async def offline(is_stock):
        process, params = (wrapped.__wrapped__, plain) if is_stock else (wrapped, tuned)
        process(next(_names), PROMPT, params, ("generate",))

    async def served(is_stock):
        request = CompletionRequest(prompt="a", **fields)
        convert, process = request.to_sampling_params, wrapped
        if is_stock:
            convert, process = convert.__wrapped__, process.__wrapped__
        else:
            await http.admit_on(route, processor.samplerkit, handler, request)
        process(next(_names), PROMPT, convert(16), ("generate",))

    return {"Offline": offline, "HTTP": served}


async def measure(processor):
    print("| A request that asks for | Entry | The engine, µs | The plugin adds |")
    print("|---|---|--:|--:|")
    for label, fields_of in CASES.items():
        for entry in ("Offline", "HTTP"):
            times = {True: [], False: []}
            for number in range(ROUNDS):
                send = ways(processor, fields_of(number))[entry]
                for is_stock, seconds in times.items():
                    start = time.perf_counter()
                    await send(is_stock)
                    seconds.append(time.perf_counter() - start)
            stock, ours = (statistics.median(seconds) * 1e6 for seconds in times.values())
            print(f"| {label} | {entry} | {stock:.0f} | {ours - stock:.0f} |", flush=True)


def main():
    print(workloads.hardware())
    asyncio.run(measure(InputProcessor(EngineArgs(MODEL).create_engine_config())))


if __name__ == "__main__":
    main()
