"""Atomic replacement of one file, or of a set of files in one directory."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from featurestore.utils.errors import FileError, InputError
from featurestore.utils.temp_paths import remove_orphaned_temp_paths, reserve_temp_path

# Listing a directory on every write would make filling it with many files quadratic.
_remove_orphans_once = lru_cache(maxsize=1024)(remove_orphaned_temp_paths)


class RollbackError(InputError):
    """A write failed, and the files that it had moved away could not be moved back."""


@contextmanager
def wrap_os_errors(operation: str, path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `FileError` that names `operation` and `path`."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(operation, path, error) from error
    except RuntimeError as error:  # torch.save raises this while it handles an OSError.
        if isinstance(error.__context__, OSError):
            raise FileError(operation, path, error.__context__) from error
        raise


@contextmanager
def atomic_write(path: Path, *, fsync: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    Args:
        path: Destination file. The temporary path has the same directory and suffix.
        fsync: Flush the file and its directory to disk. Disable for caches.

    Raises:
        FileError: The write or the rename failed. `path` is unchanged.
    """
    target = Path(os.path.realpath(path))  # Replace a symlink's target, not the symlink.
    _remove_orphans_once(target.parent)
    with reserve_temp_path(target.parent, path.name) as temp_path:
        try:
            with wrap_os_errors("write", path):
                target.parent.mkdir(parents=True, exist_ok=True)
                _validate_destination(target)
                yield temp_path
                if fsync:
                    _prepare_rename(temp_path, target)
                temp_path.replace(target)
        except FileError as error:
            raise _replace_temp_path(error, temp_path, path) from error.cause
    if fsync:
        fsync_directory(target.parent)


@contextmanager
def atomic_write_files(directory: Path, *, stale_patterns: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a temporary directory, whose files replace those in `directory` all or not at all.

    Args:
        directory: Destination directory. Files with other names are not affected.
        stale_patterns: Names or glob patterns of files to delete in the same step.

    Raises:
        FileError: A write or a rename failed. `directory` is unchanged.
    """
    with stage_files(directory) as temp_directory:
        yield temp_directory
        stale_paths = [
            path
            for path in _list_files(directory, stale_patterns)
            if temp_directory not in path.parents
        ]
        commit_files(temp_directory, directory, stale_paths)


@contextmanager
def stage_files(directory: Path) -> Iterator[Path]:
    """Yield a temporary subdirectory of `directory`, for `commit_files`.

    Raises:
        FileError: A write in the block failed. It names the destination, not the temporary path.
    """
    remove_orphaned_temp_paths(directory, "new")
    with reserve_temp_path(directory, "staged") as temp_directory:
        try:
            with wrap_os_errors("write", directory):
                temp_directory.mkdir(parents=True)
                yield temp_directory
        except FileError as error:
            raise _replace_temp_path(error, temp_directory, directory) from error.cause
    fsync_directory(directory)


def commit_files(temp_directory: Path, directory: Path, stale_paths: Iterable[Path]) -> None:
    """Move all files of `temp_directory` into `directory`, or none if a rename fails.

    Args:
        temp_directory: From `stage_files`.
        directory: The destination.
        stale_paths: Files in `directory` to delete in the same step.
    """
    names = [path.relative_to(temp_directory) for path in _list_files(temp_directory, ["**/*"])]
    for name in names:
        with wrap_os_errors("write", directory / name):
            _validate_destination(directory / name)
            _prepare_rename(temp_directory / name, directory / name)
    old_paths = {*stale_paths, *filter(os.path.lexists, (directory / name for name in names))}
    # Not a temporary path: after a kill it can hold the only copy of the earlier files.
    replaced_directory = directory / f"earlier-files-{uuid.uuid4().hex[:8]}"
    # All old files move out before any new one moves in, so that a kill cannot mix the two.
    moves = [(path, replaced_directory / path.relative_to(directory)) for path in sorted(old_paths)]
    moves += [(temp_directory / name, directory / name) for name in names]
    _move_files(moves, replaced_directory)


def fsync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, where the file system supports it."""
    with suppress(OSError):  # Unsupported on Windows and on some mounts.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _list_files(directory: Path, patterns: Iterable[str]) -> list[Path]:
    paths = (path for pattern in patterns for path in directory.glob(pattern))
    return sorted(path for path in paths if path.is_file())


def _move_files(moves: list[tuple[Path, Path]], replaced_directory: Path) -> None:
    """Rename each source to its target, and undo all the renames if one fails."""
    started_moves = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            started_moves.append((source, target))
            source.replace(target)
    except BaseException:
        try:
            for source, target in reversed(started_moves):
                if not os.path.lexists(source):
                    target.replace(source)
        except OSError as error:
            raise RollbackError(
                f"Could not write {replaced_directory.parent}, and the rollback failed: "
                f"{error.strerror}. Restore the earlier files from {replaced_directory}."
            ) from error
        shutil.rmtree(replaced_directory, ignore_errors=True)
        raise
    shutil.rmtree(replaced_directory, ignore_errors=True)


def _validate_destination(target: Path) -> None:
    if target.exists() and not target.is_file():
        raise OSError(errno.EISDIR, "expected a regular file, found a directory or a device")


def _prepare_rename(temp_path: Path, target: Path) -> None:
    """Flush `temp_path` to disk, and give it the permissions of the `target` that it replaces."""
    # Some mounts cannot open a file for writing twice, and Windows syncs only a writable handle.
    with temp_path.open("r+b" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())
    with suppress(OSError):  # The target does not exist, or the mount has no permission bits.
        shutil.copymode(target, temp_path)


def _replace_temp_path(error: FileError, temp_path: Path, destination: Path) -> FileError:
    """Return `error` with `destination` instead of `temp_path`, which the user never sees."""
    if not error.path.is_relative_to(temp_path):
        return error
    return FileError(error.operation, destination / error.path.relative_to(temp_path), error.cause)
