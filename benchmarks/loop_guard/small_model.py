"""Generating many replies of the small model on a CPU, quickly where they repeat themselves."""

import itertools

from tests.support.environment import MODEL

# isort: split
import torch
from transformers import AttentionInterface, AutoModelForCausalLM

# After a match of so many tokens, so many of those that followed it before are guessed.
GUESSES = ((256, 127), (64, 15), (24, 5), (8, 2), (4, 1))


class Reply:
    """Goes on from the request's `ids`, if it has any, as a reply that had never stopped would."""

    def __init__(self, request, prompt, limit, config):
        self.request, self.limit = request, limit
        self.generated, self.guess = list(request.get("ids", ())), []
        self.unread, self.cached = prompt + self.generated, 0
        self.generator = torch.Generator().manual_seed(request["seed"])
        for _ in self.generated:
            torch.rand((), generator=self.generator)
        heads = (config.num_hidden_layers, 2, config.num_key_value_heads)
        self.cache = torch.empty(*heads, len(prompt) + limit, config.head_dim)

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
        self.guess = guess_ahead(self.generated)[: max(0, self.limit - len(self.generated) - 1)]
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
    for matched, ahead in GUESSES:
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


def load():
    AttentionInterface.register("packed", packed_attention)
    return AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="packed"
    )


def finished(model, waiting, batch, is_finished):
    """Each of the waiting replies, as soon as it is finished."""
    running = []
    while running := running + list(itertools.islice(waiting, batch - len(running))):
        with torch.inference_mode():
            advance(model, running)
        for reply in list(running):
            if len(reply.generated) == reply.limit or is_finished(reply):
                running.remove(reply)
                yield reply
