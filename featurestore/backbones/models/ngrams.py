"""Hashed character n-grams: a text baseline that needs neither weights nor torch."""

from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from featurestore.backbones.spec import Encoder


def load_encoder(_path: Path, _runtime: object, *, dimension: int) -> Encoder:
    """Return an encoder that hashes the 3- to 5-grams of each word into `dimension` values."""
    vectorizer = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=(3, 5),
        n_features=dimension,
        binary=True,
        alternate_sign=False,
    )

    def embed_words(batch: list[list[str]]) -> dict[str, np.ndarray]:
        return {"vectors": vectorizer.transform(map(" ".join, batch)).toarray().astype(np.float32)}

    return Encoder(str.split, embed_words)
