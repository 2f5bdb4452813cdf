"""Figures of the optional experiments: groups, seeds, ablation and tuning."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import truncate_value
from mmsa_utils.evaluation import score_tables
from mmsa_utils.evaluation.captions import format_difference_caption, format_group_caption
from mmsa_utils.evaluation.results import Results
from mmsa_utils.evaluation.significance import paired_tests
from mmsa_utils.metrics import METRIC_TITLES, validate_metrics
from mmsa_utils.plots import style

_MIN_ROW_INCHES = 0.19


@validate_types
@style.apply_style
def by_group(
    results: Results,
    features: str | None = None,
    recipe: str | None = None,
    *,
    metrics: Sequence[str] | None = None,
    width: str = "double",
) -> Figure:
    """Plot one run's scores for each event, language or other group, in descending order.

    Args:
        results: The result of `compare` or `evaluate`.
        features: The run's backbones, such as "clip_image+roberta". By default, the largest set.
        recipe: The name of the run's recipe, if `results` has several.
        metrics: Any of "accuracy", "f1_weighted" and "f1_macro". By default macro F1, and at
            double width also accuracy.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        One dot plot per metric, with 95% intervals and the majority-class baseline.

    Raises:
        ArgumentError: No run matches, a metric is unknown, or `results` has no groups.
    """
    default_metrics = ["accuracy", "f1_macro"] if width == "double" else ["f1_macro"]
    metrics = validate_metrics(metrics or default_metrics)
    table = results.group_scores(features, recipe).sort_values(metrics[-1], ascending=False)
    labels = [
        f"{truncate_value(group.replace('_', ' '), 34)} (n = {row_count:,})"
        for group, row_count in table["rows"].items()
    ]
    caption = format_group_caption(results, results.run(features, recipe))
    figure, all_axes = _create_dot_plot(labels, len(metrics), width, caption)
    y = np.arange(len(table))
    for axes, metric in zip(all_axes, metrics, strict=True):
        low, high = (100 * table[metric + suffix] for suffix in ("_low", "_high"))
        axes.hlines(y, low, high, style.PRIMARY_COLOR, lw=1.1)
        axes.plot(100 * table[metric], y, "o", ms=4, color=style.PRIMARY_COLOR, label="Score")
        baselines = 100 * table[f"majority_{metric}"]
        axes.plot(baselines, y, "|", color=style.SECONDARY_COLOR, label="Majority class")
        axes.set_xlabel(f"{METRIC_TITLES[metric]} (%)")
        axes.set_xlim(*np.clip(axes.get_xlim(), -1, 101))
    _add_legend(figure, all_axes[0])
    return figure


@validate_types
@style.apply_style
def seeds(results: Results, *, metric: str = "f1_macro", width: str = "single") -> Figure:
    """Plot how much each run's score varies between seeds and between folds.

    Args:
        results: The result of `compare` or `evaluate` with several `seeds`.
        metric: "accuracy", "f1_weighted" or "f1_macro".
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A strip plot of each seed's mean over the folds, above each fold's mean over the seeds.

    Raises:
        ArgumentError: `metric` is unknown, or `results` has only one seed.
    """
    validate_metrics([metric])
    score_tables.seeds(results)  # Raises if there is only one seed.
    caption = results.caption(None, f"{len(results.setting.seeds)} seeds on fixed folds.")
    labels = list(map(results.title, results.runs))
    figure, [axes] = _create_dot_plot(labels, 1, width, caption, row_inches=0.42)
    for index, run in enumerate(results.runs):
        seed_means = results.compute_fold_values(run)[metric].mean(axis=1)
        fold_means = results.fold_scores(run)[metric]
        for means, offset, color, label in (
            (seed_means, -0.15, style.PRIMARY_COLOR, "One seed"),
            (fold_means, 0.15, style.ACCENT_COLOR, "One fold"),
        ):
            if len(means) > 1:
                y = np.full(len(means), index + offset)
                axes.plot(100 * means, y, "|", color=color, label=label if index == 0 else None)
    axes.set_xlabel(f"{METRIC_TITLES[metric]} (%)")
    _add_legend(figure, axes)
    return figure


@validate_types
@style.apply_style
def ablation(results: Results, *, metric: str = "f1_macro", width: str = "single") -> Figure:
    """Plot the change in score without each backbone and each component of the recipe.

    Args:
        results: The result of `compare` or `evaluate` with `ablate=True`.
        metric: "accuracy", "f1_weighted" or "f1_macro".
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A dot plot of the differences from the full model, with 95% intervals.

    Raises:
        ArgumentError: `metric` is unknown, or `results` has no ablation.
    """
    score_tables.ablation(results, metric)  # Raises if there is no ablation.
    full_run = results.run()
    tests = paired_tests(results, metric, against=full_run.features, recipe=full_run.recipe.name)
    tests = tests.sort_values("difference", ignore_index=True)
    caption = format_difference_caption(results, full_run, metric)
    figure, [axes] = _create_dot_plot(list(tests["first"]), 1, width, caption)
    axes.axvline(0, color=style.SECONDARY_COLOR, lw=0.8)
    is_significant = tests["p_holm"] < 0.05
    for rows, label, fill_color in (
        (tests[is_significant], "p < 0.05 (Holm)", style.PRIMARY_COLOR),
        (tests[~is_significant], "Not significant", "white"),
    ):
        if not rows.empty:
            axes.errorbar(
                100 * rows["difference"],
                rows.index,
                xerr=100 * rows["ci"],
                label=label,
                fmt="o",
                ms=4,
                lw=1.1,
                color=style.PRIMARY_COLOR,
                markerfacecolor=fill_color,
            )
    axes.set_xlabel(f"Change in {METRIC_TITLES[metric]}")
    _add_legend(figure, axes)
    return figure


@validate_types
@style.apply_style
def tuning(
    results: Results,
    features: str | None = None,
    recipe: str | None = None,
    *,
    width: str = "double",
) -> Figure:
    """Plot the hyperparameters that tuning chose in each fold, against the recipe's values.

    Args:
        results: The result of `compare` or `evaluate`.
        features: The run's backbones, such as "clip_image+roberta". By default, the largest set.
        recipe: The name of the run's recipe, if `results` has several.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        One dot plot per hyperparameter.

    Raises:
        ArgumentError: No run matches `features` and `recipe`, or the run was not tuned.
    """
    score_tables.tuning(results, features, recipe)  # Raises if the run was not tuned.
    run = results.run(features, recipe)
    table = pd.DataFrame(run.tuned_params)
    labels = [
        f"Fold {name}" if name.isdecimal() else truncate_value(name, 24)
        for name in score_tables.get_fold_names(results)
    ]
    caption = results.caption([run], f"Settings for {results.title(run)}.")
    row_inches = max(_MIN_ROW_INCHES, 0.75 / len(labels))
    figure, all_axes = _create_dot_plot(labels, table.shape[1], width, caption, row_inches)
    for axes, (name, values) in zip(all_axes, table.items(), strict=True):
        _draw_hyperparameter(axes, name, values, getattr(run.recipe, name))
        axes.set_xlabel(name.replace("_", "\n").capitalize(), size=8 if width == "double" else 6)
    figure.align_xlabels()
    _add_legend(figure, all_axes[0])
    return figure


def _draw_hyperparameter(axes: Axes, name: str, values: pd.Series, default: float) -> None:
    color = style.PRIMARY_COLOR
    axes.plot(values, values.index, "o", ms=3.5, color=color, label="Chosen", clip_on=False)
    axes.axvline(default, label="Recipe default", **style.REFERENCE_LINE)
    if name == "learning_rate":
        ticks = [default / 10, default, default * 10]
    else:
        ticks = sorted({*values, default})
    axes.set(xscale="log" if name in ("learning_rate", "hidden") else "linear")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks], rotation=90)
    axes.minorticks_off()
    axes.update_datalim([(tick, 0) for tick in ticks], updatey=False)
    axes.margins(x=0.15)


def _create_dot_plot(
    row_labels: list[str],
    axes_count: int,
    width: str,
    caption: str,
    row_inches: float = _MIN_ROW_INCHES,
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its row of empty axes, which share `row_labels` on the y axis."""
    row_labels = [style.wrap_text(label, 44 if width == "double" else 26) for label in row_labels]
    max_line_count = 1 + max(label.count("\n") for label in row_labels)
    row_inches = max(row_inches, 0.13 * max_line_count)
    figure = style.create_figure(width, 0.95 + row_inches * len(row_labels), caption)
    all_axes = list(figure.subplots(1, axes_count, sharey=True, squeeze=False)[0])
    all_axes[0].set_yticks(range(len(row_labels)), row_labels)
    for axes in all_axes:
        axes.set_ylim(len(row_labels) - 0.5, -0.5)
        axes.grid(axis="x")
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    return figure, all_axes


def _add_legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
