"""Zip, tar and gzip files, unpacked once into the user's cache."""

import gzip
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

import xxhash

from featurestore.utils.errors import DataError
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.paths import get_cache_directory
from featurestore.utils.temp_paths import remove_orphaned_temp_paths, reserve_temp_path

MAX_UNPACKED_BYTES = 100 * 2**30
MAX_MEMBER_COUNT = 5_000_000
MAX_COMPRESSION_RATIO = 100  # Images do not compress, and text compresses about tenfold.
_RATIO_EXEMPT_BYTES = 256 * 2**20
_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def is_archive(path: Path) -> bool:
    """Return whether `path` is a file with a zip, tar or gzip suffix."""
    return path.is_file() and path.name.lower().endswith((".zip", ".gz", *_TAR_SUFFIXES))


def unpack_archive(path: Path) -> Path:
    """Return the cache directory with the archive's files, and unpack them if it is new.

    Raises:
        DataError: The archive is corrupt, encrypted or over a size limit.
    """
    try:
        cache_key = hash_bytes(os.fsencode(path) + _compute_digest(path))
        directory = get_cache_directory("archives") / cache_key
        if not directory.exists():
            remove_orphaned_temp_paths(directory.parent)
            with reserve_temp_path(directory.parent, cache_key) as temp_directory:
                temp_directory.mkdir()
                _write_members(path, temp_directory)
                if not directory.exists():
                    temp_directory.rename(directory)
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        RuntimeError,
    ) as error:
        raise DataError(
            f"{path} cannot be unpacked: {error}. Unpack it manually, or download it again."
        ) from error
    return directory


def _compute_digest(path: Path) -> bytes:
    """Identify the content, which can change while the size and modification time stay."""
    if path.suffix.lower() == ".zip":  # The index has a checksum of every member.
        with zipfile.ZipFile(path) as archive:
            index = [(info.filename, info.file_size, info.CRC) for info in archive.infolist()]
        return repr(index).encode()
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.digest()


def _write_members(path: Path, directory: Path) -> None:
    byte_count = 0
    for member_count, (name, size, member) in enumerate(_iter_members(path), start=1):
        _validate_size(path, byte_count + size, member_count)
        target = directory / _parse_member_path(name, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            while chunk := member.read(2**20):
                byte_count += file.write(chunk)
                _validate_size(path, byte_count, member_count)  # A gzip file declares no size.


def validate_zip_size(path: Path) -> None:
    """Raise `DataError` if the sizes that a zip file declares are over a limit."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    _validate_size(path, sum(member.file_size for member in members), len(members))


def _validate_size(path: Path, byte_count: int, member_count: int) -> None:
    exceeds_ratio = (
        byte_count > _RATIO_EXEMPT_BYTES
        and byte_count > MAX_COMPRESSION_RATIO * path.stat().st_size
    )
    if exceeds_ratio or byte_count > MAX_UNPACKED_BYTES or member_count > MAX_MEMBER_COUNT:
        raise DataError(
            f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GiB, "
            f"{MAX_MEMBER_COUNT:,} files or {MAX_COMPRESSION_RATIO} times its compressed size. "
            "If you trust it, unpack it manually."
        )


def _iter_members(path: Path) -> Iterator[tuple[str, int, IO[bytes] | gzip.GzipFile]]:
    """Yield regular files only, because a symlink could redirect a later member's path."""
    if path.suffix.lower() == ".zip":
        validate_zip_size(path)
        with zipfile.ZipFile(path) as archive:
            for info in archive.infolist():
                if not info.filename.endswith(("/", "\\")):
                    with archive.open(info) as member:
                        yield info.filename, info.file_size, member
    elif path.name.lower().endswith(_TAR_SUFFIXES):
        with tarfile.open(path) as tar:
            for entry in tar:
                if entry.isfile() and (content := tar.extractfile(entry)):
                    yield entry.name, entry.size, content
    else:
        with gzip.open(path) as member:
            yield path.stem, 0, member


def _parse_member_path(name: str, archive_path: Path) -> Path:
    member_path = PureWindowsPath(name)  # Parses both separators, and drive letters.
    if member_path.anchor or ".." in member_path.parts:
        raise DataError(
            f"{archive_path} has the member {name!r}, whose path is outside the archive. "
            "Create the archive again with relative paths."
        )
    return Path(*member_path.parts)
