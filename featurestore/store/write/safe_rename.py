"""Replacing a store file on a file system whose rename may not be atomic."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from glob import escape
from pathlib import Path
from typing import BinaryIO

from featurestore.store.io.checked_file import find_corrupt_datasets
from featurestore.store.io.snapshot import can_open, get_previous_path, get_readable_path
from featurestore.utils.atomic_write import fsync_directory
from featurestore.utils.errors import CorruptFileError, FileError, InputError

_COMPARED_PREFIX_BYTES = 2**16


def recover_interrupted_rename(store_path: Path) -> None:
    """Complete or undo a rename that a crash interrupted. The caller holds the writer lock."""
    _restore_or_delete_previous(store_path)
    for temp_path in store_path.parent.glob(f"{escape(store_path.name)}.{'[0-9a-f]' * 8}.new"):
        # The first version of a store has no previous version to restore.
        if (
            store_path.exists()
            and _is_truncated_copy(store_path, temp_path)
            and _is_valid(temp_path)
        ):
            temp_path.replace(store_path)
        temp_path.unlink(missing_ok=True)


@contextmanager
def create_temp_file(store_path: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Yield the path and file object of a new file next to the store, with its permissions."""
    temp_path = store_path.with_name(f"{store_path.name}.{uuid.uuid4().hex[:8]}.new")
    try:
        with temp_path.open("xb") as temp_file:
            if store_path.exists():
                shutil.copymode(store_path, temp_path)
            yield temp_path, temp_file
    finally:
        temp_path.unlink(missing_ok=True)


def close_and_verify(temp_path: Path, temp_file: BinaryIO, store_path: Path) -> None:
    """Flush `temp_file` to disk, close it, and raise CorruptFileError unless it reads back."""
    temp_file.flush()
    os.fsync(temp_file.fileno())
    temp_file.close()
    if not _is_valid(temp_path):
        raise _build_verification_error(store_path)


def replace_store(temp_path: Path, store_path: Path) -> None:
    """Rename `temp_path` to `store_path`, and keep the previous version until the new one opens."""
    try:
        if store_path.exists():
            try:  # With a hard link, `store_path` exists at every moment.
                os.link(store_path, get_previous_path(store_path))
            except OSError:
                store_path.replace(get_previous_path(store_path))
        temp_path.replace(store_path)
        if not can_open(store_path):
            raise _build_verification_error(store_path)
        fsync_directory(store_path.parent)
    finally:
        _restore_or_delete_previous(store_path)


def _restore_or_delete_previous(store_path: Path) -> None:
    """Restore the previous version if the store does not open, and otherwise delete it."""
    if get_readable_path(store_path) != store_path:
        get_previous_path(store_path).replace(store_path)
    get_previous_path(store_path).unlink(missing_ok=True)


def _build_verification_error(store_path: Path) -> CorruptFileError:
    return CorruptFileError(
        f"The new version of {store_path} failed verification, so the old version was kept. "
        "Check the free disk space and rerun: the embeddings are checkpointed."
    )


def _is_valid(path: Path) -> bool:
    with path.open("rb") as handle:
        try:
            return find_corrupt_datasets(handle, path) == []
        except FileError:
            raise
        except InputError:
            return False


def _is_truncated_copy(path: Path, original_path: Path) -> bool:
    with path.open("rb") as file, original_path.open("rb") as original_file:
        prefix = file.read(_COMPARED_PREFIX_BYTES)
        return not can_open(path) and prefix == original_file.read(len(prefix))
