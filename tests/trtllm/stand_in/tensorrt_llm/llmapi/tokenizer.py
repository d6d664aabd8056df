"""As its subclass in _torch/models/checkpoints/mistral/tokenizer.py at 0d9dc18f shows it."""


class TransformersTokenizer:
    """The engine's own wrapper, which passes on only a few methods."""

    def __init__(self, tokenizer):
        self.tokenizer, self.eos_token_id = tokenizer, tokenizer.eos_token_id
        self.encode, self.decode = tokenizer.encode, tokenizer.decode
