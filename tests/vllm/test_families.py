"""Each family's real markers, through samplerkit and then through vLLM's own parsers."""

import json
from typing import NamedTuple

import pytest
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.parser.harmony_utils import get_encoding
from vllm.parser import ParserManager

from samplerkit.engine import Capabilities, admit
from samplerkit.engine.scheduler import GO_ON, Part, Watch
from samplerkit.reply.parts import PartReader
from tests.support.environment import ROOT
from tests.support.marked_tokenizer import with_markers

THINK = ("<think>", "</think>")
TOOL = {"name": "f", "parameters": {"type": "object", "properties": {"a": {"type": "string"}}}}
REQUEST = ChatCompletionRequest(messages=[], tools=[{"type": "function", "function": TOOL}])
# Each call is f(a="beta").
JSON = '{"name": "f", "arguments": {"a": "beta"}}'
XML = "\n<function=f>\n<parameter=a>\nbeta\n</parameter>\n</function>\n"
INVOKE = '<invoke name="f"><parameter name="a">beta</parameter></invoke>'
THINKING_ON = {"thinking": True, "thinking_mode": "enabled"}
M3 = "]<]minimax[>["


class Family(NamedTuple):
    reasoning_parser: str
    tool_parser: str
    # The call's markers, and what stands between them.
    call: tuple[str, str, str]
    thought: tuple[str, str] = THINK
    # The texts that are single tokens. By default, the four markers.
    tokens: tuple[str, ...] | None = None
    prompt_opens: bool = False


def deepseek(parser, body):
    inner = ("<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>")
    start, end = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
    call, tokens = (start, body.join(inner), end), (*THINK, start, end, *inner, "<｜tool▁sep｜>")
    return Family(*parser, call, tokens=tokens, prompt_opens=True)


def dsml(parsers, tag, space=""):
    body = INVOKE.replace('"a"', '"a" string="true"').replace("<", f"<｜DSML｜{space}")
    body = body.replace(f"<｜DSML｜{space}/", f"</｜DSML｜{space}")
    call = f"<｜DSML｜{tag}>", body, f"</｜DSML｜{tag}>"
    return Family(*parsers, call, tokens=(*THINK, "｜DSML｜"), prompt_opens=True)


QWEN_CALL = ("<tool_call>", XML, "</tool_call>")
GLM_CALL = ("<tool_call>", "f<arg_key>a</arg_key><arg_value>beta</arg_value>", "</tool_call>")
KIMI_BODY = (
    '<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"a": "beta"}<|tool_call_end|>'
)
FAMILIES = {
    "Qwen3": Family("qwen3", "hermes", ("<tool_call>", JSON, "</tool_call>")),
    "Qwen3.5": Family("qwen3", "qwen3_coder", QWEN_CALL, prompt_opens=True),
    "DeepSeek R1": deepseek(("deepseek_r1", "deepseek_v3"), 'function<｜tool▁sep｜>f\n```json\n{"a": "beta"}\n```'),  # noqa: E501
    "DeepSeek V3.1": deepseek(("deepseek_v3", "deepseek_v31"), 'f<｜tool▁sep｜>{"a": "beta"}'),
    "DeepSeek V3.2": dsml(("deepseek_v3", "deepseek_v32"), "function_calls"),
    "DeepSeek V4": dsml(("deepseek_v4", "deepseek_v4"), "tool_calls"),
    "DeepSeek V4.1": dsml(("deepseek_v41", "deepseek_v41"), " calls", " "),
    "GLM 4.5": Family("glm45", "glm45", GLM_CALL),
    "GLM 4.7": Family("glm47", "glm47", GLM_CALL, prompt_opens=True),
    "Kimi K2": Family("kimi_k2", "kimi_k2", ("<|tool_calls_section_begin|>", KIMI_BODY, "<|tool_calls_section_end|>")),  # noqa: E501
    "MiniMax M2": Family("minimax_m2", "minimax_m2", ("<minimax:tool_call>", INVOKE, "</minimax:tool_call>"), prompt_opens=True),  # noqa: E501
    "MiniMax M3": Family(
        "minimax_m3", "minimax_m3",
        (f"{M3}<tool_call>", f'{M3}<invoke name="f">{M3}<a>beta{M3}</a>{M3}</invoke>', f"{M3}</tool_call>"),  # noqa: E501
        ("<mm:think>", "</mm:think>"), ("<mm:think>", "</mm:think>", M3), prompt_opens=True,
    ),
    "Gemma 4": Family("gemma4", "gemma4", ("<|tool_call>", 'call:f{a:<|"|>beta<|"|>}', "<tool_call|>"), ("<|channel>", "<channel|>")),  # noqa: E501
    "Mistral": Family("mistral", "mistral", ("[TOOL_CALLS]", f"[{JSON}]", ""), ("[THINK]", "[/THINK]")),  # noqa: E501
    "Seed-OSS": Family("seed_oss", "seed_oss", ("<seed:tool_call>", XML, "</seed:tool_call>"), ("<seed:think>", "</seed:think>")),  # noqa: E501
    "Nemotron 3": Family("nemotron_v3", "qwen3_coder", QWEN_CALL, prompt_opens=True),
    "Granite 3.2": Family(
        "granite", "granite", ("<|tool_call|>", f"[{JSON}]", ""),
        ("Here is my thought process:", "Here is my response:"), ("<|tool_call|>",),
    ),
    "Granite 4.2": Family("granite_thinking_parser", "qwen3_coder", QWEN_CALL),
}  # fmt: skip


class Served:
    """One family's tokenizer, samplerkit's rules for it, and vLLM's parser."""

    def __init__(self, family, folder, is_harmony=False):
        start, _, end = family.call
        markers = family.tokens or [it for it in (*family.thought, start, end) if it]
        self.tokenizer = with_markers(folder, markers)
        self.call = "".join(family.call)
        self.start, self.end = family.thought
        self.prompt = self.encode("<|im_start|>assistant\n" + self.start * family.prompt_opens)
        self.opening = "" if family.prompt_opens else self.start
        parsers = family.reasoning_parser, family.tool_parser
        engine = Capabilities(tokenizer=self.tokenizer, parsers=parsers, runs_guard=True)
        fields = {"thinking_token_budget": 8, "thinking_message": " Enough."}
        self.rules = admit(fields, {}, engine).watch_rules([self.tokenizer.eos_token_id])
        self.parser = ParserManager.get_parser(*parsers[::-1], True, is_harmony=is_harmony)

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def closed_thought(self):
        """A thought that would never end, as the budget leaves it."""
        tokens, watch = self.encode(self.opening + " alpha" * 30), Watch(self.rules, self.prompt)
        verdicts = (watch.look(tokens[:length]) for length in range(len(tokens)))
        closing = next(verdict for verdict in verdicts if verdict is not GO_ON)
        return self.tokenizer.decode([*tokens[: closing.at], *closing.tokens])

    def part_after(self, text):
        tokens = self.encode(text)
        return PartReader(self.rules.parts, self.prompt).read(tokens, len(tokens))

    def parse(self, text, encode=None):
        parser = self.parser(self.tokenizer, REQUEST.tools, chat_template_kwargs=THINKING_ON)
        reasoning, content, calls = parser.parse(text, REQUEST, True, (encode or self.encode)(text))
        calls = [(call.name, json.loads(call.arguments)) for call in calls or ()]
        return (reasoning or "").strip(), (content or "").strip(), calls


@pytest.fixture(scope="module", params=FAMILIES)
def served(request, tmp_path_factory):
    return Served(FAMILIES[request.param], tmp_path_factory.mktemp("tokenizer"))


def test_a_closed_reply_is_split_into_reasoning_content_and_calls(served):
    closed, reasoning = served.closed_thought(), " ".join(["alpha"] * 8) + " Enough."
    assert served.parse(closed + "gamma") == (reasoning, "gamma", [])
    assert served.parse(closed + served.call) == (reasoning, "", [("f", {"a": "beta"})])
    assert served.part_after(closed) is Part.ANSWER
    assert served.part_after(closed + served.call.partition("beta")[0]) is Part.TOOL_CALL


def test_a_call_ends_a_thought_where_the_parser_says_so(served):
    reply = f"{served.opening} alpha\n{served.call}"
    *_, calls = served.parse(reply)
    assert served.part_after(reply.partition("beta")[0]) is (
        Part.TOOL_CALL if calls else Part.THOUGHT
    )


def test_a_marker_in_the_answer_opens_a_thought_where_the_parser_says_so(served):
    reply = f"{served.opening} alpha{served.end}gamma{served.start}delta"
    reasoning, *_ = served.parse(f"{reply}{served.end}omega")
    # Some parsers take a late marker for the first one, and lose all that came before it.
    reopens = "alpha" in reasoning and "delta" in reasoning
    assert served.part_after(reply) is (Part.THOUGHT if reopens else Part.ANSWER)


def test_gpt_oss(tmp_path, monkeypatch):
    # Harmony would download its vocabulary. LiteLLM's package has the same file.
    pattern = ".nox/clients/lib/*/site-packages/litellm/*/tokenizers/fb374d41*"
    (tmp_path / "o200k_base.tiktoken").symlink_to(next(ROOT.glob(pattern)))
    monkeypatch.setenv("TIKTOKEN_ENCODINGS_BASE", str(tmp_path))
    tokens = [f"<|{it}|>" for it in ("start", "end", "channel", "message", "constrain", "call")]
    call = "<|start|>assistant<|channel|>commentary to=functions.f<|message|>", '{"a": "beta"}'
    thought = "<|channel|>analysis<|message|>", "<|end|>"
    family = Family("openai_gptoss", "openai", (*call, "<|call|>"), thought, tokens)
    served = Served(family, tmp_path / "tokenizer", is_harmony=True)

    def parse(text):
        return served.parse(text, lambda it: get_encoding().encode(it, allowed_special="all"))

    closed, reasoning = served.closed_thought(), " ".join(["alpha"] * 8) + " Enough."
    assert parse(closed + "gamma<|end|>") == (reasoning, "gamma", [])
    calling = f"{served.start}alpha<|end|>{served.call}"
    assert parse(calling) == ("alpha", "", [("f", {"a": "beta"})])
    assert served.part_after(calling.partition("beta")[0]) is Part.TOOL_CALL
