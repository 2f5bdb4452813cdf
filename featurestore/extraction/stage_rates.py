"""Timing each stage of extraction alone, to find the one that limits a job."""

import itertools
import tempfile
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.backbones.custom import register_backbone
from featurestore.backbones.registry import REGISTRY
from featurestore.extraction.extract import extract
from featurestore.extraction.hardware import Hardware
from featurestore.extraction.image_job import IMAGE_CHUNKS, load_images
from featurestore.extraction.image_loader import ImageFile, read_files
from featurestore.extraction.jobs import KnownInputs, map_chunks
from featurestore.extraction.model_runner import BackboneRunner, InputKey, ModelRunner
from featurestore.extraction.plan import plan_groups
from featurestore.extraction.text_job import TextItem, load_texts
from featurestore.extraction.trials import Trial

_MAX_ITEM_COUNT = 100_000
_WRITTEN_ROW_COUNT = 4096
_CONSTANT_BACKBONE = "write_test"


def measure_stage_rates(
    posts: pd.DataFrame,
    trials: Sequence[Trial],
    weights: Mapping[str, str | Path],
    device: str | None,
    seconds: float,
) -> dict[str, float]:
    """Return the posts per second of the stages `read`, `decode`, `model` and `write`.

    Args:
        posts: The `text` and `image_path` to read and decode, with "" for a missing value.
        trials: The successful trials of the job's backbones, which give the models' rates.
        weights: Local weights by backbone.
        device: The device, which decides whether processes or threads decode.
        seconds: The approximate duration of each measurement.
    """
    names = [trial.backbone for trial in trials]
    used_weights = {name: weights[name] for name in names if name in weights}
    plan = plan_groups(posts, names, used_weights, "light")
    hardware = Hardware(device, None)
    runners: list[ModelRunner] = [BackboneRunner(group, hardware) for group in plan.groups.values()]
    image_runners = [runner for runner in runners if runner.modality == "image"]
    text_runners = [runner for runner in runners if runner.modality == "text"]
    rates = {}
    decode_rates = []
    if files := [ImageFile(path, "") for path in posts["image_path"].unique() if path]:
        rates["read"] = _measure_read_rate(files)
    if image_runners:
        known = KnownInputs({runner.name: () for runner in image_runners})
        chunks = load_images(known, image_runners, _repeat_items(files))
        with closing(chunks):
            file_counts = (chunk.metadata.file_count for chunk in chunks)
            decode_rates.append(_measure_rate(file_counts, seconds))
    if text_runners:
        decode_rates.append(_measure_text_rate(posts, text_runners, seconds))
    rates["decode"] = combine_rates(decode_rates)
    rates["model"] = combine_rates(trial.per_second for trial in trials if trial.per_second)
    rates["write"] = _measure_write_rate(sum(trial.dim for trial in trials), device)
    return rates


def combine_rates(rates: Iterable[float]) -> float:
    """Return the rate of steps that run one after another."""
    return 1 / sum(1 / rate for rate in rates)


def _repeat_items(items: Sequence[Any]) -> list[Any]:
    return list(itertools.islice(itertools.cycle(items), _MAX_ITEM_COUNT))


def _measure_read_rate(files: list[ImageFile]) -> float:
    """Read each file once, because a second read would measure the system's cache."""
    start_time = time.perf_counter()
    results = map_chunks(read_files, files, [], IMAGE_CHUNKS)
    file_count = sum(metadata.file_count for metadata, _ in results)
    return file_count / (time.perf_counter() - start_time)


def _measure_text_rate(posts: pd.DataFrame, runners: list[ModelRunner], seconds: float) -> float:
    names = tuple(runner.name for runner in runners)
    items = [TextItem(InputKey("", ""), text, names) for text in posts["text"] if text]
    with closing(load_texts(runners, _repeat_items(items))) as chunks:
        return _measure_rate((len(chunk[names[0]].inputs) for chunk in chunks), seconds)


def _measure_rate(item_counts: Generator[int, None, None], seconds: float) -> float:
    """Return the items per second, without the first chunk, which starts models and workers."""
    next(item_counts)
    start_time = time.perf_counter()
    total = 0
    for item_count in item_counts:
        total += item_count
        if time.perf_counter() - start_time >= seconds:
            break
    return total / (time.perf_counter() - start_time)


def _measure_write_rate(dim: int, device: str | None) -> float:
    """Time a whole job whose backbone returns a constant, so that only the store costs time."""
    posts = pd.DataFrame({"id": range(_WRITTEN_ROW_COUNT)})
    posts["text"] = "post " + posts["id"].astype(str)
    register_backbone(
        _CONSTANT_BACKBONE, "text", lambda texts: np.ones((len(texts), dim), "f4"), version="1"
    )
    try:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "store.h5"
            result = extract(posts, path, [_CONSTANT_BACKBONE], device=device)
            result.store.snapshot.close()  # Windows cannot delete an open file.
            return _WRITTEN_ROW_COUNT / result.seconds
    finally:
        del REGISTRY[_CONSTANT_BACKBONE]
