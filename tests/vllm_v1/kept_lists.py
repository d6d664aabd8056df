"""How async-history finds the requests that need real ids, on the engine's `InputBatch` alone."""

import inspect
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

import samplerkit_patches
from tests.support.editing import edit_method
from tests.vllm_v1.spy import Spy


class KeptLists:
    """Needs the attribute `package`."""

    def module(self, name):
        return import_module(f"{self.package}.{name}")

    @pytest.fixture
    def batch(self):
        samplerkit_patches.apply(f"{self.package}.async-history")
        processors = self.module("v1.sample.logits_processor")
        self.min_tokens = processors.MinTokensLogitsProcessor(None, torch.device("cpu"), False)
        self.spy = Spy()
        input_batch = self.module("v1.worker.gpu_input_batch").InputBatch
        arguments = {
            "max_num_reqs": 4,
            "max_model_len": 16,
            "max_num_batched_tokens": 16,
            "device": torch.device("cpu"),
            "pin_memory": False,
            "vocab_size": 32,
            "block_sizes": [16],
            "kernel_block_sizes": [16],
            "max_num_blocks_per_req": [1],
            "logitsprocs": processors.LogitsProcessors([self.min_tokens, self.spy]),
        }
        known = inspect.signature(input_batch).parameters
        return input_batch(**{name: value for name, value in arguments.items() if name in known})

    def add(self, batch, name, **parameters):
        request = self.module("v1.worker.gpu_input_batch").CachedRequestState(
            req_id=name,
            prompt_token_ids=[1],
            mm_features=[],
            sampling_params=import_module(self.package).SamplingParams(**parameters),
            generator=None,
            block_ids=([0],),
            num_computed_tokens=0,
            output_token_ids=[],
        )
        batch.add_request(request)
        return request

    def sample(self, batch, requests, token):
        """What the runner does from one draw to the next."""
        for request in requests:
            request.output_token_ids.append(-1)
        batch.prev_req_id_to_index = dict(batch.req_id_to_index)
        copied = SimpleNamespace(synchronize=lambda: None)
        batch.set_async_sampled_token_ids(torch.full((len(requests), 1), token), copied)
        batch.refresh_metadata()
        batch.update_async_output_token_ids()

    def test_min_tokens_keeps_count_beside_a_processor_that_reads(self, batch):
        read = self.add(batch, "read", min_tokens=3, extra_args={"spy": 1})
        unread = self.add(batch, "unread", min_tokens=3)
        batch.swap_states(0, 1)
        batch.refresh_metadata()
        for token in (5, 6, 7):
            assert set(self.min_tokens.min_toks) == {0, 1}
            self.sample(batch, [unread, read], token)
        assert not self.min_tokens.min_toks
        assert self.spy._output == [5, 6, 7]
        assert unread.output_token_ids == [-1, -1, -1]

    def test_an_unknown_holder_in_the_engine_gets_real_ids_too(self, batch):
        request = self.add(batch, "request")
        held = request.output_token_ids
        batch.refresh_metadata()
        self.sample(batch, [request], 5)
        assert held == request.output_token_ids == [5]

    def test_an_engine_with_fewer_holders_cannot_hide_a_processor(self, batch):
        self.add(batch, "request", extra_args={"spy": 1})  # No runner holds this request.
        batch.refresh_metadata()
        (ids,) = batch.sampling_metadata.output_token_ids
        assert ids is self.spy._output

    @pytest.mark.parametrize(
        ("method", "old", "new"),
        [
            ("add_request", "append(request.output_token_ids)", "append([])"),
            ("refresh_metadata", "logit_proc.update_state(batch_update)", "pass"),
            ("set_async_sampled_token_ids", "self.sampling_metadata.output_token_ids", "False"),
            ("update_async_output_token_ids", "not req_output_token_ids or", ""),
        ],
    )
    def test_a_changed_engine_is_reported(self, monkeypatch, method, old, new):
        name = f"{self.package}.async-history"
        samplerkit_patches.revert()
        input_batch = self.module("v1.worker.gpu_input_batch").InputBatch
        edit_method(monkeypatch, input_batch, method, (old, new))
        with pytest.raises(samplerkit_patches.PatchError, match=f"{name} .*{method}"):
            samplerkit_patches.apply(name)
