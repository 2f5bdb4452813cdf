"""The options that extraction with and without a store share, and the runners that they select."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from featurestore.extraction.hardware import Hardware
from featurestore.extraction.model_runner import BackboneRunner, ModelRunner
from featurestore.extraction.plan import ExtractionPlan, plan_groups
from featurestore.extraction.span_tagger import SpanTagger, TaggerRunner
from featurestore.readers.read_posts import Source, read_posts
from featurestore.store.format import GroupInfo
from featurestore.utils.errors import ArgumentError
from featurestore.utils.log import logger


@dataclass(frozen=True)
class ExtractionOptions:
    """Which models run, and on which hardware. `extract` documents all fields but the last.

    Attributes:
        tagger: Runs on the texts together with `backbones`, which may then be empty.
    """

    backbones: str | Sequence[str] | None
    weights: Mapping[str, str | Path] = field(default_factory=dict)
    cleaning: str = "light"
    device: str | None = None
    precision: str | None = None
    workers: int | None = None
    tagger: SpanTagger | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 0:
            raise ArgumentError(f"`workers` must be 0 or more, got {self.workers}.")


def read_input_posts(source: Source) -> pd.DataFrame:
    """Read `source`, and log the problems that the reader found."""
    posts = read_posts(source)
    for problem in posts.attrs["problems"]:
        logger.warning(problem)
    return posts


def create_runners(
    posts: pd.DataFrame, options: ExtractionOptions, stored_groups: Mapping[str, GroupInfo]
) -> tuple[list[ModelRunner], dict[str, str]]:
    """Return a runner for each group to compute, and the reason for each skipped backbone."""
    plan = ExtractionPlan()
    if options.tagger is None or options.backbones:
        plan = plan_groups(
            posts, options.backbones, options.weights, options.cleaning, stored_groups
        )
    for name, reason in plan.unavailable.items():
        logger.warning(f"Skipping the backbone {name}: {reason}")
    hardware = Hardware(options.device, options.precision, options.workers)
    runners: list[ModelRunner] = [BackboneRunner(group, hardware) for group in plan.groups.values()]
    if options.tagger is not None:
        runners.append(TaggerRunner(options.tagger, hardware))
    return runners, plan.unavailable
