"""Figures of one run: its errors, training curves and calibration."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import LabelError
from mmsa_utils import metrics
from mmsa_utils.evaluation.results import Results
from mmsa_utils.evaluation.uncertainty import compute_calibration_error, compute_reliability_bins
from mmsa_utils.fusion.recipes import Recipe
from mmsa_utils.labels.colors import get_class_colors, sort_classes
from mmsa_utils.plots import style

_CURVE_TITLES = {"loss": "Cross-entropy loss", "accuracy": "Accuracy (%)", "f1": "Weighted F1 (%)"}


@validate_types
@style.apply_style
def confusion(
    results: Results,
    features: str | None = None,
    recipe: str | None = None,
    *,
    width: str = "single",
) -> Figure:
    """Plot one run's confusion matrix, summed over the test folds.

    Args:
        results: The result of `compare` or `evaluate`.
        features: The run's backbones, such as "clip_image+roberta". By default, the largest set.
        recipe: The name of the run's recipe, if `results` has several.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A heat map with the percentage of each true class, and the counts.

    Raises:
        ArgumentError: No run matches `features` and `recipe`.
        LabelError: The target is multilabel.
    """
    run = results.run(features, recipe)
    if results.is_multilabel:
        raise LabelError(
            "The target is multilabel, so it has no confusion matrix. Use plots.class_scores."
        )
    stored_classes = results.setting.classes
    classes = sort_classes(stored_classes)
    order = [stored_classes.index(name) for name in classes]
    counts = metrics.compute_confusion_matrix(
        results.y_true[results.tested], run.predicted, len(classes)
    )
    counts = counts[np.ix_(order, order)]
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    cell_texts = [
        [f"{fraction:.0%}\n{count:,}" for fraction, count in zip(*row, strict=True)]
        for row in zip(fractions, counts, strict=True)
    ]
    caption = results.run_caption(run, "Percentage of each true class, and counts.")
    figure = style.create_figure(width, 0.75 + 0.45 * len(classes), caption)
    axes = figure.subplots()
    labels = [style.format_class_name(name) for name in classes]
    style.draw_heatmap(axes, fractions, cell_texts, labels, labels, (0, 1))
    axes.set(xlabel="Predicted", ylabel="True")
    return figure


@validate_types
@style.apply_style
def class_scores(
    results: Results,
    features: str | None = None,
    recipe: str | None = None,
    *,
    width: str = "single",
) -> Figure:
    """Plot one run's precision, recall and F1 for each class, over all test folds.

    Args:
        results: The result of `compare` or `evaluate`.
        features: The run's backbones, such as "clip_image+roberta". By default, the largest set.
        recipe: The name of the run's recipe, if `results` has several.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        One bar chart per metric.

    Raises:
        ArgumentError: No run matches `features` and `recipe`.
    """
    run = results.run(features, recipe)
    classes = sort_classes(results.setting.classes)
    table = results.class_scores(features, recipe).loc[classes]
    row_counts = table.pop("rows")
    figure = style.create_figure(width, 0.55 + 0.34 * len(classes), results.run_caption(run))
    all_axes = figure.subplots(1, 3, sharey=True)
    x_limit = 135 if width == "single" else 115
    for axes, (metric, values) in zip(all_axes, table.items(), strict=True):
        bars = axes.barh(range(len(classes)), 100 * values, 0.6, color=get_class_colors(classes))
        axes.bar_label(bars, fmt="%.0f", padding=2, size=7)
        axes.set(xlabel=f"{metric.capitalize()} (%)", xlim=(0, x_limit), xticks=[0, 50, 100])
        axes.spines["bottom"].set_bounds(0, 100)
        axes.tick_params(axis="y", length=0)
    max_length = 16 if width == "single" else 36
    labels = [
        f"{style.format_class_name(name, max_length)}\nn = {count:,}"
        for name, count in zip(classes, row_counts, strict=True)
    ]
    all_axes[0].set_yticks(range(len(classes)), labels)
    all_axes[0].invert_yaxis()
    return figure


@validate_types
@style.apply_style
def training_curves(
    results: Results,
    features: str | None = None,
    recipe: str | None = None,
    *,
    width: str = "double",
) -> Figure:
    """Plot one run's loss, accuracy and weighted F1 by epoch.

    Args:
        results: The result of `compare` or `evaluate`.
        features: The run's backbones, such as "clip_image+roberta". By default, the largest set.
        recipe: The name of the run's recipe, if `results` has several.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        One line chart per metric, with the mean and the range over the folds.

    Raises:
        ArgumentError: No run matches `features` and `recipe`, or the run was not trained.
    """
    import seaborn

    run = results.run(features, recipe)
    history = results.history(run.features, run.recipe.name)
    stop_epochs, description = _describe_early_stops(history, run.recipe)
    # A stopped fold keeps its last value. Otherwise the mean would jump at each stop.
    history = history.set_index("epoch").pivot(columns="fold").ffill()
    history = history.stack(future_stack=True).reset_index("fold")
    is_wide = width == "double"
    caption = results.run_caption(run, description)
    figure = style.create_figure(width, 2.0 if is_wide else 4.2, caption)
    row_count, column_count = (1, 3) if is_wide else (3, 1)
    all_axes = figure.subplots(row_count, column_count, sharex=True, squeeze=False).ravel()
    for axes, (metric, title) in zip(all_axes, _CURVE_TITLES.items(), strict=True):
        curves = history.filter(like=f"_{metric}").rename(columns=lambda name: name.split("_")[0])
        seaborn.lineplot(
            curves * (1 if metric == "loss" else 100),
            errorbar=("pi", 100),
            err_kws={"lw": 0},
            palette={"train": style.ACCENT_COLOR, "val": style.PRIMARY_COLOR},
            dashes={"train": (4, 2), "val": ""},
            legend=metric == "loss",
            ax=axes,
        )
        marker_y = [0.02] * len(stop_epochs)
        transform = axes.get_xaxis_transform()
        axes.plot(stop_epochs, marker_y, "|", color=style.SECONDARY_COLOR, transform=transform)
        axes.set(ylabel=title, xlabel="Epoch" if is_wide or metric == "f1" else "")
        axes.locator_params(axis="x", integer=True, nbins=5)
    style.move_legend_to_top(figure, all_axes[0], ["Training", "Validation"], 2)
    return figure


@validate_types
@style.apply_style
def calibration(
    results: Results,
    features: str | None = None,
    recipe: str | None = None,
    *,
    width: str = "single",
) -> Figure:
    """Plot one run's accuracy against the probability of its most probable class.

    Args:
        results: The result of `compare` or `evaluate`.
        features: The run's backbones, such as "clip_image+roberta". By default, the largest set.
        recipe: The name of the run's recipe, if `results` has several.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A reliability diagram, with the expected calibration error in its caption.

    Raises:
        ArgumentError: No run matches `features` and `recipe`.
    """
    run = results.run(features, recipe)
    y_true = results.y_true[results.tested]
    counts, confidence, accuracy = compute_reliability_bins(run.probabilities, y_true).T
    error = 100 * compute_calibration_error(run.probabilities, y_true)
    description = f"Expected calibration error: {error:.1f} points. Larger dots hold more rows."
    figure = style.create_figure(width, 2.5, results.run_caption(run, description))
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], label="Perfect calibration", **style.REFERENCE_LINE)
    marker_sizes = 6 + 70 * counts / counts.max()
    color = style.MODALITY_COLORS[results.kind(run)]
    axes.scatter(100 * confidence, 100 * accuracy, marker_sizes, color, lw=0, zorder=3)
    axes.set(xlabel="Probability of the most probable class (%)", ylabel="Accuracy (%)")
    axes.legend(loc="upper left")
    return figure


def _describe_early_stops(history: pd.DataFrame, recipe: Recipe) -> tuple[list[int], str]:
    """Return the last epoch of each fold that stopped early, and the caption of the curves."""
    description = (
        "Lines are means over folds, bands their range. Training is measured with dropout on."
    )
    last_epochs = history.groupby("fold")["epoch"].max()
    stop_epochs = last_epochs[last_epochs < recipe.epochs].tolist() if recipe.stop_at_cut else []
    if stop_epochs:
        description += (
            f" {len(stop_epochs)} of {len(last_epochs)} folds stopped, at the marks (epochs "
            f"{min(stop_epochs)} to {max(stop_epochs)}), once their learning rate had been cut "
            f"{recipe.stop_at_cut} times. Each keeps its last value from there."
        )
    return stop_epochs, description
