"""The processor reads `generate`'s frame. Where it cannot, it must say so."""

import copy
import inspect
import textwrap
import warnings
from functools import partial

import pytest
import torch
from transformers import GenerationMixin
from transformers.generation import utils

from samplerkit_transformers import LogitsProcessor
from tests.support import reference
from tests.transformers.batches import generate

PROMPTS = [[1, 2, 3], [0, 4]]  # Only the mask shows that the second one's 0 is not padding.
DRY = {"dry_multiplier": 3, "dry_allowed_length": 1}
SOURCE = textwrap.dedent(inspect.getsource(inspect.unwrap(GenerationMixin.generate)))
RECIPE = """
def generate(model, input_ids=None, logits_processor=None, **_):
    return logits_processor[0](input_ids, model(input_ids).logits[:, -1])
"""


def through_dry():
    return {"logits_processor": [LogitsProcessor(DRY)]}


@pytest.mark.parametrize(
    "name", ["input_ids", "generation_mode", "model_kwargs", "generation_config"]
)
def test_a_renamed_variable_is_an_error_that_names_it(tiny, monkeypatch, name):
    code = inspect.unwrap(GenerationMixin.generate).__code__

    def renamed(names):
        return tuple("other" if each == name else each for each in names)

    code = code.replace(
        co_varnames=renamed(code.co_varnames), co_cellvars=renamed(code.co_cellvars)
    )
    monkeypatch.setattr(inspect.unwrap(GenerationMixin.generate), "__code__", code)
    assert generate(tiny, PROMPTS, 2)
    with pytest.raises(RuntimeError, match=f"transformers .* no variable {name}"):
        generate(tiny, PROMPTS, 2, **through_dry())


def test_a_generate_that_is_overridden_and_rebuilt_is_still_read(tiny, monkeypatch):
    """Libraries that speed models up wrap `generate`, or compile an edited copy in its module."""
    rebuilt = {}
    exec(SOURCE, vars(utils), rebuilt)

    def override(self, *args, **kwargs):
        return rebuilt["generate"](self, *args, **kwargs)

    override.__code__ = override.__code__.replace(co_name="generate")
    monkeypatch.setattr(GenerationMixin, "generate", override)
    settings = {"no_repeat_ngram_size": 1, "ignore_prompt": True, "repetition_penalty": 9}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="samplerkit")
        tokens = generate(tiny, PROMPTS, 12, logits_processor=[LogitsProcessor(settings)])
    assert tokens == [reference.greedy(tiny, prompt, settings, 12) for prompt in PROMPTS]


def test_a_model_with_a_loop_of_its_own_works_and_gets_a_warning(tiny):
    class OwnLoop(type(tiny)):
        def generate(self, ids, logits_processor):
            return logits_processor[0](ids, self(ids).logits[:, -1].detach())

    model, ids = copy.copy(tiny), torch.tensor([[1, 2, 1]])
    model.__class__ = OwnLoop
    with pytest.warns(UserWarning, match="loop of its own"):
        scores = model.generate(ids, **through_dry())
    assert float(tiny(ids).logits[0, -1, 2].detach() - scores[0, 2]) == pytest.approx(3)


@pytest.mark.parametrize("replaces_generate", [False, True])
def test_a_custom_generate_recipe_gets_the_warning(tiny, tmp_path, monkeypatch, replaces_generate):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", tmp_path / "cache")
    monkeypatch.syspath_prepend(tmp_path / "cache")
    (tmp_path / "recipe/custom_generate").mkdir(parents=True)
    (tmp_path / "recipe/custom_generate/generate.py").write_text(RECIPE)
    recipe = {"custom_generate": str(tmp_path / "recipe"), "trust_remote_code": True}
    run = partial(tiny.generate, **recipe)
    if replaces_generate:  # As `from_pretrained` does for a model that comes with a recipe.
        run = partial(
            tiny.load_custom_generate(str(tmp_path / "recipe"), trust_remote_code=True), tiny
        )
    with torch.no_grad(), pytest.warns(UserWarning, match="loop of its own"):
        run(input_ids=torch.tensor([[1]]), **through_dry())


def test_a_function_of_your_own_named_generate_gets_no_warning(recwarn):
    def generate():
        return LogitsProcessor(DRY)(torch.tensor([[1, 2, 1]]), torch.zeros(1, 3))

    assert generate().tolist() == [[0, 0, -3]]
    assert not [each for each in recwarn if "loop of its own" in str(each.message)]
