"""Mean scores with 95% confidence intervals, for a run and for each of its groups."""

import numpy as np
import pandas as pd

from featurestore.utils.errors import ArgumentError
from mmsa_utils.evaluation.base_results import BaseResults
from mmsa_utils.evaluation.record import Run
from mmsa_utils.evaluation.uncertainty import (
    compute_bootstrap_error,
    compute_wilson_interval,
    count_effective_groups,
    resample_groups,
    run_corrected_t_test,
    run_t_test,
)
from mmsa_utils.metrics import METRICS


def summarize_run(results: BaseResults, run: Run | None) -> dict[str, float]:
    """Implement `Results.summary`."""
    fold_values = results.compute_fold_values(run)
    if len(results.folds) == 1:
        test_indices = np.arange(len(results.tested))
        margins = _compute_bootstrap_margins(results, results.answers(run)[0], test_indices)
    else:
        margins = {
            metric: run_corrected_t_test(values.mean(axis=0), results.test_train_ratio)[0]
            for metric, values in fold_values.items()
        }
    summary: dict[str, float] = {}
    for metric, values in fold_values.items():
        mean = float(values.mean())
        margin = margins[metric]
        low, high = mean - margin, mean + margin
        if results.setting.holdout_column or low < 0 or high > 1 or margin < 1e-9:
            sample_size = count_effective_groups(results.tested_groups)
            low, high = compute_wilson_interval(mean, margin, sample_size)
        summary |= _build_interval_fields(metric, mean, low, high)
        if len(values) > 1:
            summary[f"{metric}_seed_sd"] = float(values.mean(axis=1).std(ddof=1))
    return summary


def summarize_groups(results: BaseResults, run: Run) -> pd.DataFrame:
    """Implement `Results.group_scores`."""
    column = results.setting.by
    if not column:
        raise ArgumentError("These results have no groups. Evaluate with `by` set to a column.")
    group_names, group_indices = np.unique(results.groups[column], return_inverse=True)
    scores = results.outcomes(run, group_indices).compute_scores()
    baseline_scores = results.outcomes(None, group_indices).compute_scores()
    predicted = results.answers(run)[0]
    rows = []
    for index in range(len(group_names)):
        test_indices = np.flatnonzero(group_indices == index)
        sample_size = count_effective_groups(results.tested_groups[test_indices])
        row: dict[str, float] = {"rows": len(test_indices)}
        for metric, margin in _compute_bootstrap_margins(results, predicted, test_indices).items():
            mean = float(scores[metric][:, index].mean())
            low, high = compute_wilson_interval(mean, margin, sample_size)
            row |= _build_interval_fields(metric, mean, low, high)
        row |= {f"majority_{metric}": baseline_scores[metric][0, index] for metric in METRICS}
        rows.append(row)
    return pd.DataFrame(rows, pd.Index(group_names, name=column))


def _compute_bootstrap_margins(
    results: BaseResults, predicted: np.ndarray, test_indices: np.ndarray
) -> dict[str, float]:
    """Return each metric's 95% margin of error on the test rows at `test_indices`."""
    true = results.flags(results.y_true[results.tested[test_indices]])
    groups = results.tested_groups[test_indices]
    draws = resample_groups(true, predicted[test_indices], groups).compute_pseudo_values()
    return {
        metric: run_t_test(0, *compute_bootstrap_error(values, groups))[0]
        for metric, values in draws.items()
    }


def _build_interval_fields(metric: str, mean: float, low: float, high: float) -> dict[str, float]:
    return {
        metric: mean,
        f"{metric}_ci": (high - low) / 2,
        f"{metric}_low": low,
        f"{metric}_high": high,
    }
