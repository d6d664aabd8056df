"""Requests to the server, besides those that are the same as to vLLM."""

from concurrent.futures import ThreadPoolExecutor

import httpx


def generate(url, **body):
    return httpx.post(f"{url}/generate", json=body, timeout=200)


def answer(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    assert response.status_code == 400, response.text
    return response.json().get("error", response.json())["message"]


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [*pool.map(lambda call: call(), calls)]
