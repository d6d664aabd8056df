"""`vllm serve` behind the Rust front end of the official wheel, with a policy."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from vllm.plugins import load_general_plugins

from samplerkit import SettingsError
from samplerkit_vllm.engine import VLLM
from samplerkit_vllm.processor import LogitsProcessor
from tests.support import vllm_engine
from tests.vllm.guarding import LOOP, TEMPLATE, assert_greedy
from tests.vllm.http import choice_of, complete, post, refusal


@pytest.fixture(scope="module")
def server():
    policy = {"loop_guard": True, "loop_tokens": 16, "loop_data_tokens": 32}
    with vllm_engine.serve(
        {"VLLM_USE_RUST_FRONTEND": "1"},
        additional_config={"samplerkit": policy},
        chat_template=TEMPLATE,
        max_num_seqs=5,
    ) as url:
        yield url


def test_a_loop_ends_as_one_that_was_cut_short_unless_it_is_not_guarded(server, tokenizer):
    loop = {"prompt": LOOP, "max_tokens": 33, "return_token_ids": True}
    message = {"messages": [{"role": "user", "content": LOOP}], "max_tokens": 33}
    with ThreadPoolExecutor(5) as pool:
        sent = [
            pool.submit(complete, server, **loop),
            pool.submit(complete, server, **loop, ignore_eos=True),
            pool.submit(complete, server, **loop, vllm_xargs={"loop_guard": False}),
            pool.submit(post, server, "messages", message | {"temperature": 0}),
            pool.submit(post, server, "responses", {"input": LOOP, "temperature": 0}),
        ]
    *completions, messages, responses = (each.result() for each in sent)
    guarded, *others = choices = [choice_of(each) for each in completions]
    assert [len(choice["token_ids"]) for choice in choices] == [32, 33, 33]
    assert guarded["finish_reason"] == "length"
    assert_greedy(tokenizer, LOOP, others[1]["token_ids"])
    assert messages.json()["stop_reason"] == "max_tokens"
    assert responses.json()["status"] == "incomplete"
    assert [each.json()["usage"]["output_tokens"] for each in (messages, responses)] == [32, 32]


@pytest.mark.parametrize("name", ["xtc_probability", "samplerkit_admitted"])
def test_what_cannot_take_effect_is_refused_by_name(server, name):
    assert name in refusal(complete(server, vllm_xargs={name: 1}))


@pytest.mark.parametrize(
    ("policy", "named"),
    [
        ({"force": {"temperature": 0}}, "force"),
        ({"loop_guard": True, "limits": {"max_tokens": [1, 9]}}, "limits"),
        ({"dry_multiplier": 0.8}, "dry_multiplier"),
    ],
)
def test_a_policy_that_would_not_hold_stops_the_start(policy, named):
    """A worker builds this class as it starts, whichever front end there is."""
    config = SimpleNamespace(additional_config={"samplerkit": policy})
    load_general_plugins()
    with (
        patch.object(VLLM, "wants_rust", True),
        pytest.raises(SettingsError, match=f"{named} cannot be used with the Rust front end"),
    ):
        LogitsProcessor(config, None)
