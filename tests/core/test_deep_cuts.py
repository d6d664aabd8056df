"""The Triton kernels on cuts that keep more than a row's best few tokens."""

from unittest.mock import patch

import pytest
import torch

from benchmarks.gpu_real_rows import real_rows
from samplerkit import Chain
from samplerkit.runtime.batched.chains import run_batch
from tests.core.paths import KERNEL_DEVICE, assert_same, define, on_kernels

pytestmark = pytest.mark.triton

# It gets 16 tiles, and a list with room for 512 tokens.
WIDTH = 2000
RANKS = torch.randperm(WIDTH, generator=torch.Generator().manual_seed(0)) + 1.0
LONG_TAIL = 9 - 0.9 * RANKS.log()
CHAINS = [
    {"top_p": 0.7, "xtc_probability": 1, "xtc_threshold": 0.03},
    {"temperature": 1.3, "top_p": 0.9, "min_p": 0.02, "mirostat_mode": 2, "mirostat_tau": 9},
    {"temperature": 3, "typical_p": 0.5, "adaptive_target": 0.01},
    {"top_p": 0.2, "min_keep": 900},
    {"top_n_sigma": 7, "top_p": 0.95, "smoothing_factor": 0.1, "temperature_last": True},
    {"temperature": 20, "top_p": 0.9, "tfs": 0.99, "min_keep": 2},
]


def on_real_tiles(requests, rows):
    logits = rows.to(KERNEL_DEVICE, copy=True)
    with on_kernels(real_sizes=True):
        run_batch(logits, [[]] * len(requests), [*map(Chain, requests)], fuse=True)
    return logits.cpu()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_gets_its_definition_and_the_same_bits_alone(dtype):
    row = LONG_TAIL.to(dtype).float()
    together = on_real_tiles(CHAINS, row.repeat(len(CHAINS), 1))
    for settings, result in zip(CHAINS, together, strict=True):
        assert_same(result, define(settings, row.tolist()))
    assert torch.equal(on_real_tiles(CHAINS[1:2], row[None]), together[1:2])


@pytest.mark.slow
@pytest.mark.parametrize("errors", [-9, 99])
def test_a_wrong_estimate_changes_no_result(errors):
    import triton.language as tl

    requests = [{"top_p": 0.9}, {"top_k": 300}]
    with patch("samplerkit.backends.gpu.estimate._ERRORS", tl.constexpr(errors)):
        results = on_real_tiles(requests, LONG_TAIL.repeat(2, 1))
    for settings, result in zip(requests, results, strict=True):
        assert_same(result, define(settings, LONG_TAIL.tolist()))


@pytest.mark.slow
@pytest.mark.parametrize(("temperature", "kept"), [(1.5, 5000), (2, 12_000)])
def test_no_program_searches_the_whole_of_a_models_broadest_row(temperature, kept):
    from tests.core.interpreter_watch import paths_taken

    settings, row = {"temperature": temperature, "top_p": 0.95}, torch.from_numpy(real_rows()[:1])
    with paths_taken() as paths:
        (result,) = on_real_tiles([settings], row)
    assert_same(result, define(settings, row[0].tolist()))
    assert result.isfinite().sum() > kept
    assert "list_marked" in paths
    assert "crossing of a row" not in paths
