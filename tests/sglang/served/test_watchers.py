"""The loop guard and the thinking controls."""

import json
import re

import openai
import pytest

from tests.sglang.served.http import answer, generate, refusal, together
from tests.support import reference
from tests.support.reply_definition import budget_closes, part_after, settings_in
from tests.support.scripted_step import script
from tests.vllm.guarding import LOOP
from tests.vllm.http import chat, choice_of, complete, counter, events, post
from tests.vllm.policies import REASONING

POLICY = REASONING
THOUGHT = "<think>" + LOOP
THINKING = [{"role": "user", "content": THOUGHT}]
TOOLS = [{"type": "function", "function": {"name": "write_file", "parameters": {"type": "object"}}}]
DONE = {"temperature": 0, "thinking_message": " Done.", "loop_message": " Done."}


def streamed(response, field):
    return "".join(event["choices"][0]["delta"].get(field) or "" for event in events(response))


def texts(tokenizer, ids):
    return [tokenizer.decode(token) for token in ids]


def tokens_of(server, *settings):
    """Of one batch, so that the engine retracts some of them."""
    params = [DONE | it for it in settings]
    results = answer(generate(server, text=[THOUGHT] * len(params), sampling_params=params))
    return [result["output_ids"] for result in results]


def test_a_loop_is_cut_or_watched_and_its_neighbour_is_whole(server, started):
    def count():
        cuts = counter(server, "guard_actions", action="end", part="answer")
        return cuts, counter(server, "guard_false_alarms", action="would_end", part="answer")

    before, looping = count(), {"prompt": LOOP, "max_tokens": 60}
    cut, stream, failed, watched, story = together(
        lambda: complete(server, **looping, rid="looping", logprobs=1),
        lambda: complete(server, **looping, stream=True),
        lambda: complete(server, **looping, loop_finish="error"),
        lambda: complete(server, **script("a loop that ends"), max_tokens=60, loop_guard="watch"),
        lambda: complete(server, prompt="Once upon a time, a very", max_tokens=34),
    )
    for choice in (choice_of(cut), events(stream)[-1]["choices"][0]):
        assert (choice["finish_reason"], choice["matched_stop"]) == (
            "length",
            "repetition_detected",
        )
    assert choice_of(cut)["text"] == " apple river" * 16
    assert len(choice_of(cut)["logprobs"]["tokens"]) == 32
    assert (failed.status_code, "repetition_detected" in failed.text) == (500, True)
    assert choice_of(watched)["finish_reason"] == "stop"
    assert watched.headers["x-samplerkit"].endswith("watching=loop_guard")
    assert (answer(story)["usage"]["completion_tokens"], choice_of(story)["matched_stop"]) == (
        34,
        None,
    )
    assert count() == (before[0] + 3, before[1] + 1)
    (line,) = re.findall(r'samplerkit loop_guard (\{"request": "looping".*)', started.log)
    assert json.loads(line).items() >= {"at": 32, "tokens_saved": 28, "part": "answer"}.items()


def test_no_client_gets_half_a_tool_call(server):
    client = openai.OpenAI(base_url=f"{server}/v1", api_key="none", max_retries=0)

    def ask(name, **more):
        asked = {"messages": [{"role": "user", "content": "Go."}], "tools": TOOLS, **more}
        return client.chat.completions.create(
            model="m", max_tokens=200, temperature=0, extra_body=script(name), **asked
        )

    def stream():
        with pytest.raises(openai.APIError, match="cut short within a tool call"):
            [*ask("a call that loops", stream=True)]

    def other_route(route, **body):
        return post(server, route, script("a call that loops") | {"temperature": 0} | body).text

    tool = {"name": "write_file", "input_schema": {"type": "object"}}
    messages = {
        "messages": [{"role": "user", "content": "Go."}],
        "max_tokens": 200,
        "tools": [tool],
    }
    responses = {"input": "Go.", "tools": [{"type": "function", **TOOLS[0]["function"]}]}
    half, second, _, message, message_stream, response, response_stream = together(
        lambda: ask("a call that loops").choices[0],
        lambda: ask("a call, and one that loops").choices[0],
        stream,
        lambda: json.loads(other_route("messages", **messages, tool_choice={"type": "auto"})),
        lambda: other_route("messages", **messages, stream=True),
        lambda: json.loads(other_route("responses", **responses)),
        lambda: other_route("responses", **responses, stream=True),
    )
    assert (half.finish_reason, half.message.tool_calls) == ("length", None)
    assert half.message.content.strip() == "Ok."
    (call,) = second.message.tool_calls
    assert (second.finish_reason, json.loads(call.function.arguments)["content"]) == ("length", "b")
    assert message["stop_reason"] == "max_tokens"
    assert [block["type"] for block in message["content"]] == ["text"]
    assert "event: error" in message_stream
    assert response["status"] == "incomplete"
    assert [item["type"] for item in response["output"]] == ["message"]
    assert "event: response.failed" in response_stream


def test_closings_begin_at_the_definitions_token(server, tokenizer):
    closing, prompt = tokenizer.encode(" Done.</think>"), tokenizer.encode(THOUGHT)
    limits = [(0, 0), (1, 0), (10, 0), (None, 6)]
    settings = [{"thinking_token_budget": it, "answer_tokens": answer} for it, answer in limits]
    length = {"max_new_tokens": 18, "ignore_eos": True}
    *budgeted, guarded = tokens_of(
        server, *[it | length for it in settings], {"max_new_tokens": 42}
    )

    def assert_closed_at(at, tokens):
        assert tokens[at : at + len(closing)] == closing
        best = [
            *map(reference.best, reference.logits_along(reference.load_model(), prompt, tokens))
        ]
        assert tokens == best[:at] + closing + best[at + len(closing) :]

    for (budget, answer_tokens), tokens in zip(limits, budgeted, strict=True):
        said, asked = texts(tokenizer, tokens), texts(tokenizer, prompt)
        facts = len(closing), budget, answer_tokens, 18
        assert_closed_at(
            next(at for at in range(18) if budget_closes(asked, said[:at], *facts)), tokens
        )
    # The guard finds the loop after 32 tokens, and its closing begins three later.
    assert_closed_at(35, guarded)


def test_each_token_is_drawn_with_the_settings_of_its_part(server, tokenizer):
    parts = {"in_thought": {"dry_multiplier": 0.001}, "post_thinking": {"no_repeat_ngram_size": 1}}
    more = {"thinking_token_budget": 5, "max_new_tokens": 12, "ignore_eos": True}
    prompt, (tokens,) = tokenizer.encode(THOUGHT), tokens_of(server, parts | more)
    rows = reference.logits_along(reference.load_model(), prompt, tokens)
    for at in (*range(5), *range(8, 12)):
        part = part_after(texts(tokenizer, prompt), texts(tokenizer, tokens[:at]))
        assert part == ("thought" if at < 5 else "answer")
        steps = reference.plain_request(settings_in(part, parts), len(prompt), tokenizer)
        assert tokens[at] == reference.best(steps(rows[at], prompt + tokens[:at]))


def test_a_thought_that_never_ends_still_yields_content(server):
    before = counter(server, "closings", cause="answer_tokens")
    asked = {"messages": THINKING, "preset": "reasoner", "max_tokens": 40, "min_tokens": 40}
    asked |= {"temperature": None, "seed": 1, "chat_template_kwargs": {"enable_thinking": True}}
    whole, stream = together(
        lambda: chat(server, **asked), lambda: chat(server, **asked, stream=True)
    )
    message = choice_of(whole)["message"]
    assert message["reasoning_content"].rstrip().endswith("so I will answer now.")
    assert streamed(stream, "content").strip() == message["content"].strip() != ""
    assert counter(server, "closings", cause="answer_tokens") == before + 2


def test_an_effort_or_any_spelling_gives_a_budget_on_each_route(server):
    cases = [
        ("chat/completions", {"reasoning_effort": "low"}, 3),
        ("chat/completions", {"reasoning_effort": "low", "thinking_token_budget": 2}, 2),
        ("chat/completions", {"nvext": {"max_thinking_tokens": 4}}, 4),
        ("responses", {"reasoning": {"effort": "medium"}}, 6),
        ("messages", {"output_config": {"effort": "low"}}, 3),
    ]

    def check(route, fields, thought):
        body = {"messages": THINKING, "max_tokens": 12}
        if route == "responses":
            body = {"input": THOUGHT, "max_output_tokens": 12}
        reply = post(server, route, body | fields | DONE)
        words = "".join([" apple", " river"][at % 2] for at in range(thought))
        assert f'"{words} Done.' in reply.text

    together(*[lambda case=case: check(*case) for case in cases])


def test_nothing_is_written_into_a_call_that_began_in_a_thought(server):
    fields = script("a call within a thought") | {"thinking_token_budget": 5, "max_tokens": 60}
    (call,) = choice_of(chat(server, tools=TOOLS, **fields))["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"])["content"] == "one two three four five six"


def test_a_grammar_takes_over_after_a_closing(server):
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"enum": ["yes"]}}}
    fields = DONE | {"response_format": schema, "thinking_token_budget": 2, "max_tokens": 20}
    on = {"chat_template_kwargs": {"enable_thinking": True}}
    message = choice_of(chat(server, messages=THINKING, **fields, **on))["message"]
    assert (message["reasoning_content"], message["content"]) == (" apple river Done.", '"yes"')
    assert "a grammar that constrains the thought" in refusal(complete(server, **fields))


def test_with_ensure_answer_an_end_token_and_a_stop_string_wait(server, tokenizer):
    ending = {"max_new_tokens": 4, "logit_bias": {str(tokenizer.eos_token_id): 100}}
    ensured, plain = tokens_of(server, ending | {"ensure_answer": True}, ending)
    assert texts(tokenizer, ensured) == ["</think>", "<|im_end|>"]
    assert texts(tokenizer, plain) == ["<|im_end|>"]

    fields = script("stops in a thought") | {"stop": [","], "max_tokens": 20}
    whole, stream, plain = together(
        lambda: complete(server, ensure_answer=True, **fields),
        lambda: complete(server, ensure_answer=True, stream=True, **fields),
        lambda: complete(server, **fields),
    )
    pieces = [event["choices"][0]["text"] for event in events(stream)]
    assert choice_of(whole)["text"] == "".join(pieces) == "<think>a, b, c</think>\nd"
    assert (choice_of(whole)["finish_reason"], choice_of(whole)["matched_stop"]) == ("stop", ",")
    assert choice_of(plain)["text"] == "<think>a"
