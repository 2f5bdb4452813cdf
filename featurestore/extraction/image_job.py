"""Embedding image files. Workers prepare chunks, and this process runs the models."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from featurestore.backbones.spec import InputBatch
from featurestore.extraction.image_loader import (
    ImageFile,
    ImageLoader,
    ImageMetadata,
    LoadedChunk,
)
from featurestore.extraction.jobs import ChunkSettings, KnownInputs, map_chunks
from featurestore.extraction.model_runner import EmbeddedBatch, InputKey, ModelRunner
from featurestore.utils.parallel import MAX_THREADS

# A thread's chunk is small, because a user's backbone may take the images at full size.
IMAGE_CHUNKS = ChunkSettings(
    process_chunk_size=32, thread_chunk_size=8, max_threads=MAX_THREADS, prefetch_count=2
)
_Queues = dict[ModelRunner, dict[InputKey, Any]]


def embed_images(
    known: KnownInputs, runners: list[ModelRunner], files: Sequence[ImageFile]
) -> Iterator[ImageMetadata | EmbeddedBatch]:
    """Yield the metadata of all files, and the embeddings that `known` lacks."""
    queues: _Queues = {runner: {} for runner in runners}
    queued_hashes: set[str] = set()
    with closing(load_images(known, runners, files)) as chunks:
        for chunk in chunks:
            metadata = chunk.metadata
            duplicates = [key for key in metadata.phashes if key.hash in queued_hashes]
            for values_by_key in (metadata.phashes, *chunk.inputs.values()):
                for key in duplicates:
                    values_by_key.pop(key, None)
            queued_hashes.update(key.hash for key in metadata.phashes)
            yield metadata
            for runner, queue in queues.items():
                inputs = chunk.inputs.get(runner.name, {})
                # A few inputs may wait long for a full batch, and must not retain their chunk.
                is_sparse = len(inputs) < metadata.file_count / 2
                queue.update(_copy_arrays(inputs) if is_sparse else inputs)
            yield from _submit_batches(queues, allow_partial=False)
    yield from _submit_batches(queues, allow_partial=True)
    for runner in runners:
        yield from runner.flush()


def load_images(
    known: KnownInputs, runners: list[ModelRunner], files: Sequence[ImageFile]
) -> Generator[LoadedChunk, None, None]:
    """Yield the prepared chunks in order. A model is loaded only once an image needs it."""
    loaded_runners: list[ModelRunner] = []
    while files:
        transforms = {runner.name: runner.encoder.prepare for runner in loaded_runners}
        loader = ImageLoader(known, transforms)
        loaded_count = 0
        with closing(map_chunks(loader, files, loaded_runners, IMAGE_CHUNKS)) as chunks:
            for chunk in chunks:
                if chunk.required_backbones:  # Restart the workers with these transforms.
                    loaded_runners += [r for r in runners if r.name in chunk.required_backbones]
                    break
                loaded_count += chunk.metadata.file_count
                yield chunk
        files = files[loaded_count:]


def _copy_arrays(inputs: dict[InputKey, Any]) -> dict[InputKey, Any]:
    return {
        key: value.copy() if isinstance(value, np.ndarray) else value
        for key, value in inputs.items()
    }


def _submit_batches(queues: _Queues, *, allow_partial: bool) -> Iterator[EmbeddedBatch]:
    shared_batches: dict[tuple[int, ...], InputBatch] = {}
    for runner, queue in queues.items():
        while queue and (allow_partial or len(queue) >= runner.batch_size):
            keys = list(islice(queue, runner.batch_size))
            inputs = InputBatch(map(queue.pop, keys))
            # Backbones with one transform hold the same objects, and so can share a copy.
            inputs = shared_batches.setdefault(tuple(map(id, inputs)), inputs)
            yield from runner.submit([[key] for key in keys], inputs)
