"""Computing embeddings in memory, without a store."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
from PIL import Image

from featurestore.backbones.spec import Backbone, Encoder, Identity
from featurestore.extraction.batches import BatchJob, iter_batches
from featurestore.extraction.hardware import Hardware
from featurestore.extraction.model_runner import BackboneRunner, EmbeddedBatch
from featurestore.extraction.options import ExtractionOptions, create_runners, read_input_posts
from featurestore.extraction.plan import PlannedGroup, plan_group
from featurestore.posts.images import (
    ImageError,
    convert_to_upright_rgb,
    decode_image,
    read_image_bytes,
)
from featurestore.posts.schema import MAX_TEXT_LENGTH, fill_missing
from featurestore.readers.read_posts import Source
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, ArgumentTypeError, DataError
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.paths import to_path

if TYPE_CHECKING:
    from featurestore.utils.device import Runtime

ImageInput: TypeAlias = str | Path | Image.Image
"""An image file's path, or a decoded image."""


@dataclass(frozen=True)
class EmbeddedPosts:
    """Posts and their embeddings, in memory.

    Attributes:
        posts: The posts as a store would hold them: with their hashes, and "" for a missing value.
        embeddings: By group name, a matrix with a row for each post, which is NaN if the post has
            no input or its input failed. A group that embedded nothing is omitted.
        unreadable: By path, the error of each image file that cannot be read.
    """

    posts: pd.DataFrame
    embeddings: dict[str, np.ndarray]
    unreadable: dict[str, str]


@validate_types
def identity_of(
    backbone: str, *, weights: str | Path | None = None, cleaning: str = "light"
) -> Identity:
    """Return the identity of the embeddings that `embed` and `extract` compute with these options.

    Args:
        backbone: The backbone's name.
        weights: A local file of its weights.
        cleaning: The text cleaning, "light" or "paper".

    Returns:
        The modality, the hash of the weights, the preprocessing, the pooling and the cleaning.

    Raises:
        BackboneError: The backbone is unknown, or its weights are unavailable.
    """
    return plan_group(backbone, weights, cleaning).info.identity


@validate_types
def embed(
    backbone: str,
    inputs: Sequence[ImageInput],
    *,
    weights: str | Path | None = None,
    cleaning: str = "light",
    device: str | None = None,
) -> np.ndarray:
    """Embed a few texts or images in fp32. The model stays loaded for the next call.

    Args:
        backbone: The backbone's name.
        inputs: Raw texts for a text backbone, or paths or PIL images for an image backbone.
        weights: A local file of the backbone's weights.
        cleaning: The text cleaning, "light" or "paper".
        device: The device. Defaults to the fastest one that works.

    Returns:
        A float32 matrix with a row for each input.

    Raises:
        ArgumentError: `inputs` is empty, or is a single string.
        BackboneError: The backbone is unknown, or its weights are unavailable.
        DataError: A text is too long, or an image cannot be read.
    """
    from featurestore.utils.device import choose_device_or_cpu

    if isinstance(inputs, str):
        raise ArgumentTypeError("`inputs` must be a list of texts or images, got a single str.")
    if not len(inputs):
        raise ArgumentError("`inputs` is empty. Pass at least one text or image.")
    group = _cache_model(plan_group(backbone, weights, cleaning))
    hardware = Hardware(choose_device_or_cpu(device), "fp32", workers=0, is_quiet=True)
    posts = pd.DataFrame("", range(len(inputs)), ["tweet_id", "text", "text_hash", "image_path"])
    images = {}
    if group.info.modality == "image":
        images = {str(index): _load_image(image) for index, image in enumerate(inputs)}
        posts["image_path"] = list(images)
    else:
        posts["text"] = pd.Series(_validate_texts(inputs), dtype=object)
        posts["text_hash"] = posts.index.astype(str)  # An empty text is embedded too.
    runner = BackboneRunner(group, hardware)
    job = BatchJob(posts, [runner], decoded_images=images, show_progress=False)
    return _collect_batches(job).embeddings[runner.name]


def embed_posts(source: Source, options: ExtractionOptions) -> EmbeddedPosts:
    """Compute what `extract` would write to a new store, and return it without writing a file.

    All embeddings are held in memory, so pass a large source in slices.
    """
    posts = fill_missing(read_input_posts(source))
    runners, _ = create_runners(posts, options, {})
    posts["text_hash"] = [hash_bytes(text.encode()) if text else "" for text in posts["text"]]
    return _collect_batches(BatchJob(posts, runners))


def _collect_batches(job: BatchJob) -> EmbeddedPosts:
    """Run `job`, and write each embedding to the rows that have its input."""
    rows_by_path = _group_rows(job.posts["image_path"])
    rows_by_hash = {"text": _group_rows(job.posts["text_hash"]), "image": {}}
    modalities = {runner.name: runner.modality for runner in job.runners}
    image_hashes: dict[str, str] = {}
    phashes: dict[str, str] = {}
    errors: dict[str, str] = {}
    embeddings: dict[str, np.ndarray] = {}
    with closing(iter_batches(job)) as results:
        for result in results:
            if isinstance(result, EmbeddedBatch):
                vectors = result.arrays["vectors"]
                if result.group not in embeddings:
                    shape = (len(job.posts), vectors.shape[1])
                    embeddings[result.group] = np.full(shape, np.nan, np.float32)
                rows = rows_by_hash[modalities[result.group]]
                embeddings[result.group][[rows[key.hash][0] for key in result.keys]] = vectors
                continue
            image_hashes |= result.hashes
            phashes |= {key.hash: phash for key, phash in result.phashes.items()}
            errors |= result.errors
            for path, image_hash in result.hashes.items():
                rows_by_hash["image"].setdefault(image_hash, []).extend(rows_by_path[path])
    # A duplicate image can be hashed after its embedding has arrived, so duplicates come last.
    for name, matrix in embeddings.items():
        for first_row, *duplicate_rows in rows_by_hash[modalities[name]].values():
            if duplicate_rows:
                matrix[duplicate_rows] = matrix[first_row]
    row_hashes = [image_hashes.get(path, "") for path in job.posts["image_path"]]
    row_phashes = [phashes.get(image_hash, "") for image_hash in row_hashes]
    posts = job.posts.assign(image_hash=row_hashes, image_phash=row_phashes)
    return EmbeddedPosts(posts, embeddings, errors)


def _group_rows(column: pd.Series) -> dict[str, list[int]]:
    """Return the row indices of each non-empty value."""
    rows_by_value: dict[str, list[int]] = {}
    for row, value in enumerate(column.tolist()):
        if value:
            rows_by_value.setdefault(value, []).append(row)
    return rows_by_value


def _cache_model(group: PlannedGroup) -> PlannedGroup:
    """Return `group` with a loader that reuses the model of an earlier call."""
    load = partial(_load_encoder, group.backbone, group.info.identity.weights_sha256)
    return replace(group, backbone=replace(group.backbone, load=load))


@lru_cache(maxsize=8)
def _load_encoder(
    backbone: Backbone, _weights_sha256: str, weights_path: Path, runtime: "Runtime"
) -> Encoder:
    return backbone.load(weights_path, runtime)


def _validate_texts(inputs: Sequence[ImageInput]) -> list[str]:
    texts = [str(text) for text in inputs]
    longest_length = max(map(len, texts))
    if longest_length > MAX_TEXT_LENGTH:
        raise DataError(
            f"A text has {longest_length:,} characters, over the limit of {MAX_TEXT_LENGTH:,}. "
            "Shorten it."
        )
    return texts


def _load_image(image: ImageInput) -> Image.Image:
    try:
        if isinstance(image, Image.Image):
            return convert_to_upright_rgb(image.copy())
        return decode_image(read_image_bytes(str(to_path(image))))
    except ImageError as error:
        raise DataError(f"The image {image} cannot be read: {error}") from error
