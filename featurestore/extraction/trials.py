"""A short run of each backbone's model, to measure its accuracy and rate on this machine."""

import gc
import itertools
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch

from featurestore.extraction.hardware import Hardware
from featurestore.extraction.model_runner import (
    BackboneRunner,
    EmbeddedBatch,
    InputKey,
    get_min_cosine,
)
from featurestore.extraction.plan import plan_groups
from featurestore.posts.cleaning import clean_text
from featurestore.posts.images import decode_image, read_image_bytes
from featurestore.utils.arguments import validate_types
from featurestore.utils.fast_path import describe_exception

_SAMPLE_COUNT = 8


@dataclass(frozen=True)
class Trial:
    """The measurements of one backbone, or the reason why it did not run.

    Attributes:
        backbone: The backbone's name.
        precision: The precision in which it ran.
        cosine: The lowest cosine to the fp32 embeddings of the CPU. None if all embeddings are
            zero, as for images without faces.
        per_second: The inputs per second of the model alone, on prepared inputs.
        start_seconds: The time to load the model and run its first batch.
        memory_gb: The peak GPU memory that PyTorch reserved, or else the process's memory.
        absent: The reason why the weights are unavailable, or "".
        error: The exception that the backbone raised, or "".
        dim: The dimension of its embeddings.
    """

    backbone: str
    precision: str = ""
    cosine: float | None = None
    per_second: float | None = None
    start_seconds: float | None = None
    memory_gb: float | None = None
    absent: str = ""
    error: str = ""
    dim: int = 0


@validate_types
def try_backbones(
    posts: pd.DataFrame,
    backbones: str | Sequence[str] | None,
    weights: Mapping[str, str | Path],
    device: str | None,
    seconds: float,
) -> Iterator[Trial]:
    """Run each backbone's model repeatedly on the first eight posts, and measure it.

    Args:
        posts: Posts that all have a `text` and an `image_path`.
        backbones: Names of backbones or of sets. None selects the set "default".
        weights: Local weight files by backbone name.
        device: The device, or None for the fastest.
        seconds: The approximate duration of each measurement.

    Returns:
        An iterator with a `Trial` for each backbone: its `precision`, its `cosine` to fp32, its
        inputs `per_second` and its `memory_gb`, or else the `error` that it raised.

    Raises:
        BackboneError: A backbone is unknown, or none has available weights.
    """
    plan = plan_groups(posts, backbones or "default", weights, "light")
    hardware = Hardware(device, None)
    for name, group in plan.groups.items():
        try:
            yield _run_trial(BackboneRunner(group, hardware), posts.head(_SAMPLE_COUNT), seconds)
        except Exception as error:  # The caller reports every failure.
            yield Trial(name, error=describe_exception(error))
    yield from (Trial(name, absent=reason) for name, reason in plan.unavailable.items())


def _run_trial(runner: BackboneRunner, posts: pd.DataFrame, seconds: float) -> Trial:
    device = runner.runtime.device
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    start_time = time.perf_counter()
    samples = [runner.encoder.prepare(item) for item in _read_inputs(posts, runner.modality)]
    input_length = max(map(len, samples)) if runner.modality == "text" else 1
    batch_size = max(len(samples), runner.batch_size // max(input_length, 1))
    inputs = list(itertools.islice(itertools.cycle(samples), batch_size))
    actual = _embed_repeatedly(runner, inputs, seconds=0)[0][: len(samples)]
    start_seconds = time.perf_counter() - start_time

    start_time = time.perf_counter()
    _, batch_count = _embed_repeatedly(runner, inputs, seconds)
    rate = batch_count * batch_size / (time.perf_counter() - start_time)
    memory = psutil.Process().memory_info().rss
    if device.type == "cuda":
        memory = torch.cuda.max_memory_reserved(device)
    cosine = None
    if actual.any():
        cosine = get_min_cosine(actual, runner.load_reference().embed(samples)["vectors"])
    precision = runner.runtime.precision
    return Trial(
        runner.name, precision, cosine, rate, start_seconds, memory / 1e9, dim=actual.shape[1]
    )


def _read_inputs(posts: pd.DataFrame, modality: str) -> list[Any]:
    if modality == "text":
        return [clean_text(text) for text in posts["text"]]
    return [decode_image(read_image_bytes(path)) for path in posts["image_path"]]


def _embed_repeatedly(
    runner: BackboneRunner, inputs: list[Any], seconds: float
) -> tuple[np.ndarray, int]:
    """Submit one batch until `seconds` pass. Return its embeddings and the repetition count."""
    # Not `iter_batches`, which would skip the repeated inputs and add the time to prepare them.
    keys = [[InputKey("", "")]] * len(inputs)
    deadline = time.perf_counter() + seconds
    batch_count = 0
    last_batches: deque[EmbeddedBatch] = deque(maxlen=1)
    while not batch_count or time.perf_counter() < deadline:
        last_batches.extend(runner.submit(keys, inputs))
        batch_count += 1
    last_batches.extend(runner.flush())
    if last_batches[0].non_finite_keys:
        raise ArithmeticError("the model returned NaN or infinity, even in fp32")
    return last_batches[0].arrays["vectors"], batch_count
