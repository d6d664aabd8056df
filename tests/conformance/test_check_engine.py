"""The one call, as the author of a plugin makes it."""

import re
import subprocess
import sys

import pytest
import torch

from samplerkit.testing import check_engine
from tests.conformance import toy_engines as toys
from tests.conformance.oracle import logits_of
from tests.support import reference
from tests.support.manual import blocks


@pytest.fixture(scope="module")
def model():
    return reference.tiny_model()


def failure_of(engine, model, **facts):
    with pytest.raises(AssertionError) as failure:
        check_engine(engine(model).generate, logits_of(model), **facts)
    return failure.value


def broken_rules(failure):
    return [int(rule) for rule in re.findall(r"^Rule (\d)", str(failure), re.MULTILINE)]


class IndexesWithForeignIds(toys.Sound):
    def history(self, request, tokens):
        if request.embedded:
            raise IndexError("index 1000000000 is out of bounds")
        return super().history(request, tokens)


def test_a_sound_engine_passes_after_a_job_of_every_kind(model):
    jobs = []

    def generate(batch):
        jobs.extend(batch)
        return toys.Sound(model).generate(batch)

    check_engine(generate, lambda ids: logits_of(model)(ids).numpy())
    assert any(job.allowed for job in jobs)
    assert any(job.embedded and job.embedded.start for job in jobs)


def test_the_report_names_each_broken_rule_and_what_was_seen(model):
    class Faulty(toys.ForgetsThePromptLength, toys.TossesOnce, toys.IgnoresAMisspeltName):
        pass

    failure = failure_of(Faulty, model)
    assert broken_rules(failure) == [3, 4, 5]
    assert re.search(r"\(history\).*\n  the prompt can be ignored: token 0 .* be \d", str(failure))
    assert "with another seed too, for Job(prompt=[11, 7," in str(failure)
    assert "dry_multipler=0.8 was accepted" in str(failure)


def test_a_crash_breaks_its_rule_and_keeps_its_traceback(model):
    failure = failure_of(IndexesWithForeignIds, model)
    assert broken_rules(failure) == [2]
    assert "raised IndexError: index 1000000000" in str(failure)
    assert isinstance(failure.__cause__, IndexError)


def test_an_engine_is_not_asked_for_what_it_says_it_lacks(model):
    class Limited(IndexesWithForeignIds, toys.DrawsByRow):
        def refuse(self, name):
            raise RuntimeError(name)

    assert broken_rules(failure_of(Limited, model)) == [2, 4, 5]
    facts = {"embeddings": "none", "seeds_its_draw": False, "refusal": RuntimeError}
    check_engine(Limited(model).generate, logits_of(model), **facts)


def test_an_engine_that_embeds_only_whole_prompts_and_spares_its_end_id(model):
    class Engine(toys.Sound):
        def process(self, steps, logits, history, request):
            assert len(request.embedded) in (0, len(request.prompt))
            steps.breakers = steps.protected = {41}
            return super().process(steps, logits, history, request)

    assert broken_rules(failure_of(Engine, model, end_ids=[41])) == [2]
    assert 3 in broken_rules(failure_of(Engine, model, embeddings="whole prompt"))
    check_engine(Engine(model).generate, logits_of(model), embeddings="whole prompt", end_ids=[41])


@pytest.mark.parametrize(
    ("logits", "facts", "message"),
    [
        (lambda ids: torch.zeros(64), {}, r"logits should give a row for each id.* \[64\]"),
        (lambda ids: torch.zeros(len(ids), 8), {}, "64 tokens or more"),
        (lambda ids: torch.eye(99)[: len(ids)], {}, "no prompt on which this model loops"),
        (None, {"embeddings": False}, "embeddings should be one of"),
    ],
)
def test_unfit_arguments_are_not_blamed_on_the_engine(logits, facts, message):
    with pytest.raises(ValueError, match=message):
        check_engine(None, logits, **facts)


def test_the_manuals_example_with_only_the_package_and_no_assert_statements(tmp_path):
    (example,) = (code for code in blocks("docs/testing.md", "python") if "check_engine(" in code)
    faulty = example.replace("prompt_length=len(job.prompt)", "prompt_length=0")
    program = "import sys; sys.modules.update(pytest=None, transformers=None, tests=None)\n"
    program += f"{example}\nprint('sound')\n{faulty}"
    command = [sys.executable, "-O", "-c", program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "sound\n", result.stderr
    (report,) = blocks("docs/testing.md", "text")[:1]
    assert " ".join(report.split()).removesuffix(" ...") in " ".join(result.stderr.split())
