"""Encoding of the column to predict as integer codes."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from featurestore.posts.categories import NONE_CLASS, SEPARATOR, normalize_category, unify_spellings
from featurestore.posts.schema import LABEL_COLUMNS, get_strings
from featurestore.utils.errors import LabelError, format_list
from mmsa_utils.labels.pooling import (
    SENTIMENTS,
    format_rule_violations,
    get_label_origins,
    pool_labels,
    validate_sentiments,
)

MAX_CLASSES = 100


@dataclass(frozen=True)
class Target:
    """An encoded label column.

    Attributes:
        values: The distinct labels. In a multilabel column, each is a set of classes.
        codes: Each row's index into `values`, or -1 if it has no label.
        is_multilabel: Whether a row can have more than one class.
        label_origins: The origin of each row's label.
        notes: Sentences on the rows without a usable label.
    """

    values: list[str]
    codes: np.ndarray
    is_multilabel: bool
    label_origins: np.ndarray
    notes: list[str]


def encode_target(posts: pd.DataFrame, column: str = "label", pooling: str = "rule") -> Target:
    """Encode `column`. The column "label" is pooled first, as by `pool_labels`.

    Raises:
        LabelError: The column is missing, empty or has more than `MAX_CLASSES` classes.
    """
    notes = []
    conflict_count = 0
    if column == "label":
        posts = pool_labels(posts, pooling)
        conflict_count = int(posts["conflict"].sum())
        if conflict_count:
            notes.append(
                f"{conflict_count:,} rows whose text and image labels conflict are not scored."
            )
        if violation_count := posts.attrs["rule_breaks"]:
            notes.append(format_rule_violations(violation_count, pooling))
    elif column not in posts:
        raise LabelError(
            f"The posts have no column {column!r}. Set `label` to one of "
            f"{format_list(posts.columns, 30)}."
        )
    elif column in LABEL_COLUMNS:
        validate_sentiments(posts, column)

    labels = _normalize_separators(unify_spellings(get_strings(posts, column)))
    distinct_labels = set(labels) - {""}
    _validate_class_count(distinct_labels, column)
    if unlabeled_count := int((labels == "").sum()) - conflict_count:
        notes.append(f"{unlabeled_count:,} unlabeled rows are not scored.")
    values = [name for name in SENTIMENTS if name in distinct_labels]
    values += sorted(distinct_labels - set(SENTIMENTS))
    return Target(
        values=values,
        codes=pd.Index(values).get_indexer(labels),
        is_multilabel=any(SEPARATOR in value for value in values),
        label_origins=get_label_origins(posts, column),
        notes=notes,
    )


def encode_class_sets(values: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the classes in multilabel `values`, and the [values, classes] indicator matrix."""
    class_sets = [set(value.split(SEPARATOR)) for value in values]
    classes = sorted(set().union(*class_sets) - {NONE_CLASS})
    return classes, np.array([[name in class_set for name in classes] for class_set in class_sets])


def decode_class_sets(classes: list[str], indicators: np.ndarray) -> np.ndarray:
    """Return the joined class names for each row of a [rows, classes] indicator matrix."""
    names = np.array(classes, dtype=object)
    return np.array([SEPARATOR.join(names[row]) or NONE_CLASS for row in indicators], dtype=object)


def _validate_class_count(distinct_labels: set[str], column: str) -> None:
    if not distinct_labels:
        raise LabelError(
            f"No post has a label in column {column!r}. Add labels to the source and run extract "
            "again, or set `label` to another column."
        )
    class_count = len({name for label in distinct_labels for name in label.split(SEPARATOR)})
    if class_count > MAX_CLASSES:
        raise LabelError(
            f"Column {column!r} has {class_count:,} distinct values, expected at most "
            f"{MAX_CLASSES} classes. Set `label` to a categorical column."
        )


def _normalize_separators(labels: np.ndarray) -> np.ndarray:
    """Rewrite the labels of a multilabel column with `SEPARATOR` between their classes."""
    parts_by_label = {label: re.split("[,|]", label) for label in set(labels)}
    complete_labels = {normalize_category(label) for label in parts_by_label} - {""}
    split_parts = {
        normalize_category(part)
        for parts in parts_by_label.values()
        if len(parts) > 1
        for part in parts
    }
    # A comma or a bar is a separator only if half of the parts also occur as complete labels.
    # Otherwise "Paris, France" would become two classes.
    if 2 * len(split_parts & complete_labels) < max(len(split_parts), 1):
        parts_by_label = {label: [label] for label in parts_by_label}
    if not any(len(parts) > 1 or SEPARATOR in parts[0] for parts in parts_by_label.values()):
        return labels
    return np.array(
        [normalize_category(SEPARATOR.join(parts_by_label[label])) for label in labels],
        dtype=object,
    )
