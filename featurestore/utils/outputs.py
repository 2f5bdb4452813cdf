"""Writing a command's outputs without replacing a foreign or edited file.

Each output directory has an append-only manifest with the relative name, kind and SHA-256 of the
files written there. It has no absolute path or timestamp, so it stays valid in a copy of the
directory, and concurrent runs need no lock.
"""

import json
import os
import secrets
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from featurestore.utils.atomic_write import atomic_write, commit_files, stage_files, wrap_os_errors
from featurestore.utils.errors import OutputConflictError, format_list
from featurestore.utils.hashing import hash_file
from featurestore.utils.log import logger
from featurestore.utils.temp_paths import remove_orphaned_temp_paths

MANIFEST_NAME = ".mmsa-outputs"
_MTIME_TOLERANCE_SECONDS = 1.0


@dataclass(frozen=True)
class OutputKind:
    """A category of outputs. A file is replaced only by an output of its own kind.

    Attributes:
        name: Stored in the manifest and shown in errors, such as "predictions".
        recognize: Whether an existing file without a manifest entry, such as one from an earlier
            release, is of this kind and shows no sign of an edit.
        has_checksum: `recognize` verifies a checksum, so the manifest is not used. Otherwise it
            can miss an edit, and a recognized file is backed up before it is replaced.
    """

    name: str
    recognize: Callable[[Path], bool] = lambda path: False
    has_checksum: bool = False


def check_output(path: Path, kind: OutputKind) -> None:
    """Fail before a long computation if `write_output` would fail after it.

    Raises:
        OutputConflictError: `path` is not an unedited output of `kind`.
    """
    target = Path(os.path.realpath(path))
    check_outputs(target.parent, [target.name], kind)


def check_outputs(directory: Path, names: Iterable[str], kind: OutputKind) -> None:
    """Apply `check_output` to the files `names`, which are relative to `directory`."""
    _Manifest(directory, kind).validate(names)


@contextmanager
def write_output(path: Path, kind: OutputKind) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    Args:
        path: Destination file. It must be absent, empty or an unedited output of `kind`.
        kind: What the block writes.

    Raises:
        OutputConflictError: `path` may not be replaced. If it changed while the block ran, the
            new output is kept under the name that the message gives.
        FileError: The write or the rename failed. `path` is unchanged.
    """
    target = Path(os.path.realpath(path))
    manifest = _Manifest(target.parent, kind)
    manifest.validate([target.name])
    remove_orphaned_temp_paths(target.parent, target.name[-60:])
    with manifest.roll_back_on_error(), atomic_write(path) as temp_path:
        yield temp_path
        try:
            manifest.prepare_commit({target.name: temp_path})
        except OutputConflictError as error:
            new_path = target.with_stem(f"{target.stem}-new-{secrets.token_hex(2)}")
            temp_path.replace(new_path)
            raise OutputConflictError(f"{error} The new output is in {new_path}.") from None


@contextmanager
def write_outputs(
    directory: Path, kind: OutputKind, *, stale_names: Iterable[str] = ()
) -> Iterator[Path]:
    """Yield a temporary directory, whose files replace those in `directory` all or not at all.

    Args:
        directory: Destination directory. Files with other names are not affected.
        kind: What the block writes.
        stale_names: Relative names of earlier outputs to delete. Foreign or edited ones are kept.

    Raises:
        OutputConflictError: A destination is not an unedited output of `kind`. Nothing is changed.
        FileError: A write or a rename failed. `directory` is unchanged.
    """
    manifest = _Manifest(directory, kind)
    with manifest.roll_back_on_error(), stage_files(directory) as temp_directory:
        yield temp_directory
        new_files = {}
        for path in sorted(temp_directory.rglob("*")):
            if path.name == MANIFEST_NAME:  # From a nested call that wrote into temp_directory.
                path.unlink()
            elif path.is_file():
                new_files[path.relative_to(temp_directory).as_posix()] = path
        stale_paths = manifest.prepare_commit(new_files, stale_names)
        commit_files(temp_directory, directory, stale_paths)


def is_unmodified_since(path: Path, reference_path: Path) -> bool:
    """Return whether `path` is no newer than `reference_path`, which was written along with it."""
    return (
        reference_path.is_file()
        and path.stat().st_mtime <= reference_path.stat().st_mtime + _MTIME_TOLERANCE_SECONDS
    )


class _Manifest:
    """The outputs of one kind in one directory."""

    def __init__(self, directory: Path, kind: OutputKind) -> None:
        self._directory = directory
        self._kind = kind
        self._path = directory / MANIFEST_NAME
        self._appended_lines = b""
        self._backup_directory: Path | None = None
        self._digests: dict[str, set[str]] = defaultdict(set)

    def validate(self, names: Iterable[str]) -> None:
        """Read the manifest, and raise OutputConflictError unless all `names` are replaceable."""
        self._read_digests()
        conflicts = [name for name in names if not self._is_replaceable(name)]
        if not conflicts:
            return
        if edited_names := [name for name in conflicts if self._digests[name]]:
            conflicts = edited_names
            reason = "edited after mmsa wrote it"
        else:
            reason = f"not written by mmsa as {self._kind.name!r} output, or edited since"
        paths = format_list(self._directory / name for name in conflicts)
        raise OutputConflictError(
            f"Will not replace {paths}: {reason}. Rename or delete it, or pass another output path."
        )

    def prepare_commit(
        self, new_files: dict[str, Path], stale_names: Iterable[str] = ()
    ) -> list[Path]:
        """Validate, back up and record. Return the stale paths that may be deleted.

        New digests are recorded before the rename, so a kill leaves no unrecorded output.
        """
        new_digests = {name: hash_file(path) for name, path in new_files.items()}
        changed_names = [name for name in new_files if self._hash_file(name) != new_digests[name]]
        self.validate(changed_names)
        removable_names = []
        for name in sorted(set(stale_names) - new_files.keys()):
            if not self._is_replaceable(name):
                logger.warning(
                    f"{self._directory / name} is not part of the new output. It is kept, because "
                    "it was edited or not written by mmsa."
                )
            elif (self._directory / name).is_file():
                removable_names.append(name)
        if not self._kind.has_checksum:
            self._back_up(changed_names + removable_names)
            self._append_digests(new_digests)
        return [self._directory / name for name in removable_names]

    @contextmanager
    def roll_back_on_error(self) -> Iterator[None]:
        """Undo `prepare_commit` if the block fails with a file error, which changes no output."""
        try:
            yield
        except OSError:
            if self._backup_directory:
                shutil.rmtree(self._backup_directory, ignore_errors=True)
            with suppress(OSError):
                content = self._path.read_bytes()
                if content == self._appended_lines:
                    self._path.unlink()
                elif content.endswith(self._appended_lines):
                    os.truncate(self._path, len(content) - len(self._appended_lines))
            raise
        if self._backup_directory:
            logger.warning(
                f"The replaced files have no entry in {self._path}, so an edit cannot be ruled "
                f"out. They are kept in {self._backup_directory}, which you may delete."
            )

    def _is_replaceable(self, name: str) -> bool:
        digest = self._hash_file(name)
        if digest is None or digest in self._digests[name]:
            return True
        with wrap_os_errors("read", self._directory / name):
            return not self._digests[name] and self._kind.recognize(self._directory / name)

    def _hash_file(self, name: str) -> str | None:
        """Return None for a missing or empty file, and for a directory: the rename rejects it."""
        path = self._directory / name
        with wrap_os_errors("read", path):
            return hash_file(path) if path.is_file() and path.stat().st_size else None

    def _read_digests(self) -> None:
        self._digests.clear()
        with wrap_os_errors("read", self._path):
            lines = self._path.read_bytes().splitlines() if self._path.is_file() else []
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # Truncated by a kill or a full disk.
                entry = json.loads(line)
                if entry["kind"] == self._kind.name:
                    self._digests[entry["file"]].add(entry["sha256"])

    def _append_digests(self, new_digests: dict[str, str]) -> None:
        entries = [
            {"file": name, "kind": self._kind.name, "sha256": digest}
            for name, digest in new_digests.items()
            if digest not in self._digests[name]
        ]
        # The newline comes first, so that a truncated line cannot corrupt the next one.
        lines = "".join(f"\n{json.dumps(entry)}" for entry in entries).encode()
        with self._path.open("ab", buffering=0) as file:
            while unwritten := lines[len(self._appended_lines) :]:
                self._appended_lines += unwritten[: file.write(unwritten)]
            os.fsync(file.fileno())

    def _back_up(self, names: list[str]) -> None:
        """Copy those of `names` that have no manifest entry to the backup directory."""
        for name in names:
            if self._digests[name] or self._hash_file(name) is None:
                continue
            if self._backup_directory is None:
                self._backup_directory = self._directory / f"earlier-files-{secrets.token_hex(4)}"
            backup_path = self._backup_directory / name
            backup_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._directory / name, backup_path)
