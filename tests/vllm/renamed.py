"""Run in a vLLM that has renamed a hook. It prints what became of each kind of request."""

import json

from vllm import SamplingParams

from samplerkit import SettingsError
from tests.support import vllm_engine

PROMPT = "Once upon a time, a very"


def outcome(work):
    try:
        return work()
    except SettingsError as error:
        return str(error)


def start(policy):
    with vllm_engine.offline(additional_config={"samplerkit": policy}):
        return "started"


def ask(llm, extra_args):
    params = SamplingParams(temperature=0, max_tokens=4, extra_args=extra_args)
    return [*llm.generate(PROMPT, params, use_tqdm=False)[0].outputs[0].token_ids]


if __name__ == "__main__":
    seen = {"policy": outcome(lambda: start({"loop_guard": True}))}
    with vllm_engine.offline() as llm:
        for name, fields in [("plain", None), ("guard", {"loop_guard": True})]:
            seen[name] = outcome(lambda fields=fields: ask(llm, fields))
        seen["dry"] = outcome(lambda: ask(llm, {"dry_multiplier": 1}))
    print("\n" + json.dumps(seen))
