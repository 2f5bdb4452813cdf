"""Synchronizing a store with a directory that has one label file per annotator."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore import FeatureStore, read_posts, record_labels, resolve_annotators
from featurestore.posts.images import ImageError, read_image_bytes
from featurestore.posts.ledger import (
    SOURCE_METHOD,
    create_empty_ledger,
    create_records,
    find_ties,
    get_latest_votes,
    merge_ledgers,
    resolve_labels,
)
from featurestore.posts.schema import (
    KEY_COLUMNS,
    NO_IMAGE,
    PERSON,
    fill_missing,
    get_label_columns,
    get_origin_column,
    get_row_keys,
    mask_missing,
)
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.hashing import hash_bytes, hash_file
from featurestore.utils.log import logger
from mmsa_utils.annotation.label_files import read_validated_labels

_CONTENT_HASHES = ["text_hash", "image_hash"]


def list_label_files(directory: Path) -> list[Path]:
    """Return the CSV files in `directory`, without subdirectories and hidden temporary files."""
    return sorted(path for path in directory.glob("*.csv") if not path.name.startswith("."))


def sync_label_directory(directory: Path, store_path: Path, state_path: Path) -> None:
    """Record the directory's labels in the store, and withdraw those that were deleted from it.

    Args:
        directory: The directory of label files.
        store_path: An existing store. It is not locked if neither it nor a file has changed.
        state_path: A JSON file of the annotators that came from `directory`. Labels that reached
            the store in another way are never withdrawn.

    Raises:
        InputError: A label file is invalid, or the store cannot be read or written.
    """
    paths = list_label_files(directory)
    state = json.loads(state_path.read_bytes()) if state_path.exists() else {"annotators": []}
    if not paths and not state["annotators"]:
        return
    file_hashes = [(path.name, hash_file(path)) for path in paths]
    if state.get("fingerprint") == _compute_fingerprint(file_hashes, store_path):
        return
    store = FeatureStore(store_path)
    tables = _read_tables(paths, store_path)
    annotators = {name for table in tables.values() for name in table["labeller"]}
    tracked_annotators = annotators.union(state["annotators"])
    # Saved first, so that a kill cannot leave labels in the store that nothing tracks.
    _write_state(state_path, tracked_annotators, fingerprint="")
    if withdrawals := _build_withdrawals(store, tracked_annotators, tables):
        label_count = sum(map(len, withdrawals.values()))
        logger.info(f"Withdrawing {label_count:,} labels that are no longer in {directory}.")
        store = record_labels(store, withdrawals, withdraw=True)
    if stored_tables := _select_stored_rows(tables, store):
        record_labels(store, stored_tables)
    _write_state(state_path, annotators, _compute_fingerprint(file_hashes, store_path))


def apply_label_directory(posts: pd.DataFrame, directory: Path, store_path: Path) -> pd.DataFrame:
    """Return `posts` with the labels that they would have in a store, without writing one.

    Args:
        posts: A table from `read_posts`, whose labels count as the source's.
        directory: The directory of label files.
        store_path: A store whose added labels count too. It need not exist.
    """
    ledger, rows = _build_ledger(posts, directory, store_path)
    result = fill_missing(posts)
    is_labeled = result["tweet_id"].isin(rows["tweet_id"]).to_numpy()
    for name, column in resolve_labels(ledger, rows, sorted(set(ledger["target"]))).items():
        result[name] = result.get(name, "")
        result.loc[is_labeled, str(name)] = column.to_numpy()
    return mask_missing(result)


def find_directory_ties(posts: pd.DataFrame, directory: Path, store_path: Path) -> pd.DataFrame:
    """Return a row per vote on each label that `apply_label_directory` leaves blank as a tie."""
    ledger, rows = _build_ledger(posts, directory, store_path)
    ties = find_ties(ledger, rows).merge(rows[[*KEY_COLUMNS, "text"]], on=KEY_COLUMNS)
    return ties.drop(columns="origin").rename(columns={"who": "annotator"})


def read_source_posts(store: FeatureStore) -> pd.DataFrame:
    """Return a store's posts with only their source's labels.

    Extracting the result cannot turn an added label into a source label, which could no longer
    be withdrawn.
    """
    ledger = store.ledger
    if (ledger["how"] == SOURCE_METHOD).all():
        return read_posts(store.path)
    posts = store.raw_posts
    labels = resolve_labels(ledger[ledger["how"] == SOURCE_METHOD], posts, get_label_columns(posts))
    return read_posts(mask_missing(posts.assign(**labels.to_dict("series"))))


def _read_tables(paths: list[Path], store_path: Path) -> dict[str, pd.DataFrame]:
    tables = {str(path): read_validated_labels(path) for path in paths}
    return resolve_annotators(tables, store_path)


def _select_stored_rows(
    tables: dict[str, pd.DataFrame], store: FeatureStore
) -> dict[str, pd.DataFrame]:
    """Return the non-empty parts of `tables` whose posts are in `store`."""
    stored_tables = {}
    for name, table in tables.items():
        is_stored = table["tweet_id"].isin(store.index.ids)
        if not is_stored.all():
            logger.warning(
                f"{name}: {(~is_stored).sum():,} rows are skipped, because their posts are not in "
                "the store. They are recorded after those posts are extracted."
            )
        if is_stored.any():
            stored_tables[name] = table[is_stored].reset_index(drop=True)
    return stored_tables


def _build_ledger(
    posts: pd.DataFrame, directory: Path, store_path: Path
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return all records of the posts that have an added label, and those posts with hashes."""
    store = FeatureStore(store_path) if store_path.exists() else None
    tables = _read_tables(list_label_files(directory), store_path).values()
    ledger = create_empty_ledger() if store is None else store.ledger
    ledger = ledger[ledger["how"] != SOURCE_METHOD]
    labeled_ids = set(ledger["tweet_id"]).union(*(table["tweet_id"] for table in tables))
    rows = _add_content_hashes(fill_missing(posts[posts["tweet_id"].isin(labeled_ids)]), store)
    for table in tables:
        records = create_records(_match_rows(table, rows), get_label_columns(table), added=True)
        ledger = merge_ledgers(ledger, records)
    return merge_ledgers(ledger, create_records(rows, sorted(set(ledger["target"])))), rows


def _compute_fingerprint(file_hashes: list[tuple[str, str]], store_path: Path) -> str:
    store_stat = store_path.stat()
    return hash_bytes(repr((file_hashes, store_stat.st_size, store_stat.st_mtime_ns)).encode())


def _write_state(path: Path, annotators: set[str], fingerprint: str) -> None:
    with atomic_write(path) as temp_path:
        state = {"annotators": sorted(annotators), "fingerprint": fingerprint}
        temp_path.write_text(json.dumps(state))


def _build_withdrawals(
    store: FeatureStore, annotators: set[str], tables: dict[str, pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    """Return a label table per target: the votes of `annotators` on posts that no table lists."""
    listed_pairs = {
        pair
        for table in tables.values()
        for pair in zip(table["labeller"], table["tweet_id"], strict=True)
    }
    votes = get_latest_votes(store.ledger, store.raw_posts)
    # The ledger names a machine's vote in an annotator's file "ANNOTATOR (ORIGIN)".
    vote_annotators = [
        name.removesuffix(f" ({origin})") for name, origin in votes[["who", "origin"]].to_numpy()
    ]
    is_stale = [
        annotator in annotators and (annotator, tweet_id) not in listed_pairs
        for annotator, tweet_id in zip(vote_annotators, votes["tweet_id"], strict=True)
    ]
    votes = votes[np.array(is_stale, bool) & (votes["value"] != "")]
    withdrawals = {}
    for target, group in votes.groupby("target"):
        table = store.posts_at(group["row"].to_numpy(int), [*KEY_COLUMNS, *_CONTENT_HASHES])
        table["labeller"] = group["who"].to_numpy()
        table[target] = group["value"].to_numpy()
        table[get_origin_column(str(target))] = PERSON
        withdrawals[str(target)] = table
    return withdrawals


def _add_content_hashes(posts: pd.DataFrame, store: FeatureStore | None) -> pd.DataFrame:
    """Add `text_hash` and `image_hash`. An unreadable image gets the hash from `store`."""
    stored_hashes = {}
    if store is not None:
        stored_posts = store.raw_posts
        stored_hashes = dict(
            zip(get_row_keys(stored_posts), stored_posts["image_hash"], strict=True)
        )
    image_hashes = []
    for key, path in zip(get_row_keys(posts), posts["image_path"], strict=True):
        try:
            image_hashes.append(path and hash_bytes(read_image_bytes(path)))
        except ImageError:
            image_hashes.append(stored_hashes.get(key, ""))
    text_hashes = [text and hash_bytes(text.encode()) for text in posts["text"]]
    return posts.assign(text_hash=text_hashes, image_hash=image_hashes)


def _match_rows(table: pd.DataFrame, posts: pd.DataFrame) -> pd.DataFrame:
    """Expand a row without an image index to all of its post's rows, and fill missing hashes."""
    rows = table.merge(
        posts[[*KEY_COLUMNS, *_CONTENT_HASHES]], on="tweet_id", suffixes=("_file", "")
    )
    file_index = rows["image_index_file"]
    rows = rows[(file_index == NO_IMAGE) | (file_index == rows["image_index"])].copy()
    for name in _CONTENT_HASHES:
        rows[name] = rows[f"{name}_file"].where(rows[f"{name}_file"] != "", rows[name])
    return rows
