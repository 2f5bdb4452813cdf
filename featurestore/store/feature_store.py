"""Read access to a store."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
import pandas as pd

from featurestore.posts.display import render_table_html
from featurestore.posts.ledger import RECORD_FIELDS, create_records, find_ties, format_timestamp
from featurestore.posts.schema import HASH_COLUMNS, KEY_COLUMNS, get_label_columns, mask_missing
from featurestore.store import journal
from featurestore.store.format import (
    GroupInfo,
    Status,
    get_column_path,
    get_group_path,
    get_ledger_path,
    get_output_datasets,
    get_removals_path,
    read_group_info,
)
from featurestore.store.index import Ids, KeyIndex, RowIndex
from featurestore.store.io.row_gather import decode_strings, gather_rows
from featurestore.store.io.snapshot import Snapshot
from featurestore.store.removals import REMOVAL_FIELDS, create_empty_removals, select_removed
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, StoreError, format_list
from featurestore.utils.log import logger
from featurestore.utils.paths import to_path

_RowIndices = np.ndarray | Sequence[int]


class FeatureStore:
    """A read-only view of the version of a store that existed when it was opened.

    It needs no closing. Every read is verified, and raises CorruptFileError if a checksum fails.

    Args:
        path: The store's HDF5 file.

    Attributes:
        path: The absolute path of the file.
        columns: The column names of `posts`.
        backbones: The metadata of each backbone's group, by name.
        absent: For each requested backbone whose weights were unavailable, the reason.

    Raises:
        StoreError: There is no file at `path`.
        CorruptFileError: The file is corrupt, or is not a store.
        FormatVersionError: A later release wrote the file.
    """

    @validate_types
    def __init__(self, path: str | Path) -> None:
        self.path = to_path(path).resolve()
        self.reopen()
        journal.confirm_entries(self.path, self.lineage)

    def reopen(self) -> None:
        """Switch to the current version of the file."""
        for cached_name in ("raw_posts", "index", "removals", "_format_1_ledger"):
            vars(self).pop(cached_name, None)
        self.snapshot = Snapshot(self.path)
        self._has_warned_outdated = False
        with self.snapshot.open_for_reading() as file:
            self.absent: dict[str, str] = json.loads(file.attrs["absent"])
            self.columns: list[str] = json.loads(file["posts"].attrs["columns"])
            # This revision and its ancestors, newest first.
            self.lineage = [self.snapshot.revision[:12], *file.attrs.get("ancestors", "").split()]
            self.has_ledger = "ledger" in file
            self._removal_count = len(file["removals/post"]) if "removals" in file else 0
            self._row_count = len(file["posts/tweet_id"])
            infos = map(read_group_info, file["backbones"].values())
            self.backbones: dict[str, GroupInfo] = {info.name: info for info in infos}

    def __len__(self) -> int:
        return self._row_count

    def __repr__(self) -> str:
        names = format_list(self.backbones, 20)
        return f"FeatureStore({str(self.path)!r}: {len(self):,} rows; {names})"

    def _repr_html_(self) -> str:
        rows = [
            (info.name, info.modality, info.dim, info.rows, info.failed)
            for info in self.backbones.values()
        ]
        table = pd.DataFrame(rows, columns=["backbone", "modality", "values", "rows", "failed"])
        labels = format_list(get_label_columns(self.columns), 20) or "none"
        caption = f"{self.path.name} holds {len(self):,} rows. Its label columns: {labels}."
        return render_table_html(caption, table)

    @property
    def posts(self) -> pd.DataFrame:
        """One row per tweet and image, in the order of the embeddings. Missing values are NaN."""
        self.notice_newer()
        return mask_missing(self.raw_posts)

    @cached_property
    def raw_posts(self) -> pd.DataFrame:
        """The posts as stored. Missing values are ""."""
        return self.posts_at(np.arange(len(self)))

    @property
    def ledger(self) -> pd.DataFrame:
        """Every label record, with its annotator, its method and the hash of its content."""
        return self.records_at(self.find_records())

    @property
    def ties(self) -> pd.DataFrame:
        """One row per vote on each label that is blank because of a tie."""
        posts = self.posts_at(np.arange(len(self)), [*KEY_COLUMNS, *HASH_COLUMNS])
        return find_ties(self.ledger, posts)

    @cached_property
    def removals(self) -> pd.DataFrame:
        """The log of removed and restored posts, keyed by the hashes of their ids."""
        if not self._removal_count:
            return create_empty_removals()
        paths = {name: get_removals_path(name) for name in REMOVAL_FIELDS}
        return self._read_table(paths, np.arange(self._removal_count))

    @cached_property
    def index(self) -> RowIndex:
        """The mapping from ids to row indices."""
        return RowIndex(self.column("tweet_id"), self.column("image_index"), self.path)

    @validate_types
    def load(
        self, name: str, ids: Ids | None = None, *, missing: Literal["raise", "nan"] = "raise"
    ) -> np.ndarray:
        """Load one backbone's embeddings by id.

        Args:
            name: The backbone.
            ids: Tweet ids, `(tweet_id, image_index)` pairs or a table of posts. None is all rows.
            missing: For a row without an embedding, "raise" an error or return "nan".

        Returns:
            A float32 array of shape `[rows, dim]`, in the order of `ids`.

        Raises:
            StoreError: The store lacks the backbone, an id or, with "raise", an embedding.
            ArgumentError: A tweet id matches several rows, or `missing` is invalid.
        """
        self.notice_newer()
        rows = np.arange(len(self)) if ids is None else self.index.find_rows(ids)
        return self.load_rows(name, rows, missing=missing)

    @validate_types
    def load_rows(
        self, name: str, rows: _RowIndices, *, missing: Literal["raise", "nan"] = "raise"
    ) -> np.ndarray:
        """Load one backbone's embeddings by row index.

        Args:
            name: The backbone.
            rows: Indices into `posts`.
            missing: For a row without an embedding, "raise" an error or return "nan".

        Returns:
            A float32 array of shape `[rows, dim]`, in the order of `rows`.

        Raises:
            StoreError: The store lacks the backbone or, with "raise", an embedding.
            ArgumentError: `missing` is invalid.
        """
        if missing not in ("raise", "nan"):
            raise ArgumentError(f"`missing` must be 'raise' or 'nan', got {missing!r}.")
        indices = np.asarray(rows)
        if missing == "raise" and self.group_info(name).rows < len(self):
            missing_rows = indices[~self.present(name)[indices]]
            if len(missing_rows):
                raise StoreError(
                    f"{self.path} has no {name} embedding for "
                    f'{format_list(self.index.ids[missing_rows])}. Pass `missing="nan"`, or select '
                    f"rows with store.present({name!r})."
                )
        with self._open_group(name) as group:
            return gather_rows(group["vectors"], indices)

    @validate_types
    def posts_at(self, rows: _RowIndices, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Read some rows of `raw_posts`, without reading the others.

        Args:
            rows: Indices into `posts`.
            columns: The columns to read. None is all columns.

        Returns:
            The posts in the order of `rows`, with "" for missing values.
        """
        names = self.columns if columns is None else columns
        return self._read_table({name: get_column_path(name) for name in names}, np.asarray(rows))

    @validate_types
    def column(self, name: str, rows: _RowIndices | None = None) -> np.ndarray:
        """Read one column of the posts without decoding it.

        Args:
            name: The column.
            rows: Indices into `posts`. None is all rows.

        Returns:
            The values, with strings as UTF-8 bytes.
        """
        with self.snapshot.open_for_reading() as file:
            dataset = file[get_column_path(name)]
            return dataset[()] if rows is None else gather_rows(dataset, np.asarray(rows))

    @validate_types
    def find_records(self, tweet_ids: np.ndarray | None = None) -> np.ndarray:
        """Find the ledger records of some tweets.

        Args:
            tweet_ids: Ids as bytes, as `column("tweet_id")` returns them. None is all tweets.

        Returns:
            Ascending indices into `ledger`.
        """
        if self.has_ledger:
            with self.snapshot.open_for_reading() as file:
                record_ids = file[get_ledger_path("tweet_id")][()]
        else:
            record_ids = np.array(list(map(str.encode, self._format_1_ledger["tweet_id"])), "S")
        if tweet_ids is None:
            return np.arange(len(record_ids))
        return np.flatnonzero(KeyIndex(tweet_ids).find(record_ids) >= 0)

    @validate_types
    def records_at(self, rows: _RowIndices) -> pd.DataFrame:
        """Read some records of `ledger`, without reading the others.

        Args:
            rows: Indices into `ledger`, such as the result of `find_records`.

        Returns:
            The records in the order of `rows`.
        """
        if not self.has_ledger:
            return self._format_1_ledger.iloc[rows].reset_index(drop=True)
        paths = {name: get_ledger_path(name) for name in RECORD_FIELDS}
        return self._read_table(paths, np.asarray(rows))

    def status(self, name: str) -> np.ndarray:
        """Read the status of each row.

        Args:
            name: The backbone.

        Returns:
            A uint8 array of `Status` values.

        Raises:
            StoreError: The store lacks the backbone.
        """
        with self._open_group(name) as group:
            return group["status"][()]

    def present(self, name: str) -> np.ndarray:
        """Find the rows that have an embedding.

        Args:
            name: The backbone.

        Returns:
            A boolean mask of `posts`.

        Raises:
            StoreError: The store lacks the backbone.
        """
        return self.status(name) == Status.PRESENT.value

    def extras(self, name: str) -> dict[str, np.ndarray]:
        """Read a backbone's outputs other than its embeddings.

        Args:
            name: The backbone.

        Returns:
            Arrays with one value per row, under names such as "truncated" and "face_count".

        Raises:
            StoreError: The store lacks the backbone.
        """
        with self._open_group(name) as group:
            datasets = get_output_datasets(group)
            return {key: dataset[()] for key, dataset in datasets.items() if key != "vectors"}

    def details(self, name: str) -> pd.DataFrame:
        """Tabulate the extraction outcome of each row.

        Args:
            name: The backbone.

        Returns:
            The columns `tweet_id`, `image_index`, `status` and `error`, and those of `extras`.

        Raises:
            StoreError: The store lacks the backbone.
        """
        status_names = np.array([status.name.lower() for status in Status])[self.status(name)]
        with self._open_group(name) as group:
            errors = decode_strings(group["error"][()])
        keys = self.posts_at(np.arange(len(self)), KEY_COLUMNS)
        return keys.assign(status=status_names, error=errors, **self.extras(name))

    @validate_types
    def group_info(self, name: str) -> GroupInfo:
        """Return the metadata of a backbone's group.

        Args:
            name: The backbone.

        Returns:
            Its identity, weights, runtimes, dimension and row counts.

        Raises:
            StoreError: The store lacks the backbone.
        """
        if name not in self.backbones:
            self.notice_newer()
        if name in self.absent:
            raise StoreError(f"{self.path} has no backbone {name!r}: {self.absent[name]}")
        if name not in self.backbones:
            raise StoreError(
                f"{self.path} has no backbone {name!r}. It has "
                f"{format_list(self.backbones, 20) or 'none'}. Run extract to add a backbone."
            )
        return self.backbones[name]

    def info(self) -> dict[str, Any]:
        """Summarize the store, as `mmsa info --json` does.

        Returns:
            The counts "rows", "tweets" and "removed", and the mappings "backbones" and "absent".
        """
        backbones = {
            name: {
                "dim": info.dim,
                "rows": info.rows,
                "failed": info.failed,
                **vars(info.identity),
                "weights": info.weights,
                "runtimes": info.runtimes,
            }
            for name, info in self.backbones.items()
        }
        return {
            "rows": len(self),
            "tweets": self.index.tweet_count,
            "removed": len(select_removed(self.removals)),
            "backbones": backbones,
            "absent": self.absent,
        }

    def notice_newer(self) -> None:
        """Log a warning, at most once, if the file has a newer version than this view."""
        if not self._has_warned_outdated and self.snapshot.is_outdated():
            self._has_warned_outdated = True
            logger.warning(f"{self.path} has a newer version. Call store.reopen() to read it.")

    @cached_property
    def _format_1_ledger(self) -> pd.DataFrame:
        """Format 1 has only label columns, so every label becomes a record of the source."""
        records = create_records(self.raw_posts, get_label_columns(self.raw_posts))
        return records.assign(time=format_timestamp(pd.Timestamp(0))).astype({"time": object})

    def _read_table(self, dataset_paths: dict[str, str], rows: np.ndarray) -> pd.DataFrame:
        columns = {}
        with self.snapshot.open_for_reading() as file:
            for name, dataset_path in dataset_paths.items():
                values = gather_rows(file[dataset_path], rows)
                if name == "image_index":
                    columns[name] = pd.Series(values, dtype="int64")
                else:
                    columns[name] = pd.Series(decode_strings(values), dtype=object)
        return pd.DataFrame(columns, copy=False)

    @contextmanager
    def _open_group(self, name: str) -> Iterator[h5py.Group]:
        self.group_info(name)  # Raises for an unknown backbone.
        with self.snapshot.open_for_reading() as file:
            yield file[get_group_path(name)]


StoreLike = FeatureStore | str | Path


@validate_types
def open_store(store: StoreLike) -> FeatureStore:
    """Return `store` if it is a FeatureStore, and otherwise open the file at that path."""
    if not isinstance(store, FeatureStore):
        return FeatureStore(store)
    store.notice_newer()
    return store


def open_current_version(store: StoreLike) -> FeatureStore:
    """Open `store` anew. An older version may contain posts that were removed since."""
    return FeatureStore(get_store_path(store))


def get_store_path(store: StoreLike) -> Path:
    """Return the absolute path of `store`."""
    return store.path if isinstance(store, FeatureStore) else to_path(store).resolve()
