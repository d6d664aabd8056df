import asyncio

import pytest
import torch
from exllamav2 import generator as engine

import samplerkit_patches
from samplerkit import Settings, SettingsError
from samplerkit_exllamav2 import attach, looped
from tests.conformance import Adapter, Conformance
from tests.support import reference
from tests.support.exllamav2 import (
    Allow,
    EngineSettings,
    encode,
    image_of,
    load_tokenizer,
    make_generator,
    make_job,
    run,
)

LOOP = " red green blue red green"
DRY = {"temperature": 0, "dry_multiplier": 20}


def job_for(request):
    prompt, options = list(request.prompt), {}
    if request.embedded:
        span = slice(request.embedded.start, request.embedded.stop)
        options["embeddings"] = [image_of(prompt[span])]
        prompt[span] = options["embeddings"][0].get_ids()
    if request.allowed:
        options["filters"] = [Allow(request.allowed)]
        options["return_top_tokens"] = 1  # Or the engine would not sample a lone allowed token.
    return attach(make_job(prompt, request.length, **options), request.settings)


class TestConformance(Conformance):
    @pytest.fixture
    def adapter(self, tokenizer):
        return Adapter(lambda batch: run(*map(job_for, batch)), reference.load_model(), tokenizer)


@pytest.fixture(scope="module")
def cured(tokenizer):
    """Three tokens that leave the loop."""
    tokens = reference.greedy(reference.load_model(), encode(LOOP), DRY, 3, tokenizer)
    assert tokens[:1] != encode(" blue")
    return tokens


def test_a_generators_settings_reach_its_jobs_unless_they_have_their_own(cured):
    generator = attach(make_generator(), Settings(**DRY))
    jobs = [make_job(encode(LOOP), 3), make_job(encode(LOOP), 1, EngineSettings.greedy())]
    assert run(jobs[0], attach(jobs[1], {}), generator=generator) == [cured, encode(" blue")]


def test_a_request_without_settings_keeps_the_stock_path():
    own = EngineSettings()
    job = attach(make_job(encode(LOOP), 1, own), {})
    make_generator().enqueue(job)
    assert job.gen_settings is own


def test_the_jobs_own_samplers_count_and_its_settings_are_not_changed(cured):
    own = EngineSettings.greedy(dry_multiplier=20, dry_sequence_breakers=set())
    samplerkit_patches.apply("exllamav2")
    assert run(attach(make_job(encode(LOOP), 3, own), {"min_p": 0.01})) == [cured]
    assert vars(own) == vars(EngineSettings.greedy(dry_multiplier=20, dry_sequence_breakers=set()))


def test_the_jobs_own_breakers_count_though_its_samplers_are_the_defaults():
    own = EngineSettings(dry_sequence_breakers=set(encode(" blue")))
    assert run(attach(make_job(encode(LOOP), 1, own), DRY)) == [encode(" blue")]


def test_the_jobs_own_bias_stays():
    own = EngineSettings()
    own.allow_tokens(load_tokenizer(), encode(" cat"))
    assert run(attach(make_job(encode(LOOP), 1, own), DRY)) == [encode(" cat")]


@pytest.mark.parametrize(
    "fields",
    [
        {"token_repetition_decay": 9, "token_repetition_range": 9, "temperature": 1},
        {"xtc_ignore_tokens": frozenset([5]), "xtc_probability": 1},
    ],
)
def test_what_the_chain_cannot_take_over_is_refused_at_the_queue(fields):
    generator = attach(make_generator(), DRY)
    with pytest.raises(SettingsError, match=next(iter(fields))):
        generator.enqueue(make_job(encode(LOOP), 1, EngineSettings(**fields)))
    assert generator.num_remaining_jobs() == 0


def test_a_wrong_target_is_refused():
    with pytest.raises(TypeError, match="job or generator; got Settings"):
        attach(EngineSettings(), DRY)


def test_the_jobs_seed_decides_the_coin_and_the_draw():
    settings = {"xtc_probability": 0.5, "xtc_threshold": 0.01, "temperature": 1.5}
    jobs = (attach(make_job(encode("Once"), 5, seed=seed), settings) for seed in (1, 1, 2))
    first, again, other = run(*jobs)
    assert first == again != other


def test_a_cut_comes_after_a_filter_that_masks():
    allowed = encode(" cat dog")
    job = make_job(encode(LOOP), 2, filters=[Allow(allowed, as_mask=True)])
    expected = reference.greedy(reference.load_model(), encode(LOOP), {}, 2, allowed=allowed)
    assert run(attach(job, {"min_p": 1})) == [expected]


def test_a_cut_comes_after_token_healing():
    job = make_job(encode("The capital of Fr"), 1, token_healing=True)
    assert run(attach(job, {"min_p": 1}))[0][:1] == encode(" France")


def test_a_banned_string_rewinds_and_leaves_no_trace(tokenizer):
    # Sigma would be ruined by the engine's way of blocking a token, and DRY by a stale history.
    settings = {"top_n_sigma": 0.01, "dry_multiplier": 20, "dry_allowed_length": 1}
    prompt = encode("The United")
    job = make_job(prompt, 4, banned_strings=[" States,"], seed=0)
    (tokens,) = run(attach(job, settings))
    model = reference.load_model()
    assert reference.greedy(model, prompt, settings, 2, tokenizer) == encode(" States,")
    others = set(range(len(tokenizer))) - set(encode(" States"))
    first = reference.greedy(model, prompt, settings, 1, tokenizer, allowed=others)
    assert tokens == first + reference.greedy(model, prompt + first, settings, 3, tokenizer)


def test_our_banned_strings_see_a_character_that_is_split_over_tokens():
    prompt = encode(" 鷹鷲" * 4)
    (plain,) = run(attach(make_job(prompt, 3), {"temperature": 0}))
    # With a list of the job's own, ours masks.
    job = make_job(prompt, 3, banned_strings=["never"])
    (banned,) = run(attach(job, {"temperature": 0, "banned_strings": ["鷹"]}))
    assert plain == encode(" 鷹")
    assert banned[:2] == plain[:2]
    assert banned[2] != plain[2]


def test_mirostat_keeps_its_state_from_token_to_token():
    # With so large a step, the first unsurprising tokens open up the whole vocabulary.
    settings = {"mirostat_mode": 2, "mirostat_tau": 1, "mirostat_eta": 30}
    job = attach(make_job(encode("The United"), 2, return_top_tokens=50, seed=0), settings)
    generator = make_generator()
    generator.enqueue(job)
    results = [r for _ in range(2) for r in generator.iterate() if "top_k_probs" in r]
    assert [int((result["top_k_probs"] > 0).sum()) for result in results] == [1, 50]


def test_sampling_on_a_thread_needs_no_patch(cured):
    with torch.inference_mode():
        generator = attach(make_generator(min_sampling_threads=1), DRY)
    job = make_job(encode(LOOP), 3, min_new_tokens=3, stop_conditions=[2])
    assert run(job, generator=generator) == [cured]


def test_an_async_job(cured):
    async def generate():
        generator = make_generator(engine.ExLlamaV2DynamicGeneratorAsync)
        ids = torch.tensor([encode(LOOP)])
        job = engine.ExLlamaV2DynamicJobAsync(generator, input_ids=ids, max_new_tokens=3)
        text = "".join([result.get("text", "") async for result in attach(job, DRY)])
        await generator.close()
        return text

    assert encode(asyncio.run(generate())) == cured


def test_each_row_of_the_base_generator_has_its_own_history(cured, tokenizer):
    generator = attach(make_generator(engine.ExLlamaV2BaseGenerator), DRY)
    other = " one two three one two"
    generator.generate_simple([other, LOOP], EngineSettings(), 3)
    expected = reference.greedy(reference.load_model(), encode(other), DRY, 3, tokenizer)
    assert generator.sequence_ids[:, -3:].tolist() == [expected, cured]


def test_the_chain_follows_cfg_in_the_streaming_generator(tokenizer):
    prompts = [encode(LOOP), encode(" one two three one two")]
    generator = attach(make_generator(engine.ExLlamaV2StreamingGenerator), DRY)
    generator.begin_stream_ex(torch.tensor(prompts), EngineSettings(cfg_scale=1.5))
    for _ in range(3):
        generator.stream_ex()
    tokens = generator.sequence_ids[0, -3:].tolist()
    wanted, unwanted = (
        torch.tensor(reference.logits_along(reference.load_model(), prompt, tokens)).log_softmax(1)
        for prompt in prompts
    )
    steps, guided = reference.plain_request(DRY, 0, tokenizer), 1.5 * wanted - 0.5 * unwanted
    rows = (steps(row, prompts[0] + tokens[:at]) for at, row in enumerate(guided.tolist()))
    assert tokens == [reference.best(row) for row in rows]
    assert tokens[0] != guided[0].argmax()


GUARD = {"loop_guard": True, "loop_tokens": 16, "loop_data_tokens": 32}
ENDLESS = "Repeat forever:" + " apple river" * 8


def test_the_loop_guard_ends_a_job_and_leaves_the_engines_sampling_alone():
    own, ends = EngineSettings.greedy(), [load_tokenizer().eos_token_id]
    looping, short = (
        attach(make_job(encode(ENDLESS), length, own, stop_conditions=ends), GUARD)
        for length in (40, 2)
    )
    assert run(looping, short)[0] == encode(" apple river") * 16 + ends
    assert (looping.gen_settings.top_k, looped(looping), looped(short)) == (1, True, False)
    with pytest.raises(SettingsError, match="loop_guard needs an end token"):
        run(attach(make_job(encode(ENDLESS), 1), GUARD))


def test_and_a_call_of_an_older_generator():
    generator = attach(make_generator(engine.ExLlamaV2BaseGenerator), GUARD)
    text = generator.generate_simple(ENDLESS, EngineSettings.greedy(), 40)
    assert (text, looped(generator)) == (ENDLESS + " apple river" * 16, True)
