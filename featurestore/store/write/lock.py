"""A single-writer lock that works across machines and on mounts such as Google Drive.

Each writer creates a lock file next to the store, and rewrites it as a heartbeat. That needs only
listing, writing and deleting. Lock libraries also need flock, hard links or stable inode numbers,
which such mounts lack.
"""

import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from urllib.parse import quote

import psutil

from featurestore.utils.errors import StoreLockedError
from featurestore.utils.log import logger

LEASE_SECONDS = 45.0
HEARTBEAT_SECONDS = 3.0


@contextmanager
def hold_writer_lock(store_path: Path) -> Iterator[Callable[[], None]]:
    """Lock the store, and yield a function that raises StoreLockedError if the lock was lost.

    A writer loses the lock to another one if its heartbeat stops for `LEASE_SECONDS`.

    Raises:
        StoreLockedError: A live writer holds the lock.
    """
    owner = f"{secrets.token_hex(4)}-{os.getpid()}-{_get_machine_id()}"
    lock_path = store_path.with_name(f"{store_path.name}.lock-{owner}")
    stop_event = threading.Event()
    heartbeat = threading.Thread(target=_run_heartbeat, args=(lock_path, stop_event), daemon=True)

    def validate_lock() -> None:
        lock_paths = _list_lock_files(store_path)
        if lock_paths and lock_path not in lock_paths:
            raise StoreLockedError(
                f"This job's lock on {store_path} expired, and {_format_owner(lock_paths[0])} "
                "acquired it. Rerun when that job has ended: the embeddings are checkpointed."
            )

    try:
        _acquire_lock(store_path, lock_path)
        heartbeat.start()
        yield validate_lock
    finally:
        stop_event.set()
        if heartbeat.is_alive():
            heartbeat.join()
        lock_path.unlink(missing_ok=True)


def _acquire_lock(store_path: Path, lock_path: Path) -> None:
    while True:
        for other_path in _list_lock_files(store_path):
            _remove_stale_lock(other_path, store_path)
        lock_path.write_text("")
        if set(_list_lock_files(store_path)) <= {lock_path}:
            return
        # Another writer started at the same time. Both back off for a random delay.
        lock_path.unlink(missing_ok=True)
        time.sleep(random.SystemRandom().uniform(0.05, 0.5))


def _remove_stale_lock(lock_path: Path, store_path: Path) -> None:
    """Delete the lock file of a dead writer, or raise StoreLockedError if it is alive."""
    pid, machine_id = _parse_owner(lock_path)
    if machine_id != _get_machine_id() or _is_process_running(pid):
        owner = _format_owner(lock_path)
        logger.info(
            f"{store_path} is locked by {owner}. Waiting up to {LEASE_SECONDS:.0f} s for its "
            "heartbeat."
        )
        if _wait_for_heartbeat(lock_path):
            raise StoreLockedError(
                f"Another job is writing {store_path}: {owner}. Wait for it to end, or write to "
                "another store and merge the two."
            )
    lock_path.unlink(missing_ok=True)


def _wait_for_heartbeat(lock_path: Path) -> bool:
    """Return whether the file changes within the lease, by the local clock: clocks may differ."""
    with suppress(FileNotFoundError):
        initial_content = lock_path.read_text()
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 6)
            if lock_path.read_text() != initial_content:
                return True
    return False


def _is_process_running(pid: int) -> bool:
    try:  # In a container, a killed process is often never reaped.
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def _run_heartbeat(lock_path: Path, stop_event: threading.Event) -> None:
    while not stop_event.wait(HEARTBEAT_SECONDS):
        with suppress(OSError):  # The main thread reports a full or failing disk.
            if lock_path.exists():
                lock_path.write_text(str(time.time()))


def _list_lock_files(store_path: Path) -> list[Path]:
    return sorted(store_path.parent.glob(f"{escape(store_path.name)}.lock-{'[0-9a-f]' * 8}-*-*-*"))


def _get_machine_id() -> str:
    """Return the boot time and the host name. Cloned machines share a host name."""
    return f"{psutil.boot_time():.0f}-{quote(socket.gethostname(), safe='')}"


def _parse_owner(lock_path: Path) -> tuple[int, str]:
    _, pid, machine_id = lock_path.name.rpartition(".lock-")[2].split("-", 2)
    return int(pid), machine_id


def _format_owner(lock_path: Path) -> str:
    pid, machine_id = _parse_owner(lock_path)
    return f"process {pid} on {machine_id.partition('-')[2]}"
