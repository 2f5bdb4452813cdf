"""One immutable version of a store file, unaffected by later writes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import h5py

from featurestore.store.format import HDF5_ERRORS, build_corruption_error, validate_format
from featurestore.store.io.checked_file import (
    METADATA_REGION,
    find_corrupt_datasets,
    load_checksums,
    open_hdf5,
)
from featurestore.store.io.checksums import Checksums, CorruptionError
from featurestore.store.io.handles import (
    CAN_KEEP_FILE_OPEN,
    Handle,
    PositionalReader,
    SharedDescriptor,
    read_range,
)
from featurestore.utils.atomic_write import wrap_os_errors
from featurestore.utils.errors import FileError, InputError, StoreError
from featurestore.utils.log import logger

_HEADER_BYTES = 2**13
_OPEN_ATTEMPTS = 3


class Snapshot:
    """The version of the store at `path` that the first call of `open` finds.

    Attributes:
        revision: That version's `revision` attribute, or "" before the first call.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.revision = ""
        self._descriptor: SharedDescriptor | None = None
        self._checksums: Checksums | None = None
        self._header = b""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptor": None}  # Another process opens the file by its path.

    @contextmanager
    def open(self) -> Iterator[h5py.File]:
        """Yield the HDF5 file, whose reads are verified.

        Raises:
            StoreError: The file does not exist, or this version is no longer available.
            CorruptFileError: The file is not a store, or a read fails its checksum.
            FileError: The operating system could not read the file.
        """
        with self._open_handle() as handle, self._translate_errors():
            with wrap_os_errors("read", self.path):
                header = read_range(handle, 0, _HEADER_BYTES)
                if not self.revision:
                    self._checksums = load_checksums(handle, self.path)
                    self._header = header
                elif header != self._header:
                    raise CorruptionError
            with open_hdf5(handle, self.path, self._checksums) as file:
                if not self.revision:
                    validate_format(file, self.path)
                    self.revision = file.attrs["revision"]
                    if self._checksums is None:
                        _warn_no_checksums(self.path)
                if self.revision != file.attrs["revision"]:
                    raise self._build_outdated_error()
                yield file

    @contextmanager
    def open_for_reading(self) -> Iterator[h5py.File]:
        """Like `open`, but without checksums any h5py error in the block counts as corruption."""
        with self.open() as file:
            try:
                yield file
            except InputError:
                raise
            except HDF5_ERRORS:
                if self._checksums is None:
                    raise CorruptionError from None
                raise

    def find_corrupt_datasets(self) -> list[str] | None:
        """Verify the whole file. Return the corrupt datasets' paths, or None without checksums."""
        with self._open_handle() as handle, wrap_os_errors("read", self.path):
            return find_corrupt_datasets(handle, self.path)

    def is_outdated(self) -> bool:
        """Return whether `path` now has a readable store with another revision."""
        if not self.revision:
            return False
        with suppress(OSError, InputError, CorruptionError), self._open_path() as handle:
            header = read_range(handle, 0, _HEADER_BYTES)
            if header == self._header and self.revision.encode() in header:
                return False
            with open_hdf5(handle, self.path, load_checksums(handle, self.path)) as file:
                return self.revision != file.attrs.get("revision", self.revision)
        return False

    def close(self) -> None:
        """Release the file descriptor. A later read opens the file by its path."""
        if self._descriptor:
            self._descriptor.close()
        self._descriptor = None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Distinguish a replaced file, a failing drive and a corrupt file."""
        try:
            yield
        except (CorruptionError, FileError) as error:
            if self.is_outdated():  # Some mounts invalidate the descriptors of a replaced file.
                raise self._build_outdated_error() from error
            if isinstance(error, FileError):
                raise
            dataset_paths = self.find_corrupt_datasets() or [METADATA_REGION]
            raise build_corruption_error(self.path, dataset_paths) from None

    def _open_handle(self) -> Handle:
        if not CAN_KEEP_FILE_OPEN:
            return self._open_path()
        if self._descriptor is None:
            with self._open_path() as handle:
                self._descriptor = SharedDescriptor(handle.fileno())
        return PositionalReader(self._descriptor)

    def _open_path(self) -> Handle:
        for _ in range(_OPEN_ATTEMPTS):  # A writer may be between its two renames.
            with wrap_os_errors("read", self.path), suppress(FileNotFoundError, IsADirectoryError):
                return get_readable_path(self.path).open("rb")
        raise StoreError(
            f"There is no store at {self.path}. Check the path, or run extract to create one."
        )

    def _build_outdated_error(self) -> StoreError:
        return StoreError(
            f"{self.path} was replaced after it was opened, and the old version is no longer "
            "readable. Call store.reopen() to read the new version."
        )


def get_readable_path(path: Path) -> Path:
    """Return `path`, or the previous version's path if an unfinished rename left it unreadable."""
    previous_path = get_previous_path(path)
    return previous_path if previous_path.exists() and not can_open(path) else path


def get_previous_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.previous")


def can_open(path: Path) -> bool:
    """Return whether `path` opens as a store. A truncated one does not: it records its size."""
    try:
        with path.open("rb") as handle:
            load_checksums(handle, path)
            return True
    except FileError:
        raise
    except (FileNotFoundError, InputError, CorruptionError):
        return False


@cache
def _warn_no_checksums(path: Path) -> None:
    logger.warning(
        f"{path} has no checksums, so corrupt values cannot be detected. Its next update adds them."
    )
