"""Zero-shot classification: text prompts in the embedding space of CLIP or SigLIP."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax

from featurestore import FeatureStore, embed, identity_of
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.errors import BackboneError, StoreError
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.paths import get_cache_directory

ZERO_SHOT_FAMILIES = ("clip", "siglip")
# Approximately the factor by which both model families multiply a cosine similarity.
LOGIT_SCALE = 100.0
_SENTIMENT_ADJECTIVES = {
    "positive": ("positive", "happy", "hopeful", "joyful"),
    "negative": ("negative", "sad", "angry", "frightening"),
    "neutral": ("neutral", "ordinary", "factual", "plain"),
}


def predict_zero_shot(embeddings: dict[str, np.ndarray], classes: list[str]) -> np.ndarray:
    """Return [rows, classes] probabilities from the mean prompt similarity over the backbones."""
    similarities = []
    for backbone, matrix in embeddings.items():
        noun = "photo" if backbone.partition("@")[0].endswith("image") else "tweet"
        prompts = {}
        for class_name in classes:
            adjectives = _SENTIMENT_ADJECTIVES.get(class_name, [class_name.replace("_", " ")])
            prompts[class_name] = [f"a {adjective} {noun}" for adjective in adjectives]
        class_embeddings = _embed_classes(get_model_family(backbone), prompts)
        similarities.append(l2_normalize(matrix) @ class_embeddings.T)
    return softmax(LOGIT_SCALE * np.nanmean(similarities, axis=0), axis=1)


def get_model_family(backbone: str) -> str:
    """Return the entry of `ZERO_SHOT_FAMILIES` that `backbone` belongs to."""
    family, _, modality = backbone.partition("@")[0].partition("_")
    if family not in ZERO_SHOT_FAMILIES or modality not in ("image", "text"):
        raise BackboneError(
            f"Zero-shot classification needs a CLIP or SigLIP backbone, got {backbone!r}. "
            "Use clip_image, clip_text, siglip_image or siglip_text."
        )
    return family


def check_published_weights(store: FeatureStore, backbone: str) -> None:
    """Raise StoreError unless `store` has embeddings from the weights that embed the prompts."""
    group = store.group_info(backbone)
    if group.rows:
        prompt_identity = identity_of(f"{get_model_family(group.name)}_text")
        if group.identity.weights_sha256 == prompt_identity.weights_sha256:
            return
    raise StoreError(
        f"{store.path} has no {backbone!r} embeddings from the model hub's weights, which text "
        "prompts require. Run extract for this backbone without custom weights."
    )


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length along the last axis. NaN and zero rows are unchanged."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def _embed_classes(family: str, prompts: Mapping[str, Sequence[str]]) -> np.ndarray:
    """Return the normalized mean embedding of each class's prompts."""
    all_prompts = [prompt for class_prompts in prompts.values() for prompt in class_prompts]
    offsets = np.cumsum([len(class_prompts) for class_prompts in prompts.values()])
    blocks = np.split(_embed_prompts(family, all_prompts), offsets[:-1])
    return l2_normalize(np.stack([block.mean(axis=0) for block in blocks]))


def _embed_prompts(family: str, prompts: Sequence[str]) -> np.ndarray:
    """Return normalized embeddings. A disk cache avoids loading the text encoder again."""
    backbone = f"{family}_text"
    cache_key = hash_bytes(repr([identity_of(backbone), *prompts]).encode())
    path = get_cache_directory("prompts") / f"{cache_key}.npy"
    if not path.exists():
        with atomic_write(path) as temp_path:
            np.save(temp_path, l2_normalize(embed(backbone, prompts)))
    return np.load(path)
