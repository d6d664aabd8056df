"""How much longer a plain request to a real vLLM server takes beside eight costly admissions.

The eight are refused by the engine once admitted, so that the model's time for them is left out.
"""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support import vllm_engine
from tests.support.environment import MODEL

rng = random.Random(0)
TOO_LONG = {"model": MODEL, "max_tokens": 10**6, "dry_multiplier": 1}


def breakers():
    def one():
        return " " * 32 + "".join(chr(0x20000 + rng.randrange(40_000)) for _ in range(224))

    return TOO_LONG | {"prompt": "a", "DRY_SEQUENCE_BREAKERS": [one() for _ in range(64)]}


def breaker_ids():
    ids = rng.sample(range(10**5), 65_536)
    return TOO_LONG | {"prompt": ["a"] * 32, "dry_breaker_ids": ids}


def unread_ids():
    """What the engine itself spends on a body of that size."""
    body = breaker_ids()
    body["unread"] = body.pop("dry_breaker_ids")
    return body


def phrases():
    def word():
        return "".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9)))

    return TOO_LONG | {"prompt": "a", "banned_strings": [f"{word()} {word()}" for _ in range(2500)]}


COSTLY = {"64 long breakers": breakers, "65,536 ids": breaker_ids, "The same, unread": unread_ids}
COSTLY["2,500 new phrases"] = phrases


def timed(send):
    start = time.perf_counter()
    assert send().status_code == 200
    return (time.perf_counter() - start) * 1e3


def main():
    with vllm_engine.serve() as url, httpx.Client(base_url=url, timeout=300) as client:
        plain = {"model": MODEL, "prompt": "Hi", "max_tokens": 1, "temperature": 0}
        probes = {
            "/health": lambda: client.get("/health"),
            "A completion": lambda: client.post("/v1/completions", json=plain),
        }
        print("| Request | Beside eight with | Alone, ms | Beside them | Slowest |")
        print("|---|---|--:|--:|--:|")
        for name, send in probes.items():
            for label, make in COSTLY.items():
                alone, beside = [timed(send) for _ in range(20)], []
                while len(beside) < 20:
                    built = [
                        client.build_request("POST", "/v1/completions", json=make())
                        for _ in range(8)
                    ]
                    with ThreadPoolExecutor(8) as pool:
                        costly = [pool.submit(client.send, request) for request in built]
                        while not all(future.done() for future in costly):
                            beside.append(timed(send))
                    assert {future.result().status_code for future in costly} == {400}
                figures = (statistics.median(alone), statistics.median(beside), max(beside))
                print(f"| {name} | {label} |", *(f"{ms:.0f} |" for ms in figures), flush=True)


if __name__ == "__main__":
    main()
