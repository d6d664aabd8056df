import re
import subprocess
import sys

import pytest
import transformers

from samplerkit.cli import main
from samplerkit.explain.repeats import repeated
from samplerkit_transformers.commands import LOOPING_PROMPT, SMALL_MODEL
from tests.support import definitions, reference

TOWN = "This town is very small. It is a small town, with only 100 residents. It is a small"
HOSTILE = "[bold red]x[/] [/oops] :smile: \x1b[2J\x9b\u202e"


@pytest.fixture
def loaded_once(monkeypatch, tokenizer):
    """The real model, without the seconds that loading it again would take."""
    for loader, loaded in [
        (transformers.AutoModelForCausalLM, reference.load_model()),
        (transformers.AutoTokenizer, tokenizer),
    ]:
        monkeypatch.setattr(loader, "from_pretrained", lambda *_, loaded=loaded, **__: loaded)


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["samplerkit", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        run.stderr = output.err
        return output.err if status else output.out

    return run


def sets(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


def test_the_demo_shows_a_loop_and_its_cure(run):
    output = run("demo", "--max-tokens", "28")
    assert re.findall(r"Repeated tokens: (\d+) of 28", output) == ["17", "0"]
    rows = [line.split("│")[1:3] for line in output.splitlines() if "│" in line]
    left, right = (" ".join(" ".join(column).split()) for column in zip(*rows, strict=True))
    assert f"{LOOPING_PROMPT} a small town, with only 100 residents[. It is a small town" in left
    assert f"{LOOPING_PROMPT} a small town, with only 100 residents. It's a quiet place" in right
    assert "[" not in right
    assert "the guard ends it after 64 tokens" in " ".join(output.split())
    assert output.endswith("\n")


def test_repeats_are_runs_that_came_before():
    lap = [1, 2, 3, 4, 5, 6]
    assert repeated(lap, [9, *lap, 8]) == [False, *[True] * 6, False]
    assert repeated(lap, [9, *lap[:5], 8]) == [False] * 7
    assert repeated([*lap, *lap[:5]], [6, 8]) == [True, False]
    assert repeated([1], []) == []


@pytest.mark.usefixtures("loaded_once")
class TestWithTheModel:
    def test_generate_applies_settings_over_a_preset(self, run, tokenizer, tmp_path):
        preset = tmp_path / "mine.json"
        preset.write_text('{"temp": 2, "dry_multiplier": 5}')
        settings = {"temperature": 0, "dry_multiplier": 5}
        tokens = reference.greedy(
            reference.load_model(), tokenizer.encode(TOWN), settings, 6, tokenizer
        )
        output = run("generate", TOWN, "-p", str(preset), "-s", "temperature=0", "-n", "6")
        assert output == tokenizer.decode(tokens) + "\n"

    def test_generate_chats_and_stops_at_the_end_token(self, run):
        question = "What is the capital of France?"
        output = run("generate", question, "--chat", "-s", "temperature=0", "-n", "20")
        assert output == "The capital of France is Paris.\n"

    def test_explain_gives_the_defined_probability_after_each_step(self, run, tokenizer):
        settings = {"dry_multiplier": 0.8, "temperature": 1.2, "min_p": 0.05, "xtc_probability": 1}
        output = run("explain", TOWN, *sets(settings))
        ids = tokenizer.encode(TOWN)
        rows = reference.logits_along(reference.load_model(), ids, [0])
        steps = reference.plain_request(settings, len(ids), tokenizer)
        for name in ("dry", "temperature", "min_p", "xtc"):
            rows.append(getattr(steps, name)(rows[-1], ids))
        table = output.partition("Probability after each step")[2]
        assert re.search(r"token +model +dry +temperature +min_p +xtc", table)
        for text in (" town", ",", " community"):
            (token,) = tokenizer.encode(text)
            chances = [definitions.softmax(row)[token] for row in rows]
            cells = [f"{p:.1%}" if p else "cut" for p in chances]
            assert re.search(f'"{text}" +' + " +".join(cells), table)
        left = [f"{len(definitions.live(row)):,}" for row in rows]
        assert re.search("tokens left +" + " +".join(left), table)
        assert re.search(r'"," .*█.* removed by xtc', output)
        # 0.8 * 1.75 ** (5 - 2)
        assert re.search(r'" town" +-4\.29 +5 .*small\[\. It is a small\] town', output)

    def test_explain_fits_a_long_chain_into_80_columns(self, run):
        settings = {"repetition_penalty": 1.1, "dry_multiplier": 0.8, "no_repeat_ngram_size": 9}
        settings |= {"top_n_sigma": 5, "temperature": 2, "smoothing_factor": 0.2, "top_k": 99}
        settings |= {"top_p": 0.99, "typical_p": 0.99, "epsilon_cutoff": 1, "eta_cutoff": 1}
        settings |= {"tfs": 0.99, "top_a": 0.1, "min_p": 0.01, "xtc_probability": 0.5}
        output = run("explain", TOWN * 3, *sets(settings), "-s", "mirostat_mode=2")
        assert max(map(len, output.splitlines())) <= 80
        headings = " ".join(re.findall(r"^  token +(.*)", output, re.MULTILINE)[1:-1]).split()
        assert headings == ["model", *definitions.DEFAULT_ORDER, "mirostat"]
        assert "It acts 50% of the time; shown as if this were one." in output

    def test_explain_keeps_characters_that_span_tokens_whole(self, run):
        output = run("explain", "猫が好き。猫が好き。🙂 猫が", "-s", "dry_multiplier=1")
        assert re.search(r"。\[猫が\]<id \d+>", output)

    def test_a_presets_unknown_sampler_gets_a_plain_warning(self, run, tmp_path):
        preset = tmp_path / "mine.json"
        preset.write_text('{"min_p": 0.1, "skew": 1}')
        run("explain", "Hi", "--preset", str(preset))
        assert re.search(r"^warning: .*mine\.json.*skew", run.stderr, re.MULTILINE)

    def test_explain_says_when_no_step_is_on(self, run):
        assert "None is on" in run("explain", TOWN)

    @pytest.mark.parametrize(
        "command", [["demo", "-n", "1"], ["explain", "-s", "dry_multiplier=1"]]
    )
    def test_a_users_text_stays_text(self, run, command):
        output = run(*command, HOSTILE)
        assert "[bold red]x[/] [/oops] :smile:" in output
        assert r"\x1b[2J\x9b\u202e" in output
        assert "\x1b" not in output

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["explain", ""], "the prompt is empty"),
            (["generate", "Hi", "-n", "9000"], "do not fit the model's context of 8,192"),
        ],
    )
    def test_a_prompt_that_cannot_run_is_refused(self, run, arguments, message):
        assert message in run(*arguments, status=2)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=min_p", "--set takes NAME=VALUE"),
        ("--set=min_p=lots", "min_p"),
        ("--set=dry_multipler=1", "the nearest is 'dry_multiplier'"),
        ("--set=max_tokens=5", "unknown setting 'max_tokens'"),
        ("--preset=no/such.json", "no/such.json"),
    ],
)
def test_bad_settings_are_refused_before_the_model_loads(run, option, message):
    error = run("generate", "Hi", option, status=2)
    assert message in error
    assert SMALL_MODEL not in error


def test_a_folder_without_a_model_is_refused(run, tmp_path):
    assert "error: --model: cannot load" in run("demo", "--model", str(tmp_path), status=2)


@pytest.mark.parametrize("command", ["demo", "generate", "explain"])
def test_without_transformers_a_command_says_what_to_install(run, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install ".[transformers]"' in run(command, "Hi", status=2)


def test_registering_the_commands_imports_nothing_heavy():
    code = (
        "import sys, samplerkit_transformers.registration as r;"
        "print(*(command.__name__ for command in r.samplerkit_commands()),"
        " *{'torch', 'transformers', 'numba'} & sys.modules.keys())"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == ["demo", "generate", "explain"]


@pytest.mark.usefixtures("loaded_once")
def test_explain_names_the_banned_string(run):
    output = " ".join(run("explain", TOWN, '--set=banned_strings=["village", "Small To"]').split())
    assert re.search(r'" town" [\d.]+% \S+ - removed by banned_strings', output)
    assert '" town" would complete "Small To"' in output


def test_explain_names_the_part_and_uses_its_settings(run):
    markers = {"thinking_start": "<issue_start>", "thinking_end": "<issue_closed>"}
    options = sets(markers | {"top_k": 3, "in_thought": '{"top_k": 5}', "ensure_answer": True})
    thought = " ".join(run("explain", f"<issue_start>{TOWN}", *options).split())
    assert "Next token, in a thought" in thought
    assert "top_k=5" in thought
    assert 'ensure_answer=true removed "<|im_end|>"' in thought
    answer = " ".join(run("explain", f"<issue_start>Hm.<issue_closed>{TOWN}", *options).split())
    assert "Next token, in the answer" in answer
    assert "top_k=3" in answer
    assert "ensure_answer" not in answer
