"""The legacy runtime's stand-in."""

import pytest

import samplerkit_patches
from samplerkit import SettingsError
from samplerkit_patches import PatchError, PatchWarning
from samplerkit_trtllm import LegacyLogitsProcessor
from tests.trtllm.toys import expected, scramble

PROMPTS = [[1, 2], [0, 1, 2, 3]]
END, PAD, LENGTH = 39, 0, 8


@pytest.fixture(params=[False, True], ids=["positional", "keywords"])
def generate(request):
    from tensorrt_llm.runtime import ModelRunner

    def generate(processor, beams=1, prompts=PROMPTS):
        ids = ModelRunner(scramble).generate(
            prompts,
            logits_processor=processor,
            by_keyword=request.param,
            max_new_tokens=LENGTH,
            end_id=END,
            pad_id=PAD,
            num_beams=beams,
        )
        rows = zip(ids[:, -1].tolist(), prompts, strict=True)
        return [row[len(prompt) :][:LENGTH] for row, prompt in rows]

    return generate


@pytest.mark.parametrize("beams", [1, 2])
def test_a_processor_may_return_a_new_tensor(generate, beams):
    def copy(step, input_ids, logits):
        return 1.0 * logits

    right = generate(None, beams)
    assert right == [expected(prompt, {}, LENGTH) for prompt in PROMPTS]
    stuck = generate(copy, beams)
    assert all(len(set(row[1:])) == 1 for row in stuck)
    assert stuck != right
    samplerkit_patches.apply("trtllm.legacy-buffer")
    assert generate(copy, beams) == right
    samplerkit_patches.revert()
    assert generate(copy, beams) == stuck


def test_what_is_new_in_the_returned_tensor_counts(generate, patched):
    assert generate(lambda step, ids, logits: logits.roll(5, 1))[0][0] == generate(None)[0][0] + 5


@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize("prompts", [PROMPTS, PROMPTS[:1]], ids=["ragged", "one"])
def test_a_processor_sees_only_the_real_ids(generate, beams, prompts):
    seen = []

    def watch(step, input_ids, logits):
        seen.append(input_ids.tolist())
        return logits

    outputs = generate(watch, beams, prompts)
    assert [row[-1] for row in seen[0]] == [END] * len(prompts) * beams
    samplerkit_patches.apply("trtllm.legacy-ids")
    seen.clear()
    generate(watch, beams, prompts)
    for step in range(LENGTH):
        assert seen[step] == [
            [PAD] * (len(prompts[-1]) - len(prompt)) + prompt + output[:step]
            for prompt, output in zip(prompts, outputs, strict=True)
            for _ in range(beams)
        ]


def test_the_chain_ignores_padding_and_can_be_used_again(generate):
    settings = {"dry_multiplier": 2, "repetition_penalty": 4, "presence_penalty": 1}
    processor = LegacyLogitsProcessor(settings)
    for prompts in (PROMPTS, [[2], [3, 3, 3], [1]]):
        assert generate(processor, 1, prompts) == [expected(p, settings, LENGTH) for p in prompts]


def test_the_chain_refuses_beams(generate):
    with pytest.raises(SettingsError, match="num_beams"):
        generate(LegacyLogitsProcessor({"dry_multiplier": 1}), beams=2)


def test_the_chain_refuses_the_unpatched_buffer(generate, unpatched):
    with pytest.raises(PatchError, match=r"trtllm\.legacy-ids"):
        generate(LegacyLogitsProcessor({"dry_multiplier": 1}))


def test_medusa_gets_a_warning(generate, patched, monkeypatch):
    monkeypatch.setattr("tensorrt_llm.runtime.generation.GenerationSession.is_medusa_mode", True)
    with pytest.warns(PatchWarning, match="never calls a logits processor"):
        generate(lambda step, ids, logits: logits)
