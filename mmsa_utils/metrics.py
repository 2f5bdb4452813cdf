"""Classification metrics, computed from counts so that many folds or epochs are scored at once.

The values equal scikit-learn's, whose functions take one pair of label vectors per call. That is
too slow for a call per fold and epoch, or per bootstrap draw.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featurestore.utils.errors import ArgumentError

METRICS = ("accuracy", "f1_weighted", "f1_macro")
METRIC_TITLES = {"accuracy": "Accuracy", "f1_weighted": "Weighted F1", "f1_macro": "Macro F1"}


def validate_metrics(metrics: str | Sequence[str]) -> Sequence[str]:
    """Return `metrics` as a sequence, or raise ArgumentError if one is not in `METRICS`."""
    metrics = [metrics] if isinstance(metrics, str) else metrics
    if unknown_metrics := set(metrics) - set(METRICS):
        raise ArgumentError(
            f"Unknown metric {min(unknown_metrics)!r}. Expected one of {', '.join(METRICS)}."
        )
    return metrics


def compute_confusion_matrix(
    y_true: np.ndarray, y_pred: np.ndarray, class_count: int
) -> np.ndarray:
    """Return the [true class, predicted class] counts."""
    counts = np.bincount(y_true * class_count + y_pred, minlength=class_count**2)
    return counts.reshape(class_count, class_count)


def compute_scores(matrices: np.ndarray) -> dict[str, np.ndarray]:
    """Return each metric for confusion matrices of shape [..., true class, predicted class]."""
    class_count = matrices.shape[-1]
    one_hot = np.eye(class_count, dtype=bool)
    outcomes = Outcomes(
        true=np.repeat(one_hot, class_count, axis=0),
        predicted=np.tile(one_hot, (class_count, 1)),
        counts=matrices.reshape(*matrices.shape[:-2], -1),
    )
    return outcomes.compute_scores()


def index_pairs(true: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each distinct pair of indicator vectors, and each row's pair."""
    packed = np.ascontiguousarray(np.packbits(np.hstack([true, predicted]), axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_rows, pair_indices = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows, pair_indices


class Outcomes(NamedTuple):
    """A sparse confusion matrix that also covers multilabel targets.

    Attributes:
        true: [pairs, classes] indicators of the true classes.
        predicted: [pairs, classes] indicators of the predicted classes.
        counts: [..., pairs] frequency of each pair in each subset of rows, such as a fold.
    """

    true: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_indicators(
        cls, true: np.ndarray, predicted: np.ndarray, subset_indices: np.ndarray
    ) -> "Outcomes":
        """Count [rows, classes] indicators by subset. `subset_indices` has each row's subset."""
        first_rows, pair_indices = index_pairs(true, predicted)
        counts = np.zeros((subset_indices.max() + 1, len(first_rows)), int)
        np.add.at(counts, (subset_indices, pair_indices), 1)
        return cls(true[first_rows], predicted[first_rows], counts)

    def compute_class_scores(self) -> dict[str, np.ndarray]:
        """Return the [..., classes] precision, recall, F1 and support (`rows`)."""
        true_positives = self.counts @ (self.true & self.predicted)
        support = self.counts @ self.true
        predicted_counts = self.counts @ self.predicted
        return {
            "precision": true_positives / predicted_counts.clip(min=1),
            "recall": true_positives / support.clip(min=1),
            "f1": 2 * true_positives / (support + predicted_counts).clip(min=1),
            "rows": support,
        }

    def compute_scores(self) -> dict[str, np.ndarray]:
        """Return each metric for each subset. Macro F1 is over the classes that are true in it."""
        class_scores = self.compute_class_scores()
        f1 = class_scores["f1"]
        support = class_scores["rows"]
        is_correct = (self.true == self.predicted).all(axis=1)
        return {
            "accuracy": self.counts @ is_correct / self.counts.sum(axis=-1).clip(min=1),
            "f1_weighted": (f1 * support).sum(axis=-1) / support.sum(axis=-1).clip(min=1),
            "f1_macro": f1.sum(axis=-1) / np.count_nonzero(support, axis=-1).clip(min=1),
        }

    def compute_pseudo_values(self) -> dict[str, np.ndarray]:
        """Return values whose mean and variance over the subsets estimate a score and its error.

        They equal `compute_scores` unless some subsets lack a class. The mean of those scores would
        then underweight that class, and reward a model that ignores it. Here each class has its
        mean F1 over the subsets where it is true or predicted, and its deviations are scaled to
        match. `counts` must have the shape [..., subsets, pairs].
        """
        class_scores = self.compute_class_scores()
        f1 = class_scores["f1"]
        is_true = class_scores["rows"] > 0
        is_predicted = self.counts @ self.predicted > 0
        is_defined = (is_true | is_predicted) & is_true.any(axis=-2, keepdims=True)
        defined_counts = is_defined.sum(axis=-2, keepdims=True)
        class_means = f1.sum(axis=-2, keepdims=True) / defined_counts.clip(min=1)
        scale = is_defined * f1.shape[-2] / defined_counts.clip(min=1)
        values = class_means + scale * (f1 - class_means)
        class_count = np.count_nonzero(defined_counts, axis=-1).clip(min=1)
        return self.compute_scores() | {"f1_macro": values.sum(axis=-1) / class_count}
