"""`doctor`: whether extraction works on this machine, and how fast."""

import platform
import random
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import psutil
import torch
from PIL import Image
from tabulate import tabulate

from featurestore import Source, Trial, measure_stage_rates, read_posts, try_backbones
from featurestore.posts.schema import fill_missing
from featurestore.utils.arguments import validate_types
from featurestore.utils.device import choose_runtime
from featurestore.utils.errors import ArgumentError, InputError
from featurestore.utils.gpu_discovery import list_nvidia_gpus
from featurestore.utils.log import logger
from mmsa_utils.sample.captions import DISASTERS, generate_caption
from mmsa_utils.sample.images import generate_image

_ESTIMATE_POST_COUNT = 10_000
_MIN_COSINE = 0.999
_LIBRARIES = ("disaster-mmsa", "torchvision", "transformers", "open_clip_torch", "pillow", "h5py")
_IMAGE_SIZE = (640, 480)
_SYNTHETIC_POST_COUNT = 64
_MAX_SOURCE_ROWS = 2000
_STAGE_ADVICE = {
    "read": "Copy the images to a local disk.",
    "decode": "More CPU cores would speed the job up.",
    "model": "A faster device, or fewer backbones, would speed the job up.",
    "write": "A faster disk would speed the job up.",
}


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The result of `doctor`. Its `repr` is the full report.

    Attributes:
        machine: A description of the hardware and the installed libraries.
        trials: The measurements of each backbone.
        problems: One message for each failure.
        stage_rates: Posts per second of each stage alone: `read`, `decode`, `model` and `write`.
        has_gpu: Whether the backbones ran on a GPU.
    """

    machine: dict[str, str]
    trials: list[Trial] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    stage_rates: dict[str, float] = field(default_factory=dict)
    has_gpu: bool = False

    @property
    def works(self) -> bool:
        return not self.problems

    @property
    def expected_seconds(self) -> float:
        """The estimated time to extract 10,000 posts with the backbones that were tested."""
        seconds = {stage: _ESTIMATE_POST_COUNT / rate for stage, rate in self.stage_rates.items()}
        if self.has_gpu and seconds:  # The GPU works while the CPU reads and decodes.
            input_seconds = seconds.pop("read", 0) + seconds.pop("decode")
            seconds["model"] = max(seconds["model"], input_seconds)
        return sum(seconds.values()) + sum(trial.start_seconds or 0 for trial in self.trials)

    @property
    def slowest_stage(self) -> str | None:
        return min(self.stage_rates, key=self.stage_rates.__getitem__, default=None)

    def __repr__(self) -> str:
        sections = [tabulate(self.machine.items(), tablefmt="plain")]
        if completed_trials := [trial for trial in self.trials if trial.per_second]:
            sections.append(_format_trials(completed_trials))
        notes = [
            f"{trial.backbone} was not tried: {trial.absent}"
            for trial in self.trials
            if trial.absent
        ]
        if stage := self.slowest_stage:
            headers = ("stage", "posts a second")
            sections.append(tabulate(self.stage_rates.items(), headers, floatfmt=".1f"))
            notes.append(f"The slowest stage is {stage}. {_STAGE_ADVICE[stage]}")
        notes += [f"Problem: {problem}" for problem in self.problems]
        if self.works:
            minutes = max(1, round(self.expected_seconds / 60))
            notes.append(
                f"Extraction works here. Expect about {minutes} min for "
                f"{_ESTIMATE_POST_COUNT:,} posts."
            )
        return "\n\n".join([*sections, "\n".join(notes)])


@validate_types
def doctor(
    backbones: str | Sequence[str] | None = None,
    *,
    weights: Mapping[str, str | Path] | None = None,
    device: str | None = None,
    seconds: float = 2.0,
    source: Source | None = None,
) -> Diagnosis:
    """Test each backbone against fp32 on the CPU, and time each stage of extraction.

    Args:
        backbones: Backbone names, or the name of a set. By default, the set "default".
        weights: Local weights files, by backbone name.
        device: A torch device, such as "cpu" or "cuda". By default, the fastest available one.
        seconds: The approximate duration of each measurement.
        source: Posts on which to time reading and decoding. By default, synthetic posts.

    Returns:
        The measurements. A faulty device or backbone is listed in `problems`, and does not raise.
        Print the result for a bug report.

    Raises:
        ArgumentError: `seconds` is not positive.
    """
    if seconds <= 0:
        raise ArgumentError(f"`seconds` must be more than 0, got {seconds}.")
    machine = _describe_machine()
    try:
        runtime = choose_runtime(device)
    except InputError as error:
        return Diagnosis(machine, problems=[str(error)])
    machine["runs on"] = str(runtime)
    source_posts = None if source is None else fill_missing(read_posts(source)[:_MAX_SOURCE_ROWS])
    weights = weights or {}
    trials = []
    stage_rates = {}
    with tempfile.TemporaryDirectory() as directory:
        posts = _write_synthetic_posts(Path(directory))
        for trial in try_backbones(posts, backbones, weights, device, seconds):
            logger.info(f"Tried {trial.backbone}")
            trials.append(trial)
        problems = _list_problems(trials)
        completed_trials = [trial for trial in trials if trial.per_second]
        if completed_trials and not problems:
            posts = posts if source_posts is None else source_posts
            stage_rates = measure_stage_rates(posts, completed_trials, weights, device, seconds)
    return Diagnosis(machine, trials, problems, stage_rates, runtime.device.type != "cpu")


def _list_problems(trials: list[Trial]) -> list[str]:
    problems = []
    for trial in trials:
        if trial.error:
            problems.append(f"{trial.backbone} fails. {trial.error}")
        elif trial.cosine is not None and trial.cosine < _MIN_COSINE:
            problems.append(
                f"{trial.backbone} has cosine {trial.cosine:.4f} to its fp32 embeddings on the "
                f"CPU, expected at least {_MIN_COSINE}. Run extract with the precision 'fp32', or "
                "with the device 'cpu'."
            )
    return problems


def _format_trials(trials: list[Trial]) -> str:
    rows = [
        (trial.backbone, trial.precision, trial.cosine, trial.per_second, trial.memory_gb)
        for trial in trials
    ]
    headers = ("backbone", "precision", "cosine to fp32", "posts a second", "memory, GB")
    formats = ("", "", ".5f", ".1f", ".1f")
    return tabulate(rows, headers, floatfmt=formats, missingval="not compared")


def _describe_machine() -> dict[str, str]:
    memory_gb = psutil.virtual_memory().total / 1e9
    gpus = "; ".join(f"{gpu.name}, driver {gpu.driver}" for gpu in list_nvidia_gpus())
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    if architectures := torch.cuda.get_arch_list():
        build += f", for {' '.join(architectures)}"
    return {
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "processor": f"{joblib.cpu_count()} cores with {torch.backends.cpu.get_cpu_capability()}, "
        f"{torch.get_num_threads()} in use, {memory_gb:.0f} GB of memory",
        "NVIDIA GPU": gpus or "none found",
        "PyTorch": f"{torch.__version__}, built {build}",
        "libraries": ", ".join(f"{name} {_get_version(name)}" for name in _LIBRARIES),
    }


def _get_version(distribution: str) -> str:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return "(not installed)"


def _write_synthetic_posts(directory: Path) -> pd.DataFrame:
    """Write test posts. Their images have noise, because a flat drawing decodes too fast."""
    rng = random.Random(0)
    noise = np.random.default_rng(0).normal(0, 8, (*_IMAGE_SIZE[::-1], 3)).astype(np.int16)
    rows = []
    for index in range(_SYNTHETIC_POST_COUNT):
        disaster = DISASTERS[index % len(DISASTERS)]
        sentiment = ("negative", "neutral", "positive")[index % 3]
        drawing = np.asarray(generate_image(disaster, sentiment, rng).resize(_IMAGE_SIZE))
        path = directory / f"{index}.jpg"
        Image.fromarray((drawing + noise).clip(0, 255).astype(np.uint8)).save(path, quality=85)
        rows.append([generate_caption(disaster, sentiment, rng), str(path)])
    return pd.DataFrame(rows, columns=["text", "image_path"])
