"""Images in one directory per class, split into a training set and a held-out set."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from featurestore.posts.categories import normalize_category
from featurestore.posts.duplicates import group_images
from featurestore.posts.images import (
    IMAGE_SUFFIXES,
    RESNET_CROP,
    compute_file_phash,
    decode_image,
    read_image_bytes,
)
from featurestore.utils.errors import DataError, format_list
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.log import logger
from featurestore.utils.parallel import prefetch_map
from mmsa_utils.folds.splits import SPLIT_INDEX_BY_NAME, assign_stratified_parts

_MIN_IMAGE_COUNT = 10
_TRAIN_SPLIT, _VAL_SPLIT, _TEST_SPLIT = range(3)


@dataclass(frozen=True)
class ImageDataset:
    """Labeled image files.

    Attributes:
        classes: The class names.
        paths: The path of each image.
        labels: The class index of each image.
        train_rows: Indices of the training images.
        held_out_rows: Indices of the held-out images.
        fingerprint: A hash of the images, their labels and the split.
    """

    classes: list[str]
    paths: list[Path]
    labels: np.ndarray
    train_rows: np.ndarray
    held_out_rows: np.ndarray
    fingerprint: str

    def iter_batches(
        self, rows: np.ndarray, batch_size: int, rng: np.random.Generator | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield crops and labels: random crops if there is an `rng`, and center crops otherwise."""

        def load_crop(job: tuple[int, np.ndarray | None]) -> np.ndarray:
            row, random_values = job
            image = decode_image(read_image_bytes(str(self.paths[row])))
            if random_values is None:
                return RESNET_CROP(image)
            return _augment_image(image, random_values)

        # Random values are drawn here, so that they do not depend on the order of the threads.
        jobs = [(row, None if rng is None else rng.random(4)) for row in rows]
        crops = prefetch_map(load_crop, jobs, batch_size)
        for batch_rows in np.array_split(rows, math.ceil(len(rows) / batch_size)):
            yield np.stack([next(crops) for _ in batch_rows]), self.labels[batch_rows]


def read_image_dataset(directory: Path, seed: int) -> ImageDataset:
    """Hold out `val/` or `test/` if there is one, or else 20% with duplicates kept together."""
    if not directory.is_dir():
        raise DataError(f"{directory} is not a directory. Expected one subdirectory per class.")
    split_directories = {
        SPLIT_INDEX_BY_NAME.get(path.name.lower()): path
        for path in directory.iterdir()
        if path.is_dir()
    }
    train_images = _find_labeled_images(split_directories.get(_TRAIN_SPLIT, directory))
    held_out_directory = split_directories.get(_VAL_SPLIT, split_directories.get(_TEST_SPLIT))
    class_by_path = dict(train_images)
    if held_out_directory:
        class_by_path |= _find_labeled_images(held_out_directory)
    phash_by_path = _hash_readable_images(list(class_by_path))
    paths = list(phash_by_path)
    phashes = list(phash_by_path.values())

    classes = sorted({class_by_path[path] for path in paths if path in train_images})
    if len(classes) < 2 or len(paths) < _MIN_IMAGE_COUNT:
        raise DataError(
            f"{directory} has {len(paths)} images in {len(classes)} class directories. Expected "
            f"at least {_MIN_IMAGE_COUNT} images, and one directory for each of 2 or more emotions."
        )
    if unknown_classes := {class_by_path[path] for path in paths} - set(classes):
        raise DataError(
            f"{held_out_directory} has classes without training images: "
            f"{format_list(sorted(unknown_classes))}. Add training images, or remove these classes."
        )
    labels = np.array([classes.index(class_by_path[path]) for path in paths])
    is_held_out = np.array([path not in train_images for path in paths])
    if not is_held_out.any():
        groups = group_images(pd.DataFrame({"image_phash": phashes}))
        is_held_out = assign_stratified_parts(labels, groups, 5, seed) == 0
    content = repr([classes, phashes, labels.tolist(), is_held_out.tolist()])
    return ImageDataset(
        classes,
        paths,
        labels,
        train_rows=np.flatnonzero(~is_held_out),
        held_out_rows=np.flatnonzero(is_held_out),
        fingerprint=hash_bytes(content.encode()),
    )


def _find_labeled_images(directory: Path) -> dict[Path, str]:
    """Map each image to its class, which is its top-level directory under `directory`."""
    class_by_path = {}
    for path in sorted(directory.glob("*/**/*")):
        parts = path.relative_to(directory).parts
        is_hidden = any(part.startswith((".", "__")) for part in parts)
        is_in_split = parts[0].lower() in SPLIT_INDEX_BY_NAME
        if path.suffix.lower() in IMAGE_SUFFIXES and not is_hidden and not is_in_split:
            class_by_path[path] = normalize_category(parts[0])
    return class_by_path


def _hash_readable_images(paths: list[Path]) -> dict[Path, str]:
    """Return the perceptual hash of each readable image, and log the others."""
    phashes = dict(zip(paths, prefetch_map(compute_file_phash, map(str, paths), 2), strict=True))
    if unreadable_paths := [path for path in paths if not phashes[path]]:
        logger.warning(
            f"Skipped {len(unreadable_paths):,} unreadable images: {format_list(unreadable_paths)}"
        )
    return {path: phash for path, phash in phashes.items() if phash}


def _augment_image(image: Image.Image, random_values: np.ndarray) -> np.ndarray:
    """Crop and flip at random. There is no color jitter, because color conveys emotion."""
    scale_value, x_value, y_value, flip_value = random_values
    crop_size = min(image.size) * (0.65 + 0.35 * scale_value)
    left = (image.width - crop_size) * x_value
    top = (image.height - crop_size) * y_value
    box = (left, top, left + crop_size, top + crop_size)
    output_size = (RESNET_CROP.size, RESNET_CROP.size)
    pixels = np.asarray(image.resize(output_size, RESNET_CROP.resampling, box))
    return pixels[:, ::-1] if flip_value < 0.5 else pixels
