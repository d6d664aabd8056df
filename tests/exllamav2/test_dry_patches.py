import exllamav2
import pytest
import torch
from exllamav2.generator import ExLlamaV2Sampler
from hypothesis import given, settings
from hypothesis import strategies as st

import samplerkit_patches
from tests.support import definitions, reference
from tests.support.exllamav2 import (
    EngineSettings,
    encode,
    image_of,
    load_tokenizer,
    make_generator,
    make_job,
    run,
)
from tests.support.patching import unpatched_and_patched

WIDTH = 256
# Ids below 17 are special in this tokenizer.
A, B, C, D, E = range(100, 105)


def dry(**fields):
    return EngineSettings(**{"dry_multiplier": 1, "dry_sequence_breakers": set(), **fields})


def penalties(fields, *histories):
    """For each row, what the engine's `apply_dry` subtracts, by token."""
    logits = torch.zeros(len(histories), 1, WIDTH)
    ExLlamaV2Sampler.apply_dry(fields, load_tokenizer(), torch.tensor(histories), logits)
    rows = logits[:, 0].tolist()
    return [{token: round(-x, 3) for token, x in enumerate(row) if x} for row in rows]


def rewind():
    fields = dry()
    penalties(fields, [A, B, C, D, E, A])  # C onwards is then taken back.
    return penalties(fields, [A, B, E, A, B])


def reuse_with_a_range():
    fields = dry(dry_range=25)
    penalties(fields, list(range(20, 80)))
    return penalties(fields.clone(), [*range(100, 180), 170, 171])


CASES = {
    "a long loop": (
        lambda: penalties(dry(dry_base=1), [A, B, C] * 9),
        [{}],
        [{A: 1}],
    ),
    "a rewind": (rewind, [{C: 1}], [{E: 1}]),
    "reuse with a range": (reuse_with_a_range, "AssertionError", [{172: 1}]),
    "a short range": (
        lambda: penalties(dry(dry_range=5), [A, B, D, A, B, C, A, B]),
        "AssertionError",
        [{C: 1}],
    ),
    "range -1": (lambda: penalties(dry(dry_range=-1), [A, B, C, A, B]), [{}], [{C: 1}]),
    "a range and one token": (lambda: penalties(dry(dry_range=99), [A]), "IndexError", [{}]),
    "a batch": (
        lambda: penalties(dry(), [A, B, C, A, B], [A, B, D, A, B]),
        [{C: 1}, {}],
        [{C: 1}, {D: 1}],
    ),
    "padding": (lambda: penalties(dry(), [A, B, -1, A, B]), "RuntimeError: index -1", [{}]),
    "two occurrences": (
        lambda: penalties(dry(), [A, B, C, D, A, B, C, E, A, B]),
        [{C: 2}],
        [{C: 1}],
    ),
    "a shorter match": (
        lambda: penalties(dry(), [B, C, E, A, B, C, D, A, B, C]),
        [{D: 1.75}],
        [{D: 1.75, E: 1}],
    ),
    "the newest token": (lambda: penalties(dry(), [A, B, B, B]), [{}], [{B: 1}]),
}


@pytest.mark.parametrize(("observe", "wrong", "right"), CASES.values(), ids=CASES)
def test_dry(observe, wrong, right):
    stock, patched = unpatched_and_patched("exllamav2.dry", observe)
    assert stock.startswith(wrong) if isinstance(wrong, str) else stock == wrong
    assert patched == right


@settings(max_examples=150)
@given(
    history=st.lists(st.sampled_from([A, A, B, B, C, 2, -1, 10**9]), min_size=1, max_size=40),
    breakers=st.sets(st.sampled_from([B, C]), max_size=1),
    fields=st.fixed_dictionaries(
        {"dry_range": st.integers(-1, 30), "dry_allowed_length": st.integers(1, 3)}
    ),
)
def test_patched_dry_is_the_definition(history, breakers, fields):
    samplerkit_patches.apply("exllamav2.dry")
    plain = definitions.Request({"dry_multiplier": 1, **fields}, breakers=breakers | {2})
    expected = {token: -x for token, x in enumerate(plain([0] * WIDTH, history)) if x}
    (found,) = penalties(dry(dry_sequence_breakers=breakers, **fields), history)
    assert found == pytest.approx(expected, abs=1e-3, rel=1e-5)


def test_the_engines_default_breakers_stay_and_a_changed_set_is_noticed():
    samplerkit_patches.apply("exllamav2.dry")
    (stop,), (colon,) = encode("."), encode(":")
    history = [A, B, stop, A, B, colon, A, B]
    assert penalties(dry(dry_sequence_breakers=None), history) == [{colon: 1}]
    fields = dry()
    assert penalties(fields, history) == [{stop: 1, colon: 1}]
    fields.dry_sequence_breakers.add(colon)
    assert penalties(fields, history) == [{stop: 1}]


def test_one_settings_object_leaks_between_jobs():
    prompt, fields = encode("One, two, three, four"), {"dry_multiplier": 20}

    def observe():
        shared = EngineSettings.greedy(dry_sequence_breakers=set(), **fields)
        return run(*(make_job(prompt, 4, shared) for _ in range(2)))

    stock, patched = unpatched_and_patched("exllamav2.dry", observe)
    assert stock[0] != stock[1]
    assert patched == [reference.greedy(reference.load_model(), prompt, fields, 4)] * 2


def test_greedy_clone_mixes_up_the_fields():
    def observe():
        clone = dry(dry_base=1.5, dry_allowed_length=3, dry_range=64).greedy_clone()
        return clone.dry_base, clone.dry_allowed_length, clone.dry_range

    assert unpatched_and_patched("exllamav2.greedy-clone", observe) == ((3, 3, 0), (1.5, 3, 64))


@pytest.mark.parametrize("patch", ["exllamav2.image-ids", "exllamav2.dry"])
def test_the_words_before_an_image_recur(patch):
    words, seen = encode(" Look at this"), encode(" red cat")
    image = image_of(seen)

    def observe():
        fields = EngineSettings.greedy(dry_multiplier=0.8)
        return run(make_job(words + image.get_ids() + words, 2, fields, embeddings=[image]))

    expected = [reference.greedy(reference.load_model(), words + seen + words, {}, 2)]
    if exllamav2.__version__ == "0.2.4":
        stock, patched = unpatched_and_patched(patch, observe)
        assert f"index {image.first_index} is out of bounds" in stock
        assert patched == expected
    else:
        samplerkit_patches.apply(patch)
        assert observe() == expected
        state = samplerkit_patches.status()[patch].state
        assert state == ("applied" if patch == "exllamav2.dry" else "not needed")


def test_the_image_patch_leaves_the_engines_dry_as_it_is():
    def observe():
        fields = dry(dry_sequence_breakers={E})
        history = [A, B, C, D, A, B, C, A, B, E, A, B]
        found = [penalties(fields, history[:end]) for end in range(1, len(history) + 1)]
        return found, fields.dry_sequence_breakers, fields.ngram_index

    stock = observe()
    samplerkit_patches.apply("exllamav2.image-ids")
    assert observe() == stock
    assert stock[0][-1] == [{C: 2}]


def test_healing_a_prompt_that_ends_in_an_image():
    words, seen = encode("The capital of"), encode(" France is")
    image = image_of(seen)

    def observe():
        prompt, fields = words + image.get_ids(), EngineSettings.greedy()
        return run(make_job(prompt, 2, fields, embeddings=[image], token_healing=True))

    stock, patched = unpatched_and_patched("exllamav2.image-healing", observe)
    assert stock.startswith("KeyError")
    assert patched == [reference.greedy(reference.load_model(), words + seen, {}, 2)]


def test_text_is_still_healed():
    samplerkit_patches.apply("exllamav2.image-healing")
    job = make_job(encode("The capital of Fr"), 1, EngineSettings.greedy(), token_healing=True)
    assert run(job)[0][:1] == encode(" France")


def test_a_generator_built_in_inference_mode_samples_on_threads():
    prompt = encode(" red green blue red green")

    def observe(threads_from=1):
        with torch.inference_mode():
            generator = make_generator(min_sampling_threads=threads_from)
        job = make_job(prompt, 2, EngineSettings.greedy(dry_multiplier=20))
        return run(job, generator=generator)

    stock, patched = unpatched_and_patched("exllamav2.sampling-threads", observe)
    assert "Inplace update to inference tensor" in stock
    assert patched == observe(threads_from=3)
