"""vLLM's own wrapper of mistral_common's tokenizers. No engine is started."""

from importlib.resources import files

import pytest
import torch

from samplerkit import Chain, apply


@pytest.mark.parametrize(
    "name", ["tekken_240911.json", "mistral_instruct_tokenizer_240323.model.v3"]
)
def test_dry_penalises_a_repeat_but_no_line_break(name):
    from transformers import MistralCommonBackend
    from vllm.tokenizers.mistral import MistralTokenizer

    path = files("mistral_common") / "data" / name
    tokenizer = MistralTokenizer(MistralCommonBackend(str(path), mode="test"))
    history = tokenizer.encode("Say one two\nSay one two three one two")
    chain = Chain({"dry_multiplier": 1}, tokenizer)
    logits = apply(torch.zeros(1, len(tokenizer)), [history], [chain])
    assert logits[0].nonzero().flatten().tolist() == tokenizer.encode("two three")[-1:]
