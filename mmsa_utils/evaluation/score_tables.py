"""Tables of formatted scores. Each has its caption in `attrs["caption"]`.

They are below `Results`, which prints them. The package `tables` exports the public ones.
"""

import pandas as pd

from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError
from mmsa_utils.evaluation.base_results import BaseResults
from mmsa_utils.evaluation.captions import (
    format_caption,
    format_difference_caption,
    format_group_caption,
    format_run_caption,
)
from mmsa_utils.evaluation.intervals import summarize_groups, summarize_run
from mmsa_utils.evaluation.record import Run
from mmsa_utils.evaluation.significance import paired_tests
from mmsa_utils.metrics import METRIC_TITLES, METRICS

_SYMMETRY_TOLERANCE = 0.1  # In percentage points.


def build_score_table(results: BaseResults, runs: list[Run]) -> pd.DataFrame:
    """Tabulate `runs` below the majority-class baseline."""
    titles = [("Majority class", "baseline")]
    titles += [(results.title(run), results.kind(run)) for run in runs]
    summaries = pd.DataFrame([summarize_run(results, run) for run in (None, *runs)])
    table = pd.DataFrame(titles, columns=["Features", "Input"]).join(_format_intervals(summaries))
    return _set_caption(table, format_caption(results, runs))


@validate_types
def by_group(
    results: BaseResults, features: str | None = None, recipe: str | None = None
) -> pd.DataFrame:
    """Tabulate one run's scores for each event, language or other group.

    Args:
        results: Results that were evaluated with `by`, or with a column as `folds`.
        features: The run's backbones. By default, the run with the most backbones.
        recipe: The name of the run's recipe.

    Returns:
        A row per group, with the accuracy of the majority-class baseline.

    Raises:
        ArgumentError: The results have no groups, or no run matches.
    """
    run = results.run(features, recipe)
    scores = summarize_groups(results, run).reset_index(names="group")
    table = pd.DataFrame({"Group": scores["group"], "Rows": scores["rows"].map("{:,}".format)})
    table = table.join(_format_intervals(scores))
    table["Majority"] = scores["majority_accuracy"].map(_format_percent)
    caption = format_group_caption(results, run)
    return _set_caption(
        table, f"{caption} Majority is the accuracy of the majority-class baseline."
    )


@validate_types
def seeds(results: BaseResults) -> pd.DataFrame:
    """Tabulate the variation of each score over seeds and over folds.

    Args:
        results: Results that were evaluated with at least two `seeds`.

    Returns:
        A row per run and metric, with the mean, the range and the standard deviations.

    Raises:
        ArgumentError: The results have only one seed.
    """
    seed_count = len(results.setting.seeds)
    if seed_count < 2:
        raise ArgumentError("These results have one seed. Evaluate with `seeds=2` or more.")
    rows = []
    for run in results.runs:
        for metric, values in results.compute_fold_values(run).items():
            seed_means = values.mean(axis=1)
            fold_means = values.mean(axis=0)
            low, high = map(_format_percent, (seed_means.min(), seed_means.max()))
            row = {
                "Features": results.title(run) if metric == METRICS[0] else "",
                "Score": METRIC_TITLES[metric],
                "Mean": _format_percent(values.mean()),
                "Seeds' range": f"{low}–{high}",
                "Seeds' SD": f"{100 * seed_means.std(ddof=1):.2f}",
            }
            if len(fold_means) > 1:
                row["Folds' SD"] = f"{100 * fold_means.std(ddof=1):.2f}"
            rows.append(row)
    description = (
        f"Values are percentages over {seed_count} seeds on fixed folds. SD is the standard "
        "deviation."
    )
    return _set_caption(pd.DataFrame(rows), format_caption(results, description=description))


@validate_types
def significance(
    results: BaseResults,
    against: str | None = None,
    recipe: str | None = None,
    metric: str = "f1_macro",
) -> pd.DataFrame:
    """Tabulate each run's difference from a reference run.

    Args:
        results: The return value of `compare` or `evaluate`.
        against: The features of the reference. By default, the run with the most backbones.
        recipe: The recipe name of the reference.
        metric: "accuracy", "f1_weighted" or "f1_macro".

    Returns:
        A row per run, the reference first, with the difference and its Holm-adjusted p-value.

    Raises:
        ArgumentError: `metric` is unknown, there is only one run, or no run is the reference.
    """
    reference = results.run(against, recipe)
    tests = paired_tests(results, metric, against=reference.features, recipe=reference.recipe.name)
    runs = [reference, *(run for run in results.runs if run is not reference)]
    table = pd.DataFrame({"Features": map(results.title, runs)})
    for name in dict.fromkeys(("accuracy", metric)):
        means = [results.compute_fold_values(run)[name].mean() for run in runs]
        table[METRIC_TITLES[name]] = list(map(_format_percent, means))
    differences = map("{:+.1f} ± {:.1f}".format, 100 * tests["difference"], 100 * tests["ci"])
    table["Difference"] = ["", *differences]
    table["p (Holm)"] = ["", *map(_format_p_value, tests["p_holm"])]
    return _set_caption(table, format_difference_caption(results, reference, metric))


@validate_types
def ablation(results: BaseResults, metric: str = "f1_macro") -> pd.DataFrame:
    """Tabulate the change in score without each backbone and each component of the recipe.

    Args:
        results: Results that were evaluated with `ablate=True`.
        metric: "accuracy", "f1_weighted" or "f1_macro".

    Returns:
        The table of `significance`, with the complete model as the reference.

    Raises:
        ArgumentError: The results have no ablation, or `metric` is unknown.
    """
    if not results.setting.options.get("ablate"):
        raise ArgumentError("These results have no ablation. Evaluate with `ablate=True`.")
    return significance(results, metric=metric)


@validate_types
def tuning(
    results: BaseResults, features: str | None = None, recipe: str | None = None
) -> pd.DataFrame:
    """Tabulate the hyperparameters that tuning selected.

    Args:
        results: Results that were evaluated with `tune=True`.
        features: The run's backbones. By default, the run with the most backbones.
        recipe: The name of the run's recipe.

    Returns:
        A row per fold, with its hyperparameters and its macro F1 on the test set.

    Raises:
        ArgumentError: The run was not tuned, or no run matches.
    """
    run = results.run(features, recipe)
    if not run.tuned_params:
        raise ArgumentError(f"The run {run.features!r} was not tuned. Evaluate with `tune=True`.")
    table = pd.DataFrame(run.tuned_params).map("{:.3g}".format)
    table = table.rename(columns=lambda name: name.replace("_", " ").capitalize())
    table.insert(0, "Fold", get_fold_names(results))
    table["Macro F1"] = list(map(_format_percent, results.fold_scores(run)["f1_macro"]))
    description = "Each row has a fold's selected hyperparameters and its test score in percent."
    return _set_caption(table, format_run_caption(results, run, description))


@validate_types
def learning_curve(curve: pd.DataFrame) -> pd.DataFrame:
    """Tabulate a learning curve.

    Args:
        curve: The return value of `mmsa_utils.learning_curve`, or `Results.curve`.

    Returns:
        A row per run and label count, with the gain in macro F1 per doubling of the labels.
    """
    curve = pd.concat([rows for _, rows in curve.groupby("title", sort=False)], ignore_index=True)
    table = pd.DataFrame({"Features": curve["title"], "Labels": curve["labels"].map("{:,}".format)})
    table = table.join(_format_intervals(curve))
    table["Gain"] = [
        "" if pd.isna(gain) else f"{100 * gain:+.1f}" for gain in curve["f1_macro_per_doubling"]
    ]
    caption = (
        f"{curve['notes'].iloc[-1]} Every training set size is scored on the same rows. Values are "
        "percentages with 95% confidence intervals. Gain is the change in macro F1 per doubling "
        "of the labels."
    )
    return _set_caption(table, caption)


def build_experiment_tables(results: BaseResults) -> dict[str, pd.DataFrame]:
    """Return the table of each experiment that `results` contain, by the name of its function."""
    tables = {}
    if results.setting.by:
        tables["by_group"] = by_group(results)
    if len(results.setting.seeds) > 1:
        tables["seeds"] = seeds(results)
    if results.setting.options.get("ablate"):
        tables["ablation"] = ablation(results)
    if results.run().tuned_params:
        tables["tuning"] = tuning(results)
    if results.curve is not None:
        tables["learning_curve"] = learning_curve(results.curve)
    return tables


def get_fold_names(results: BaseResults) -> list[str]:
    """Return each fold's held-out value, or else its number from 1."""
    column = results.setting.holdout_column
    if not column:
        return [str(index + 1) for index in range(len(results.folds))]
    return pd.Series(results.groups[column]).groupby(results.fold_numbers).first().tolist()


def _format_intervals(summaries: pd.DataFrame) -> pd.DataFrame:
    """Use ± if every interval is symmetric, and otherwise show the bounds of all."""
    intervals = {
        METRIC_TITLES[metric]: 100
        * summaries[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy()
        for metric in METRICS
    }
    is_asymmetric = any(
        abs((low + high) / 2 - mean) > _SYMMETRY_TOLERANCE
        for rows in intervals.values()
        for mean, low, high in rows
    )

    def format_interval(mean: float, low: float, high: float) -> str:
        if is_asymmetric:
            return f"{mean:.1f} ({low:.1f}–{high:.1f})"
        return f"{mean:.1f} ± {(high - low) / 2:.1f}"

    return pd.DataFrame(
        {title: [format_interval(*row) for row in rows] for title, rows in intervals.items()}
    )


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def _format_p_value(p_value: float) -> str:
    return f"{p_value:.3f}" if p_value >= 0.001 else "< 0.001"


def _set_caption(table: pd.DataFrame, caption: str) -> pd.DataFrame:
    table.attrs["caption"] = caption
    return table
