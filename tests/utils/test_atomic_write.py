"""A file, or a set of files, is replaced completely or not at all."""

import errno
import itertools
import os
from pathlib import Path

import pytest

from featurestore import FileError
from featurestore.utils.atomic_write import RollbackError, atomic_write, atomic_write_files

OLD_FILES = {"table.csv": "old", "figures/a.svg": "old", "stale.pdf": "old", "user.txt": "user"}


def write_files(directory, content_by_name):
    for name, content in content_by_name.items():
        with atomic_write(directory / name) as temp_path:
            temp_path.write_text(content)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def test_error_names_destination_and_cause(tmp_path):
    write_files(tmp_path, OLD_FILES)
    with (
        pytest.raises(FileError) as error_info,
        atomic_write_files(tmp_path) as temp_directory,
        atomic_write(temp_directory / "table.csv") as temp_path,
    ):
        temp_path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert f"{tmp_path / 'table.csv'}: No space left" in str(error_info.value)
    assert read_files(tmp_path) == OLD_FILES


def test_replacement_keeps_symlink_and_permissions(tmp_path):
    write_files(tmp_path, {"target.csv": "old"})
    (tmp_path / "target.csv").chmod(0o600)
    (tmp_path / "link.csv").symlink_to("target.csv")
    write_files(tmp_path, {"link.csv": "new"})
    assert (tmp_path / "target.csv").read_text() == "new"
    assert (tmp_path / "target.csv").stat().st_mode & 0o777 == 0o600


def test_directory_at_destination_is_not_replaced(tmp_path):
    write_files(tmp_path, OLD_FILES)
    message = "figures: expected a regular file"
    with pytest.raises(FileError, match=message):
        write_files(tmp_path, {"figures": "new"})
    with pytest.raises(FileError, match=message), atomic_write_files(tmp_path) as temp_directory:
        write_files(temp_directory, {"figures": "new"})
    assert read_files(tmp_path) == OLD_FILES


@pytest.mark.parametrize("exception", [OSError(errno.EIO, "I/O error"), KeyboardInterrupt()])
def test_file_set_is_rolled_back_after_any_failed_rename(tmp_path, monkeypatch, exception):
    write_files(tmp_path, OLD_FILES)
    new_files = {"table.csv": "new", "figures/a.svg": "new", "figures/b.svg": "new"}
    for failing_step in itertools.count():
        steps = itertools.count()

        def replace_file(source, target, steps=steps, failing_step=failing_step):
            # A kill before this rename must not leave a mixture of old and new files.
            contents = {read_files(tmp_path).get(name) for name in OLD_FILES | new_files}
            assert not {"old", "new"} <= contents
            if next(steps) == failing_step:
                raise exception
            os.replace(source, target)  # noqa: PTH105

        monkeypatch.setattr(Path, "replace", replace_file)
        try:
            with atomic_write_files(
                tmp_path, stale_patterns=["*.pdf", "**/*.svg"]
            ) as temp_directory:
                write_files(temp_directory, new_files)
            break
        except (FileError, KeyboardInterrupt):
            assert read_files(tmp_path) == OLD_FILES
    assert failing_step == 9
    assert read_files(tmp_path) == new_files | {"user.txt": "user"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["figures", "table.csv", "user.txt"]


def test_failed_rollback_keeps_old_file_and_names_its_directory(tmp_path, monkeypatch):
    def replace_file(source, target):
        if target == tmp_path / "table.csv":
            raise OSError(errno.EIO, "I/O error")
        os.replace(source, target)  # noqa: PTH105

    write_files(tmp_path, {"table.csv": "old"})
    monkeypatch.setattr(Path, "replace", replace_file)
    with pytest.raises(RollbackError) as error_info, atomic_write_files(tmp_path) as temp_directory:
        write_files(temp_directory, {"table.csv": "new"})
    [backup_path] = tmp_path.rglob("table.csv")
    assert backup_path.read_text() == "old"
    assert str(backup_path.parent) in str(error_info.value)
