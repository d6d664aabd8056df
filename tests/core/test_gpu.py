"""What only a real GPU can show. The other tests of the core also run on it, as `run[gpu]`."""

import pytest
import torch

from samplerkit import Chain, apply
from tests.core.paths import assert_same
from tests.core.test_without_gpu import POPULAR, every_step

pytestmark = pytest.mark.gpu


def test_no_step_synchronises():
    logits = torch.randn(8, 32_000, device="cuda")
    histories, chains = torch.randint(5, (8, 500), device="cuda"), every_step(8)
    apply(logits, histories[:, :-1], chains)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = apply(logits, histories, chains)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result.isfinite().any(1).all()


def test_more_rows_than_programs_with_long_histories_on_a_side_stream():
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(200, 128_256, generator=generator)
    histories = torch.randint(6, (200, 20_000), generator=generator)
    settings = POPULAR | {"repetition_penalty": 1.2, "no_repeat_ngram_size": 6}
    chains = [Chain(settings | {"seed": row}) for row in range(200)]
    with torch.cuda.stream(torch.cuda.Stream()):
        result = apply(logits.cuda(), histories.cuda(), chains).cpu()
    assert_same(result, apply(logits, histories, chains))
