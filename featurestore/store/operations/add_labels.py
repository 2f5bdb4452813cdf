"""Recording label files in a store's ledger, without extraction."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from featurestore.posts.ledger import WITHDRAWN_ORIGIN, create_records, find_ties
from featurestore.posts.schema import (
    CORE_COLUMNS,
    HASH_COLUMNS,
    KEY_COLUMNS,
    NO_IMAGE,
    get_label_columns,
    get_strings,
)
from featurestore.store.feature_store import FeatureStore, StoreLike
from featurestore.store.operations.annotators import find_former_names, resolve_annotators
from featurestore.store.removals import is_removed, log_excluded_ids
from featurestore.store.write.update import StoreUpdate, open_update
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import LabelError, format_list
from featurestore.utils.log import logger

_MAX_LISTED_TIES = 20
_NON_TARGET_COLUMNS = {*CORE_COLUMNS, *HASH_COLUMNS, "labeller", "created_at", "image_url"}


@validate_types
def record_labels(
    store: StoreLike,
    tables: Mapping[str, pd.DataFrame],
    *,
    targets: Sequence[str] = (),
    withdraw: bool = False,
) -> FeatureStore:
    """Record label tables in a store's ledger, and update its label columns.

    Args:
        store: The store, or its path.
        tables: Tables from `read_labels`, by the name that error messages use for them.
        targets: The columns to record. By default these are a table's label columns or, if it has
            none, the columns that the store has too.
        withdraw: Withdraw these labels instead of adding them.

    Returns:
        The updated store.

    Raises:
        LabelError: A table lacks a target, or its ids, texts or images do not match the store's.
        StoreError: The store does not exist, or another job is writing it.
    """
    with open_update(store) as update:
        stored_columns = update.transaction.require_old_store().columns
        tables = resolve_annotators(tables, update.path)
        targets_by_table = {
            name: _select_targets(table, name, stored_columns, targets)
            for name, table in tables.items()
        }
        all_targets = list(
            dict.fromkeys(target for names in targets_by_table.values() for target in names)
        )
        tweet_ids = [tweet_id for table in tables.values() for tweet_id in table["tweet_id"]]
        update.select_tweets(tweet_ids, all_targets)
        for name, table in tables.items():
            _record_table(update, table, name, targets_by_table[name], withdraw)
        new_store = update.commit()
    _log_label_changes(update, all_targets)
    return new_store


def _record_table(
    update: StoreUpdate, table: pd.DataFrame, table_name: str, targets: list[str], withdraw: bool
) -> None:
    is_excluded = is_removed(update.removals, table["tweet_id"].tolist())
    log_excluded_ids(table["tweet_id"][is_excluded].unique().tolist())
    table = table[~is_excluded].reset_index(drop=True)
    if table.empty:
        return
    labels = _align_with_posts(table, update.posts, table_name, targets)
    records = create_records(labels, targets, added=True)
    update.add_records(_to_withdrawals(records) if withdraw else records)
    # The file's votes under its former annotator name must not count a second time.
    former_names = labels["labeller"].map(find_former_names(table, update.path))
    if former_names.notna().any():
        former_labels = labels.assign(labeller=former_names)[former_names.notna()]
        update.add_records(_to_withdrawals(create_records(former_labels, targets, added=True)))


def _log_label_changes(update: StoreUpdate, targets: list[str]) -> None:
    ties = find_ties(update.ledger, update.posts)
    for target in targets:
        old_labels = get_strings(update.old_posts, target)
        new_labels = get_strings(update.posts, target)
        tied_rows = ties[ties["target"] == target].drop_duplicates(KEY_COLUMNS)
        mask_by_change = {
            "added": (old_labels == "") & (new_labels != ""),
            "changed": (old_labels != "") & (new_labels != "") & (new_labels != old_labels),
            "removed": (old_labels != "") & (new_labels == ""),
        }
        counts = ", ".join(f"{mask.sum():,} {change}" for change, mask in mask_by_change.items())
        logger.info(f"{target}: {counts}, {len(tied_rows):,} blank because of a tie")
        if len(tied_rows):
            tied_ids = format_list(tied_rows["tweet_id"].unique(), _MAX_LISTED_TIES)
            logger.warning(
                f"{target} is tied for {tied_ids}. To list the votes, read store.ties or run: "
                "mmsa info STORE --ties"
            )


def _to_withdrawals(records: pd.DataFrame) -> pd.DataFrame:
    return records.assign(value="", time="", origin=WITHDRAWN_ORIGIN)


def _select_targets(
    table: pd.DataFrame,
    table_name: str,
    stored_columns: list[str],
    requested_targets: Sequence[str],
) -> list[str]:
    candidates = [name for name in table.columns if name not in _NON_TARGET_COLUMNS]
    if unknown_targets := set(requested_targets) - set(candidates):
        raise LabelError(
            f"{table_name} has no column {min(unknown_targets)!r}. It has "
            f"{format_list(candidates, 20)}."
        )
    label_columns = get_label_columns([*stored_columns, *table.columns])
    targets = (
        list(requested_targets)
        or [name for name in candidates if name in label_columns]
        or [name for name in candidates if name in stored_columns]
    )
    if not targets:
        raise LabelError(
            f"{table_name} has no text_label, image_label or label column. Name another column "
            "with `label`."
        )
    return targets


def _align_with_posts(
    table: pd.DataFrame, posts: pd.DataFrame, table_name: str, targets: list[str]
) -> pd.DataFrame:
    """Return `table` with one row per matching row of `posts`, and the labeled content's hashes.

    The annotation widget's files record the content that was shown. They keep their own hashes, and
    are accepted even if some posts have changed or were removed since.
    """
    is_from_widget = "picture_hash" in table
    matches = _match_rows(table, posts)
    match_counts = np.array([len(rows) for rows in matches])
    if not is_from_widget or not match_counts.any():
        _validate_matches(table, posts, matches, table_name, targets)
    if not match_counts.all():
        unknown_ids = format_list(table["tweet_id"][match_counts == 0])
        logger.warning(f"{table_name}: skipped {unknown_ids}, which are not in the store.")
    labels = table.iloc[np.repeat(np.arange(len(table)), match_counts)].reset_index(drop=True)
    post_rows = [row for rows in matches for row in rows]
    for name in ("text_hash", "image_hash"):
        keeps_hash = is_from_widget & (labels[name] != "")
        labels[name] = np.where(keeps_hash, labels[name], posts[name].to_numpy()[post_rows])
    return labels.assign(image_index=posts["image_index"].to_numpy()[post_rows])


def _match_rows(table: pd.DataFrame, posts: pd.DataFrame) -> list[list[int]]:
    """Return the rows of `posts` for each row of `table`: all of a tweet's if it names no image."""
    rows_by_id = posts.groupby("tweet_id").indices
    image_indices = posts["image_index"].to_numpy()
    image_hashes = posts["image_hash"].to_numpy()
    matches = []
    for tweet_id, image_index, image_hash in table[[*KEY_COLUMNS, "image_hash"]].to_numpy():
        rows = list(rows_by_id.get(tweet_id, []))
        index_matches = [row for row in rows if image_index in (NO_IMAGE, image_indices[row])]
        hash_matches = [row for row in rows if image_hash and image_hashes[row] == image_hash]
        exact_matches = [row for row in index_matches if row in hash_matches]
        matches.append(exact_matches or hash_matches or index_matches)
    return matches


def _validate_matches(
    table: pd.DataFrame,
    posts: pd.DataFrame,
    matches: list[list[int]],
    table_name: str,
    targets: list[str],
) -> None:
    match_counts = np.array([len(rows) for rows in matches])
    stored_text_hashes = posts["text_hash"].to_numpy()
    has_other_text = np.array(
        [
            bool(rows and text_hash) and text_hash != stored_text_hashes[rows[0]]
            for rows, text_hash in zip(matches, table["text_hash"], strict=True)
        ]
    )
    has_image_label = np.any(
        [(table[target] != "") & target.startswith("image_") for target in targets], axis=0
    )
    for is_invalid, problem in (
        (match_counts == 0, "are not in the store. Extract them first"),
        (has_other_text, "have another text in the store. Check that it is the same data set"),
        ((match_counts > 1) & has_image_label, "have several images. Add an image_index column"),
    ):
        if is_invalid.any():
            raise LabelError(
                f"{table_name}: {format_list(table['tweet_id'][is_invalid])} {problem}."
            )
