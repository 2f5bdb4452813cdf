"""Opening a store file so that HDF5 receives only bytes that match their checksums."""

import io
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from featurestore.posts.schema import KEY_COLUMNS
from featurestore.store.format import HDF5_ERRORS, validate_format_version
from featurestore.store.io import format_1
from featurestore.store.io.checksums import (
    METADATA_OFFSET,
    TABLE_NAME,
    BlockChecksums,
    Checksums,
    CorruptionError,
    Span,
    read_chunks,
)
from featurestore.store.io.handles import Handle, get_file_size, read_into, read_range
from featurestore.utils.errors import CorruptFileError, FileError, InputError

METADATA_REGION = "the texts or the HDF5 metadata"
"""Reported in place of a dataset path for corruption outside the fixed-size datasets."""
PROBE_TIMEOUT_SECONDS = 20.0

_PROBE_BYTES_PER_SECOND = 2e7
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_CHECKSUMMED_SUPERBLOCK_VERSIONS = (2, 3)


class _VerifyingReader(io.RawIOBase):
    """The file object that h5py reads.

    Attributes:
        error: The last read error. h5py converts some errors to other types, or to a missing key.
    """

    def __init__(self, handle: Handle, checksums: Checksums | None) -> None:
        self._handle = handle
        self._read_into = checksums.read_verified if checksums else read_into
        self._offset = 0
        self.error: Exception | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += get_file_size(self._handle)
        elif whence == io.SEEK_CUR:
            offset += self._offset
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        try:
            byte_count = self._read_into(self._handle, self._offset, memoryview(buffer))
        except (OSError, CorruptionError) as error:
            self.error = error
            raise
        self._offset += byte_count
        return byte_count


@contextmanager
def open_hdf5(handle: Handle, path: Path, checksums: Checksums | None) -> Iterator[h5py.File]:
    """Open `handle` with h5py. HDF5 does not lock a file object, so writers are never blocked.

    Raises:
        CorruptionError: The file cannot be parsed, or a read in the block fails its checksum.
        FileError: The operating system could not read the file.
    """
    reader = _VerifyingReader(handle, checksums)
    try:
        try:
            file = h5py.File(reader, "r")
        except HDF5_ERRORS as error:
            raise CorruptionError from error
        with file:
            yield file
    finally:
        # The error's traceback references HDF5 objects, which reference the reader from C. The
        # garbage collector cannot see that cycle, and HDF5 would crash on it at interpreter exit.
        read_error = reader.error
        reader.error = None
        if isinstance(read_error, OSError):
            raise FileError("read", path, read_error) from read_error
        if read_error:
            raise read_error


def load_checksums(handle: Handle, path: Path) -> Checksums | None:
    """Return the file's checksums, or None if it has none and a subprocess has read it safely."""
    header = read_range(handle, 0, len(_HDF5_SIGNATURE) + 1)
    if not header.startswith(_HDF5_SIGNATURE):
        raise CorruptFileError(
            f"{path} is not a feature store, or is corrupt: it lacks the HDF5 signature. "
            "Check the path."
        )
    if header[-1] in _CHECKSUMMED_SUPERBLOCK_VERSIONS:
        table_span = _find_block_table_span(handle, path) or _probe_in_subprocess(handle)
        return BlockChecksums(handle, table_span) if table_span else None
    table_span = format_1.find_table_span(handle) or _probe_in_subprocess(handle)
    return format_1.DatasetChecksums(handle, table_span) if table_span else None


def find_corrupt_datasets(handle: Handle, path: Path) -> list[str] | None:
    """Return the paths of the datasets that fail their checksums, or None without checksums."""
    try:
        checksums = load_checksums(handle, path)
        if checksums is None:
            return None
        offsets = checksums.find_corrupt_offsets(handle)
        if METADATA_OFFSET in offsets:
            return [METADATA_REGION]
        with open_hdf5(handle, path, checksums) as file:
            return _get_dataset_paths(file, offsets)
    except CorruptionError:
        return [METADATA_REGION]


def _get_dataset_paths(file: h5py.File, offsets: list[int]) -> list[str]:
    """Return the distinct paths of the datasets that contain the byte `offsets`."""
    path_by_start: dict[int, str] = {}

    def record_dataset(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and (start := item.id.get_offset()):
            # A group's key columns are hard links to those of /posts.
            is_link = name.startswith("backbones/") and name.endswith(tuple(KEY_COLUMNS))
            path_by_start[start] = f"/posts/{name.rpartition('/')[2]}" if is_link else f"/{name}"

    if offsets:
        file.visititems(record_dataset)
    paths = []
    for offset in offsets:
        dataset_start = max((start for start in path_by_start if start <= offset), default=0)
        paths.append(path_by_start.get(dataset_start, METADATA_REGION))
    return list(dict.fromkeys(paths))


def _find_block_table_span(handle: Handle, path: Path) -> Span | None:
    with open_hdf5(handle, path, None) as file:
        try:
            if TABLE_NAME not in list(file) or "format_version" not in list(file.attrs):
                return None
            validate_format_version(file, path)
            start = file[TABLE_NAME].id.get_offset()
            return start, start + file[TABLE_NAME].nbytes
        except InputError:
            raise
        except HDF5_ERRORS as error:
            raise CorruptionError from error


def _probe_in_subprocess(handle: Handle) -> Span | None:
    """Run read_probe.py on the file, and return the span of its checksum table if it has one."""
    file_size = get_file_size(handle)
    command = [sys.executable, "-P", str(Path(__file__).with_name("read_probe.py"))]
    timeout = PROBE_TIMEOUT_SECONDS + file_size / _PROBE_BYTES_PER_SECOND
    try:
        process = subprocess.run(
            command, stdin=handle.fileno(), capture_output=True, timeout=timeout, check=True
        )
    except subprocess.SubprocessError as error:
        for _ in read_chunks(handle, (0, file_size)):
            pass  # Raises OSError if the drive failed, which must not be reported as corruption.
        raise CorruptionError from error
    start, end = map(int, process.stdout.split() or (0, 0))
    if end > file_size:
        raise CorruptionError
    return (start, end) if end else None
