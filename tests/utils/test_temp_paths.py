"""A rerun removes the temporary files of a killed run, and keeps those of a running one."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import pandas as pd
import pytest

from featurestore.utils.temp_paths import create_temp_directory
from mmsa_utils import tables

# Blocks in the middle of a write until its stdin closes.
WRITER_SCRIPT = """
import sys
from pathlib import Path
from featurestore.utils.atomic_write import atomic_write, atomic_write_files

directory, name = Path(sys.argv[1]), sys.argv[2]
with atomic_write(directory / name) as path, atomic_write_files(directory) as staged:
    path.write_text("post")
    (staged / f"staged-{name}").write_text("post")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def start_process():
    with ExitStack() as stack:

        def start_script(script, *arguments):
            command = [sys.executable, "-c", script, *map(str, arguments)]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(process)
            assert process.stdout.readline()
            return process

        yield start_script


def save_table(directory):
    tables.save(pd.DataFrame({"a": ["1"]}), directory / "scores")


def list_temp_paths(directory):
    return [path for path in directory.glob(".*") if path.name != ".mmsa-outputs"]


def test_rerun_removes_killed_run_and_keeps_running_one(start_process, tmp_path):
    killed_process = start_process(WRITER_SCRIPT, tmp_path, "killed.csv")
    running_process = start_process(WRITER_SCRIPT, tmp_path, "running.csv")
    killed_process.kill()
    killed_process.wait()
    assert len(list_temp_paths(tmp_path)) == 4
    save_table(tmp_path)
    assert len(list_temp_paths(tmp_path)) == 2
    running_process.stdin.close()
    assert running_process.wait() == 0
    assert [path.read_text() for path in tmp_path.glob("*running.csv")] == ["post", "post"]
    assert not list_temp_paths(tmp_path)


@pytest.mark.parametrize("name", [".mmsa-tmp-00000000-1-00000000-p.csv", ".0123abcd-new"])
def test_path_of_other_machine_or_release_is_removed_after_timeout(tmp_path, name):
    user_path = tmp_path / ".0123abcd-notes.txt"
    temp_path = tmp_path / name
    for path in (user_path, temp_path):
        path.write_text("post")
    save_table(tmp_path)
    assert temp_path.exists()
    for path in (user_path, temp_path):
        os.utime(path, (time.time() - 601,) * 2)
    save_table(tmp_path)
    assert list_temp_paths(tmp_path) == [user_path]


def test_heartbeat_updates_modification_time_of_idle_path(start_process, tmp_path):
    script = "from featurestore.utils import temp_paths; temp_paths.HEARTBEAT_SECONDS = 0.05"
    start_process(script + WRITER_SCRIPT, tmp_path, "p.csv")
    [temp_path] = tmp_path.glob(".*p.csv")
    os.utime(temp_path, (0, 0))
    deadline = time.monotonic() + 10
    while temp_path.stat().st_mtime == 0 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert temp_path.stat().st_mtime > time.time() - 60


def test_temp_directory_of_killed_run_is_removed(start_process, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    process = start_process(
        "from featurestore.utils.temp_paths import create_temp_directory\n"
        "with create_temp_directory() as directory: print(flush=True); input()"
    )
    process.kill()
    process.wait()
    assert len(list_temp_paths(tmp_path)) == 1
    with create_temp_directory() as directory:
        assert list_temp_paths(tmp_path) == [directory]
