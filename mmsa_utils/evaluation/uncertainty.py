"""Statistics on arrays: the bootstrap, confidence intervals, t-tests and calibration."""

import numpy as np
from scipy.sparse import coo_array
from scipy.special import stdtr, stdtrit

from mmsa_utils.metrics import Outcomes, index_pairs

_Z_95 = 1.96
_DRAW_COUNT = 2000
_DRAWS_PER_BATCH = 100


def resample_groups(true: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> Outcomes:
    """Draw bootstrap samples of complete duplicate groups.

    Args:
        true: [rows, classes] indicators.
        predicted: [rows, classes] indicators, concatenated along axis 1 for multiple models.
        groups: Each row's duplicate group.

    Returns:
        Outcomes with counts of shape [draws, pairs].
    """
    first_rows, pair_indices = index_pairs(true, predicted)
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_counts = coo_array(
        (np.ones(len(groups), np.int64), (group_indices, pair_indices))
    ).tocsr()
    rng = np.random.default_rng(0)
    # Groups with equal counts are interchangeable, so a draw costs one value per distinct profile.
    profiles = group_counts @ rng.integers(2**62, size=len(first_rows))
    _, first_groups, frequencies = np.unique(profiles, return_index=True, return_counts=True)
    batches = [
        rng.multinomial(len(profiles), frequencies / len(profiles), _DRAWS_PER_BATCH)
        @ group_counts[first_groups]
        for _ in range(_DRAW_COUNT // _DRAWS_PER_BATCH)
    ]
    return Outcomes(true[first_rows], predicted[first_rows], np.concatenate(batches))


def count_effective_groups(groups: np.ndarray) -> float:
    """Return the number of equal-sized groups that would give a mean the same variance."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def compute_bootstrap_error(draws: np.ndarray, groups: np.ndarray) -> tuple[float, int]:
    """Return the standard error from a score's bootstrap `draws`, and its degrees of freedom."""
    degrees = max(len(np.unique(groups)) - 1, 1)
    return float(draws.std() * np.sqrt(1 + 1 / degrees)), degrees


def compute_wilson_interval(mean: float, margin: float, size: float) -> tuple[float, float]:
    """Return Wilson's interval at the sample size that gives a proportion this `margin` of error.

    It stays within 0 and 1 for any margin. That sample size is capped at `size`, because a
    bootstrap sees no variance in a class of one or two rows. SciPy's version takes only integer
    counts.
    """
    variance = mean * (1 - mean)
    weight = max(margin**2 / variance if variance > 1e-9 else 0, _Z_95**2 / size)
    spread = np.sqrt(weight * max(variance, 0) + weight**2 / 4)
    low, high = np.clip((mean + weight / 2 + np.array([-spread, spread])) / (1 + weight), 0, 1)
    return float(low), float(high)


def run_t_test(mean: float, error: float, degrees: int) -> tuple[float, float]:
    """Return the 95% margin of error, and the two-sided p-value that the true mean is 0."""
    if error < 1e-12:
        return 0.0, float(abs(mean) < 1e-12)
    return float(stdtrit(degrees, 0.975)) * error, float(2 * stdtr(degrees, -abs(mean) / error))


def run_corrected_t_test(values: np.ndarray, test_train_ratio: float) -> tuple[float, float]:
    """As `run_t_test`, for the mean of per-fold `values`, with Nadeau and Bengio's correction."""
    error = np.sqrt((1 / len(values) + test_train_ratio) * values.var(ddof=1))
    return run_t_test(float(values.mean()), float(error), len(values) - 1)


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Adjust p-values for multiple comparisons by Holm's method."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def compute_reliability_bins(
    probabilities: np.ndarray, y_true: np.ndarray, bin_count: int = 10
) -> np.ndarray:
    """Return the row count, mean confidence and accuracy of each non-empty confidence bin.

    scikit-learn's calibration_curve omits the counts, which weight the calibration error.
    """
    if y_true.ndim > 1:  # Each class of a multilabel target is a binary prediction.
        probabilities = np.column_stack([1 - probabilities.ravel(), probabilities.ravel()])
        y_true = y_true.ravel()
    confidence = probabilities.max(axis=1)
    is_correct = probabilities.argmax(axis=1) == y_true
    bin_indices = np.minimum((confidence * bin_count).astype(int), bin_count - 1)
    masks = [bin_indices == index for index in np.unique(bin_indices)]
    return np.array(
        [[mask.sum(), confidence[mask].mean(), is_correct[mask].mean()] for mask in masks]
    )


def compute_calibration_error(probabilities: np.ndarray, y_true: np.ndarray) -> float:
    """Return the expected calibration error of the most probable class."""
    counts, confidence, accuracy = compute_reliability_bins(probabilities, y_true).T
    return float(counts @ abs(confidence - accuracy) / counts.sum())
