"""Model Runner V1 in the modes that each need an engine of their own."""

import pytest

from samplerkit import SettingsError
from tests.conformance import Conformance, Request
from tests.conformance.oracle import Oracle
from tests.support import vllm_engine
from tests.vllm import offline
from tests.vllm.guarding import GUARD, LOOP, MARKERS, replies
from tests.vllm_v1 import ocr


def test_with_speculative_decoding_only_a_request_for_a_chain_is_refused(tokenizer):
    ngram = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 3}
    with vllm_engine.on_runner(1, speculative_config=ngram) as llm:
        oracle = Oracle(offline.adapter_of(llm, tokenizer))
        with pytest.raises(SettingsError, match=r"dry_multiplier .* speculative decoding"):
            oracle.generate(Request(oracle.loop, {"dry_multiplier": 1}, 1))
        theirs = {"temperature": 0, "dry_multiplier": 0, "repetition_penalty": 2}
        oracle.check_greedy(Request(oracle.loop, theirs, 1))
        # The guard works here too, but cannot close a thought.
        (reply,) = replies(llm, ("<issue_start>" + LOOP, GUARD | MARKERS, {"max_tokens": 99}))
        assert (reply.finish_reason, len(reply.token_ids)) == ("length", 32)


def test_sync_scheduling_with_the_processor_given_explicitly_too(tokenizer):
    explicit = ["samplerkit_vllm.processor:LogitsProcessor", ocr.PROCESSOR]
    with vllm_engine.on_runner(1, async_scheduling=False, logits_processors=explicit) as llm:
        oracle = Oracle(offline.adapter_of(llm, tokenizer))
        Conformance().test_a_penalty_is_applied_exactly_once(oracle, "dry")
        Conformance().test_the_newest_token_counts(oracle)
        ocr.assert_the_ban_acts_once(llm, tokenizer)


def test_ngram_size_means_what_it_does_to_the_engines_processor():
    ocr.assert_bans_what_the_processor_does()
