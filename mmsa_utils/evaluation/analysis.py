"""Analyses of the labels: the learning curve, and likely label errors."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore import FeatureStore
from featurestore.utils.arguments import validate_types
from featurestore.utils.log import logger
from mmsa_utils.evaluation.compare import compare
from mmsa_utils.evaluation.results import Results
from mmsa_utils.folds.splits import TooFewLabelsError
from mmsa_utils.metrics import METRICS


@validate_types
def learning_curve(
    store: FeatureStore | str | Path,
    features: str | Sequence[str] | None = "all",
    *,
    shares: Iterable[float] = (0.125, 0.25, 0.5, 1.0),
    **options: Any,
) -> pd.DataFrame:
    """Train on increasing fractions of the labels, and score each on the same test rows.

    Args:
        store: A store, or its path.
        features: One or more combinations of backbones, as in `compare`.
        shares: The fractions of each fold's labels. One that leaves too few labels to train on, or
            as many as the previous one, is skipped with a warning.
        **options: Other arguments of `compare`.

    Returns:
        The rows of `Results.table` for each fraction. `labels` is the mean label count per fold,
        and `METRIC_per_doubling` the gain over the previous fraction, per doubling of the labels.

    Raises:
        LabelError: Even the largest fraction leaves too few labels.
        InputError: `compare` raised one of its errors.
    """
    fractions = sorted(set(shares))
    tables = []
    previous_count = 0
    for fraction in fractions:
        try:
            results = compare(store, features, train_share=fraction, **options)
        except TooFewLabelsError as error:
            if fraction == fractions[-1]:
                raise
            logger.warning(f"The learning curve omits the fraction {fraction:g}: {error}")
            continue
        label_count = round(np.mean([len(fold.train) + len(fold.val) for fold in results.folds]))
        if label_count == previous_count:
            logger.warning(
                f"The learning curve omits the fraction {fraction:g}: it keeps {label_count} "
                "labels, as the previous one does."
            )
            continue
        previous_count = label_count
        tables.append(results.table().assign(labels=label_count))
    curve = pd.concat(tables, ignore_index=True)
    doublings = np.log2(curve["labels"]).groupby(curve["title"]).diff()
    for metric in METRICS:
        gains = curve.groupby("title")[metric].diff()
        curve[f"{metric}_per_doubling"] = gains / doublings.where(doublings > 0)
    return curve


@validate_types
def doubtful_labels(
    results: Results, features: str | None = None, recipe: str | None = None
) -> pd.DataFrame:
    """Find the rows whose out-of-fold prediction contradicts their label.

    Args:
        results: The return value of `compare` or `evaluate`.
        features: The run's backbones. By default, the run with the most backbones.
        recipe: The name of the run's recipe.

    Returns:
        Rows of `Results.predictions`, by descending `margin`: the highest probability minus that of
        the label.

    Raises:
        ArgumentError: No run matches.
    """
    table = results.predictions(features, recipe)
    probabilities = table[[f"p_{name}" for name in results.setting.classes]].to_numpy()
    y_true = results.y_true[results.tested]
    if results.is_multilabel:
        table["margin"] = (2 * abs(probabilities - y_true) - 1).max(axis=1)
    else:
        table["margin"] = probabilities.max(axis=1) - probabilities[np.arange(len(table)), y_true]
    table = table[(table["margin"] > 0) & (table["prediction"] != table["label"])]
    return table.sort_values("margin", ascending=False, ignore_index=True)
