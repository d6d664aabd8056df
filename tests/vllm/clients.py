"""What the common clients make of a reply. Run in their own environment: `clients.py URL`.

It reads cases from standard input, and prints for each client what a program would have got.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

# Left alone, LiteLLM fetches its table of prices.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LANGSMITH_TRACING="false")

import anthropic
import litellm
import openai
from langchain_openai import ChatOpenAI

litellm.telemetry, litellm.suppress_debug_info = False, True
URL, MODEL = sys.argv[1:]
MESSAGES = [{"role": "user", "content": "Hi"}]
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in ("path", "content")},
}
TOOLS = [{"type": "function", "function": {"name": "write_file", "parameters": SCHEMA}}]
ACCESS = {"api_key": "none", "max_retries": 0}
LIMIT = {"max_tokens": 150, "temperature": 0}


def of_chat(reply, stream):
    if not stream:
        choice = reply.choices[0]
        return choice.finish_reason, len(choice.message.tool_calls or [])
    choices = [chunk.choices[0] for chunk in reply]
    calls = {call.index for choice in choices for call in choice.delta.tool_calls or []}
    return choices[-1].finish_reason, len(calls)


def with_openai(fields, stream):
    create = openai.OpenAI(base_url=f"{URL}/v1", **ACCESS).chat.completions.create
    reply = create(
        model=MODEL, messages=MESSAGES, tools=TOOLS, stream=stream, extra_body=fields, **LIMIT
    )
    return of_chat(reply, stream)


def with_responses(fields, stream):
    create = openai.OpenAI(base_url=f"{URL}/v1", **ACCESS).responses.create
    tools = [{"type": "function", **TOOLS[0]["function"]}]
    asked = {"input": "Hi", "max_output_tokens": 150, "temperature": 0, "tools": tools}
    reply = create(model=MODEL, stream=stream, extra_body=fields, **asked)
    if stream:
        *_, last = reply
        if last.type in ("error", "response.failed"):
            raise RuntimeError(last.type)
        reply = last.response
    calls = [item for item in reply.output if item.type == "function_call"]
    return {"incomplete": "length"}.get(reply.status, reply.status), len(calls)


def with_litellm(fields, stream):
    asked = {"messages": MESSAGES, "tools": TOOLS, "stream": stream, "extra_body": fields, **LIMIT}
    return of_chat(
        litellm.completion(f"openai/{MODEL}", api_base=f"{URL}/v1", **ACCESS, **asked), stream
    )


def with_langchain(fields, stream):
    model = ChatOpenAI(model=MODEL, base_url=f"{URL}/v1", extra_body=fields, **ACCESS, **LIMIT)
    model = model.bind_tools(TOOLS)
    first, *rest = model.stream("Hi") if stream else [model.invoke("Hi")]
    reply = sum(rest, first)
    return reply.response_metadata["finish_reason"], len(reply.tool_calls)


def with_anthropic(fields, stream):
    messages = anthropic.Anthropic(base_url=URL, **ACCESS).messages
    tools = [{"name": "write_file", "input_schema": SCHEMA}]
    asked = {"model": MODEL, "messages": MESSAGES, "tools": tools, "max_tokens": 150}
    asked["extra_body"] = fields | {"temperature": 0}
    if stream:
        with messages.stream(**asked) as events:
            reply = events.get_final_message()
    else:
        reply = messages.create(**asked)
    calls = [block for block in reply.content if block.type == "tool_use"]
    return {"max_tokens": "length"}.get(reply.stop_reason, reply.stop_reason), len(calls)


CLIENTS = [with_openai, with_responses, with_litellm, with_langchain, with_anthropic]


def outcome(client, case):
    """The finish reason and the number of tool calls; or "error"."""
    try:
        return client(*case)
    except Exception as error:
        print(client.__name__, case, repr(error), file=sys.stderr)
        return "error"


if __name__ == "__main__":
    with ThreadPoolExecutor(32) as pool:
        cases = json.load(sys.stdin)
        sent = [{it.__name__: pool.submit(outcome, it, case) for it in CLIENTS} for case in cases]
    print(json.dumps([{name: it.result() for name, it in each.items()} for each in sent]))
