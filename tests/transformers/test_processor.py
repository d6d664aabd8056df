import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

from samplerkit import SettingsError
from samplerkit_transformers import LogitsProcessor
from tests.support import definitions, reference
from tests.transformers.batches import generate, left_padded

PROMPTS = [[1, 2, 3], [5, 0, 0, 6, 0, 0, 6, 7, 9], [0, 4]]
DRY = {"dry_multiplier": 3, "dry_allowed_length": 1}
# These differ if the prompt's end is misplaced.
GENERATED_ONLY = {"no_repeat_ngram_size": 1, "ignore_prompt": True}
COIN = {"xtc_probability": 0.5, "xtc_threshold": 0.01}
STATEFUL = [{"mirostat_mode": 2, "mirostat_tau": 2}, {"adaptive_target": 0.05}]


def through(settings, tokenizer=None):
    return {"logits_processor": [LogitsProcessor(settings, tokenizer)]}


@pytest.mark.parametrize("settings", [DRY, GENERATED_ONLY, {"repetition_penalty": 9}, STATEFUL[1]])
def test_each_row_of_a_padded_batch_is_as_defined(tiny, settings):
    expected = [reference.greedy(tiny, prompt, settings, 24) for prompt in PROMPTS]
    assert generate(tiny, PROMPTS, 24, **through(settings)) == expected
    assert generate(tiny, PROMPTS, 24) != expected


def test_padding_is_not_history(tiny):
    arguments = {"prefix_allowed_tokens_fn": lambda *_: [0, 1]}
    arguments |= through({"no_repeat_ngram_size": 1})
    assert generate(tiny, [[1], [0, 2, 2]], 1, **arguments) == [[0], [1]]


def test_padding_does_not_move_the_coin(tiny):
    arguments = through({**COIN, "seed": 5})
    alone = [generate(tiny, [prompt], 20, **arguments)[0] for prompt in PROMPTS]
    assert generate(tiny, PROMPTS, 20, **arguments) == alone
    assert generate(tiny, PROMPTS, 20, **through({**COIN, "seed": 6})) != alone


def test_without_a_seed_rows_and_calls_toss_apart_and_set_seed_repeats_them(tiny):
    arguments = through(COIN)
    transformers.set_seed(0)
    first, second = (generate(tiny, [[1, 2]] * 2, 20, **arguments) for _ in range(2))
    assert first[0] != first[1]
    assert first != second
    transformers.set_seed(0)
    assert generate(tiny, [[1, 2]] * 2, 20, **arguments) == first


@pytest.mark.parametrize("settings", [GENERATED_ONLY, STATEFUL[1]])
def test_a_used_processor_acts_like_a_new_one(tiny, settings):
    arguments = through(settings)
    text = PROMPTS[0] + generate(tiny, PROMPTS[:1], 20, **arguments)[0]
    # The first of these has the very ids that one more step of the last call would have.
    for prompt in (text, text[:12], PROMPTS[0], PROMPTS[1]):
        expected = reference.greedy(tiny, prompt, settings, 12)
        assert generate(tiny, [prompt], 12, **arguments) == [expected]


def test_threads_can_share_a_processor(tiny):
    barrier = threading.Barrier(2, timeout=60)

    def in_step(_, scores):
        barrier.wait()
        return scores

    # Its state would be lost if each thread's call replaced the other's.
    processors = [in_step, LogitsProcessor(STATEFUL[1])]
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda p: generate(tiny, [p], 16, logits_processor=processors), PROMPTS[:2])
    assert list(runs) == [[reference.greedy(tiny, p, STATEFUL[1], 16)] for p in PROMPTS[:2]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
def test_a_used_processor_can_be_copied(tiny, duplicate):
    arguments = through(DRY)
    tokens = generate(tiny, PROMPTS, 8, **arguments)
    assert generate(tiny, PROMPTS, 8, **duplicate(arguments)) == tokens


def test_the_models_end_token_is_never_penalised(tiny):
    prompt = [1, 2, 3, 21, 63, 31, 21, 33, 35, 7, 21, 7, 21]
    assert generate(tiny, [prompt], 1) == [[7]]
    assert generate(tiny, [prompt], 1, **through(DRY)) != [[7]]
    assert generate(tiny, [prompt], 5, eos_token_id=7, **through(DRY)) == [[7]]


@pytest.mark.parametrize("settings", STATEFUL)
def test_a_finished_rows_padding_does_not_upset_a_step_with_state(tiny, settings):
    expected = [reference.greedy(tiny, prompt, settings, 10) for prompt in PROMPTS[:2]]
    end = next(token for token in expected[0][:5] if token not in expected[1])
    tokens = generate(tiny, PROMPTS[:2], 10, eos_token_id=end, **through(settings))
    assert tokens[0][-4:] == [0] * 4
    assert tokens[1] == expected[1]


def test_a_prompt_of_embeddings_leaves_the_generated_tokens_as_history(tiny):
    inputs = left_padded(PROMPTS)
    inputs["inputs_embeds"] = tiny.get_input_embeddings()(inputs.pop("input_ids"))
    expected = [reference.greedy(tiny, p, DRY, 20, history=[-1] * len(p)) for p in PROMPTS]
    assert tiny.generate(**inputs, max_new_tokens=20, **through(DRY)).tolist() == expected


def test_an_encoder_decoder_reads_the_decoders_tokens():
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1}
    config = transformers.T5Config(**sizes, num_heads=2, decoder_start_token_id=0)
    model = transformers.T5ForConditionalGeneration(config).eval()
    arguments = {**left_padded(PROMPTS), "max_new_tokens": 12, "min_new_tokens": 12}
    expected = model.generate(**arguments, no_repeat_ngram_size=1).tolist()
    assert model.generate(**arguments).tolist() != expected
    assert model.generate(**arguments, **through({"no_repeat_ngram_size": 1})).tolist() == expected


def test_each_beam_is_penalised_for_its_own_history(tiny):
    settings, beams = {**DRY, "presence_penalty": 0.5}, {"num_beams": 3, "num_return_sequences": 2}

    def by_definition(prompt):
        def process(ids, scores):
            steps = definitions.Request(settings, len(prompt))
            return torch.tensor([*map(steps, scores.tolist(), ids.tolist())])

        return generate(tiny, [prompt], 16, **beams, logits_processor=[process])

    expected = [tokens for prompt in PROMPTS for tokens in by_definition(prompt)]
    assert generate(tiny, PROMPTS, 16, **beams, **through(settings)) == expected
    assert generate(tiny, PROMPTS, 16, **beams) != expected


@pytest.mark.parametrize("settings", STATEFUL)
@pytest.mark.parametrize(
    ("mode", "arguments"),
    [("beam search", {"num_beams": 2}), ("assisted", {"prompt_lookup_num_tokens": 3})],
)
def test_state_is_refused_where_it_cannot_follow_the_draws(tiny, settings, mode, arguments):
    processor = through(settings)
    with pytest.raises(SettingsError, match=f"{next(iter(settings))}.*{mode}"):
        generate(tiny, PROMPTS[:1], 4, **arguments, **processor)
    assert generate(tiny, PROMPTS[:1], 4, **processor) == [
        reference.greedy(tiny, PROMPTS[0], settings, 4)
    ]


def test_a_setting_that_generate_applies_too_gets_a_warning(tiny):
    with pytest.warns(UserWarning, match="top_k is applied twice.*top_k=50"):
        generate(tiny, PROMPTS, 1, do_sample=True, **through({"top_k": 60}))


def test_bad_settings_are_refused_before_generating():
    with pytest.raises(SettingsError, match="dry_sequence_breakers needs a tokenizer"):
        LogitsProcessor({**DRY, "dry_sequence_breakers": ["\n"]})


def test_no_settings_leave_the_scores_and_torchs_generator_alone():
    scores, state = torch.randn(1, 8), torch.get_rng_state()
    assert LogitsProcessor({})(torch.tensor([[1]]), scores) is scores
    assert torch.equal(torch.get_rng_state(), state)


def test_in_a_loop_of_your_own_it_follows_steps_rewinds_and_new_prompts():
    processor = LogitsProcessor({"presence_penalty": 1})

    def penalised(*ids):
        return processor(torch.tensor([ids]), torch.zeros(1, 9))[0].nonzero().flatten().tolist()

    assert penalised(1, 2) == []
    assert penalised(1, 2, 3) == [3]
    assert penalised(1, 2, 3, 4) == [3, 4]
    assert penalised(1, 2, 5) == [5]
    assert penalised(1, 2, 5, 6, 7) == []
    assert penalised(8, 2, 5, 6, 7, 1) == []
    assert penalised(8, 2, 5, 6, 7, 1, 3) == [3]


def test_in_a_loop_of_your_own_leading_pad_tokens_are_padding(tokenizer):
    pad, scores = tokenizer.pad_token_id, torch.ones(2, len(tokenizer))
    processor = LogitsProcessor({"repetition_penalty": 2}, tokenizer)
    result = processor(torch.tensor([[pad, pad, 70], [70, pad, 71]]), scores)
    assert result[:, pad].tolist() == [1, 0.5]
    assert scores.eq(1).all()


def test_continuous_batching_is_refused_since_it_would_drop_the_processor(tiny):
    with pytest.raises(SettingsError, match="continuous batching"):
        tiny.generate_batch(PROMPTS, max_new_tokens=1, **through(DRY))
    with pytest.raises(SettingsError, match="continuous batching"):
        tiny.generate(torch.tensor(PROMPTS[:1]), cache_implementation="paged", **through(DRY))
