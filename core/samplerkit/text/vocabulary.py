"""A tokenizer's tokens as text, indexed for finding breakers."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.text.pieces import piece_bytes
from samplerkit.text.token_set import LARGEST_VOCABULARY


def _no_piece(_: int) -> None:
    return None


class Vocabulary:
    """`texts[id]` is what the token adds to a text; `encode` adds no special tokens.

    `piece(id)` is the token's bytes, or its name in the tokenizer's file. It is needed for a token
    that holds part of a character, and so has U+FFFD in its text.
    """

    def __init__(
        self,
        texts: Sequence[str],
        special_ids: Iterable[int],
        encode: Callable[[str], Sequence[int]],
        piece: Callable[[int], str | bytes | None] = _no_piece,
    ) -> None:
        self.texts = texts
        self.special_ids = np.array(sorted(set(special_ids)), np.int64)
        self._encode, self._piece = encode, piece

        self._characters = _code_points("".join(texts))
        self._owners = np.repeat(np.arange(len(texts), dtype=np.int32), [len(t) for t in texts])
        self._places = np.argsort(self._characters, kind="stable").astype(np.int32)
        self._sorted_characters = self._characters[self._places]

        # In this order, the tokens that share an ending are one run.
        ranked = sorted(range(len(texts)), key=lambda token: texts[token][::-1])
        self.by_ending = np.array(ranked, np.int32)
        self.rank = np.argsort(self.by_ending).astype(np.int32)

    @staticmethod
    def of(tokenizer: Any) -> "Vocabulary":
        if isinstance(tokenizer, Vocabulary):
            return tokenizer
        if (mistral := _mistral_tokenizer(tokenizer)) is not None:
            return _from_mistral(mistral)
        return _from_hugging_face(tokenizer, len(tokenizer))

    @staticmethod
    def if_readable(tokenizer: Any) -> "Vocabulary | None":
        """For a server, which has to start whatever its tokenizer."""
        try:
            return None if tokenizer is None else Vocabulary.of(tokenizer)
        except Exception:
            message = "samplerkit cannot read this tokenizer, so no step can read text"
            logging.getLogger("samplerkit").exception(message)
            return None

    @cached_property
    def token_bytes(self) -> list[bytes]:
        """What each token adds to a text in UTF-8, which may begin or end within a character."""
        return [
            (piece_bytes(self._piece(token)) if "\ufffd" in text else None)
            or text.encode(errors="surrogatepass")
            for token, text in enumerate(self.texts)
        ]

    def containing(self, text: str) -> Ids:
        """The tokens whose text contains `text`, maybe more than once each."""
        wanted = _code_points(text)
        first = self._sorted_characters.searchsorted(wanted, "left")
        last = self._sorted_characters.searchsorted(wanted, "right")
        rarest = int((last - first).argmin())
        starts = self._places[first[rarest] : last[rarest]] - rarest
        starts = starts[(starts >= 0) & (starts <= len(self._characters) - len(text))]
        starts = starts[self._owners[starts] == self._owners[starts + len(text) - 1]]
        for offset, character in enumerate(wanted):
            if not len(starts):
                break
            starts = starts[self._characters[starts + offset] == character]
        tokens: Ids = self._owners[starts]
        return tokens

    def ending_with(self, text: str) -> range:
        """The ranks of the tokens whose text ends with `text`."""

        def backwards(token: Any) -> str:
            return self.texts[int(token)][::-1]

        first = bisect_left(self.by_ending, text[::-1], key=backwards)
        end = bisect_left(self.by_ending, text[::-1] + "\U0010ffff", first, key=backwards)
        return range(first, end)

    def token_of(self, text: str) -> tuple[int, ...]:
        """The one token that is all of `text`, if there is one."""
        first = self.by_ending[self.ending_with(text)[:1]].tolist()
        return tuple(token for token in first if self.texts[token] == text)

    def encode_mid_line(self, text: str) -> list[int]:
        """The tokens of `text` in the middle of a line."""
        tokens = list(self._encode(text))
        if tokens and self.texts[tokens[0]].startswith(" ") and not text.startswith(" "):
            # SentencePiece puts a space before a whole text, but not after a line break.
            lead, both = list(self._encode("\n")), list(self._encode("\n" + text))
            if both[: len(lead)] == lead:
                return both[len(lead) :]
        return tokens


class Tokens(NamedTuple):
    """What one request's steps can know of the tokens."""

    vocabulary: Vocabulary | None
    end_ids: tuple[int, ...]
    vocab_size: int = LARGEST_VOCABULARY
    # The tokens that mark a thought or a tool call by themselves. No step acts against them.
    marker_ids: tuple[int, ...] = ()

    def special_ids(self) -> tuple[int, ...]:
        flagged = () if self.vocabulary is None else self.vocabulary.special_ids.tolist()
        return (*flagged, *self.end_ids, *self.marker_ids)


def _code_points(text: str) -> Ids:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)


def _mistral_tokenizer(tokenizer: Any) -> Any:
    """The mistral_common tokenizer that this is or wraps, or None.

    The engines' and transformers' wrappers of it only partly act like Hugging Face tokenizers.
    """
    for candidate in (tokenizer, getattr(tokenizer, "tokenizer", None)):
        if type(candidate).__module__.startswith("mistral_common."):
            instruct = getattr(candidate, "instruct_tokenizer", None)
            return candidate if instruct is None else instruct.tokenizer
    return None


@lru_cache(maxsize=8)
def _from_mistral(tokenizer: Any) -> Vocabulary:
    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, bos=False, eos=False))

    # Decoded alone, a SentencePiece token loses its leading space.
    anchor = encode("a")[-1:]
    added = [tokenizer.decode([*anchor, i]).removeprefix("a") for i in range(tokenizer.n_words)]
    # Special tokens decode to nothing. Asking to keep them would leave SentencePiece's undecoded.
    special = [token for token, text in enumerate(added) if not text]
    texts = [text or tokenizer.id_to_piece(token) for token, text in enumerate(added)]
    piece = getattr(tokenizer, "id_to_byte_piece", tokenizer.id_to_piece)
    return Vocabulary(texts, special, encode, piece)


@lru_cache(maxsize=8)
def _from_hugging_face(tokenizer: Any, size: int) -> Vocabulary:
    """The size is part of the key, so that adding tokens makes a new table."""

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False))

    def decode(batch: list[list[int]]) -> list[str]:
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            return list(backend.decode_batch(batch, skip_special_tokens=False))
        return [tokenizer.decode(tokens, skip_special_tokens=False) for tokens in batch]

    # Decoded alone, a SentencePiece token loses its leading space.
    anchor = encode("a")[-1:]
    lead = decode([anchor])[0]
    texts = [text.removeprefix(lead) for text in decode([[*anchor, i] for i in range(size)])]
    added = getattr(tokenizer, "added_tokens_decoder", {})
    special = [*tokenizer.all_special_ids, *(i for i, token in added.items() if token.special)]
    return Vocabulary(
        texts, special, encode, getattr(tokenizer, "convert_ids_to_tokens", _no_piece)
    )
