"""Only the names that users call. The engine's behaviour is in generation.py."""

from types import SimpleNamespace

from tensorrt_llm import models
from tensorrt_llm.runtime.generation import GenerationSession


class ModelRunner:
    def __init__(self, model):
        self.session = GenerationSession(models.load(model)[0])

    @classmethod
    def from_dir(cls, engine_dir):
        return cls(engine_dir)

    def generate(self, batch_input_ids, logits_processor=None, by_keyword=False, **sampling):
        scfg = SimpleNamespace(**{"num_beams": 1, **sampling})
        prompts = [[int(token) for token in ids] for ids in batch_input_ids]
        return self.session.decode(prompts, scfg, logits_processor, by_keyword)
