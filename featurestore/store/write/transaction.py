"""Locking a store, and replacing it with a complete new version."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from featurestore.posts.ledger import create_empty_ledger
from featurestore.store.feature_store import FeatureStore, StoreLike, get_store_path
from featurestore.store.format import get_column_path, get_group_path, get_ledger_path
from featurestore.store.io.snapshot import Snapshot
from featurestore.store.journal import MAX_LINEAGE_LENGTH
from featurestore.store.write import safe_rename
from featurestore.store.write.checkpoints import delete_temp_files
from featurestore.store.write.columns import Column, encode_series
from featurestore.store.write.group_builder import GroupBuilder
from featurestore.store.write.lock import hold_writer_lock
from featurestore.store.write.recovery import recover_lost_updates
from featurestore.store.write.stream_writer import StoreContents, write_store
from featurestore.utils.atomic_write import wrap_os_errors
from featurestore.utils.errors import (
    DISK_FULL_ERRNOS,
    ArgumentError,
    FileError,
    OutputConflictError,
    StoreLockedError,
)

_OTHER_FORMAT_SUFFIXES = {
    *(".parquet", ".pq", ".feather", ".arrow", ".orc", ".avro", ".db", ".sqlite", ".duckdb"),
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml"),
    *(".xlsx", ".xls", ".ods", ".html", ".htm", ".md", ".tex", ".pdf", ".png", ".jpg", ".svg"),
    *(".npy", ".npz", ".pt", ".pth", ".safetensors", ".pkl", ".pickle", ".zarr", ".mat", ".rds"),
    *(".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst"),
}


class _DiskFullError(FileError):
    """An update ran out of space, next to the store or in the temporary directory."""

    def __str__(self) -> str:
        return (
            f"The disk is full, at {self.path} or {tempfile.gettempdir()} "
            f"({os.strerror(self.errno or 0)}). The store and its checkpoints are kept. "
            "Free space for a second copy of the store, and rerun."
        )


class Transaction:
    """Exclusive write access to one store. `open_transaction` creates it.

    Attributes:
        path: The store's file.
        old_store: The current version, or None if there is none.
        resources: The open files that the next version's columns read.
    """

    def __init__(self, path: Path, validate_lock: Callable[[], None]) -> None:
        self.path = path
        self.old_store = FeatureStore(path) if path.exists() else None
        self.resources = ExitStack()
        self._validate_lock = validate_lock
        self._file_by_snapshot: dict[Snapshot, h5py.File] = {}

    def require_old_store(self) -> FeatureStore:
        """Return the current version, or raise StoreError if there is none."""
        return FeatureStore(self.path) if self.old_store is None else self.old_store

    def open_source(self, store: FeatureStore) -> h5py.File:
        """Open `store` for copying. Reads are verified, so corruption never propagates."""
        if store.snapshot not in self._file_by_snapshot:
            file = self.resources.enter_context(store.snapshot.open())
            self._file_by_snapshot[store.snapshot] = file
        return self._file_by_snapshot[store.snapshot]

    def copy_contents(
        self, store: FeatureStore, rows: np.ndarray, backbones: list[str]
    ) -> StoreContents:
        """Return the `rows` of `store`, with their ledger records and the groups `backbones`."""
        file = self.open_source(store)
        builders = []
        for name in backbones:
            builder = GroupBuilder(store.group_info(name), len(rows))
            builder.copy_rows(np.arange(len(rows)), file[get_group_path(name)], rows)
            builders.append(builder)
        posts = {
            name: Column.from_rows(file[get_column_path(name)], rows) for name in store.columns
        }
        record_indices = store.find_records(store.column("tweet_id", rows))
        ledger = self.build_ledger_columns(store, record_indices, create_empty_ledger())
        return StoreContents(posts, ledger, builders, store.absent, store.removals)

    def build_ledger_columns(
        self, store: FeatureStore | None, kept_indices: np.ndarray, new_records: pd.DataFrame
    ) -> dict[str, Column]:
        """Return a ledger of the records of `store` at `kept_indices`, then `new_records`."""
        if store is not None and not store.has_ledger:  # Format 1 has no datasets to copy from.
            new_records = pd.concat([store.records_at(kept_indices), new_records])
            kept_indices = kept_indices[:0]
        kept_count = len(kept_indices)
        new_indices = np.arange(len(new_records))
        columns = {}
        for name in new_records.columns:
            column = Column(kept_count + len(new_records))
            if store is not None and kept_count:
                dataset = self.open_source(store)[get_ledger_path(name)]
                column.assign_rows(np.arange(kept_count), dataset, kept_indices)
            column.assign_rows(
                kept_count + new_indices, encode_series(new_records[name]), new_indices
            )
            columns[name] = column
        return columns

    def publish(self, contents: StoreContents) -> FeatureStore:
        """Write and verify `contents`, replace the store with it, and return the new version.

        Raises:
            StoreLockedError: Another writer acquired the lock or replaced the store.
            CorruptFileError: The new file failed verification.
            FileError: The write or the rename failed.
        """
        if self.old_store is not None:
            contents.ancestors = self.old_store.lineage[:MAX_LINEAGE_LENGTH]
        with (
            wrap_os_errors("write", self.path),
            safe_rename.create_temp_file(self.path) as (temp_path, temp_file),
        ):
            write_store(contents, temp_file)
            safe_rename.close_and_verify(temp_path, temp_file, self.path)
            self._validate_sole_writer()
            self.close()
            safe_rename.replace_store(temp_path, self.path)
        return FeatureStore(self.path)

    def close(self) -> None:
        """Close the source files and the old version."""
        self.resources.close()
        if self.old_store is not None:
            self.old_store.snapshot.close()

    def _validate_sole_writer(self) -> None:
        self._validate_lock()
        # On a mount with delayed synchronization, such as Drive, two writers can get the lock.
        if self.old_store is None:
            is_modified = self.path.exists()
        else:
            is_modified = self.old_store.snapshot.is_outdated()
        if is_modified:
            raise StoreLockedError(
                f"Another job modified {self.path} during this update. Rerun: the embeddings are "
                "checkpointed."
            )


@contextmanager
def open_transaction(store: StoreLike, *, must_be_new: bool = False) -> Iterator[Transaction]:
    """Lock `store`, recover from any earlier crash, and yield a transaction.

    Args:
        store: The store to write. A FeatureStore is reopened afterwards, to show the change.
        must_be_new: Reject an existing file, for an operation whose `out` is a new store.

    Raises:
        ArgumentError: The path is a directory, or has the suffix of another file format.
        OutputConflictError: `must_be_new` is set and the file exists.
        StoreLockedError: Another job is writing the store.
        FileError: The disk is full, or a write failed.
    """
    path = get_store_path(store)
    _validate_store_path(path)
    try:
        with ExitStack() as stack:
            with wrap_os_errors("write", path):
                path.parent.mkdir(parents=True, exist_ok=True)
                validate_lock = stack.enter_context(hold_writer_lock(path))
                safe_rename.recover_interrupted_rename(path)
                delete_temp_files(path)
            if must_be_new and path.exists():
                raise OutputConflictError(
                    f"{path} already exists. Set `out` to a new file, or delete this one."
                )
            transaction = Transaction(path, validate_lock)
            stack.callback(transaction.close)
            with wrap_os_errors("write", path):
                recover_lost_updates(path, transaction.old_store)
            with transaction.resources:  # Passes an exception to the sources, which translate it.
                yield transaction
        if isinstance(store, FeatureStore):
            store.reopen()
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        raise _DiskFullError("write", path, error) from error


def _validate_store_path(path: Path) -> None:
    if path.is_dir():
        raise ArgumentError(
            f"{path} is a directory, expected the store's file, such as {path / 'store.h5'}."
        )
    if path.suffix.lower() in _OTHER_FORMAT_SUFFIXES and not path.exists():
        raise ArgumentError(
            f"A store is an HDF5 file and cannot be written as {path.suffix}. Name it "
            f"{path.with_suffix('.h5').name} instead of {path.name}."
        )
