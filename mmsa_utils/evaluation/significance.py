"""Paired significance tests between runs."""

from itertools import combinations

import numpy as np
import pandas as pd

from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError
from mmsa_utils.evaluation.base_results import BaseResults
from mmsa_utils.evaluation.captions import format_caption, get_test_name
from mmsa_utils.evaluation.record import Run
from mmsa_utils.evaluation.uncertainty import (
    adjust_p_values,
    compute_bootstrap_error,
    resample_groups,
    run_corrected_t_test,
    run_t_test,
)
from mmsa_utils.metrics import validate_metrics


@validate_types
def paired_tests(
    results: BaseResults,
    metric: str = "f1_macro",
    *,
    against: str | None = None,
    recipe: str | None = None,
) -> pd.DataFrame:
    """Test the difference between every pair of runs, or between each run and a reference.

    Args:
        results: The return value of `compare` or `evaluate`.
        metric: "accuracy", "f1_weighted" or "f1_macro".
        against: The features of the reference run.
        recipe: The recipe name of the reference run.

    Returns:
        A row per pair. `difference` is the mean of `first` minus that of `second`, and `ci` is half
        the width of its unadjusted 95% interval. `p_holm` is `p` after Holm's correction.

    Raises:
        ArgumentError: `metric` is unknown, there is only one run, or no run is the reference.
    """
    validate_metrics([metric])
    if len(results.runs) < 2:
        raise ArgumentError(
            "A paired test needs at least two runs, got one. Compare more features or recipes."
        )
    pairs = list(combinations(results.runs, 2))
    if against or recipe:
        reference = results.run(against, recipe)
        pairs = [(run, reference) for run in results.runs if run is not reference]
    rows = []
    for pair in pairs:
        first, second = (results.compute_fold_values(run)[metric].mean(axis=0) for run in pair)
        differences = first - second
        if len(differences) > 1:
            margin, p_value = run_corrected_t_test(differences, results.test_train_ratio)
        else:
            margin, p_value = _run_bootstrap_test(results, pair, metric, differences[0])
        rows.append([*map(results.title, pair), metric, differences.mean(), margin, p_value])
    table = pd.DataFrame(rows, columns=["first", "second", "metric", "difference", "ci", "p"])
    table["p_holm"] = adjust_p_values(table["p"].to_numpy())
    description = f"Models are compared by {get_test_name(results)}."
    table.attrs["caption"] = format_caption(results, description=description)
    return table


def _run_bootstrap_test(
    results: BaseResults, pair: tuple[Run, Run], metric: str, difference: float
) -> tuple[float, float]:
    """Score both runs, under every seed, on the same bootstrap draws of a single test set."""
    predictions = [predicted for run in pair for predicted in results.answers(run)]
    true = results.flags(results.y_true[results.tested])
    draws = resample_groups(true, np.hstack(predictions), results.tested_groups)
    scores = np.array(
        [
            draws._replace(predicted=predicted).compute_pseudo_values()[metric]
            for predicted in np.split(draws.predicted, len(predictions), axis=1)
        ]
    )
    first, second = np.split(scores, [1 + len(pair[0].rerun_predictions)])
    differences = first.mean(axis=0) - second.mean(axis=0)
    return run_t_test(difference, *compute_bootstrap_error(differences, results.tested_groups))
