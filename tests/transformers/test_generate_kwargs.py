import copy
from collections import Counter

import pytest
import torch

from samplerkit import SettingsError
from samplerkit_transformers import LogitsProcessor, generate_kwargs
from tests.support import definitions, reference
from tests.transformers.batches import generate, left_padded

PROMPTS = [[1, 2, 3], [5, 6, 7, 9, 5, 6]]
CHAIN = {"dry_multiplier": 0.8, "temperature": 3, "min_p": 0.2, "temperature_last": True}


def final_scores(model, **arguments):
    output = model.generate(
        **left_padded(PROMPTS[1:]),
        **arguments,
        max_new_tokens=1,
        output_scores=True,
        return_dict_in_generate=True,
    )
    return output.scores[0][0]


def defined(model, settings):
    (logits,) = reference.logits_along(model, PROMPTS[1], [0])
    return definitions.Request(settings)(logits, PROMPTS[1])


def test_generate_by_itself_cuts_to_50_after_the_processor(tiny):
    settings = {"temperature": 3}
    plain = final_scores(tiny, do_sample=True, logits_processor=[LogitsProcessor(settings)])
    assert plain.isfinite().sum() == 50
    assert final_scores(tiny, **generate_kwargs(settings)).isfinite().sum() == 64


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("settings", [CHAIN, {"dry_multiplier": 0.8, "temperature": 0}])
def test_the_models_own_sampling_defaults_do_not_apply(tiny, settings):
    model = copy.deepcopy(tiny)
    cuts = {"top_k": 2, "top_p": 0.1, "min_p": 0.9, "typical_p": 0.1, "top_h": 0.1}
    cuts |= {"epsilon_cutoff": 0.1, "eta_cutoff": 0.5, "no_repeat_ngram_size": 1}
    model.generation_config.update(do_sample=True, temperature=0.6, repetition_penalty=2, **cuts)
    scores = final_scores(model, **generate_kwargs(settings))
    assert scores.tolist() == pytest.approx(defined(tiny, settings), abs=1e-5)


def test_a_seed_gives_the_same_text_alone_and_in_any_padded_row(tiny):
    arguments = generate_kwargs({**CHAIN, "xtc_probability": 0.5, "seed": 3})
    state = torch.get_rng_state()
    alone = [generate(tiny, [prompt], 20, **arguments)[0] for prompt in PROMPTS]
    assert generate(tiny, PROMPTS, 20, **arguments) == alone
    assert generate(tiny, PROMPTS[::-1], 20, **arguments) == alone[::-1]
    # A call that resumes the text agrees, whatever the state of torch's generator.
    torch.set_rng_state(state)
    assert generate(tiny, [PROMPTS[0] + alone[0][:8]], 12, **arguments) == [alone[0][8:]]


def test_each_returned_sequence_has_the_next_seed(tiny):
    copies = generate(tiny, PROMPTS, 10, num_return_sequences=2, **generate_kwargs({"seed": 3}))
    assert copies[0] != copies[1]
    assert copies[0::2] == generate(tiny, PROMPTS, 10, **generate_kwargs({"seed": 3}))
    assert copies[1::2] == generate(tiny, PROMPTS, 10, **generate_kwargs({"seed": 4}))


def test_seeded_draws_follow_the_chains_distribution(tiny):
    settings, draws = {"top_k": 4, "temperature": 0.3}, 1000
    arguments = generate_kwargs({**settings, "seed": 0})
    rows = generate(tiny, PROMPTS[1:], 1, num_return_sequences=draws, **arguments)
    counts = Counter(token for (token,) in rows)
    shares = [counts[token] / draws for token in range(64)]
    assert shares == pytest.approx(definitions.softmax(defined(tiny, settings)), abs=0.05)
    assert len(counts) == 4


def test_a_seeded_draw_is_made_anew_at_each_position(tiny):
    (tokens,) = generate(tiny, PROMPTS[:1], 20, **generate_kwargs({"temperature": 100, "seed": 0}))
    assert len(set(tokens)) > 10


def test_a_seed_is_refused_with_beams(tiny):
    with pytest.raises(SettingsError, match="seed: beams"):
        generate(tiny, PROMPTS, 2, num_beams=2, **generate_kwargs({"seed": 3}))
