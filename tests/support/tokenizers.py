"""Tokenizers of each kind. The real ones are files that mistral_common ships."""

from functools import cache
from importlib.resources import files

from samplerkit.engine import Vocabulary

# For the tiny models, which have no tokenizer.
MADE_UP_WORDS = Vocabulary([f" w{token:02}" for token in range(64)], (), lambda _: [])
SENTENCEPIECE = "tokenizer.model.v1"
TEKKEN = "tekken_240911.json"


@cache
def mistral(name):
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    return MistralTokenizer.from_file(str(files("mistral_common") / "data" / name))


@cache
def byte_fallback():
    """SentencePiece as Hugging Face holds it, with few pieces."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    pieces = ["<unk>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", "a", "▁a", "▁St", "ra", "ß", "SS", "e", "▁É", "té", "\ufffd"]
    model = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0, byte_fallback=True))
    model.pre_tokenizer = pre_tokenizers.Metaspace()
    parts = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    model.decoder = decoders.Sequence([*parts, decoders.Strip(" ", 1, 0)])
    return PreTrainedTokenizerFast(tokenizer_object=model, unk_token="<unk>", eos_token="</s>")
