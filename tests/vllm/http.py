"""Requests to a server."""

import json
import re

import httpx

from tests.support.environment import MODEL

LOOP = "I like trains. I like trains. I like"
CHAT = [{"role": "user", "content": f"Repeat after me: {LOOP}"}]
# A chat in which the model goes on with its own loop.
GOING_ON = {
    "messages": [*CHAT, {"role": "assistant", "content": f"{LOOP} trains. I like trains. I"}],
    "continue_final_message": True,
    "add_generation_prompt": False,
    "max_tokens": 3,
}


def post(url, route, body):
    # By hand, because httpx refuses to send NaN.
    content = json.dumps({"model": MODEL} | body)
    headers = {"content-type": "application/json"}
    return httpx.post(f"{url}/v1/{route}", content=content, headers=headers, timeout=200)


def complete(url, **fields):
    return post(url, "completions", {"prompt": LOOP, "max_tokens": 5, "temperature": 0} | fields)


def chat(url, **fields):
    body = {"messages": CHAT, "max_tokens": 8, "temperature": 0} | fields
    return post(url, "chat/completions", body)


def choice_of(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]


def events(response):
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in re.findall(r"^data: (\{.*)", response.text, re.MULTILINE)]


def tokens(url, send=complete, **fields):
    return choice_of(send(url, return_token_ids=True, **fields))["token_ids"]


def refusal(response):
    assert response.status_code == 400, response.text
    return response.json()["error"]["message"]


def counter(url, name, **labels):
    """The value of samplerkit's counter of that name."""
    wanted = ",".join(f'{label}="{value}"' for label, value in sorted(labels.items()))
    line = re.escape(f"samplerkit_{name}_total{{{wanted}}} ")
    return float(re.search(f"^{line}(.*)", httpx.get(f"{url}/metrics").text, re.MULTILINE)[1])
