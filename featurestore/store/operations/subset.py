"""Copying part of a store: subsets, and exports without texts, paths or annotator names."""

import re
import secrets
from collections.abc import Collection, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from featurestore.posts.duplicates import serialize_text_signatures
from featurestore.posts.ledger import (
    EXPORTED_ANNOTATOR_PREFIX,
    LABEL_ADDED_COLUMN,
    SOURCE_METHOD,
    resolve_labels,
)
from featurestore.posts.schema import (
    CRISISMMD_TARGETS,
    FINGERPRINT_COLUMN,
    HASH_COLUMNS,
    KEY_COLUMNS,
    LABEL_COLUMNS,
    PERSON,
    get_label_columns,
    get_origin_column,
)
from featurestore.store.feature_store import FeatureStore, StoreLike, open_current_version
from featurestore.store.index import Ids
from featurestore.store.write.columns import Column, encode_strings, encode_table
from featurestore.store.write.post_merge import EXPORT_SOURCE_PREFIX
from featurestore.store.write.transaction import open_transaction
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, format_list
from featurestore.utils.log import logger

_PUBLIC_TARGETS = {*LABEL_COLUMNS, *CRISISMMD_TARGETS}
_HUB_MODEL_ID = re.compile(r"\w[^/\\]*(/[^/\\]+)?")


@validate_types
def subset_store(
    store: StoreLike,
    out: str | Path,
    *,
    ids: Ids | None = None,
    backbones: str | Sequence[str] | None = None,
) -> FeatureStore:
    """Copy some posts or some backbones to a new store.

    Args:
        store: The store to copy from, or its path.
        out: The new store's file.
        ids: The posts to copy. A tweet id selects all rows of its tweet. None is all posts.
        backbones: The backbones to copy, as a list or comma-separated. None is all backbones.

    Returns:
        The new store.

    Raises:
        OutputConflictError: `out` exists.
        StoreError: `store` lacks one of `ids` or `backbones`.
        ArgumentError: `ids` is empty.
    """
    store = open_current_version(store)
    rows = _select_rows(store, ids)
    with open_transaction(out, must_be_new=True) as transaction:
        contents = transaction.copy_contents(store, rows, _select_backbones(store, backbones))
        return transaction.publish(contents)


@validate_types
def export_store(
    store: StoreLike,
    out: str | Path,
    *,
    ids: Ids | None = None,
    backbones: str | Sequence[str] | None = None,
    keep: str | Sequence[str] = (),
) -> FeatureStore:
    """Write a store for sharing, with only ids, embeddings, labels and hashes.

    Texts and image paths are blank, sources get random names, and annotators get numbers.

    Args:
        store: The store to export, or its path.
        out: The new store's file.
        ids: The posts to export. A tweet id selects all rows of its tweet. None is all posts.
        backbones: The backbones to export, as a list or comma-separated. None is all backbones.
        keep: Further columns to include, as a list or comma-separated.

    Returns:
        The new store.

    Raises:
        OutputConflictError: `out` exists.
        StoreError: `store` lacks one of `ids` or `backbones`.
        ArgumentError: `ids` is empty, or `store` lacks a column in `keep`.
    """
    store = open_current_version(store)
    kept_columns = _parse_names(keep)
    if unknown_columns := [name for name in kept_columns if name not in store.columns]:
        raise ArgumentError(
            f"{store.path} has no column {format_list(unknown_columns)}. Choose `keep` from "
            f"{format_list(store.columns, 30)}."
        )
    rows = _select_rows(store, ids)
    with open_transaction(out, must_be_new=True) as transaction:
        contents = transaction.copy_contents(store, rows, _select_backbones(store, backbones))
        contents.posts = _redact_columns(contents.posts, store, rows, kept_columns)
        ledger, label_columns = _select_exported_labels(store, rows, kept_columns)
        contents.ledger = encode_table(ledger)
        for name in label_columns.columns.intersection(store.columns):
            contents.posts[name] = Column.from_rows(encode_strings(label_columns[name].tolist()))
        for builder in contents.groups:
            builder.info.name = _strip_model_directory(builder.info.name, store)
            # Error messages may contain file paths.
            builder.errors = dict.fromkeys(builder.errors, "failed before the export")
        contents.absent = {}
        # The hash of a text or a path would confirm a guess.
        contents.removals = contents.removals.assign(alias="", source="export")
        return transaction.publish(contents)


def _select_rows(store: FeatureStore, ids: Ids | None) -> np.ndarray:
    """Return the rows of `ids`, or all rows for None. Raise ArgumentError if there are none."""
    rows = np.arange(len(store)) if ids is None else store.index.select_rows(ids)
    if not len(rows):
        raise ArgumentError(f"No post of {store.path} is selected. Pass at least one id in `ids`.")
    return rows


def _select_backbones(store: FeatureStore, backbones: str | Sequence[str] | None) -> list[str]:
    """Return the names in `backbones`, or all of the store's for None."""
    return list(store.backbones) if backbones is None else _parse_names(backbones)


def _parse_names(names: str | Sequence[str]) -> list[str]:
    """Return the distinct, non-empty names in a sequence or a comma-separated string."""
    items = names.split(",") if isinstance(names, str) else names
    return list(dict.fromkeys(filter(None, map(str.strip, items))))


def _redact_columns(
    columns: dict[str, Column], store: FeatureStore, rows: np.ndarray, keep: Collection[str]
) -> dict[str, Column]:
    """Return the public `columns`, placeholders for the required ones, and text fingerprints."""
    labels = get_label_columns(store.columns)
    public_names = {*KEY_COLUMNS, LABEL_ADDED_COLUMN, *HASH_COLUMNS, *keep}
    public_names |= {*labels, *map(get_origin_column, labels)}
    # A source is a path. Its pseudonym is random, since the hash of a path can be guessed.
    sources, source_indices = np.unique(store.column("source", rows), return_inverse=True)
    pseudonyms = encode_strings([f"{EXPORT_SOURCE_PREFIX}{secrets.token_hex(4)}" for _ in sources])
    blank_column = Column.from_rows(encode_strings([""]), np.zeros(len(rows), int))
    placeholders = {
        "text": blank_column,
        "image_path": blank_column,
        "source": Column.from_rows(pseudonyms, source_indices),
    }
    redacted_columns = {
        name: column if name in public_names else placeholders[name]
        for name, column in columns.items()
        if name in public_names or name in placeholders
    }
    # The fingerprints let folds keep a text's duplicates together.
    texts = store.posts_at(rows, sorted({"text", FINGERPRINT_COLUMN} & {*store.columns}))
    fingerprints = encode_strings(serialize_text_signatures(texts))
    return redacted_columns | {FINGERPRINT_COLUMN: Column.from_rows(fingerprints)}


def _strip_model_directory(name: str, store: FeatureStore) -> str:
    """Shorten "hf:DIRECTORY" to its last component, since a path may contain a user name."""
    prefix, _, model = name.partition(":")
    if prefix != "hf" or _HUB_MODEL_ID.fullmatch(model):
        return name
    basename = PureWindowsPath(model).name
    colliding_names = [
        other for other in store.backbones if PureWindowsPath(other[len("hf:") :]).name == basename
    ]
    if len(colliding_names) == 1:
        return f"hf:{basename}"
    return f"hf:{basename}-{colliding_names.index(name) + 1}"


def _select_exported_labels(
    store: FeatureStore, rows: np.ndarray, keep: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the ledger of an export, and the label columns that differ from the store's.

    One added label turns any column of the source into a target, with a record for each of its
    values. So a source's records are shared only for the standard targets and those in `keep`.

    Args:
        store: The store to export.
        rows: Indices of the exported rows.
        keep: Columns that the user shares in full.
    """
    ledger = store.records_at(store.find_records(store.column("tweet_id", rows)))
    is_private = (ledger["how"] == SOURCE_METHOD) & (ledger["origin"] == PERSON)
    is_private &= ~ledger["target"].isin([*_PUBLIC_TARGETS, *keep])
    targets = sorted(set(ledger["target"][is_private]))
    ledger = ledger[~is_private].reset_index(drop=True)
    columns = pd.DataFrame()
    if targets:
        logger.warning(
            f"The export omits the source's values of {', '.join(targets)}. To include them, pass "
            f"`keep={targets!r}`."
        )
        columns = resolve_labels(
            ledger, store.posts_at(rows, [*KEY_COLUMNS, *HASH_COLUMNS]), targets
        )
    return _anonymize_annotators(ledger), columns


def _anonymize_annotators(ledger: pd.DataFrame) -> pd.DataFrame:
    """Replace names with numbers. `export_id` makes them unique across exports."""
    export_id = secrets.token_hex(4)
    numbers = pd.factorize(ledger["who"].where(ledger["how"] != SOURCE_METHOD))[0] + 1
    names = [f"{EXPORTED_ANNOTATOR_PREFIX}{number} ({export_id})" for number in numbers]
    return ledger.assign(who=ledger["who"].where(numbers == 0, names))
