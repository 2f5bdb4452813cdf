"""Selection of a task's folds: grouped, published, by a column, or across two stores."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.posts.categories import unify_spellings
from featurestore.posts.duplicates import compute_reference_hashes, match_duplicates
from featurestore.posts.schema import ASSISTED, FINGERPRINT_COLUMN, PERSON, get_strings
from featurestore.utils.errors import ArgumentError, DataError, LabelError, format_list
from featurestore.utils.paths import to_path
from mmsa_utils.folds.published import read_folds
from mmsa_utils.folds.splits import (
    SPLIT_INDEX_BY_NAME,
    Fold,
    assign_stratified_parts,
    create_final_fold,
    create_grouped_folds,
)
from mmsa_utils.folds.task import Task
from mmsa_utils.labels.target import MAX_CLASSES

Folds = int | str | Path
MIN_HUMAN_LABELS = 30
_HOLDOUT_VALIDATION_PARTS = 9
_UNEVEN_GROUP_RATIO = 1.25  # Of the largest duplicate group to the mean test set.


@dataclass(frozen=True)
class Protocol:
    """An evaluation protocol: the folds, and how they were created.

    Attributes:
        folds: From `choose_folds`, their training sets include the task's extra rows.
        description: A phrase for captions, such as "10 grouped folds".
        notes: Sentences on excluded rows and uneven folds.
        holdout_column: The column of which each fold holds out one value.
        directory_name: The name of the directory that published folds were read from.
    """

    folds: list[Fold]
    description: str
    notes: list[str] = field(default_factory=list)
    holdout_column: str = ""
    directory_name: str = ""


def validate_folds(folds: Folds, posts: pd.DataFrame) -> None:
    """Raise ArgumentError unless `folds` is a number, a column of `posts` or a directory."""
    if not (str(folds).isdecimal() or folds in posts or to_path(str(folds)).is_dir()):
        raise ArgumentError(
            "`folds` must be a number, a column of the posts or a directory of split files, got "
            f"{str(folds)!r}."
        )


def choose_folds(task: Task, folds: Folds, seed: int) -> Protocol:
    """Create the folds that the `folds` parameter of `compare` specifies."""
    protocol = create_scorable_folds(
        task, lambda is_scorable: _split_rows(task, folds, is_scorable, seed)
    )
    for number, fold in enumerate(protocol.folds, start=1):
        if len(fold.train) < 2 or not len(fold.val) or not len(fold.test):
            raise LabelError(
                f"Fold {number} has {len(fold.train)} training, {len(fold.val)} validation and "
                f"{len(fold.test)} scorable test rows, expected at least 2, 1 and 1. Label more "
                "posts without suggestions, or change `folds`."
            )
    is_grouped = str(folds).isdecimal() and len(protocol.folds) > 1
    return replace(
        protocol,
        folds=[
            task.add_extra_rows(fold, _get_training_value_mask(task, fold, folds))
            for fold in protocol.folds
        ],
        notes=protocol.notes + describe_imbalance(task, protocol.folds, grouped=is_grouped),
    )


def create_scorable_folds(task: Task, split_rows: Callable[[np.ndarray], Protocol]) -> Protocol:
    """Create folds whose test sets have only labels that are valid for scoring.

    These are the blind human labels if there are enough, and otherwise all unassisted labels.

    Args:
        task: The task to split.
        split_rows: Creates the folds, given the mask of scorable rows.
    """
    label_origins = task.label_origins[task.has_target]
    is_human = label_origins == PERSON
    is_unassisted = np.array([ASSISTED not in origin for origin in label_origins])
    for is_scorable in (is_human, is_unassisted):
        protocol = split_rows(is_scorable)
        folds = [fold._replace(test=fold.test[is_scorable[fold.test]]) for fold in protocol.folds]
        if (is_human == is_unassisted).all() or _has_sufficient_test_rows(task, folds):
            break

    notes = list(protocol.notes)
    usage = "are not scored"
    if len(folds[0].train) and task.is_from_test_store is None:
        usage = "are used for training only"
    if assisted_count := (~is_unassisted).sum():
        notes.append(f"{assisted_count:,} assisted labels {usage}.")
    if machine_count := (is_unassisted & ~is_scorable).sum():
        notes.append(f"{machine_count:,} machine labels {usage}.")
    if is_human.any() and (is_scorable != is_human).any():
        notes.append(f"The {is_human.sum():,} human labels are too few to be scored separately.")
    return replace(protocol, folds=folds, notes=notes)


def describe_imbalance(task: Task, folds: list[Fold], *, grouped: bool) -> list[str]:
    """Return notes on classes that test sets lack and, for `grouped` folds, on uneven sizes."""
    notes = []
    counts = np.array([task.class_indicators[task.codes[fold.test]].sum(axis=0) for fold in folds])
    if untested_classes := np.array(task.classes)[~counts.any(axis=0)].tolist():
        notes.append(f"Macro F1 excludes {format_list(untested_classes)}, which no test row has.")
    for name, fold_counts in zip(task.classes, counts.T, strict=True):
        if fold_counts.any() and not fold_counts.all():
            notes.append(
                f"The class {name} has only {fold_counts.sum():,} rows and is absent from "
                f"{(fold_counts == 0).sum()} of the folds, which does not lower macro F1."
            )
    sizes = [len(fold.test) for fold in folds]
    largest_group = np.bincount(task.groups[np.concatenate([fold.test for fold in folds])]).max()
    if grouped and largest_group > _UNEVEN_GROUP_RATIO * np.mean(sizes):
        notes.append(
            f"One group of {largest_group:,} duplicates makes the folds uneven: the test sets have "
            f"{min(sizes):,} to {max(sizes):,} rows, and are weighted equally."
        )
    return notes


def _split_rows(task: Task, folds: Folds, is_scorable: np.ndarray, seed: int) -> Protocol:
    if task.is_from_test_store is not None:
        return _split_by_store(task, task.is_from_test_store[task.has_target], seed)
    posts = task.posts[task.has_target]
    validate_folds(folds, posts)
    if str(folds).isdecimal():
        # Scorable rows are separate strata, so that every test set gets some.
        strata = task.codes + (task.codes.max() + 1) * ~is_scorable
        splits = create_grouped_folds(strata, task.groups[task.has_target], int(str(folds)), seed)
        return Protocol(splits, f"{len(splits)} grouped folds")
    if isinstance(folds, str) and folds in posts:
        return _split_by_column(task, folds, seed)
    directory = to_path(str(folds)).resolve()
    splits, notes = read_folds(directory, posts)
    description = f"{len(splits)} folds from {directory.name}"
    return Protocol(splits, description, notes, directory_name=directory.name)


def _split_by_store(task: Task, is_test: np.ndarray, seed: int) -> Protocol:
    """Test on the rows of the test store, and train on the others that do not duplicate them."""
    groups = task.groups[task.has_target]
    codes = task.codes
    is_excluded = is_test.copy()
    if FINGERPRINT_COLUMN in task.posts:  # An export has no texts to compare, only their hashes.
        posts = task.posts[task.has_target]
        is_excluded |= match_duplicates(posts, compute_reference_hashes(posts[is_test], ["text"]))
    rows = np.flatnonzero(~np.isin(groups, groups[is_excluded]))
    if (group_count := len(set(groups[rows]))) < 3:
        raise DataError(
            f"Only {group_count} distinct training posts have no duplicate in the test store, "
            "expected at least 3. Set `test` to a store of other posts."
        )
    notes = []
    if duplicate_count := int((~is_test).sum()) - len(rows):
        notes.append(f"{duplicate_count:,} duplicates of test posts are excluded from training.")
    is_tested_class = task.class_indicators[codes[is_test]].any(axis=0)
    is_trained_class = task.class_indicators[codes[rows]].any(axis=0)
    if unseen_classes := np.array(task.classes)[is_tested_class & ~is_trained_class].tolist():
        notes.append(
            f"No training row has the class {format_list(unseen_classes)}, so its test rows count "
            "as errors."
        )
    inner_fold = create_final_fold(codes[rows], groups[rows], seed)
    fold = Fold(rows[inner_fold.train], rows[inner_fold.val], np.flatnonzero(is_test))
    return Protocol([fold], f"trained on {len(rows):,} rows", notes)


def _split_by_column(task: Task, column: str, seed: int) -> Protocol:
    """Use the split that `column` names, or else hold out each of its values in turn."""
    values = unify_spellings(get_strings(task.posts[task.has_target], column))
    if {value.lower() for value in values} <= {"", *SPLIT_INDEX_BY_NAME}:
        split_indices = np.array([SPLIT_INDEX_BY_NAME.get(value.lower(), -1) for value in values])
        fold = Fold(*(np.flatnonzero(split_indices == index) for index in range(3)))
        return Protocol([fold], f"the split in {column}")
    distinct_values = sorted(set(values) - {""})
    if not 2 <= len(distinct_values) <= MAX_CLASSES:
        raise DataError(
            f"Column {column!r} has {len(distinct_values):,} distinct values "
            f"({format_list(distinct_values)}), expected 2 to {MAX_CLASSES} to hold out one per "
            "fold. Set `folds` to another column or a number."
        )
    folds = [_create_holdout_fold(task, values == value, seed) for value in distinct_values]
    return Protocol(folds, f"{len(folds)} folds, leaving one {column} out", holdout_column=column)


def _create_holdout_fold(task: Task, is_test: np.ndarray, seed: int) -> Fold:
    groups = task.groups[task.has_target]
    rows = np.flatnonzero(~np.isin(groups, groups[is_test]))  # Duplicates of test rows are dropped.
    is_val = np.zeros(len(rows), bool)
    if part_count := min(_HOLDOUT_VALIDATION_PARTS, len(set(groups[rows]))):
        is_val = assign_stratified_parts(task.codes[rows], groups[rows], part_count, seed) == 0
    return Fold(rows[~is_val], rows[is_val], np.flatnonzero(is_test))


def _has_sufficient_test_rows(task: Task, folds: list[Fold]) -> bool:
    test_rows = np.concatenate([fold.test for fold in folds])
    return (
        len(set(task.groups[test_rows])) >= MIN_HUMAN_LABELS
        and all(len(fold.test) for fold in folds)
        and len(set(task.codes[test_rows])) > 1
    )


def _get_training_value_mask(task: Task, fold: Fold, folds: Folds) -> np.ndarray | None:
    """If `folds` is a column, mark the rows whose value in it occurs in the training set."""
    if folds not in task.posts:
        return None
    values = unify_spellings(get_strings(task.posts, str(folds)))
    return np.isin(values, list(set(values[fold.train])))
