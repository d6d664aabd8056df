"""Whatever else is in its steps, a request gets what it gets alone."""

from dataclasses import dataclass

import torch
from hypothesis import find, given, settings
from hypothesis import strategies as st

import samplerkit_patches
from samplerkit_trtllm import LogitsProcessor
from tests.trtllm.toys import VOCAB, count_up, expected, scramble

CHAIN = {"dry_multiplier": 2, "dry_allowed_length": 1, "frequency_penalty": 0.3}


@dataclass
class Job:
    prompt: list
    length: int
    processor: str | None
    asks: bool
    beams: int
    guided: bool
    waits: bool  # For a token of the request before it, so that the phases mix.


@st.composite
def scenes(draw):
    drafts = draw(st.sampled_from([0, 0, 1, 3]))
    jobs = []
    for _ in range(draw(st.integers(1, 5))):
        processor = draw(st.sampled_from([None, "ours", "theirs"]))
        # Speculation excludes context logits, beams, and processors that see only its first row.
        if drafts and processor == "theirs":
            processor = "ours"
        job = Job(
            prompt=draw(st.lists(st.integers(0, 4), min_size=1, max_size=9)),
            length=draw(st.integers(1, 7)),
            processor=processor,
            asks=not drafts and draw(st.booleans()),
            beams=1 if drafts or processor == "ours" else draw(st.integers(1, 3)),
            guided=draw(st.booleans()),
            waits=draw(st.booleans()),
        )
        jobs.append(job)
    engine = {
        "era": draw(st.sampled_from(["1.0", "1.2", "1.3", "fixed"])),
        "disable_overlap_scheduler": bool(drafts) or draw(st.booleans()),
        "chunk_size": draw(st.sampled_from([1, 3, 100])),
        "pauses": draw(st.sets(st.tuples(st.integers(0, 9), st.integers(1, 5)), max_size=6)),
        "padding": [0] * draw(st.integers(0, 3)),
        "pipeline_parallel_size": 1 if drafts else draw(st.sampled_from([1, 1, 2])),
    }
    if engine["era"] == "fixed":
        # The stand-in does not model the engine's own storage after a pause, or in a pipeline.
        del engine["pauses"], engine["pipeline_parallel_size"]
    return jobs, engine, drafts


def run(trtllm, jobs, engine, drafts, ours):
    if drafts:
        # The model's own guesses, so that some are accepted.
        engine = engine | {
            "speculative_config": trtllm.llmapi.SpeculativeConfig(
                lambda ids: expected(ids, {}, drafts)
            )
        }
    llm, outputs = trtllm.LLM(scramble, **engine), []
    for job in jobs:
        if job.waits and outputs:
            next(outputs[-1])
        params = trtllm.SamplingParams(
            max_tokens=job.length,
            logits_processor={None: None, "ours": ours, "theirs": count_up}[job.processor],
            return_context_logits=job.asks,
            n=job.beams,
            use_beam_search=job.beams > 1,
            guided_decoding=range(1, VOCAB, 2) if job.guided else None,
        )
        outputs.append(llm.generate_async(job.prompt, params))
    return [output.result() for output in outputs]


def beams_of(output):
    return [beam.token_ids for beam in output.outputs]


ALONE = {"era": "1.3", "disable_overlap_scheduler": True}


def alone_and_unpatched(trtllm, job):
    """In the one setting in which the engine's own calls are right."""
    plain = Job(**vars(job) | {"asks": False})
    return beams_of(run(trtllm, [plain], ALONE, 0, None)[0])


def test_every_request_gets_what_it_gets_alone(trtllm):
    ours = LogitsProcessor(CHAIN)

    def guided_model(ids):
        return scramble(ids).index_fill(1, torch.arange(0, VOCAB, 2), -torch.inf)

    @settings(max_examples=300)
    @given(scenes())
    def check(scene):
        samplerkit_patches.apply("trtllm.context-logits", "trtllm.processor-calls")
        outputs = run(trtllm, *scene, ours)
        for job, output in zip(scene[0], outputs, strict=True):
            if job.asks:
                assert torch.equal(output.context_logits, scramble(job.prompt))
            if job.processor == "ours":
                model = guided_model if job.guided else scramble
                assert beams_of(output) == [expected(job.prompt, CHAIN, job.length, model)]
            else:
                samplerkit_patches.revert("trtllm")
                assert beams_of(output) == alone_and_unpatched(trtllm, job)

    check()


def test_unpatched_even_requests_without_a_processor_go_wrong(trtllm):
    def goes_wrong(scene):
        jobs = [Job(**vars(job) | {"processor": None}) for job in scene[0]]
        try:
            outputs = run(trtllm, jobs, *scene[1:], None)
        except trtllm.llmapi.RequestError:
            return False
        return [*map(beams_of, outputs)] != [alone_and_unpatched(trtllm, job) for job in jobs]

    jobs, _, _ = find(scenes(), goes_wrong, settings=settings(phases=["generate"]))
    assert any(job.asks for job in jobs)
