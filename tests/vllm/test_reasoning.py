"""`vllm serve` with Qwen's markers and parsers, a policy for reasoning, and the real clients."""

import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import extra_steps, scripted_step, vllm_engine
from tests.support.environment import MODEL, ROOT
from tests.support.marked_tokenizer import save_with_markers
from tests.support.scripted_step import script
from tests.vllm.guarding import LOOP, TEMPLATE
from tests.vllm.http import chat, choice_of, complete, counter, events, post, refusal
from tests.vllm.policies import REASONING as POLICY
from tests.vllm.rewinding import LENGTH, STORY, case

THINKING = [{"role": "user", "content": "<think>" + LOOP}]
TOOLS = [{"type": "function", "function": {"name": "write_file", "parameters": {"type": "object"}}}]
# Qwen's parser takes a reply to begin with a thought, unless it is told that thinking is off.
NO_THOUGHT = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "server.log"


@pytest.fixture(scope="module")
def server(tmp_path_factory, log):
    folder = tmp_path_factory.mktemp("reasoning")
    extra_steps.declare(folder, scripted_step.__name__)
    (folder / "policy.yaml").write_text(POLICY)
    with vllm_engine.serve(
        {"PYTHONPATH": f"{folder}:{os.environ.get('PYTHONPATH', ROOT)}:{ROOT}"},
        log=log,
        tokenizer=save_with_markers(folder / "tokenizer"),
        additional_config={"samplerkit": str(folder / "policy.yaml")},
        chat_template=TEMPLATE,
        reasoning_parser="qwen3",
        enable_auto_tool_choice=True,
        tool_call_parser="qwen3_coder",
        max_num_seqs=32,
        kv_cache_memory_bytes=512 << 20,
    ) as url:
        yield url


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [*pool.map(lambda call: call(), calls)]


def streamed(response, field):
    return "".join(event["choices"][0]["delta"].get(field) or "" for event in events(response))


def test_a_thought_that_never_ends_still_yields_content(server):
    asked = {"messages": THINKING, "preset": "reasoner", "max_tokens": 40, "min_tokens": 40}
    asked |= {"temperature": None, "seed": 1}
    whole, stream = together(
        lambda: chat(server, **asked), lambda: chat(server, **asked, stream=True)
    )
    message = choice_of(whole)["message"]
    assert message["reasoning"].rstrip().endswith("so I will answer now.")
    assert message["content"].strip()
    assert streamed(stream, "content").strip() == message["content"].strip()
    steps = "loop_guard,thinking_budget,ensure_answer,temperature,dry,in_thought,in_tool_call"
    assert whole.headers["x-samplerkit"] == f"preset=reasoner; steps={steps}"
    assert counter(server, "closings", cause="answer_tokens") == 2


@pytest.mark.parametrize(
    ("route", "fields", "thought"),
    [
        ("chat/completions", {"reasoning_effort": "low"}, 3),
        ("chat/completions", {"reasoning_effort": "low", "thinking_token_budget": 2}, 2),
        ("chat/completions", {"thinking_budget_tokens": 2}, 2),
        ("chat/completions", {"nvext": {"max_thinking_tokens": 4}}, 4),
        ("responses", {"reasoning": {"effort": "medium"}}, 6),
        ("messages", {"output_config": {"effort": "low"}}, 3),
    ],
)
def test_an_effort_or_any_spelling_gives_a_budget_on_each_route(server, route, fields, thought):
    body = {"messages": THINKING, "max_tokens": 12}
    if route == "responses":
        body = {"input": THINKING[0]["content"], "max_output_tokens": 12}
    reply = post(server, route, body | fields | {"temperature": 0, "thinking_message": " Done."})
    assert reply.status_code == 200, reply.text
    assert f'"{"".join([" apple", " river"][at % 2] for at in range(thought))} Done."' in reply.text


def test_the_messages_routes_own_budget_is_soft(server):
    body = {"messages": THINKING, "max_tokens": 2000, "stop_sequences": [" "]}
    reply = post(
        server, "messages", body | {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    )
    assert "thinking_budget" in reply.headers["x-samplerkit"]


def test_nothing_is_written_into_a_call_that_began_in_a_thought(server):
    fields = script("a call within a thought") | {"thinking_token_budget": 5, "max_tokens": 60}
    choice = choice_of(chat(server, tools=TOOLS, **fields))
    (call,) = choice["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"])["content"] == "one two three four five six"


def test_with_ensure_answer_a_stop_string_waits_for_the_answer(server):
    fields = script("stops in a thought") | {"stop": [",", "\n"], "max_tokens": 20}
    ensured, plain = together(
        lambda: chat(server, ensure_answer=True, **fields), lambda: chat(server, **fields)
    )
    message = choice_of(ensured)["message"]
    assert (message["reasoning"], message["content"].strip()) == ("a, b, c", "d")
    assert not choice_of(plain)["message"]["content"]


def test_what_cannot_change_within_a_reply_is_refused(server):
    assert "seed cannot change" in refusal(chat(server, in_thought={"seed": 1}, stream=True))


def test_no_client_takes_a_cut_reply_for_a_whole_one(server):
    cases = {
        ("an answer that loops", False): ["length", 0],
        ("an answer that loops", True): ["length", 0],
        ("a call that loops", False): ["length", 0],
        ("a call that loops", True): "error",
        ("a call, and one that loops", False): ["length", 1],
    }
    sent = [(script(name) | NO_THOUGHT, stream) for name, stream in cases]
    failing = script("an answer that loops") | {"loop_finish": "error"}
    sent += [(failing, False), (failing, True)]
    command = [ROOT / ".nox/clients/bin/python", ROOT / "tests/vllm/clients.py", server, MODEL]
    # With -P, since this folder's http.py would hide Python's.
    command.insert(1, "-P")
    run = subprocess.run(
        command, input=json.dumps(sent), capture_output=True, text=True, check=True
    )
    for outcomes, expected in zip(
        json.loads(run.stdout), [*cases.values(), "error", "error"], strict=True
    ):
        assert outcomes == dict.fromkeys(outcomes, expected), run.stderr
    assert run.stderr.count("The reply was cut short") >= 10


def logged(log, **wanted):
    """The guard's lines that have these values."""
    deadline = time.monotonic() + 20
    while True:
        marker = "samplerkit loop_guard "
        texts = [line.partition(marker) for line in log.read_text().splitlines() if marker in line]
        assert all("WARNING" in before for before, _, _ in texts)
        lines = [
            it for it in (json.loads(text) for _, _, text in texts) if it.items() >= wanted.items()
        ]
        if lines or time.monotonic() > deadline:
            return lines
        time.sleep(0.1)


def test_watching_logs_how_the_reply_really_ended_and_counts_it(server, log):
    watch = {"loop_guard": "watch", "max_tokens": 40}
    ran_away, _, _ = together(
        lambda: complete(server, **watch, **script("an answer that loops")),
        lambda: complete(server, **watch, **script("a loop that ends"), loop_log_text=True),
        lambda: complete(server, **watch | {"max_tokens": 50}, prompt="<think>" + LOOP),
    )
    assert ran_away.headers["x-samplerkit"].endswith("; watching=loop_guard")
    (hit,) = logged(log, action="would_end", finish_reason="length")
    assert hit.items() >= {"part": "answer", "at": 32, "tokens_saved": 8}.items()
    assert (hit["false_alarm"], "text" in hit) == (False, False)
    (alarm,) = logged(log, action="would_end", finish_reason="stop")
    assert alarm["false_alarm"]
    assert alarm["text"].endswith(" apple river")
    assert logged(log, action="would_close", part="thought", tokens_saved=18)
    watched = {"action": "would_end", "part": "answer"}
    counts = [
        counter(server, f"guard_{it}", **watched)
        for it in ("actions", "false_alarms", "tokens_saved")
    ]
    assert counts == [2, 1, 8]


def test_a_stream_never_shows_what_is_taken_back(server, tokenizer):
    bans, expected = case(tokenizer)
    fields = bans | {"prompt": STORY, "max_tokens": LENGTH, "return_token_ids": True}
    usage = {"stream": True, "logprobs": 1, "stream_options": {"include_usage": True}}
    stream, children, constrained = together(
        lambda: complete(server, **fields, **usage),
        lambda: complete(server, **fields | {"temperature": 0.01}, n=2, seed=1),
        lambda: complete(server, **fields | {"max_tokens": 1}, structured_outputs={"regex": ".*"}),
    )
    *chunks, last = events(stream)
    choices = [chunk["choices"][0] for chunk in chunks]
    assert [token for choice in choices for token in choice["token_ids"]] == expected
    assert "".join(choice["text"] for choice in choices) == tokenizer.decode(expected)
    assert sum(len(choice["logprobs"]["tokens"]) for choice in choices) == LENGTH
    assert last["usage"]["completion_tokens"] == LENGTH
    for choice in children.json()["choices"]:
        assert not any(phrase in choice["text"] for phrase in bans["banned_strings"])
    assert "bans=rewind" in stream.headers["x-samplerkit"]
    assert "bans=mask" in constrained.headers["x-samplerkit"]
    assert counter(server, "rewinds", action="rewind") >= 3


def test_the_server_has_each_counter_that_the_dashboard_shows(server):
    names = r"samplerkit_\w+_total"
    shown = set(re.findall(names, (ROOT / "examples/grafana.json").read_text()))
    assert shown < set(re.findall(names, httpx.get(f"{server}/metrics").text))
    assert len(shown) == 5
