"""Merging a source into a store, so that a rerun gives the rows and labels of a fresh run.

A source is authoritative for the rows that record it as their `source`: there its blanks erase
values, and its images replace the tweet's images. In other rows it only adds.
"""

import numpy as np
import pandas as pd

from featurestore.posts.coverage import Coverage
from featurestore.posts.ledger import (
    SOURCE_METHOD,
    create_records,
    resolve_labels,
    withdraw_records,
)
from featurestore.posts.schema import (
    HASH_COLUMNS,
    KEY_COLUMNS,
    NO_IMAGE,
    get_label_columns,
    get_row_keys,
    get_strings,
)
from featurestore.store.feature_store import FeatureStore
from featurestore.store.removals import is_removed, is_removed_by_alias, log_excluded_ids
from featurestore.store.write.post_merge import clear_stale_annotations, merge_posts
from featurestore.store.write.update import StoreUpdate

_IMAGE_HASH_COLUMNS = ["image_hash", "image_phash"]


class SourceMerge:
    """Merges `incoming` into `update.posts`. Call `record_labels` once the images are hashed.

    Args:
        update: The store's pending update.
        incoming: The source's posts, with "" for missing values.
        coverage: What `incoming` covers of its source.
        partial_ids: Tweets that have further rows in the source, or None if any may have.

    Attributes:
        rows: The index in `update.posts` of each row of `incoming`.

    Raises:
        StoreError: The store has an id with other content from another source.
    """

    def __init__(
        self,
        update: StoreUpdate,
        incoming: pd.DataFrame,
        coverage: Coverage,
        partial_ids: set[str] | None,
    ) -> None:
        self._update = update
        self._coverage = coverage
        update.select_tweets(incoming["tweet_id"].tolist(), get_label_columns(incoming))
        stored = _apply_source_labels(update, incoming)
        posts, rows = merge_posts(stored, incoming)
        self._is_owned = posts["source"].to_numpy()[rows] == incoming["source"].to_numpy()
        if len(stored):
            self._erase_blanks(posts, incoming, rows)
            _move_image_hashes(posts, stored, rows)
        is_obsolete = self._find_obsolete_rows(posts, stored, incoming, rows, partial_ids)
        update.posts = posts
        update.drop_rows(is_obsolete)
        self.rows = rows - np.searchsorted(np.flatnonzero(is_obsolete), rows)
        self._incoming = incoming.drop(columns=["text", "image_path"])

    def record_labels(self) -> None:
        """Record the source's labels, and withdraw those that it no longer gives."""
        update = self._update
        rows = self.rows
        hashes = {
            name: update.posts[name].to_numpy()[rows] for name in (*KEY_COLUMNS, *HASH_COLUMNS)
        }
        targets = [target for target in update.targets if target in self._incoming]
        records = create_records(self._incoming.assign(**hashes), targets)
        if self._coverage.is_from_store:
            records = self._exclude_stored_labels(records)
        elif len(update.ledger):
            update.ledger = withdraw_records(update.ledger, self._select_records(targets), records)
        update.add_records(records)
        clear_stale_annotations(
            update.posts, update.old_posts, self._incoming, rows, update.targets
        )

    def _erase_blanks(self, posts: pd.DataFrame, incoming: pd.DataFrame, rows: np.ndarray) -> None:
        for name in map(str, incoming.columns):
            is_blank = (incoming[name] == "").to_numpy(bool)
            erased_rows = rows[is_blank & self._is_owned & self._coverage.is_known(incoming, name)]
            if name == "text":  # All rows of a tweet share its text.
                is_erased = posts["tweet_id"].isin(posts["tweet_id"].to_numpy()[erased_rows])
                posts.loc[is_erased, ["text", "text_hash"]] = ""
            elif name == "image_path":
                posts.loc[erased_rows, [name, *_IMAGE_HASH_COLUMNS]] = ""
                posts.loc[erased_rows, "image_index"] = NO_IMAGE
            elif len(erased_rows):
                posts.loc[erased_rows, name] = ""

    def _find_obsolete_rows(
        self,
        posts: pd.DataFrame,
        stored: pd.DataFrame,
        incoming: pd.DataFrame,
        rows: np.ndarray,
        partial_ids: set[str] | None,
    ) -> np.ndarray:
        """Return a mask of `posts`: the rows of images that the source has dropped or moved."""
        is_obsolete = np.zeros(len(posts), bool)
        unmatched_rows = np.setdiff1d(np.arange(len(stored)), rows)
        if not len(unmatched_rows):
            return is_obsolete
        is_partial = incoming["tweet_id"].isin(partial_ids or []) | (partial_ids is None)
        has_all_images = ~is_partial & self._coverage.is_known(incoming, "image_path")
        complete_tweets = set(_to_tuples(incoming[has_all_images], ["source", "tweet_id"]))
        columns = ["source", "tweet_id", "image_path"]
        images = set(_to_tuples(incoming[incoming["image_path"] != ""], columns))
        is_obsolete[unmatched_rows] = [
            image[:2] in complete_tweets or image in images
            for image in _to_tuples(stored.iloc[unmatched_rows], columns)
        ]
        return is_obsolete

    def _select_records(self, targets: list[str]) -> pd.DataFrame:
        """Return the ledger's records that this run of the source is authoritative for."""
        ledger = self._update.ledger
        posts = self._update.posts
        owned_rows = posts.iloc[self.rows[self._is_owned]]
        other_keys = set(get_row_keys(posts)) - set(get_row_keys(owned_rows))
        is_selected = (ledger["how"] == SOURCE_METHOD) & ledger["target"].isin(targets)
        is_selected &= ledger["tweet_id"].isin(owned_rows["tweet_id"])
        return ledger[
            is_selected & np.array([key not in other_keys for key in get_row_keys(ledger)])
        ]

    def _exclude_stored_labels(self, records: pd.DataFrame) -> pd.DataFrame:
        """Drop the labels that were read from this store, which are not the source's."""
        stored = create_records(self._update.old_posts, self._update.targets)
        is_stored = pd.concat([stored, records]).duplicated().to_numpy()[len(stored) :]
        return records[~is_stored]


def _apply_source_labels(update: StoreUpdate, incoming: pd.DataFrame) -> pd.DataFrame:
    """Return the stored rows without added labels, to compare them with another source's."""
    stored = update.old_posts
    ledger = update.ledger
    if len({*stored["source"], *incoming["source"]}) == 1 or stored.empty:
        return stored
    labels = resolve_labels(ledger[ledger["how"] == SOURCE_METHOD], stored, update.targets)
    return stored.assign(
        **{name: labels[name] for name in labels.columns.intersection(stored.columns)}
    )


def _move_image_hashes(posts: pd.DataFrame, stored: pd.DataFrame, rows: np.ndarray) -> None:
    """Give each row whose path changed the hashes that its tweet had for a file of that name.

    They stay, and so do the embeddings and labels, if the file cannot be read in this run.
    """
    old_paths = get_strings(stored.reindex(posts.index), "image_path")
    new_paths = posts["image_path"].to_numpy()
    changed_rows = rows[old_paths[rows] != new_paths[rows]]
    candidates = stored[stored["tweet_id"].isin(posts["tweet_id"].to_numpy()[changed_rows])]
    hashes_by_path = {}
    for tweet_id, path, *hashes in _to_tuples(
        candidates, ["tweet_id", "image_path", *_IMAGE_HASH_COLUMNS]
    ):
        hashes_by_path[tweet_id, _get_file_name(path)] = hashes_by_path[tweet_id, path] = hashes
    new_hashes = posts[_IMAGE_HASH_COLUMNS].to_numpy(object, copy=True)
    for row, tweet_id in zip(changed_rows, posts["tweet_id"].to_numpy()[changed_rows], strict=True):
        path = new_paths[row]
        # An export has hashes without paths, and its rows keep them.
        default = ["", ""] if old_paths[row] else new_hashes[row]
        hashes_by_name = hashes_by_path.get((tweet_id, _get_file_name(path)), default)
        new_hashes[row] = hashes_by_path.get((tweet_id, path), hashes_by_name)
    for name, column in zip(_IMAGE_HASH_COLUMNS, new_hashes.T, strict=True):
        posts[name] = pd.Series(column, dtype=object)


def _get_file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _to_tuples(table: pd.DataFrame, columns: list[str]) -> list[tuple[str, ...]]:
    return list(table[columns].itertuples(index=False, name=None))


def exclude_removed_posts(incoming: pd.DataFrame, store: FeatureStore | None) -> pd.DataFrame:
    """Return `incoming` without the posts that were removed from `store`, and warn about them."""
    if store is None or store.removals.empty:
        return incoming
    tweet_ids = incoming["tweet_id"]
    aliased_ids = set(tweet_ids[is_removed_by_alias(store.removals, incoming)])
    if aliased_ids:
        aliased_ids -= set(store.index.ids)
    is_excluded = is_removed(store.removals, tweet_ids.tolist())
    is_excluded |= tweet_ids.isin(aliased_ids).to_numpy()
    log_excluded_ids(tweet_ids[is_excluded].unique().tolist())
    return incoming[~is_excluded].reset_index(drop=True)
