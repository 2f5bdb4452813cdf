"""Stratified, grouped splits of rows into training, validation and test sets."""

from typing import NamedTuple

import numpy as np

from featurestore.utils.errors import ArgumentError, LabelError

# The values of a split column, and the index of their set in a `Fold`.
SPLIT_INDEX_BY_NAME = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
_VALIDATION_PARTS = 10
_MIN_SUBSAMPLE_GROUPS = 2  # For training, and as many for validation.


class TooFewLabelsError(LabelError):
    """A `train_share` leaves too few labeled posts to train and validate on."""


class Fold(NamedTuple):
    """The row indices of the training, validation and test sets."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def create_grouped_folds(
    codes: np.ndarray, groups: np.ndarray, count: int, seed: int
) -> list[Fold]:
    """Create `count` stratified folds that split no group, and validate on a tenth of all rows."""
    if count < 2:
        raise ArgumentError(f"`folds` must be at least 2 for cross-validation, got {count}.")
    parts = assign_stratified_parts(codes, groups, count, seed)
    folds = []
    for index in range(count):
        is_test = parts == index
        if count == _VALIDATION_PARTS:  # The next fold's test set has the required size.
            is_val = parts == (index + 1) % count
        else:
            is_val = _select_validation_rows(codes, groups, ~is_test, seed + index)
        folds.append(Fold(*map(np.flatnonzero, (~is_test & ~is_val, is_val, is_test))))
    return folds


def create_final_fold(codes: np.ndarray, groups: np.ndarray, seed: int) -> Fold:
    """Create a fold without a test set, which validates on about a tenth of the rows."""
    part_count = max(2, min(_VALIDATION_PARTS, len(set(groups))))
    is_val = assign_stratified_parts(codes, groups, part_count, seed) == 0
    return Fold(np.flatnonzero(~is_val), np.flatnonzero(is_val), np.array([], dtype=np.int64))


def assign_stratified_parts(
    codes: np.ndarray, groups: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Partition the groups into `count` parts with similar class counts. Return each row's part.

    scikit-learn's StratifiedGroupKFold rejects some rare classes, and its assignment differs
    between versions.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_count = group_indices.max() + 1
    if group_count < count:
        raise LabelError(
            f"{count} folds need at least {count} distinct labeled posts, got {group_count} after "
            "grouping duplicates. Label more posts, or reduce `folds`."
        )
    class_counts = np.zeros((group_count, codes.max() + 1))
    np.add.at(class_counts, (group_indices, codes), 1)
    class_fractions = class_counts / class_counts.sum(axis=0).clip(min=1)
    shuffled_groups = np.random.default_rng(seed).permutation(group_count)
    largest_first = np.argsort(-class_counts.sum(axis=1)[shuffled_groups], kind="stable")
    part_counts = np.zeros((count, class_counts.shape[1]))
    part_by_group = np.empty(group_count, dtype=np.int64)
    for group in shuffled_groups[largest_first]:
        # Choose the part with the fewest rows of this group's classes. Ties go to the smallest.
        part = np.lexsort((part_counts.sum(axis=1), part_counts @ class_fractions[group]))[0]
        part_counts[part] += class_counts[group]
        part_by_group[group] = part
    return part_by_group[group_indices]


def subsample_folds(
    folds: list[Fold], groups: np.ndarray, is_labeled: np.ndarray, fraction: float, seed: int
) -> list[Fold]:
    """Keep a fraction of each fold's training and validation groups.

    Each fold draws independently, so the spread over folds includes the effect of the draw. With
    one seed, a smaller fraction's rows are a subset of a larger one's.

    Args:
        folds: The folds to subsample. Their test rows are kept.
        groups: Each row's duplicate group.
        is_labeled: Marks the rows with a target. The others are kept at about the same rate.
        fraction: Of the labeled groups, above 0 and at most 1.
        seed: Seed of the draws.

    Raises:
        ArgumentError: `fraction` is out of range.
        TooFewLabelsError: `fraction` leaves a fold fewer than four labeled groups.
    """
    if not 0 < fraction <= 1:
        raise ArgumentError(f"`train_share` must be above 0 and at most 1, got {fraction}.")
    if fraction == 1:
        return folds
    rng = np.random.default_rng(seed)
    return [
        _subsample_fold(fold, rng.random(groups.max() + 1)[groups], is_labeled, fraction)
        for fold in folds
    ]


def _subsample_fold(fold: Fold, ranks: np.ndarray, is_labeled: np.ndarray, fraction: float) -> Fold:
    """Keep the groups of lowest rank. `ranks` has the random rank of each row's group."""
    train_ranks = np.unique(ranks[fold.train[is_labeled[fold.train]]])
    val_ranks = np.unique(ranks[fold.val[is_labeled[fold.val]]])
    available_count = len(train_ranks) + len(val_ranks)
    count = round(fraction * available_count)
    if count < 2 * _MIN_SUBSAMPLE_GROUPS:
        raise TooFewLabelsError(
            f"`train_share={fraction:g}` keeps {count} of a fold's {available_count:,} distinct "
            f"labeled posts, expected at least {2 * _MIN_SUBSAMPLE_GROUPS}. Increase it."
        )
    val_count = min(max(round(fraction * len(val_ranks)), _MIN_SUBSAMPLE_GROUPS), len(val_ranks))
    # The rank of the first dropped group, or infinity if all are kept.
    train_limit = np.append(train_ranks, np.inf)[min(count - val_count, len(train_ranks))]
    val_limit = np.append(val_ranks, np.inf)[val_count]
    return fold._replace(
        train=fold.train[ranks[fold.train] < train_limit], val=fold.val[ranks[fold.val] < val_limit]
    )


def _select_validation_rows(
    codes: np.ndarray, groups: np.ndarray, is_available: np.ndarray, seed: int
) -> np.ndarray:
    """Mark complete groups among the available rows that add up to about a tenth of all rows."""
    part_count = max(round(_VALIDATION_PARTS * is_available.mean()), 2)
    part_count = min(part_count, len(set(groups[is_available])))
    parts = np.full(len(codes), -1)
    parts[is_available] = assign_stratified_parts(
        codes[is_available], groups[is_available], part_count, seed
    )
    sizes = np.bincount(parts[is_available])
    return parts == abs(sizes - len(codes) / _VALIDATION_PARTS).argmin()
