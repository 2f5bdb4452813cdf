"""Temporary files and directories that a later run removes if their process was killed.

The name of a temporary path identifies its machine and process. On the same machine, the path is
orphaned once that process has exited. Another machine cannot query the process, so the owner
updates the modification time periodically and the path is orphaned after `ORPHAN_TIMEOUT_SECONDS`.
"""

import hashlib
import os
import re
import secrets
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

HEARTBEAT_SECONDS = 30.0
ORPHAN_TIMEOUT_SECONDS = 600.0
_MAX_CLOCK_SKEW_SECONDS = 60.0
_TEMP_NAME = re.compile(r"\.mmsa-tmp-(?P<machine_id>[0-9a-f]{8})-(?P<pid>\d+)-[0-9a-f]{8}-")
_active_paths: set[Path] = set()


@contextmanager
def reserve_temp_path(directory: Path, name: str) -> Iterator[Path]:
    """Yield an unused path in `directory`, and remove whatever is there when the block exits.

    Args:
        directory: Parent of the temporary path.
        name: The end of the temporary name, so that it has the same suffix.
    """
    owner = f"{_get_machine_id()}-{os.getpid()}"
    temp_path = directory / f".mmsa-tmp-{owner}-{secrets.token_hex(4)}-{name[-50:]}"
    _start_heartbeat(os.getpid())
    _active_paths.add(temp_path)
    try:
        yield temp_path
    finally:
        _active_paths.discard(temp_path)
        _remove_path(temp_path)


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    """Yield a private directory in the system's temporary directory, and remove it afterwards."""
    parent = Path(tempfile.gettempdir())
    remove_orphaned_temp_paths(parent)
    with reserve_temp_path(parent, "directory") as temp_directory:
        temp_directory.mkdir(mode=0o700)
        yield temp_directory


def remove_orphaned_temp_paths(directory: Path, output_name: str | None = None) -> None:
    """Remove the temporary paths of killed processes. Those of running processes are kept.

    Args:
        directory: The directory to search, without its subdirectories. It need not exist.
        output_name: Also remove timed-out `.XXXXXXXX-{output_name}` paths, which version 0.2.0
            wrote without an owner in the name.
    """
    try:
        names = os.listdir(directory)  # noqa: PTH208 - a Path for each entry is 10 times slower
    except OSError:
        return
    for name in names:
        if match := _TEMP_NAME.match(name):
            pid = int(match["pid"]) if match["machine_id"] == _get_machine_id() else None
        elif name[10:] == output_name and re.match(r"\.[0-9a-f]{8}-", name):
            pid = None
        else:
            continue
        with suppress(OSError):  # Its owner or another run has just removed it.
            if _is_orphaned((directory / name).lstat().st_mtime, pid):
                _remove_path(directory / name)


def _is_orphaned(modified_time: float, local_pid: int | None) -> bool:
    if local_pid is None:
        return time.time() - modified_time > ORPHAN_TIMEOUT_SECONDS
    try:
        process = psutil.Process(local_pid)
        is_pid_reused = process.create_time() > modified_time + _MAX_CLOCK_SKEW_SECONDS
        return is_pid_reused or process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _remove_path(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


@cache
def _get_machine_id() -> str:
    """Identify the scope of a process id. Containers can share a host name but not their ids."""
    pid_namespace = ""
    with suppress(OSError):
        pid_namespace = str(Path("/proc/self/ns/pid").readlink())
    return hashlib.sha256(f"{socket.gethostname()} {pid_namespace}".encode()).hexdigest()[:8]


@cache
def _start_heartbeat(pid: int) -> None:
    """Start one thread for each `pid`: a forked process does not inherit its parent's."""
    threading.Thread(target=_touch_active_paths, name=f"heartbeat-{pid}", daemon=True).start()


def _touch_active_paths() -> None:
    while True:
        time.sleep(HEARTBEAT_SECONDS)
        for path in _active_paths.copy():
            with suppress(OSError):  # Not created yet, or already renamed.
                os.utime(path)
