"""Follows 0d9dc18f, around the real mistral_common."""

from functools import cache

from mistral_common.tokens.tokenizers import mistral

from tensorrt_llm.llmapi.tokenizer import TransformersTokenizer


class MistralTokenizer(TransformersTokenizer):
    def __init__(self, whole):
        # Not a Hugging Face tokenizer, as it is in the base class.
        self.tokenizer = whole.instruct_tokenizer.tokenizer
        self.eos_token_id, self.decode = self.tokenizer.eos_id, self.tokenizer.decode

    @classmethod
    @cache  # To save the tests time.
    def from_pretrained(cls, pretrained_model_dir):
        return cls(mistral.MistralTokenizer.from_file(pretrained_model_dir))

    def encode(self, text, add_special_tokens=True):
        return self.tokenizer.encode(text, bos=add_special_tokens, eos=False)
