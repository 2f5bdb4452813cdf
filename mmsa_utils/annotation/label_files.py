"""Adding label files to a store, and measuring the agreement between their annotators."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore import FeatureStore, read_labels, record_labels
from featurestore.posts.categories import normalize_category
from featurestore.posts.duplicates import NO_GROUP, group_images, group_texts
from featurestore.posts.images import compute_file_phash
from featurestore.posts.schema import KEY_COLUMNS, get_label_columns, get_strings
from featurestore.utils.arguments import validate_types
from featurestore.utils.paths import to_path
from mmsa_utils.labels.pooling import pool_labels

_AGREEMENT_COLUMNS = ["column", "first", "second", "rows", "agreement", "kappa"]


@validate_types
def add_labels(
    store: FeatureStore | str | Path,
    *files: str | Path,
    label: str | Sequence[str] = (),
    withdraw: bool = False,
) -> FeatureStore:
    """Record the labels of `files` in a store, without extraction.

    Args:
        store: The store, or its path.
        *files: Tables of ids and labels, one per annotator.
        label: Additional columns to record, besides the sentiment labels.
        withdraw: Withdraw the files' labels instead of adding them.

    Returns:
        The updated store.

    Raises:
        DataError: A file is unreadable or malformed.
        LabelError: A file has no label column, an invalid sentiment, or a post that does not
            match the store's.
    """
    tables = {str(file): read_validated_labels(file) for file in files}
    return record_labels(store, tables, targets=_normalize_columns(label), withdraw=withdraw)


@validate_types
def agreement(*files: str | Path, label: str | Sequence[str] = ()) -> pd.DataFrame:
    """Measure the agreement between each pair of annotators. Duplicate content counts once.

    Args:
        *files: Tables of ids and labels, one per annotator.
        label: The columns to compare. By default, all label columns.

    Returns:
        One row per pair of files and label column, with the number of `rows` that both labeled,
        the fraction of equal labels (`agreement`) and Cohen's `kappa`. Kappa is NaN if all
        labels are of one class.

    Raises:
        DataError: A file is unreadable or malformed.
    """
    paths = list(dict.fromkeys(to_path(file).resolve() for file in files))
    compute_phash = cache(compute_file_phash)
    named_tables = [
        (name, _add_duplicate_groups(read_labels(path), compute_phash))
        for name, path in zip(_get_distinct_names(paths), paths, strict=True)
    ]
    rows = []
    for (first_name, first_table), (second_name, second_table) in combinations(named_tables, 2):
        for column in _normalize_columns(label) or get_label_columns(first_table):
            if column not in first_table or column not in second_table:
                continue
            first_labels, second_labels = _pair_labels(first_table, second_table, column)
            if len(first_labels):
                scores = _score_agreement(first_labels, second_labels)
                rows.append([column, first_name, second_name, len(first_labels), *scores])
    return pd.DataFrame(rows, columns=_AGREEMENT_COLUMNS)


def read_validated_labels(path: str | Path) -> pd.DataFrame:
    """Read a label file, and raise LabelError if it has a misspelled sentiment."""
    table = read_labels(path)
    pool_labels(table)
    return table


def _normalize_columns(columns: str | Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def _get_distinct_names(paths: list[Path]) -> list[str]:
    """Return the files' stems, with as many parent directories as make them unique."""
    for depth in range(1, max((len(path.parts) for path in paths), default=0)):
        names = ["/".join(path.with_suffix("").parts[-depth:]) for path in paths]
        if len(set(names)) == len(paths):
            return names
    return [path.name for path in paths]


def _add_duplicate_groups(table: pd.DataFrame, compute_phash: Callable[[str], str]) -> pd.DataFrame:
    """Add `text_group` and `image_group`. An unreadable image is compared by its file's hash."""
    images = zip(table["image_path"], table["image_hash"], strict=True)
    image_hashes = [(path and compute_phash(path)) or file_hash for path, file_hash in images]
    text_groups = group_texts(table)
    image_groups = group_images(pd.DataFrame({"image_phash": image_hashes}))
    row_names = table["tweet_id"] + "/" + table["image_index"].astype(str)
    return table.assign(
        text_group=np.where(text_groups == NO_GROUP, "id " + table["tweet_id"], text_groups),
        image_group=np.where(image_groups == NO_GROUP, row_names, image_groups),
    ).astype({"text_group": str, "image_group": str})


def _pair_labels(
    first_table: pd.DataFrame, second_table: pd.DataFrame, column: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return both annotators' labels for the distinct observations that they have in common."""
    pairs = _select_labels(first_table, column).merge(
        _select_labels(second_table, column), on=KEY_COLUMNS
    )
    for key in ("action_x", "action_y", "content_x", "content_y"):
        pairs = pairs.drop_duplicates(key)
    return pairs["label_x"].to_numpy(str), pairs["label_y"].to_numpy(str)


def _select_labels(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the labeled rows. Those with equal `action` or `content` are one observation."""
    modality = column.partition("_")[0]
    if modality in ("text", "image"):
        content = table[f"{modality}_group"]
    else:
        image_groups = table["image_group"].where(table["image_index"] >= 0, "")
        content = table["text_group"] + " " + image_groups
    label_times = get_strings(table, f"{column}_time")
    labels = table[KEY_COLUMNS].assign(
        content=content,
        action=np.where(label_times != "", label_times, content),
        label=table[column].map(normalize_category),
    )
    return labels[labels["label"] != ""]


def _score_agreement(first_labels: np.ndarray, second_labels: np.ndarray) -> tuple[float, float]:
    """Return the fraction of equal labels, and Cohen's kappa."""
    from sklearn.metrics import cohen_kappa_score  # A slow import, which add_labels does not need.

    is_single_class = len({*first_labels, *second_labels}) == 1
    kappa = np.nan if is_single_class else cohen_kappa_score(first_labels, second_labels)
    return float(np.mean(first_labels == second_labels)), kappa
