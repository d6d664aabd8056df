"""Records the small model's replies: `python -m benchmarks.loop_guard.collect FILE.jsonl.gz`.

A reply ran away if it reached 1,536 tokens without an end token. One on which the guard has not
acted by then is continued, until it does or to 8,000 tokens; if it ends after all, it did not run
away. A run that was interrupted goes on from what the file holds.
"""

import gzip
import itertools
import json
import sys
from pathlib import Path

from benchmarks.loop_guard import small_model
from benchmarks.loop_guard.prompts import requests
from benchmarks.loop_guard.samples import chat_prompt
from benchmarks.workloads import tokenizer
from samplerkit import find_loop

FIRST_LIMIT, LAST_LIMIT = 1536, 8000
RUNAWAYS = 50
# A long reply's cache takes 370 MB.
BATCH, LONG_BATCH = 24, 8


def has_ended(reply):
    return reply.generated[-1] == tokenizer().eos_token_id


def is_caught(request, ids):
    return find_loop(ids, chat_prompt(request["prompt"]), tokenizer=tokenizer()) is not None


def collect(path):
    path.touch()
    lines = gzip.decompress(path.read_bytes()).splitlines()
    records = {record["seed"]: record for record in map(json.loads, lines)}
    model = small_model.load()

    def generate(wanted, limit, batch, is_finished):
        waiting = (
            small_model.Reply(it, chat_prompt(it["prompt"]), limit, model.config) for it in wanted
        )
        for reply in small_model.finished(model, waiting, batch, is_finished):
            outcome = {"ran_away": not has_ended(reply), "ids": reply.generated}
            records[reply.request["seed"]] = reply.request | outcome
            text = "".join(json.dumps(it, separators=(",", ":")) + "\n" for it in records.values())
            path.write_bytes(gzip.compress(text.encode(), mtime=0))
            print(f"seed {reply.request['seed']}: {len(reply.generated):,} tokens", flush=True)

    def runaways():
        return [record for record in records.values() if record["ran_away"]]

    # Those under way are finished: dropping them would favour short replies.
    new = (request for request in requests() if request["seed"] not in records)
    wanted = itertools.takewhile(lambda _: len(runaways()) < RUNAWAYS, new)
    generate(wanted, FIRST_LIMIT, BATCH, has_ended)

    short = [record for record in runaways() if len(record["ids"]) < LAST_LIMIT]
    generate(
        [record for record in short if not is_caught(record, record["ids"])],
        LAST_LIMIT,
        LONG_BATCH,
        lambda reply: has_ended(reply) or is_caught(reply.request, reply.generated),
    )


if __name__ == "__main__":
    collect(Path(sys.argv[1]))
