"""ExLlamaV2 on a CPU. The tokenizer, generators, jobs and sampler are the real ones.

The model and its cache are CUDA only, so transformers stands in for them. Paged mode needs
flash-attn, so the dynamic generator runs one job at a time.
"""

import functools

from tests.support import reference
from tests.support.environment import MODEL

# isort: split
import torch
from exllamav2 import ExLlamaV2Config, ExLlamaV2Tokenizer
from exllamav2 import generator as engine
from exllamav2.embedding import EMBEDDING_INDEX
from exllamav2.generator.filters import ExLlamaV2Filter
from huggingface_hub import snapshot_download
from transformers import DynamicCache

EngineSettings = engine.ExLlamaV2Sampler.Settings


class Cache:
    """Stands in for `ExLlamaV2Cache`."""

    def __init__(self, model=None, batch_size=1, max_seq_len=1024, lazy=False):
        self.batch_size, self.max_seq_len = batch_size, max_seq_len
        self.current_seq_len = 0
        self.keys_and_values = None

    def cut_to(self, length):
        if length == 0:
            self.keys_and_values = DynamicCache()
        elif surplus := self.keys_and_values.get_seq_length() - length:
            assert surplus > 0
            self.keys_and_values.crop(-surplus)
        return self.keys_and_values


class Model:
    """Stands in for `ExLlamaV2`. It has no padding mask, so prompts in a batch are equally long."""

    def __init__(self, config):
        self.config = config

    def load_autosplit(self, cache, progress=False):
        """The weights are loaded on first use."""

    @torch.inference_mode()
    def _run(self, input_ids, cache, start, images):
        model = reference.load_model()
        inputs = model.get_input_embeddings()(input_ids.where(input_ids < EMBEDDING_INDEX, 0))
        for image in images or ():
            offsets = input_ids - image.first_index
            inside = (offsets >= 0) & (offsets < image.length)
            inputs[inside] = image.embeddings[offsets[inside]]
        return model.model(inputs_embeds=inputs, cache=cache.cut_to(start)).last_hidden_state

    @torch.no_grad()
    def _logits(self, hidden):
        return reference.load_model().lm_head(hidden)

    def forward_chunk(
        self, input_ids, attn_params, cache, preprocess_only=False, indexed_embeddings=None, **_
    ):
        """What the dynamic generator calls."""
        hidden = self._run(input_ids, cache, attn_params.past_len, indexed_embeddings)
        return {} if preprocess_only else {"logits": self._logits(hidden)}

    def forward(self, input_ids, cache, preprocess_only=False, **_):
        """What the two older generators call."""
        hidden = self._run(input_ids, cache, cache.current_seq_len, None)
        cache.current_seq_len += input_ids.shape[1]
        return None if preprocess_only else self._logits(hidden)


class Allow(ExLlamaV2Filter):
    """A filter that passes the same tokens at each step: as a set, or as a mask on the logits."""

    def __init__(self, tokens, as_mask=False):
        super().__init__(None, None)
        self.tokens, self.as_mask = set(tokens), as_mask

    def begin(self, prefix_str):
        pass

    def feed(self, token):
        pass

    def next(self):
        return self.tokens, set()

    def can_mask_logits(self):
        return self.as_mask

    def prepare_logit_mask(self):
        return True

    def mask_logits(self, logits):
        return torch.tensor(reference.mask(logits.tolist(), self.tokens))


def model_folder():
    return snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])


@functools.cache
def load_tokenizer():
    return ExLlamaV2Tokenizer(ExLlamaV2Config(model_folder()))


def make_generator(kind=engine.ExLlamaV2DynamicGenerator, **options):
    tokenizer = load_tokenizer()
    if kind in (engine.ExLlamaV2DynamicGenerator, engine.ExLlamaV2DynamicGeneratorAsync):
        options |= {"paged": False, "max_batch_size": 1}
    return kind(Model(tokenizer.config), Cache(), tokenizer, **options)


def encode(text):
    return load_tokenizer().encode(text)[0].tolist()


@torch.no_grad()
def image_of(tokens):
    """An image that the model reads as these tokens. The sampler sees only its ids."""
    embeddings = reference.load_model().get_input_embeddings()(torch.tensor(tokens))
    return engine.ExLlamaV2MMEmbedding(Model(load_tokenizer().config), embeddings)


def make_job(prompt, length, gen_settings=None, **options):
    ids = torch.tensor([prompt])
    return engine.ExLlamaV2DynamicJob(ids, length, gen_settings=gen_settings, **options)


def run(*jobs, generator=None):
    """The tokens that each job leaves after its prompt. A healed token counts as new."""
    generator = generator or make_generator()
    starts = [len(job.sequences[0].sequence_ids) for job in jobs]
    generator.enqueue(list(jobs))
    while generator.num_remaining_jobs():
        generator.iterate()
    sequences = (job.sequences[0].sequence_ids.torch()[0].tolist() for job in jobs)
    return [sequence[start:] for sequence, start in zip(sequences, starts, strict=True)]
