"""Figures that compare the scores of several runs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from featurestore import format_backbone_title
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, truncate_value
from mmsa_utils.evaluation.results import Results
from mmsa_utils.labels.colors import get_class_colors
from mmsa_utils.metrics import METRIC_TITLES, METRICS, validate_metrics
from mmsa_utils.plots import style

_MEAN_AND_INTERVAL_SUFFIXES = ("", "_low", "_high")


@validate_types
@style.apply_style
def comparison(
    results: Results, *, metrics: Sequence[str] | None = None, width: str = "double"
) -> Figure:
    """Plot each run's fold scores, mean and 95% interval against the majority-class baseline.

    Args:
        results: The result of `compare` or `evaluate`.
        metrics: Any of "accuracy", "f1_weighted" and "f1_macro". By default all three at double
            width, and macro F1 at single width.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        One dot plot per metric.

    Raises:
        ArgumentError: A metric is unknown.
    """
    is_wide = width == "double"
    metrics = validate_metrics(metrics or (METRICS if is_wide else ["f1_macro"]))
    labels = [style.wrap_text(results.title(run), 32 if is_wide else 24) for run in results.runs]
    row_heights = np.array([max(1.0, 0.25 + 0.55 * (label.count("\n") + 1)) for label in labels])
    row_centers = row_heights.cumsum() - row_heights / 2
    figure = style.create_figure(width, 0.85 + 0.22 * row_heights.sum(), results.caption())
    all_axes = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for axes, metric in zip(all_axes, metrics, strict=True):
        _draw_metric(axes, results, metric, row_centers)
    all_axes[0].set_yticks(row_centers, labels)
    all_axes[0].set_ylim(row_heights.sum(), 0)
    handles = _create_legend_handles(results)
    figure.legend(handles=handles, loc="outside upper center", ncols=5 if is_wide else 3)
    return figure


@validate_types
@style.apply_style
def heatmap(
    results: Results,
    *,
    metric: str = "f1_macro",
    recipe: str | None = None,
    width: str = "single",
) -> Figure:
    """Plot the score of each pair of an image backbone and a text backbone.

    Args:
        results: The result of `compare` or `evaluate`.
        metric: "accuracy", "f1_weighted" or "f1_macro".
        recipe: The name of the recipe, if `results` has several.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A heat map. Its first row and column are the backbones alone.

    Raises:
        ArgumentError: `metric` or `recipe` is unknown, or no run is such a pair.
    """
    validate_metrics([metric])
    recipe_name = results.run(recipe=recipe).recipe.name
    runs = {frozenset(run.backbones): run for run in results.runs if run.recipe.name == recipe_name}
    images = _get_backbone_names(results, "image")
    texts = _get_backbone_names(results, "text")
    if not any(frozenset((image, text)) in runs for image in images for text in texts):
        raise ArgumentError(
            "A heat map needs a run with exactly one image backbone and one text backbone, such "
            "as 'clip_image+roberta'."
        )
    values = np.full((len(images) + 1, len(texts) + 1), np.nan)
    for row, image in enumerate(["", *images]):
        for column, text in enumerate(["", *texts]):
            if run := runs.get(frozenset((image, text)) - {""}):
                values[row, column] = 100 * results.summary(run)[metric]
    table = pd.DataFrame(
        values,
        ["None", *map(format_backbone_title, images)],
        ["None", *map(format_backbone_title, texts)],
    )
    table = table.dropna(how="all").dropna(axis=1, how="all")
    values = table.to_numpy()

    baseline = f"The majority class scores {100 * results.summary(None)[metric]:.1f}."
    caption = results.caption(list(runs.values()), baseline)
    figure = style.create_figure(width, 1.0 + 0.32 * len(table), caption)
    axes = figure.subplots()
    cell_texts = [["" if np.isnan(value) else f"{value:.1f}" for value in row] for row in values]
    value_range = (np.nanmin(values) - 0.1, np.nanmax(values))
    style.draw_heatmap(axes, values, cell_texts, list(table.index), list(table), value_range)
    axes.set(title=f"{METRIC_TITLES[metric]} (%)", xlabel="Text backbone", ylabel="Image backbone")
    return figure


@validate_types
@style.apply_style
def learning_curve(
    curve: pd.DataFrame, *, metric: str = "f1_macro", width: str = "single"
) -> Figure:
    """Plot the score against the number of labeled training rows.

    Args:
        curve: The result of `mmsa_utils.learning_curve`.
        metric: "accuracy", "f1_weighted" or "f1_macro".
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A line chart with 95% intervals and the majority-class baseline.

    Raises:
        ArgumentError: `metric` is unknown.
    """
    validate_metrics([metric])
    rows_by_title = dict(list(curve.groupby("title", sort=False)))
    caption = (
        f"{curve['notes'].iloc[-1]} Every size is scored on the same rows, with 95% intervals."
    )
    figure = style.create_figure(width, 2.2 + 0.14 * len(rows_by_title), caption)
    axes = figure.subplots()
    colors = get_class_colors(list(rows_by_title))
    for (title, rows), color in zip(rows_by_title.items(), colors, strict=True):
        mean, low, high = (100 * rows[metric + suffix] for suffix in _MEAN_AND_INTERVAL_SUFFIXES)
        axes.fill_between(rows["labels"], low, high, color=color, alpha=0.15, lw=0)
        label = truncate_value(title, 55)
        axes.plot(rows["labels"], mean, "o-", color=color, ms=3, lw=1.1, label=label)
    baseline = 100 * curve[f"majority_{metric}"].iloc[-1]
    axes.axhline(baseline, label="Majority class", **style.REFERENCE_LINE)
    axes.set(xscale="log", xlabel="Labelled rows", ylabel=f"{METRIC_TITLES[metric]} (%)")
    label_counts = curve["labels"].unique()
    axes.set_xticks(label_counts, [f"{count:,}" for count in label_counts])
    axes.minorticks_off()
    figure.legend(loc="outside upper center")
    return figure


def _draw_metric(axes: Axes, results: Results, metric: str, row_centers: np.ndarray) -> None:
    for run, y in zip(results.runs, row_centers, strict=True):
        modality = results.kind(run)
        color = style.MODALITY_COLORS[modality]
        if len(results.folds) > 1:
            fold_scores = 100 * results.fold_scores(run)[metric]
            fold_y = np.full(len(fold_scores), y + 0.25)
            axes.plot(fold_scores, fold_y, ".", ms=2.5, color=color, alpha=0.55, mew=0)
        summary = results.summary(run)
        mean, low, high = (100 * summary[metric + suffix] for suffix in _MEAN_AND_INTERVAL_SUFFIXES)
        axes.plot([low, high], [y, y], color=color, lw=1.1)
        axes.plot(mean, y, style.MODALITY_MARKERS[modality], ms=4, color=color)
        transform = axes.get_yaxis_transform()
        axes.text(1.02, y, f"{mean:.1f}", transform=transform, va="center_baseline", fontsize=7)
    axes.axvline(100 * results.summary(None)[metric], **style.REFERENCE_LINE)
    axes.set_xlabel(f"{METRIC_TITLES[metric]} (%)")
    axes.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    axes.grid(axis="x")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _create_legend_handles(results: Results) -> list[Line2D]:
    handles = []
    for modality in dict.fromkeys(map(results.kind, results.runs)):
        color = style.MODALITY_COLORS[modality]
        marker = style.MODALITY_MARKERS[modality]
        handles.append(Line2D([], [], color=color, marker=marker, ms=4, label=modality.title()))
    if len(results.folds) > 1:
        label = f"One {results.setting.holdout_column or 'fold'}"
        color = style.SECONDARY_COLOR
        handles.append(Line2D([], [], color=color, marker=".", ms=3, ls="", label=label))
    handles.append(Line2D([], [], label="Majority class", **style.REFERENCE_LINE))
    return handles


def _get_backbone_names(results: Results, modality: str) -> list[str]:
    backbones = results.setting.backbones
    return [name for name, metadata in backbones.items() if metadata["modality"] == modality]
