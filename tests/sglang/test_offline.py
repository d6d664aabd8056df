"""`sglang.Engine` under each kind of speculation, with overlap.

The model is tiny and random, with the small model's tokenizer and Qwen's markers. It is its own
draft model, so the drafts are wrong only where a step has changed the target's choice.
"""

import contextlib
from http import HTTPStatus

import pytest
import torch

from samplerkit import SettingsError
from samplerkit.testing import engine_checks
from tests.conformance import Adapter, Request
from tests.conformance.oracle import Oracle
from tests.sglang.jobs import VOCABULARY, batch_of, steps_of
from tests.support import sglang_engine
from tests.support.marked_tokenizer import with_markers
from tests.support.reply_definition import budget_closes

DRAFTS = {"speculative_algorithm": "STANDALONE", "speculative_num_steps": 3}
MODES = {
    "chain": DRAFTS | {"speculative_eagle_topk": 1, "speculative_num_draft_tokens": 4},
    "tree": DRAFTS | {"speculative_eagle_topk": 2, "speculative_num_draft_tokens": 8},
    "ngram": {"speculative_algorithm": "NGRAM", "speculative_num_draft_tokens": 4},
}
GREEDY = {"temperature": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("model")


@pytest.fixture(scope="module")
def tokenizer(folder):
    return with_markers(folder)


@pytest.fixture(scope="module")
def model(folder, tokenizer):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    config = LlamaConfig(
        vocab_size=VOCABULARY, num_attention_heads=2, tie_word_embeddings=True, **sizes
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = LlamaForCausalLM(config).eval()
    # With weak layers and tied embeddings, its first choice is to repeat the last token.
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.data *= 0.1
        layer.mlp.down_proj.weight.data *= 0.1
    model.model.norm.weight.data *= 6
    model.save_pretrained(folder)
    return model


@pytest.fixture(scope="module", params=MODES)
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def spied(mode, tmp_path_factory):
    return tmp_path_factory.mktemp(mode)


@pytest.fixture(scope="module")
def engine(mode, model, folder, spied):
    options = MODES[mode] | {"model_path": str(folder)}
    if mode != "ngram":
        options["speculative_draft_model_path"] = str(folder)
        options["speculative_draft_attention_backend"] = "intel_amx"
    # So that the processes talk in msgpack, which checks the types in `custom_params`.
    environment = {"SGLANG_USE_PICKLE_IPC": "0"}
    with sglang_engine.offline(spied, environment, **options) as engine:
        yield engine


@pytest.fixture
def oracle(engine, model, tokenizer):
    def tokens(jobs):
        return [output["output_ids"] for output in engine.generate(**batch_of(jobs))]

    facts = {"end_ids": (tokenizer.eos_token_id,), "refusal": SettingsError}
    oracle = Oracle(Adapter(tokens, model, tokenizer, **facts))
    # The oracle would pick a special token, which DRY spares.
    oracle.loop = tokenizer.encode(" a" * 8)
    return oracle


@pytest.mark.parametrize(
    "check",
    [
        engine_checks.a_loop_ends_with_dry,
        engine_checks.the_newest_token_counts,
        engine_checks.each_row_of_a_mixed_batch_gets_its_own_result,
        engine_checks.a_seed_decides_the_coin_whatever_the_neighbours,
        engine_checks.sampling_stays_within_the_cuts_and_follows_the_seed,
        engine_checks.bad_values_are_refused_by_name_and_the_engine_goes_on,
    ],
)
def test_the_engine_checks(oracle, check):
    check(oracle)


def test_each_draft_has_its_own_history(engine, oracle, mode):
    dry = Request(oracle.loop, GREEDY | {"dry_multiplier": 2, "dry_allowed_length": 5}, 24)
    # This never takes the first choice, so only a tree's other branch can be accepted.
    unlike = Request(oracle.story, GREEDY | {"no_repeat_ngram_size": 1}, 24)
    results = engine.generate(**batch_of([dry, unlike]))
    for job, result in zip([dry, unlike], results, strict=True):
        assert result["output_ids"] == oracle.choices(job, result["output_ids"])
    has_accepted = [result["meta_info"]["spec_verify_ct"] < 23 for result in results]
    # The n-grams have been learnt from earlier replies, which left the first choice too.
    assert has_accepted == [True, mode != "chain"]


def test_min_p_and_a_seed_work_and_logprobs_stay_true(engine, oracle):
    job = Request(oracle.story, {"temperature": 3, "min_p": 0.2, "seed": 7}, 12)
    (result,) = engine.generate(**batch_of([job]), return_logprob=True)
    tokens = result["output_ids"]
    rows = oracle.processed(job, tokens)
    logprobs = [logprob for logprob, *_ in result["meta_info"]["output_token_logprobs"]]
    assert logprobs == pytest.approx(rows.log_softmax(1)[range(12), tokens].tolist(), abs=0.01)
    assert tokens != rows.argmax(1).tolist()
    assert oracle.generate(Request(oracle.loop, GREEDY, 9), job)[1] == tokens
    # Without a seed the request is the engine's to sample, and is no longer refused.
    oracle.check_sampled(Request(oracle.story, {"temperature": 1, "min_p": 0.2}, 3))


def test_a_step_with_state_is_refused(engine):
    with pytest.raises(SettingsError, match="mirostat_mode keeps state, which speculative"):
        engine.generate("a", {"mirostat_mode": 2})


def test_under_ray_a_policy_stops_the_start_and_settings_are_refused(engine, monkeypatch):
    """Only the flag is set. Ray itself is not installed."""
    from sglang.srt.runtime_context import get_device

    from samplerkit_sglang.admission import FrontEnd

    with get_device().override(use_ray=True):
        monkeypatch.setattr(
            engine.tokenizer_manager, "samplerkit", FrontEnd(engine.tokenizer_manager)
        )
        monkeypatch.setenv("SAMPLERKIT_CONFIG", '{"loop_guard": true}')
        with pytest.raises(SettingsError, match="a policy cannot be used with --use-ray"):
            FrontEnd(engine.tokenizer_manager)
    for name, value in [("dry_multiplier", 1), ("loop_guard", True), ("thinking_token_budget", 1)]:
        with pytest.raises(SettingsError, match=f"{name} cannot be used with --use-ray"):
            engine.generate("a", {name: value})
    assert len(engine.generate("a", GREEDY | {"max_new_tokens": 1})["output_ids"]) == 1


def test_the_watchers_among_drafts(engine, tokenizer, mode, spied):
    prompt, closing = tokenizer.encode("<think> a"), tokenizer.encode(" Done.</think>")
    looping = GREEDY | {"logit_bias": {str(prompt[-1]): 100}, "max_new_tokens": 70}
    looping |= {"thinking_message": " Done.", "loop_message": " Done."}
    guard = {"loop_guard": True, "loop_tokens": 16, "loop_data_tokens": 32}
    budgets = [0, 5, 22, 47]
    for name, budget in zip("abcd", budgets, strict=True):
        settings = looping | {"thinking_token_budget": budget, "max_new_tokens": budget + 12}
        tokens = engine.generate(input_ids=prompt, sampling_params=settings, rid=name)["output_ids"]
        said = [tokenizer.decode(token) for token in tokens]
        at = next(at for at in range(70) if budget_closes(["<think>"], said[:at], 3, budget))
        assert tokens == (prompt[-1:] * at + closing + prompt[-1:] * 12)[: budget + 12]
    # Drafts are accepted up to the closing.
    assert len(steps_of(sglang_engine.read_steps(spied), "d")) < 47

    closed, cut = engine.generate(input_ids=[prompt, prompt[1:]], sampling_params=looping | guard)
    late = 32 + 3 * MODES[mode]["speculative_num_draft_tokens"]
    assert closed["output_ids"][: late + 4] == prompt[-1:] * late + closing + prompt[-1:]
    reason = cut["meta_info"]["finish_reason"]
    assert (reason["type"], reason["matched"]) == ("length", "repetition_detected")
    assert cut["output_ids"] == prompt[-1:] * 32
    failing = looping | guard | {"loop_finish": "error"}
    *_, last = engine.generate(input_ids=prompt[1:], sampling_params=failing, stream=True)
    assert last["meta_info"]["finish_reason"]["status_code"] is HTTPStatus.INTERNAL_SERVER_ERROR


def test_the_controller_of_data_parallelism_sends_each_rank_a_table_once(engine, tokenizer):
    """Its own way of sending, without its processes, which would listen on every interface."""
    import zmq
    from sglang.srt.managers import data_parallel_controller, io_struct, tokenizer_manager

    assert not io_struct._USE_PICKLE_IPC
    asked = io_struct.GenerateReqInput(input_ids=[5], sampling_params={"dry_multiplier": 1})
    asked.normalize_batch_and_arguments()
    engine.tokenizer_manager._init_req_state(asked)
    request = engine.tokenizer_manager._create_tokenized_object(asked, "", [5])
    del engine.tokenizer_manager.rid_to_state[asked.rid]
    request.wrap_pickle_fields()
    with zmq.Context() as context, contextlib.ExitStack() as sockets:
        links = []
        for name in ("controller", "first", "second"):
            ends = [sockets.enter_context(context.socket(zmq.PAIR)) for _ in range(2)]
            ends[0].bind(f"inproc://{name}")
            ends[1].connect(f"inproc://{name}")
            links.append(ends)

        def size_at(rank):
            tokenizer_manager.sock_send(links[0][0], request)
            data_parallel_controller.sock_send(links[rank][0], io_struct.sock_recv(links[0][1]))
            return len(links[rank][1].recv())

        first, second, first_again = size_at(1), size_at(2), size_at(1)
    assert first_again < 2000 < first == second
