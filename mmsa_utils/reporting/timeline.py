"""Each class's fraction over time. web/statistics.js computes the same values in the brief."""

import numpy as np
import pandas as pd

from featurestore import Source
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import DataError
from mmsa_utils.reporting.aggregation import Predictions, aggregate_predictions
from mmsa_utils.reporting.correction import load_correction
from mmsa_utils.reporting.periods import (
    floor_to_period,
    get_time_outlier_mask,
    select_default_period,
)

UNCORRECTED_NOTE = "The 95% bands cover sampling only, not the model's errors."
_COLUMNS = ["start", "class", "tweets", "share", "low", "high"]
_Z_95 = 1.96


@validate_types
def timeline(
    predictions: Predictions,
    *,
    labels: Source | None = None,
    off_topic: bool = False,
    period: str | None = None,
    time_zone: str = "UTC",
    day_first: bool | None = None,
) -> pd.DataFrame:
    """Compute each class's fraction of the posts in each period.

    Args:
        predictions: The result of `predict`, or its file.
        labels: A random sample with blind labels, to correct for the model's errors.
        off_topic: Include off-topic posts.
        period: "hour", "6 hours", "day", "week", "month" or "year". By default, the shortest with
            about 20 posts per period.
        time_zone: The IANA time zone in which periods start.
        day_first: Whether the day comes first in dates such as 01/02/2024.

    Returns:
        One row per period and class, with the period's `start`, the post count (`tweets`), the
        fraction (`share`) and its 95% interval (`low`, `high`). `attrs["note"]` says what the
        interval covers and which posts were excluded.

    Raises:
        ArgumentError: `period` or `time_zone` is invalid.
        DataError: `predictions` is malformed, or no included post has a time.
        LabelError: `labels` has too few blind labels, or a class that the model lacks.
    """
    posts, classes = aggregate_predictions(predictions, day_first)
    correction = None if labels is None else load_correction(posts, classes, labels)
    included_posts, exclusions = _filter_posts(posts, off_topic)
    period = period or select_default_period(included_posts["time"])
    starts = floor_to_period(included_posts["time"], period, time_zone)
    rows = []
    for start, group in included_posts.groupby(starts):
        counts = group["prediction"].value_counts().reindex(classes, fill_value=0).to_numpy()
        if correction:
            estimates = correction.estimate_fractions(group)
        else:
            estimates = _compute_wilson_intervals(counts, group["repost"])
        for name, count, estimate in zip(classes, counts, estimates, strict=True):
            rows.append([start, name, count, *estimate])
    note = correction.note if correction else UNCORRECTED_NOTE
    if exclusions:
        note += f" Left out: {', '.join(exclusions)}."
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table.attrs = {
        "period": period,
        "time_zone": time_zone,
        "note": note,
        "synthetic": bool(posts["synthetic"].any()),
    }
    return table


def _filter_posts(posts: pd.DataFrame, off_topic: bool) -> tuple[pd.DataFrame, list[str]]:
    """Return the posts to count, and a phrase such as "3 undated" per reason for exclusion."""
    masks = {
        "off-topic": ~(posts["on_topic"] | off_topic),
        "unread": ~posts["has_prediction"],
        "undated": posts["time"].isna(),
        "dated far from the rest": get_time_outlier_mask(posts["time"]),
    }
    reasons = np.select(list(masks.values()), list(masks), "")
    exclusions = [f"{(reasons == name).sum():,} {name}" for name in masks if name in reasons]
    if not (reasons == "").any():
        raise DataError(
            f"`predictions` has no on-topic post with a prediction and a time "
            f"({', '.join(exclusions)}). Add a 'created_at' column to the source."
        )
    return posts[reasons == ""], exclusions


def _compute_wilson_intervals(counts: np.ndarray, repost_groups: pd.Series) -> np.ndarray:
    """Return [class, (fraction, low, high)]. Reposts reduce the effective sample size."""
    fractions = counts / counts.sum()
    z2_over_n = _Z_95**2 * (repost_groups.value_counts() ** 2).sum() / counts.sum() ** 2
    center = fractions + z2_over_n / 2
    half_width = np.sqrt(z2_over_n * fractions * (1 - fractions) + z2_over_n**2 / 4)
    low = (center - half_width) / (1 + z2_over_n)
    high = (center + half_width) / (1 + z2_over_n)
    return np.stack([fractions, low, high], axis=1)
