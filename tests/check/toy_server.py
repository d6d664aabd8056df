"""An OpenAI-compatible server over the toy model and the plain definitions.

It is right as it stands. A test breaks it by overriding one of its methods.
"""

import json
import random
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from tests.check.toy_model import BREAKERS, NEWLINE, WORDS, ToyModel, encode
from tests.support import definitions
from tests.support.banned_definition import banned_tokens, without
from tests.support.loop_definition import find_loop


class HttpError(Exception):
    """Its arguments are the status and the message."""


class ToyServer:
    owner = "toy"
    models = ("toy-model",)

    def __init__(self, model=None, noise=0.0, entropy=0, defaults=None, ignores=()):
        self.model = model or ToyModel()
        self.noise = noise  # Added to each logit anew, as a GPU does from batch to batch.
        self.entropy = np.random.default_rng(entropy)
        self.defaults = defaults or {}
        self.ignores = ignores
        self.bodies = []

    def settings(self, body):
        return self.defaults | {name: body[name] for name in body if name not in self.ignores}

    def sampler(self, settings, prompt):
        return definitions.Request(settings, len(prompt), BREAKERS, protected={NEWLINE})

    def history(self, prompt, generated):
        return prompt + generated

    def banned(self, phrases, generated):
        return banned_tokens(phrases, [word.encode() for word in WORDS], generated)

    def draw(self, logits, generator):
        # By cumulative probability, the way that noise upsets most.
        return generator.choices(range(len(logits)), definitions.softmax(logits))[0]

    def logprobs(self, raw, processed):
        return raw

    def respond(self, path, body, headers):
        if path == "/v1/models":
            return {"data": [{"id": name, "owned_by": self.owner} for name in self.models]}
        if path not in ("/v1/completions", "/v1/chat/completions"):
            raise HttpError(404, "no such route")
        self.bodies.append(body)
        if body["model"] not in self.models:
            raise HttpError(404, f"no model {body['model']}")
        return {"choices": [self.complete(body)]}

    def complete(self, body):
        settings = self.settings(body)
        prompt = encode(body.get("prompt") or f"User: {body['messages'][0]['content']} Bot:")
        tokens, candidates = self.generate(settings, prompt)
        words = [WORDS[token] for token in tokens]
        if "messages" in body:
            return {"message": {"role": "assistant", "content": "".join(words)}}
        return {
            "text": "".join(words),
            "logprobs": {"tokens": words, "top_logprobs": candidates} if candidates else None,
            "prompt_logprobs": [{} for _ in prompt] if "prompt_logprobs" in settings else None,
        }

    def generate(self, settings, prompt):
        sampler = self.sampler(settings, prompt)
        generator = random.Random(settings.get("seed", self.entropy.random()))
        tokens, candidates = [], []
        for _ in range(settings["max_tokens"]):
            raw = self.model(prompt + tokens) + self.entropy.normal(0, self.noise, len(WORDS))
            biased = raw.copy()
            for token, bias in settings.get("logit_bias", {}).items():
                biased[int(token) % len(WORDS)] += bias
            if phrases := settings.get("banned_strings"):
                biased = without(biased, self.banned(phrases, tokens))
            processed = sampler(biased, self.history(prompt, tokens))
            is_spent = len(tokens) == settings.get("thinking_token_budget")
            tokens.append(NEWLINE if is_spent else self.draw(processed, generator))
            if count := settings.get("logprobs"):
                candidates.append(best_logprobs(self.logprobs(raw, processed), count))
            thresholds = settings.get("loop_tokens", 384), settings.get("loop_data_tokens", 4096)
            if settings.get("loop_guard") and find_loop(tokens, prompt, *thresholds, WORDS):
                break
        return tokens, candidates


def best_logprobs(logits, count):
    logprobs = np.maximum(np.array(logits) - np.logaddexp.reduce(logits), -9999)
    return {WORDS[token]: logprobs[token] for token in np.argsort(-logprobs)[:count]}


@contextmanager
def serving(toy):
    """Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                status, content = (
                    200,
                    toy.respond(self.path, json.loads(sent or "{}"), self.headers),
                )
            except HttpError as error:
                status, content = error.args[0], {"error": {"message": error.args[1]}}
            except ConnectionAbortedError:
                self.close_connection = True
                return
            payload = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    class Listener(ThreadingHTTPServer):
        request_queue_size = 16

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}"
        finally:
            listener.shutdown()
