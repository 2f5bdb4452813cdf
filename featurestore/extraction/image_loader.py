"""A worker's task: reading, hashing, decoding and resizing one chunk of image files."""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from PIL import Image

from featurestore.extraction.jobs import KnownInputs
from featurestore.extraction.model_runner import InputKey
from featurestore.posts.images import ImageError, compute_phash, decode_image, read_image_bytes
from featurestore.utils.errors import DataError
from featurestore.utils.hashing import hash_bytes


class ImageFile(NamedTuple):
    """An image to load.

    Attributes:
        path: The file's path, or a unique name for `decoded_image`.
        tweet_id: A post that has this image.
        expected_hash: The content hash that another machine computed, or "".
        decoded_image: The image, if it is in memory. No file is read then.
    """

    path: str
    tweet_id: str
    expected_hash: str = ""
    decoded_image: Image.Image | None = None


@dataclass
class ImageMetadata:
    """The hashes and errors of a chunk of image files."""

    file_count: int
    hashes: dict[str, str] = field(default_factory=dict)
    """The content hash by path, for the files that could be read."""
    errors: dict[str, str] = field(default_factory=dict)
    """The error by path, for the files that could not be read or decoded."""
    phashes: dict[InputKey, str] = field(default_factory=dict)
    """The perceptual hashes of the images that were decoded."""


@dataclass
class LoadedChunk:
    """The result of one worker task."""

    metadata: ImageMetadata
    inputs: dict[str, dict[InputKey, Any]] = field(default_factory=dict)
    """By backbone, the prepared inputs that it lacks."""
    required_backbones: list[str] = field(default_factory=list)
    """Backbones that an image needs and that have no transform yet. The chunk is incomplete."""


@dataclass(frozen=True)
class ImageLoader:
    """Decodes each image once for all backbones, and only if a result is missing."""

    known: KnownInputs
    transforms: Mapping[str, Callable[[Image.Image], Any]]
    """The `prepare` function of each loaded backbone."""

    def __call__(self, files: Sequence[ImageFile]) -> LoadedChunk:
        metadata, contents = read_files(files)
        chunk = LoadedChunk(metadata, {name: {} for name in self.transforms})
        files = [file for file in files if file.path in contents]
        hashes = [metadata.hashes[file.path] for file in files]
        decoded_hashes = set()
        for file, digest, names in zip(files, hashes, self.known.find_missing(hashes), strict=True):
            if names is None or digest in decoded_hashes:
                continue
            try:
                image = file.decoded_image or decode_image(contents[file.path])
            except ImageError as error:
                metadata.errors[file.path] = str(error)
                continue
            chunk.required_backbones = [name for name in names if name not in self.transforms]
            if chunk.required_backbones:
                break
            decoded_hashes.add(digest)
            self._add_image(chunk, InputKey(digest, file.tweet_id), image, names)
        return chunk

    def _add_image(
        self, chunk: LoadedChunk, key: InputKey, image: Image.Image, names: list[str]
    ) -> None:
        chunk.metadata.phashes[key] = compute_phash(image)
        distinct_transforms = dict.fromkeys(self.transforms[name] for name in names)
        prepared = {transform: transform(image) for transform in distinct_transforms}
        for name in names:
            chunk.inputs[name][key] = prepared[self.transforms[name]]


def read_files(files: Sequence[ImageFile]) -> tuple[ImageMetadata, dict[str, bytes]]:
    """Return the files' hashes and read errors, and by path the content of the readable ones.

    Raises:
        DataError: A file does not have its `expected_hash`.
    """
    metadata = ImageMetadata(len(files))
    contents = {}
    for file in files:
        try:
            # An image in memory is identified by its name, which saves hashing its pixels.
            content = file.path.encode() if file.decoded_image else read_image_bytes(file.path)
            contents[file.path] = content
            metadata.hashes[file.path] = hash_bytes(content)
        except ImageError as error:
            metadata.errors[file.path] = str(error)
        if file.expected_hash and file.expected_hash != metadata.hashes.get(file.path):
            reason = metadata.errors.get(file.path, "its content differs")
            raise DataError(
                f"{socket.gethostname()} cannot read {file.path}: {reason}. Every machine needs "
                "the same images at the same path."
            )
    return metadata, contents
