"""`samplerkit loops` on logs as servers and users write them."""

import json
import subprocess
import sys

import pytest
import transformers
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from samplerkit.cli.loops import loops
from samplerkit.reply.loops.logs import BadLine, read_line
from tests.support.environment import MODEL
from tests.support.marked_tokenizer import with_markers

# 1,000 tokens of prose with a period of 5: the stretch starts after 12, and is 384 long at 396.
LOOP = " wait and look again." * 200
CUT_AT = 416
CALL = {"name": "write", "arguments": LOOP}
PARSED = {"text": LOOP}


def chat(finish_reason="length", **message):
    choice = {"index": 0, "message": {"role": "assistant"} | message}
    return {"id": "chat-1", "choices": [choice | {"finish_reason": finish_reason}]}


def response(*output, **fields):
    return {"object": "response", "output": output, "error": None, "text": {"format": {}}} | fields


def ollama(**fields):
    return {"model": "m", "done": True, "done_reason": "length", "eval_count": 1000} | fields


def said(**fields):
    return {"role": "assistant", "content": ""} | fields


def anthropic(*content):
    return said(id="msg_1", type="message", content=content, stop_reason="max_tokens")


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture
def run(tmp_path, monkeypatch, tokenizer):
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: tokenizer)
    app = typer.Typer()
    app.command()(loops)

    def run(content, *options, charset="utf-8", **environment):
        (log := tmp_path / "log.jsonl").write_bytes(content)
        arguments = [str(log), "--tokenizer", MODEL, *options]
        environment = {"COLUMNS": "80"} | environment
        return CliRunner(charset).invoke(app, arguments, env=environment, catch_exceptions=False)

    return run


def cuts(run, *records, options=()):
    result = run(jsonl(*records), "--json", *options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["cuts"]


@pytest.mark.parametrize(
    ("record", "part"),
    [
        (LOOP, "text"),
        ({"text": LOOP}, "text"),
        ({"response": LOOP}, "text"),
        ({"choices": [{"text": LOOP}]}, "text"),
        (chat(content=LOOP, tool_calls=[], reasoning=None), "text"),
        (chat(content=[{"type": "text", "text": LOOP}]), "text"),
        (chat(content=None, reasoning_content=LOOP), "reasoning"),
        (chat(content=None, reasoning=LOOP, reasoning_content=LOOP), "reasoning"),
        (response({"type": "message", "content": [{"type": "output_text", "text": LOOP}]}), "text"),
        (
            response({"type": "reasoning", "summary": ["a"], "content": [{"text": LOOP}]}),
            "reasoning",
        ),
        (response({"type": "reasoning", "summary": [{"text": LOOP}]}), "reasoning"),
        (ollama(response=LOOP, context=[1, 2]), "text"),
        (ollama(response="", thinking=LOOP), "reasoning"),
        (ollama(message=said(content=LOOP)), "text"),
        ({"response": ollama(message=said(thinking=LOOP))}, "reasoning"),
        (anthropic({"type": "redacted_thinking", "data": "x"}, {"text": LOOP}), "text"),
        (anthropic({"type": "thinking", "thinking": LOOP, "signature": "x"}), "reasoning"),
        (anthropic({"type": "web_search_tool_result", "content": ["a"]}, {"text": LOOP}), "text"),
        ({"result": {"type": "succeeded", "message": anthropic({"text": LOOP})}}, "text"),
        ({"response": {"status_code": 200, "body": chat(content=LOOP)}, "error": None}, "text"),
    ],
    ids=lambda value: "" if value != str(value) else value[:9],
)
def test_each_shape_of_reply(run, record, part):
    (cut,) = cuts(run, "All is well.", record)
    assert (cut["line"], cut["part"], cut["tokens"]) == (2, part, 1000)
    assert (cut["cut_at"], cut["tokens_saved"]) == (CUT_AT, 1000 - CUT_AT)


@pytest.mark.parametrize(
    "record",
    [
        chat(content=None, tool_calls=[{"type": "function", "function": CALL}]),
        response({"type": "function_call"} | CALL),
        ollama(message=said(tool_calls=[{"function": {"name": "write", "arguments": PARSED}}])),
        anthropic({"type": "tool_use", "id": "t", "name": "write", "input": PARSED}),
    ],
)
def test_a_tool_call_is_left_to_the_patient_rule(run, record):
    assert cuts(run, record) == []
    (cut,) = cuts(run, record, options=["--loop-data-tokens", "640"])
    assert (cut["part"], cut["rule"], cut["cut_at"]) == ("tool call", "patient", 640)


@pytest.mark.parametrize("is_whole", [True, False])
def test_the_lines_of_ollamas_stream_are_one_reply(run, is_whole):
    thought = [ollama(thinking=f" {word}", response="", done=False) for word in LOOP.split()]
    last = [ollama(response="It is four.")] if is_whole else []
    (cut,) = cuts(run, ollama(response="Fine."), *thought, *last)
    assert (cut["line"], cut["part"], cut["tokens_saved"]) == (2, "reasoning", 1000 - CUT_AT)
    assert cut["tokens"] == (1004 if is_whole else 1000)


def test_markers_in_the_text_tell_its_parts(run, monkeypatch, tmp_path):
    monkeypatch.undo()
    marked = with_markers(tmp_path / "tokenizer")
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: marked)
    zeros = "0," * 500
    opened = {"prompt": "Hi.<think>\n", "completion": f"{zeros}</think>It is four."}
    found = cuts(run, zeros, f"<think>{zeros}", opened)
    assert [(cut["line"], cut["part"], cut["tokens_saved"]) for cut in found] == [
        (2, "reasoning", 1001 - CUT_AT),
        (3, "reasoning", 1001 - CUT_AT),
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"request": {"prompt": LOOP}, "response": ollama(response=LOOP)},
        {"request": {"system": [{"text": LOOP}]}, "response": anthropic({"text": LOOP})},
        {"prompt": LOOP, "completion": LOOP},
        {"messages": [{"role": "user", "content": LOOP}], "response": chat(content=LOOP)},
        {"request": {"messages": [{"content": [{"text": LOOP}]}]}, "response": chat(content=LOOP)},
        {"request": {"body": {"input": [{"output": LOOP}]}}, "response": response({"text": LOOP})},
        response({"text": LOOP}, instructions=LOOP),
    ],
)
def test_a_copy_from_the_logged_prompt_is_not_cut(run, record):
    assert cuts(run, record) == []


def test_a_cut_names_its_request_choice_and_ending(run):
    choices = [{"text": "Fine."}, {"text": LOOP, "finish_reason": "length"}]
    batch = {"custom_id": "job-7", "response": {"body": {"id": "x", "choices": choices}}}
    cut_off = response({"text": LOOP}, id="r", incomplete_details={"reason": "max_output_tokens"})
    records = batch, cut_off, ollama(response=LOOP), anthropic({"text": LOOP})
    assert [(c["id"], c["choice"], c["finish_reason"]) for c in cuts(run, *records)] == [
        ("job-7", 1, "length"),
        ("r", 0, "max_output_tokens"),
        (None, 0, "length"),
        ("msg_1", 0, "max_tokens"),
    ]


def test_the_answer_after_a_looping_thought_is_not_counted_as_saved(run):
    (cut,) = cuts(run, chat(reasoning=LOOP, content="It is four."))
    assert (cut["tokens"], cut["tokens_saved"]) == (1004, 1000 - CUT_AT)


def test_loop_tokens_moves_the_cut(run):
    report = json.loads(run(jsonl(LOOP), "--json", "--loop-tokens", "100").stdout)
    assert report["cuts"][0]["cut_at"] == 128
    assert run(jsonl(LOOP), "--loop-tokens", "0").exit_code == 2


def test_bad_lines_are_named_and_the_rest_is_read(run):
    failed = {"custom_id": "a", "response": None, "error": {"message": "too long"}}
    content = b'{"text": "cut of\n"caf\xe9"\n' + b"[" * 100_000 + b"\n"
    content += jsonl([LOOP], {"Text": LOOP}, failed, {"choices": [{"delta": {}}]}, LOOP + "\ud83d")
    content += jsonl({"type": "message_start", "message": anthropic()}, {"error": "no model"})
    content += jsonl({"result": {"type": "errored", "error": {"type": "error"}}})
    content += jsonl({"message": {"role": "user", "content": LOOP}})
    result = run(content)
    causes = ["JSON value", "UTF-8", "nested", "one to a line", "no reply", "failed", "stream"]
    causes += ["stream", "failed", "failed", "no reply"]
    for number, line, cause in zip(
        [*range(1, 8), *range(9, 13)], result.stderr.splitlines(), causes, strict=True
    ):
        assert line.startswith(f"line {number}: ")
        assert cause in line
    assert "1 of 1 replies would have been cut" in result.stdout
    assert result.exit_code == 1


def test_a_windows_file_gives_the_same_result(run):
    clean = jsonl(LOOP, chat(content=LOOP))
    windows = run(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n") + b"\r\n")
    assert (windows.stdout, windows.exit_code) == (run(clean).stdout, 0)


@pytest.mark.parametrize("content", [b"", jsonl(LOOP).decode().encode("utf-16")], ids=len)
def test_a_file_without_replies_is_an_error(run, content):
    result = run(content)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "JSON Lines in UTF-8" in result.stderr


FIELDS = "choices message text content output response body request messages type reasoning error"
FIELDS += " role result thinking input done"
JSON_VALUES = st.recursive(
    st.sampled_from([None, 1, "", "a", "reasoning", "assistant"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(FIELDS.split()), inner),
    max_leaves=8,
)


@given(JSON_VALUES)
def test_any_json_gives_replies_or_a_reason(value):
    try:
        outcome = read_line(jsonl(value))
    except BadLine as error:
        outcome = str(error)
    assert outcome


def test_the_table_shows_a_reply_as_plain_text(run):
    printed = run(jsonl("[red]\x1b[2J\n" * 900)).stdout
    assert r"[red]\x1b[2J\n" in printed
    assert "no prompt for 1 of them" in printed


def test_the_table_can_go_to_a_file_in_a_narrow_encoding(run):
    assert "wall ??" in run(jsonl(" wall 长城" * 1500), charset="cp1252").stdout


def test_a_terminal_gets_a_progress_bar(run):
    assert "100%" in run(jsonl(LOOP), FORCE_COLOR="1", TERM="xterm").stderr


def test_a_missing_library_is_explained(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    result = run(jsonl(LOOP))
    assert result.exit_code == 2
    assert 'pip install ".[transformers]"' in result.stderr


def test_a_folder_without_a_tokenizer_is_named(tmp_path, capsys):
    with pytest.raises(typer.Exit):
        loops(None, str(tmp_path))
    assert f"--tokenizer: cannot load '{tmp_path}'" in capsys.readouterr().err


def test_the_real_command_reads_a_pipe():
    command = [sys.executable, "-c", "from samplerkit.cli import main; main()", "loops", "-"]
    printed = subprocess.check_output(
        [*command, "--tokenizer", MODEL], input=jsonl(chat(content=LOOP))
    )
    assert printed.decode().splitlines()[1].split()[:6] == [
        "1",
        "1,000",
        "416",
        "584",
        "text",
        "length",
    ]
    assert b"saving 584 of 1,000 tokens (58.4%)" in printed
