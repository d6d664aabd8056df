"""Banned strings in a real vLLM: the prose, the speed, and what rewinds cost a neighbour.

On a CPU the engine samples in Triton's interpreter, so with a dictionary this takes half an hour.
"""

import argparse
import statistics
import time
from unittest.mock import patch

from tests.support import vllm_engine

# isort: split
from vllm import SamplingParams

from benchmarks import ban_quality, workloads
from samplerkit.engine import Plan

STORY = "It was late, and the children asked for a story. So she began. Once upon a time, a very"
LENGTH, ROUNDS = 48, 3
# On a CPU the engine is slow, and these have enough stories for 100 matches.
HEROES = ban_quality.HEROES[:3]
# Nearly every token has one of these.
VOWELS = {"banned_strings": [*"aeiou"], "banned_strings_match": "anywhere"}


def generating(llm, rewinds):
    def generate(prompts, settings):
        ours = dict(settings)
        most, seed = ours.pop("max_tokens"), ours.pop("seed")
        own = {name: ours.pop(name) for name in ("temperature", "min_p")}
        params = [
            SamplingParams(max_tokens=most, seed=seed + number, extra_args=ours, **own)
            for number in range(len(prompts))
        ]
        # Otherwise each run would read fewer prompts than the one before it.
        llm.reset_prefix_cache()
        with (
            patch.object(Plan, "rewinds", Plan.rewinds if rewinds else False),
            # A plan that was kept from the other way would have that one's watchers.
            patch("samplerkit.engine.server.key_of", return_value=None),
        ):
            return [it.outputs[0].text for it in llm.generate(prompts, params, use_tqdm=False)]

    return generate


def beside(llm, other):
    """The seconds that a plain request takes beside another, and its tokens."""
    engine, fields = llm.llm_engine, {"temperature": 0, "ignore_eos": True}
    engine.add_request("plain", STORY, SamplingParams(max_tokens=LENGTH, **fields))
    if other is not None:
        engine.add_request(
            "other", STORY, SamplingParams(max_tokens=200, extra_args=other, **fields)
        )
    start, done = time.perf_counter(), []
    while not done:
        done = [it for it in engine.step() if it.request_id == "plain" and it.finished]
    seconds = time.perf_counter() - start
    engine.abort_request(["other"])
    while engine.has_unfinished_requests():
        engine.step()
    return seconds, [*done[0].outputs[0].token_ids]


def print_neighbours(llm):
    others = {"Nothing": None, "A plain request": {}, "One that rewinds at every token": VOWELS}
    runs = [{name: beside(llm, other) for name, other in others.items()} for _ in range(ROUNDS)]
    assert len({tuple(tokens) for run in runs for _, tokens in run.values()}) == 1
    print("\n| A plain request beside | ms a token |\n|---|--:|")
    for name in others:
        print(f"| {name} | {statistics.median(run[name][0] for run in runs) / LENGTH * 1e3:.1f} |")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.bans_in_vllm", description=__doc__)
    parser.add_argument("--dictionary", help="as for ban_quality; without it, only the neighbours")
    dictionary = parser.parse_args().dictionary
    room = {"max_model_len": 512, "max_num_seqs": 32, "kv_cache_memory_bytes": 1 << 30}
    with vllm_engine.offline(**room) as llm:
        print(workloads.hardware())
        if dictionary:
            masking, rewinding = generating(llm, False), generating(llm, True)
            ways = {"Masking": masking, "Rewinding": rewinding}
            with patch.object(ban_quality, "HEROES", HEROES):
                ban_quality.measure(masking, ways, ban_quality.read_dictionary(dictionary))
        print_neighbours(llm)


if __name__ == "__main__":
    main()
