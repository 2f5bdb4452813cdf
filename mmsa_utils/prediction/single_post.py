"""`predict_one`: the prediction for a single post, with models that stay loaded."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore import ArgumentError, ImageInput, clean_text, embed, get_backbone_name
from featurestore.utils.arguments import validate_types
from featurestore.utils.device import choose_device_or_cpu
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.paths import to_path
from mmsa_utils.prediction.columns import PostPredictions
from mmsa_utils.prediction.model import DEFAULT_MODEL_PATH, MAIN_HEAD, PLACES_HEAD, Model
from mmsa_utils.prediction.places import PlacesHead


@validate_types
def predict_one(
    text: str | None = None,
    image: ImageInput | None = None,
    *,
    model: Model | str | Path | None = None,
    weights: Mapping[str, str | Path] | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Predict one post from its text, its image or both. The models stay loaded for the next call.

    Args:
        text: The post's text.
        image: The post's image, as a path or a PIL image.
        model: A model or its file. Defaults to the bundled model.
        weights: Local weight files by backbone name.
        device: The device to embed on. Defaults to the fastest one that works.

    Returns:
        The prediction columns of `predict`, with None where the model has no prediction.

    Raises:
        ArgumentError: The post has no modality that the model reads.
        BackboneError: A backbone is unavailable, or differs from the one that the model expects.
        DataError: The text is too long, or the image cannot be read.
    """
    loaded_model = load_model(model)
    text = (text or "").strip()
    embeddings = embed_inputs(loaded_model, [text] if text else [], image, weights or {}, device)
    return convert_to_record(PostPredictions(loaded_model, embeddings, [text]))


def load_model(model: Model | str | Path | None) -> Model:
    """Load `model`, from a cache if its file is unchanged, as building it is slower than a run."""
    if isinstance(model, Model):
        return model
    path = to_path(model or DEFAULT_MODEL_PATH)
    if not path.is_file():
        return Model.load(path)  # Raises the error for a missing file.
    return _load_cached_model(path, hash_bytes(path.read_bytes()))


@lru_cache(maxsize=4)
def _load_cached_model(path: Path, _content_hash: str) -> Model:
    return Model.load(path)


def embed_inputs(
    model: Model,
    texts: list[str],
    image: ImageInput | None,
    weights: Mapping[str, str | Path],
    device: str | None,
) -> dict[str, np.ndarray]:
    """Return a row for each of `texts` from each text model, and one row for `image`."""
    inputs: dict[str, list[Any]] = {"text": texts, "image": [] if image is None else [image]}
    embeddings = {}
    for name, identity in model.backbones.items():
        if inputs[identity.modality]:
            model.check_weights(name, weights)
            embeddings[name] = embed(
                get_backbone_name(name, identity, weights.get(name)),
                inputs[identity.modality],
                weights=weights.get(name),
                cleaning=identity.cleaning,
                device=device,
            )
    head = model.heads.get(PLACES_HEAD)
    if texts and isinstance(head, PlacesHead):
        tagger = head.create_tagger(weights, choose_device_or_cpu(device), None)
        tokenized_texts = [tagger.tokenize(clean_text(text)) for text in texts]
        embeddings[PLACES_HEAD] = tagger.find_spans(tokenized_texts)
    return embeddings


def convert_to_record(predictions: PostPredictions) -> dict[str, Any]:
    """Return the only row of `predictions`, with None for a missing value."""
    [row] = predictions.to_table().to_dict("records")
    if pd.isna(row["prediction"]) and not predictions.is_unsupported[MAIN_HEAD][0]:
        backbones = ", ".join(predictions.model.head(MAIN_HEAD).backbones)
        raise ArgumentError(f"Pass a `text` or an `image` that the model reads ({backbones}).")
    return {str(key): None if pd.isna(value) else value for key, value in row.items()}
