"""For an engine that has loaded DeepSeek-OCR's own processor, `PROCESSOR`."""

import random
import sys
from importlib import import_module
from unittest.mock import MagicMock, patch

import torch
from vllm import SamplingParams

from samplerkit import Chain, apply
from tests.support import reference

# The model's file also imports its image processor, which needs torchvision.
sys.modules.setdefault("vllm.transformers_utils.processors.deepseek_ocr", MagicMock())
deepseek_ocr = import_module("vllm.model_executor.models.deepseek_ocr")
PROCESSOR = f"{deepseek_ocr.__name__}:NGramPerReqLogitsProcessor"


def assert_bans_what_the_processor_does():
    rng = random.Random(0)
    for _ in range(200):
        keys = {"ngram_size": rng.randint(2, 4), "window_size": rng.choice([1, 4, 5, 12, 100])}
        keys["whitelist_token_ids"] = rng.choice([None, {0}])
        prompt, reply = (rng.choices(range(3), k=rng.randrange(30)) for _ in range(2))
        theirs = deepseek_ocr.NoRepeatNGramLogitsProcessor(**keys)(reply, torch.zeros(4))
        ours = apply(torch.zeros(1, 4), [prompt + reply], [Chain(keys, prompt_length=len(prompt))])
        assert ours[0].equal(theirs)


def assert_the_ban_acts_once(llm, tokenizer):
    prompt, kind = tokenizer.encode(" a b c" * 6), deepseek_ocr.NGramPerReqLogitsProcessor
    params = SamplingParams(temperature=0, max_tokens=6, extra_args={"ngram_size": 2})
    with patch.object(kind, "new_req_logits_processor", return_value=None) as offered:
        (result,) = llm.generate({"prompt_token_ids": prompt}, params, use_tqdm=False)
    assert ["ngram_size" in call.args[0].extra_args for call in offered.call_args_list] == [False]
    meant = {"no_repeat_ngram_size": 2, "ignore_prompt": True}
    expected = reference.greedy(reference.load_model(), prompt, meant, 6)
    assert list(result.outputs[0].token_ids) == expected != prompt[:6]
