import numpy as np
import pytest
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score

from mmsa_utils.metrics import compute_confusion_matrix, compute_scores


def test_metrics_equal_scikit_learn():
    y_true, y_pred = np.random.default_rng(0).choice([0, 1, 3], (2, 50))
    matrix = compute_confusion_matrix(y_true, y_pred, 4)
    np.testing.assert_array_equal(matrix, confusion_matrix(y_true, y_pred, labels=range(4)))
    assert compute_scores(matrix) == pytest.approx(
        {
            "accuracy": accuracy_score(y_true, y_pred),
            "f1_weighted": f1_score(y_true, y_pred, average="weighted"),
            "f1_macro": f1_score(y_true, y_pred, average="macro"),
        }
    )
