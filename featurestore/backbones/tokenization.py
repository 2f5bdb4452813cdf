"""Converting cleaned texts to token ids or token counts.

This runs in worker processes, so it imports neither torch nor sentence-transformers.
"""

import operator
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from featurestore.backbones.spec import Encoder
from featurestore.utils.fast_path import CheckedFastPath

# A transformers tokenizer keeps its truncation setting as state, so it is not thread-safe.
_TOKENIZER_LOCK = threading.Lock()


@dataclass(slots=True)
class Tokens:
    """The token ids of one text, and whether the text was truncated."""

    ids: list[int]
    is_truncated: bool

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[type, tuple[list[int], bool]]:
        return Tokens, (self.ids, self.is_truncated)  # Several times faster than the default.


@dataclass(frozen=True)
class CountedText:
    """A text for a library that tokenizes it itself. `len` is the token count, for batching."""

    text: str
    token_count: int
    is_truncated: bool

    def __len__(self) -> int:
        return self.token_count


@dataclass(frozen=True)
class HubTokenizer:
    """Tokenizes a list of texts with a transformers tokenizer, truncating to `max_tokens`."""

    tokenizer: Any
    max_tokens: int
    add_special_tokens: bool = True

    def __call__(self, texts: list[str]) -> list[Tokens]:
        batch = []
        for text, ids in zip(texts, self._encode_texts(texts), strict=True):
            is_truncated = len(ids) > self.max_tokens
            if is_truncated:
                [ids] = self._encode_texts([text], truncation=True, max_length=self.max_tokens)
            elif not ids and self.add_special_tokens:  # GPT-2 has no token for an empty text.
                ids = [self.tokenizer.eos_token_id or 0]
            batch.append(Tokens(ids, is_truncated))
        return batch

    def _encode_texts(self, texts: list[str], **options: Any) -> list[list[int]]:
        with _TOKENIZER_LOCK:
            return self.tokenizer(
                texts,
                add_special_tokens=self.add_special_tokens,
                return_attention_mask=False,
                verbose=False,
                **options,
            )["input_ids"]


def create_text_encoder(
    tokenize_batch: Callable[[list[str]], list[Tokens]],
    forward: Callable[[list[Tokens]], Any],
    tokenize: Callable[[str], Tokens] | None = None,
) -> Encoder:
    """Return an encoder whose first batch of tokens is checked against one text at a time.

    Args:
        tokenize_batch: Tokenizes a list of texts.
        forward: The encoder's `forward`.
        tokenize: The reference implementation for one text. Defaults to a batch of one.
    """
    tokenize = tokenize or partial(_tokenize_text, tokenize_batch)
    reference = partial(_tokenize_sequentially, tokenize)
    prepare_batch = CheckedFastPath("batch tokenization", tokenize_batch, reference, operator.eq)
    return Encoder(tokenize, forward, prepare_batch=prepare_batch)


def count_tokens(tokenizer: HubTokenizer, prompt: str, text: str) -> CountedText:
    """Count the tokens of `prompt` followed by `text`, after truncation."""
    [tokens] = tokenizer([prompt + text])
    return CountedText(text, len(tokens), tokens.is_truncated)


def count_words(text: str) -> CountedText:
    """Estimate the token count of `text`, for a model without a transformers tokenizer."""
    return CountedText(text, len(text.split()) + 1, is_truncated=False)


def _tokenize_text(tokenize_batch: Callable[[list[str]], list[Tokens]], text: str) -> Tokens:
    return tokenize_batch([text])[0]


def _tokenize_sequentially(tokenize: Callable[[str], Tokens], texts: list[str]) -> list[Tokens]:
    return [tokenize(text) for text in texts]
