"""The statistical functions, against values that are derived independently."""

import numpy as np
import pytest
from scipy import stats

from mmsa_utils.evaluation.uncertainty import (
    adjust_p_values,
    compute_calibration_error,
    run_corrected_t_test,
)


def test_corrected_t_test_inflates_standard_error():
    differences = np.random.default_rng(0).normal(0.5, 1, 10)
    statistic = stats.ttest_1samp(differences, 0).statistic * np.sqrt(0.1 / (0.1 + 1 / 8))
    expected_p_value = 2 * stats.t.sf(abs(statistic), 9)
    assert run_corrected_t_test(differences, 1 / 8)[1] == pytest.approx(expected_p_value)


def test_holm_correction_matches_known_values():
    assert adjust_p_values(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx(
        [0.09, 0.04, 0.09, 0.6]
    )


def test_calibration_error_matches_known_value():
    probabilities = np.array([[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 4)
    y_true = np.array([0, 0, 0, 1, 1, 1, 0, 0])
    assert compute_calibration_error(probabilities, y_true) == pytest.approx(0.175)
