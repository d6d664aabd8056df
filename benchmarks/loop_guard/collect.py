"""Records the small model's replies: `python -m benchmarks.loop_guard.collect FILE.jsonl.gz`.

A reply ran away if it reached the limit without an end token. No detector has a say in that.
A run that was interrupted goes on from what the file holds.
"""

import gzip
import itertools
import json
import sys
import time
from pathlib import Path

from tests.support.environment import MODEL

# isort: split
import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

from benchmarks.loop_guard.prompts import requests

MAX_TOKENS = 1536
RUNAWAYS = 50
BATCH = 24


class Reply:
    def __init__(self, request, tokenizer, config):
        chat = [{"role": "user", "content": request["prompt"]}]
        self.request = request
        self.prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        self.generated, self.guess = [], []
        self.unread, self.cached = self.prompt, 0
        self.generator = torch.Generator().manual_seed(request["seed"])
        heads = (config.num_hidden_layers, 2, config.num_key_value_heads)
        self.cache = torch.empty(*heads, len(self.prompt) + MAX_TOKENS, config.head_dim)

    def attend(self, layer, query, key, value):
        end = self.cached + len(self.unread)
        keys, values = self.cache[layer, :, :, :end]
        keys[:, self.cached :], values[:, self.cached :] = key, value
        # Heads that share their keys go as one head's queries, so that the cache is read once.
        grouped = query.reshape(1, len(keys), -1, query.shape[-1])
        if layer == 0:
            causal = torch.full((len(self.unread), end), -torch.inf).triu(self.cached + 1)
            self.mask = causal.repeat(len(query) // len(keys), 1)
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(grouped, keys[None], values[None], self.mask).reshape(query.shape)

    def accept(self, rows):
        """A guess only saves time: each token is drawn from the model's own logits."""
        self.cached += len(self.unread) - len(self.guess)
        for logits, guessed in zip(rows, [*self.guess, None], strict=True):
            self.generated.append(self.draw(logits))
            if self.generated[-1] != guessed:
                break
            self.cached += 1
        self.guess = guess_ahead(self.generated)[: max(0, MAX_TOKENS - len(self.generated) - 1)]
        self.unread = self.generated[-1:] + self.guess

    def draw(self, logits):
        if not self.request["temperature"]:
            return int(logits.numpy().argmax())
        weights = (logits / self.request["temperature"]).softmax(0).double().cumsum(0)
        point = torch.rand((), generator=self.generator) * weights[-1]
        return int(torch.searchsorted(weights, point))


def guess_ahead(ids):
    """What followed the last tokens before: the longer they match, the more of it."""
    text = "".join(map(chr, ids))
    for matched, ahead in (64, 15), (24, 5), (8, 2), (4, 1):
        if (at := text.rfind(text[-matched:], 0, -1)) >= 0:
            return (ids[at + matched :] * ahead)[:ahead]
    return []


def packed_attention(module, query, key, value, mask, *, replies, **_):
    """The batch is one row without padding, which `generate` cannot refill as replies end."""
    sizes = [len(reply.unread) for reply in replies]
    parts = zip(replies, *(each[0].split(sizes, 1) for each in (query, key, value)), strict=True)
    outputs = [reply.attend(module.layer_idx, *part) for reply, *part in parts]
    return torch.cat(outputs, 1).transpose(0, 1)[None], None


def advance(model, replies):
    ids = [token for reply in replies for token in reply.unread]
    positions = [reply.cached + i for reply in replies for i in range(len(reply.unread))]
    ends = itertools.accumulate(len(reply.unread) for reply in replies)
    rows = [range(end - len(r.guess) - 1, end) for r, end in zip(replies, ends, strict=True)]
    logits = model(
        torch.tensor([ids]),
        position_ids=torch.tensor([positions]),
        logits_to_keep=torch.tensor([*itertools.chain(*rows)]),
        use_cache=False,
        replies=replies,
    ).logits[0]
    for reply, own in zip(replies, logits.split([*map(len, rows)]), strict=True):
        reply.accept(own)


@torch.inference_mode()
def collect(path):
    path.touch()
    done = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    seeds = {record["seed"] for record in done}
    AttentionInterface.register("packed", packed_attention)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="packed"
    )
    waiting = (Reply(r, tokenizer, model.config) for r in requests() if r["seed"] not in seeds)
    running, runaways = [], sum(record["ran_away"] for record in done)
    while running := running + list(itertools.islice(waiting, BATCH - len(running))):
        advance(model, running)
        for reply in list(running):
            ended = reply.generated[-1] == tokenizer.eos_token_id
            if ended or len(reply.generated) == MAX_TOKENS:
                running.remove(reply)
                record = reply.request | {"ran_away": not ended, "ids": reply.generated}
                with gzip.open(path, "at") as file:
                    print(json.dumps(record, separators=(",", ":")), file=file)
                runaways += not ended
                print(f"{runaways} ran away in {time.process_time():.0f} s", flush=True)
        if runaways >= RUNAWAYS:
            # Those under way are finished: dropping them would favour short replies.
            waiting = ()


if __name__ == "__main__":
    collect(Path(sys.argv[1]))
