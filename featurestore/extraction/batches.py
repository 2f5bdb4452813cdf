"""The iterator of embedded batches under `extract`, `embed` and `predict`. It uses no store."""

import os
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import compress

import pandas as pd
from PIL import Image
from tqdm.auto import tqdm

from featurestore.extraction.image_job import IMAGE_CHUNKS, embed_images
from featurestore.extraction.image_loader import ImageFile, ImageMetadata, read_files
from featurestore.extraction.jobs import JobExecutor, KnownInputs, map_chunks, run_locally
from featurestore.extraction.model_runner import EmbeddedBatch, InputKey, ModelRunner
from featurestore.extraction.text_job import TextItem, embed_texts
from featurestore.utils.errors import DataError
from featurestore.utils.log import create_progress_bar

# In a very small source, a few corrupt files do not indicate a wrong directory.
_ALWAYS_TOLERATED_ERROR_COUNT = 3


@dataclass(frozen=True)
class BatchJob:
    """The inputs and models of one run.

    Attributes:
        posts: The columns `tweet_id`, `text`, `text_hash` and `image_path`. A row has no text if
            its `text_hash` is "", and no image if its `image_path` is "".
        runners: The models to run.
        known: The inputs to skip, because their results exist.
        cluster: Runs the models on other machines. None runs them in this process.
        decoded_images: Images in memory, by the `image_path` that identifies them.
        show_progress: Whether to show progress bars.
    """

    posts: pd.DataFrame
    runners: list[ModelRunner]
    known: KnownInputs = field(default_factory=KnownInputs)
    cluster: JobExecutor | None = None
    decoded_images: Mapping[str, Image.Image] = field(default_factory=dict)
    show_progress: bool = True


def iter_batches(job: BatchJob) -> Generator[ImageMetadata | EmbeddedBatch, None, None]:
    """Embed each distinct image and text that is not known, and yield the batches as they finish.

    Every image file is hashed, even without an image backbone. Its `ImageMetadata` precedes any
    batch that holds its embedding.

    Raises:
        DataError: An image backbone runs, and more than half of the image files cannot be read.
    """
    yield from _iter_image_results(job)
    yield from _iter_text_batches(job)


def _iter_image_results(job: BatchJob) -> Iterator[ImageMetadata | EmbeddedBatch]:
    runners = [runner for runner in job.runners if runner.modality == "image"]
    posts = job.posts[(job.posts["image_path"] != "") & ~job.posts["image_path"].duplicated()]
    files = [
        ImageFile(path, tweet_id, decoded_image=job.decoded_images.get(path))
        for path, tweet_id in zip(posts["image_path"].tolist(), posts["tweet_id"], strict=True)
    ]
    if not files:
        return
    if runners:  # Fail before any model is loaded.
        paths = (file.path for file in files if file.decoded_image is None)
        missing_paths = [path for path in paths if not os.path.isfile(path)]  # noqa: PTH113
        _check_error_count(dict.fromkeys(missing_paths, "no such file"), len(files))
    known = job.known.select([runner.name for runner in runners])
    run_job = _run_image_job if job.cluster is None else _run_image_job_on_cluster
    errors: dict[str, str] = {}
    for result in run_job(job, known, runners, files):
        if runners and isinstance(result, ImageMetadata):
            errors |= result.errors
            _check_error_count(errors, len(files))
        yield result


def _run_image_job(
    job: BatchJob, known: KnownInputs, runners: list[ModelRunner], files: list[ImageFile]
) -> Iterator[ImageMetadata | EmbeddedBatch]:
    execute = job.cluster or run_locally
    with _create_bar(job, "images", len(files), "images") as bar:
        for result in execute(partial(embed_images, known), runners, files):
            yield result
            if isinstance(result, ImageMetadata):
                bar.update(result.file_count)


def _run_image_job_on_cluster(
    job: BatchJob, known: KnownInputs, runners: list[ModelRunner], files: list[ImageFile]
) -> Iterator[ImageMetadata | EmbeddedBatch]:
    """Hash the files on this machine first, so that the cluster gets each new image only once."""
    hashes: dict[str, str] = {}
    for metadata, _ in map_chunks(read_files, files, [], IMAGE_CHUNKS):
        hashes |= metadata.hashes
        yield metadata
    files = [
        file._replace(expected_hash=hashes[file.path]) for file in files if file.path in hashes
    ]
    missing_groups = known.find_missing([file.expected_hash for file in files])
    files_by_hash: dict[str, list[ImageFile]] = {}
    for file, names in zip(files, missing_groups, strict=True):
        if names is not None:
            files_by_hash.setdefault(file.expected_hash, []).append(file)
    new_files = [duplicates[0] for duplicates in files_by_hash.values()]
    for result in _run_image_job(job, known, runners, new_files):
        if isinstance(result, ImageMetadata):
            result.errors = {
                duplicate.path: error
                for path, error in result.errors.items()
                for duplicate in files_by_hash[hashes[path]]
            }
        yield result


def _check_error_count(errors: Mapping[str, str], file_count: int) -> None:
    if len(errors) > max(file_count / 2, _ALWAYS_TOLERATED_ERROR_COUNT):
        path, error = next(iter(errors.items()))
        raise DataError(
            f"Most of the {file_count:,} images cannot be read, such as {path}: {error}. "
            "Read the posts with `images` set to their directory, or use only text backbones."
        )


def _iter_text_batches(job: BatchJob) -> Iterator[EmbeddedBatch]:
    runners = [runner for runner in job.runners if runner.modality == "text"]
    items = _select_text_items(job, [runner.name for runner in runners])
    text_counts = Counter(name for item in items for name in item.groups)
    runners = [runner for runner in runners if runner.name in text_counts]
    if not runners:
        return
    execute = job.cluster or run_locally
    title = ", ".join(runner.name for runner in runners)
    with _create_bar(job, title, text_counts.total(), "texts") as bar:
        for batch in execute(embed_texts, runners, items):
            yield batch
            bar.update(len(batch.keys) + len(batch.non_finite_keys))


def _select_text_items(job: BatchJob, names: list[str]) -> list[TextItem]:
    """Return each distinct text that one of the groups `names` lacks."""
    if not names:
        return []
    posts = job.posts[(job.posts["text_hash"] != "") & ~job.posts["text_hash"].duplicated()]
    hashes = posts["text_hash"].to_numpy()
    is_missing = [~job.known.is_embedded(name, hashes) for name in names]
    if not any(flags.any() for flags in is_missing):
        return []

    @cache  # The items share a few tuples.
    def select_names(flags: tuple[bool, ...]) -> tuple[str, ...]:
        return tuple(compress(names, flags))

    flag_rows = zip(*(flags.tolist() for flags in is_missing), strict=True)
    columns = (posts[column].tolist() for column in ("text_hash", "tweet_id", "text"))
    return [
        TextItem(InputKey(text_hash, tweet_id), text, select_names(flags))
        for text_hash, tweet_id, text, flags in zip(*columns, flag_rows, strict=True)
        if any(flags)
    ]


def _create_bar(job: BatchJob, title: str, total: int, unit: str) -> tqdm:
    return create_progress_bar(title, total, unit) if job.show_progress else tqdm(disable=True)
