"""`extract`: add posts to a store, and compute the embeddings that it lacks."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featurestore.extraction.batches import BatchJob, iter_batches
from featurestore.extraction.drift_check import DriftCheck
from featurestore.extraction.jobs import JobExecutor
from featurestore.extraction.model_runner import BackboneRunner, EmbeddedBatch, ModelRunner
from featurestore.extraction.options import ExtractionOptions, create_runners, read_input_posts
from featurestore.extraction.ray_runner import open_cluster
from featurestore.extraction.store_writer import StoreWriter
from featurestore.posts.coverage import get_coverage
from featurestore.posts.schema import fill_missing
from featurestore.readers.legacy_ids import keep_stored_ids
from featurestore.readers.read_posts import Source
from featurestore.store.feature_store import FeatureStore
from featurestore.store.write.source_merge import SourceMerge, exclude_removed_posts
from featurestore.store.write.update import StoreUpdate, open_update
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError

_MAX_LISTED_FILES = 20


@dataclass(frozen=True, repr=False)
class ExtractionResult:
    """The store that `extract` wrote, and the statistics of the run.

    Attributes:
        store: The updated store.
        rows: The index in `store` of each post of this run.
        embedded: By backbone, the number of distinct inputs that this run embedded.
        truncated: By backbone, the number of stored texts that exceed its token limit.
        unreadable: By path, the error of each image file that cannot be read.
        seconds: The duration of the run.
    """

    store: FeatureStore
    rows: np.ndarray
    embedded: dict[str, int]
    truncated: dict[str, int]
    unreadable: dict[str, str]
    seconds: float

    def __repr__(self) -> str:
        lines = [f"{self.store.path}: {len(self.store):,} rows, in {self.seconds:.1f} s"]
        lines += [f"  {self._format_group(name)}" for name in self.embedded]
        if self.store.absent:
            lines.append(f"  skipped, weights unavailable: {', '.join(self.store.absent)}")
        errors = [f"  cannot read {path}: {error}" for path, error in self.unreadable.items()]
        lines += errors[:_MAX_LISTED_FILES]
        if len(errors) > _MAX_LISTED_FILES:
            lines.append(f"  and {len(errors) - _MAX_LISTED_FILES:,} more: see store.details(name)")
        return "\n".join(lines)

    def _format_group(self, name: str) -> str:
        group = self.store.backbones[name]
        text = f"{name}: {self.embedded[name]:,} embedded now, {group.rows:,} rows present"
        if group.failed:
            text += f", {group.failed:,} failed"
        if self.truncated[name]:
            text += f", {self.truncated[name]:,} truncated"
        return text


@validate_types
def extract(
    posts: Source,
    store: str | Path | FeatureStore,
    backbones: str | Sequence[str] | None = None,
    *,
    weights: Mapping[str, str | Path] | None = None,
    cleaning: str = "light",
    limit: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    replace: bool = False,
    ray: str | None = None,
    workers: int | None = None,
) -> ExtractionResult:
    """Add posts and their embeddings to a store, computing only what is new or changed.

    Args:
        posts: A directory, file or DataFrame that `read_posts` accepts.
        store: The store's file, which is created if it does not exist.
        backbones: Names of backbones or of sets, as a list or joined by commas. Defaults to the
            set "default", plus "multilingual" if many texts are not in English.
        weights: Local weight files by backbone name.
        cleaning: The text cleaning, "light" or "paper".
        limit: The number of rows to take from the start of `posts`. Defaults to all.
        device: "cpu", "cuda", "cuda:N" or "mps". Defaults to the fastest available device.
        precision: "fp32", "fp16" or "bf16". Defaults to the fastest on the device.
        replace: Replace a stored group that has the same name but a different identity.
        ray: The Ray cluster to compute on: "auto", "local" or "HOST:PORT".
        workers: The number of processes that decode and tokenize, or 0 for threads. Defaults to
            one per core on a GPU, and to 0 on a CPU.

    Returns:
        The run's `store`, the `rows` of the posts in it, the `embedded` and `truncated` counts by
        backbone, the `unreadable` image files, and the duration in `seconds`.

    Raises:
        ArgumentError: An option is invalid.
        BackboneError: A backbone is unknown, or its weights are unavailable.
        DataError: The source is malformed, or more than half of its images cannot be read.
        DeviceError: The device is unavailable or out of memory, or a worker failed.
        ServiceError: Ray is not installed, or its cluster cannot be reached.
        StoreError: The store is locked, or conflicts with the posts or a backbone.
    """
    if limit is not None and limit < 1:
        raise ArgumentError(f"`limit` must be at least 1, got {limit}.")
    options = ExtractionOptions(backbones, weights or {}, cleaning, device, precision, workers)
    return run_extraction(posts, store, options, limit=limit, replace=replace, ray=ray)


def run_extraction(
    source: Source,
    store: str | Path | FeatureStore,
    options: ExtractionOptions,
    *,
    limit: int | None = None,
    replace: bool = False,
    ray: str | None = None,
) -> ExtractionResult:
    """Run `extract` with the models in `options`, which may include a span tagger."""
    start_time = time.monotonic()
    posts = read_input_posts(source)
    coverage = get_coverage(posts)
    partial_ids = coverage.find_partial_ids(posts, limit)
    posts = fill_missing(posts.iloc[:limit])
    cluster_context = nullcontext() if ray is None else open_cluster(ray, options.device)
    with cluster_context as cluster, open_update(store) as update:
        runners, unavailable = create_runners(posts, options, {} if replace else update.old_groups)
        update.absent |= unavailable
        posts = exclude_removed_posts(keep_stored_ids(posts, update.old_store), update.old_store)
        merge = SourceMerge(update, posts, coverage, partial_ids)
        del posts  # Frees memory: `update.posts` has the texts now.
        writer = _embed_rows(update, merge.rows, runners, cluster, replace=replace)
        merge.record_labels()
        committed = update.commit()
        rows = update.get_committed_rows()[merge.rows]
    seconds = time.monotonic() - start_time
    embedded = writer.embedded_counts
    truncated = {name: int(np.sum(committed.extras(name).get("truncated", 0))) for name in embedded}
    return ExtractionResult(committed, rows, embedded, truncated, writer.image_errors, seconds)


def _embed_rows(
    update: StoreUpdate,
    rows: np.ndarray,
    runners: list[ModelRunner],
    cluster: JobExecutor | None,
    *,
    replace: bool,
) -> StoreWriter:
    """Add the missing embeddings of the `rows` of `update.posts` to `update`."""
    drift_check = DriftCheck(update, replace=replace)
    for runner in runners:
        update.resolve_group_conflict(runner.info, replace_other=replace)
        if isinstance(runner, BackboneRunner):
            drift_check.check_backbone(runner)
        update.start_group(runner.info)
    writer = StoreWriter(update, rows, runners)
    with closing(iter_batches(BatchJob(writer.posts, runners, writer.known, cluster))) as results:
        for result in results:
            if isinstance(result, EmbeddedBatch):
                drift_check.run_deferred_check(result.group)
                writer.save_batch(result)
            else:
                writer.save_image_metadata(result)
    writer.finalize_rows()
    return writer
