"""The writer lock admits one writer at a time, across processes and machines."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import write_posts

from featurestore import FeatureStore, StoreLockedError, extract
from featurestore.store.write import lock
from featurestore.store.write.update import open_update


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.1)


def write_remote_lock(store_path):
    lock_path = Path(f"{store_path}.lock-0123abcd-{2**22 + 1}-1700000000-another-machine")
    lock_path.write_text("1700000100.0")


def list_lock_files(store_path):
    return list(store_path.parent.glob("*.lock-*"))


def test_second_writer_gets_error_naming_owner(fake_backbones, store, source):
    owner = re.escape(f"process {os.getpid()} on {socket.gethostname()}")
    with open_update(store.path), pytest.raises(StoreLockedError, match=f"Another job.*{owner}"):
        extract(source, store.path, fake_backbones.names)


def test_stale_lock_of_another_machine_expires(fake_backbones, store, source, capsys):
    write_remote_lock(store.path)
    assert len(extract(write_posts(source, 21), store.path, fake_backbones.names).store) == 21
    assert "on another-machine" in capsys.readouterr().err
    assert len(FeatureStore(store.path)) == 21
    assert list(store.path.parent.iterdir()) == [store.path]


def test_lock_of_zombie_process_is_removed_without_waiting(tmp_path, capsys):
    path = tmp_path / "store.h5"
    program = (
        "import os, pathlib; from featurestore.store.write.lock import hold_writer_lock\n"
        f"with hold_writer_lock(pathlib.Path({str(path)!r})): os._exit(1)"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert list_lock_files(path)
        with open_update(path):
            assert "is locked by" not in capsys.readouterr().err


def test_live_writer_on_another_machine_keeps_lock(path, monkeypatch, capsys):
    with open_update(path):
        monkeypatch.setattr(socket, "gethostname", lambda: "second-machine")
        monkeypatch.setattr(lock, "_is_process_running", lambda pid: False)
        with pytest.raises(StoreLockedError, match="Another job"), open_update(path):
            pass
    assert "is locked by" in capsys.readouterr().err


def test_simultaneous_writers_are_mutually_exclusive(tmp_path):
    barrier = threading.Barrier(6)
    active_writers = set()
    concurrency_levels = set()

    def run_writer(writer_index):
        for _ in range(3):
            barrier.wait()
            with suppress(StoreLockedError), lock.hold_writer_lock(tmp_path / "s[1].h5"):
                active_writers.add(writer_index)
                time.sleep(0.02)
                concurrency_levels.add(len(active_writers))
                active_writers.remove(writer_index)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run_writer, range(6)))
    assert concurrency_levels == {1}
    assert list(tmp_path.iterdir()) == []


def test_writer_that_lost_lock_does_not_publish(fake_backbones, store, source):
    def replace_lock(name, batch):
        for lock_path in list_lock_files(store.path):
            lock_path.unlink()
        write_remote_lock(store.path)

    fake_backbones.before_batch = replace_lock
    with pytest.raises(StoreLockedError, match="another-machine acquired"):
        extract(write_posts(source, 21), store.path, fake_backbones.names)
    assert len(FeatureStore(store.path)) == 20
    assert len(list_lock_files(store.path)) == 1
