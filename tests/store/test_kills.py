"""Jobs that are killed or run out of disk space.

The long run is: KILLS=200 pytest -n 0 -s tests/store/test_kills.py -k random
"""

import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import pytest
from helpers import ROOT, assert_same_store, write_posts
from interrupted_job import KillPoint, pop_logged_batches, read_stderr, start_job, wait_for_exit

from featurestore import FeatureStore, verify_store

FORMAT_1_PATH = ROOT / "tests" / "formats" / "store-1-checksums.h5"
RANDOM_KILL_COUNT = int(os.environ.get("KILLS", 2))
WRITE_PACKAGE = "featurestore.store.write"
ADD_BATCH = f"{WRITE_PACKAGE}.group_update.GroupUpdate.add"


class Scenario(NamedTuple):
    """A job's source, the store before and after it, and its duration without interruption."""

    source: Path
    old_store: FeatureStore
    new_store: FeatureStore
    duration_seconds: float


def create_scenario(source, old_path, directory):
    new_path = shutil.copy(old_path, directory / "new.h5")
    process = start_job(source, new_path, directory / "log")
    start_time = time.monotonic()
    assert wait_for_exit(process) == 0
    duration_seconds = time.monotonic() - start_time
    return Scenario(source, FeatureStore(old_path), FeatureStore(new_path), duration_seconds)


@pytest.fixture(scope="module")
def rerun(tmp_path_factory):
    """A source that was edited and extended since the store was written."""
    directory = tmp_path_factory.mktemp("rerun")
    source = write_posts(directory / "posts", 12, word="b")
    assert wait_for_exit(start_job(source, directory / "old.h5", directory / "log")) == 0
    write_posts(source, 48)
    (source / "images" / "20.png").write_bytes(b"corrupt")
    return create_scenario(source, directory / "old.h5", directory)


@pytest.fixture(scope="module")
def migration(tmp_path_factory):
    """A short job that converts a store of format 1."""
    directory = tmp_path_factory.mktemp("migration")
    return create_scenario(write_posts(directory / "posts", 6), FORMAT_1_PATH, directory)


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log"


def reset_directory(path, initial_store):
    shutil.rmtree(path.parent, ignore_errors=True)
    path.parent.mkdir()
    if initial_store is not None:
        shutil.copy(initial_store.path, path)


def read_format_version(path):
    with h5py.File(path) as file:
        return file.attrs["format_version"]


def assert_old_or_new_version(path, scenario):
    """Return the row count of the store, which must be one of the scenario's two versions."""
    store = FeatureStore(path)
    is_new = len(store) == len(scenario.new_store)
    assert_same_store(store, scenario.new_store if is_new else scenario.old_store)
    return len(store)


def assert_job_resumes(scenario, path, log_path, killed_job_logs, **options):
    """Rerun the job. It may repeat only the batch that each killed job had in progress."""
    assert wait_for_exit(start_job(scenario.source, path, log_path, **options)) == 0
    assert_same_store(FeatureStore(path), scenario.new_store)
    assert list(path.parent.iterdir()) == [path]
    completed_batches = [batch for batches in killed_job_logs for batch in batches[:-1]]
    batches = [*completed_batches, *pop_logged_batches(log_path)]
    input_counts = Counter(input_id for batch in batches for input_id in batch)
    assert [input_id for input_id, count in input_counts.items() if count > 1] == []


def detect_phase(path, scenario):
    names = [file.name for file in path.parent.iterdir()]
    if any(name.endswith((".new", ".previous")) for name in names):
        return "writing"
    if path.exists() and len(FeatureStore(path)) == len(scenario.new_store):
        return "published"
    return "checkpointed" if f"{path.name}.parts" in names else "started"


def kill_at_random_time(process, path, max_delay_seconds, rng):
    if rng.random() < 0.4:  # Oversample the write, which is the shortest and riskiest phase.
        while process.is_alive() and not any(path.parent.glob("*.new")):
            time.sleep(0.001)
        max_delay_seconds /= 12
    time.sleep(rng.uniform(0, max_delay_seconds))
    with suppress(ProcessLookupError):
        os.kill(process.pid, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))


@pytest.mark.parametrize(
    ("start_method", "signal_number", "has_store"),
    [
        (None, signal.SIGKILL, False),
        (None, signal.SIGINT, True),
        ("fork", signal.SIGKILL, True),
        ("fork", signal.SIGINT, False),
        ("spawn", signal.SIGKILL, False),
    ],
)
def test_extract_resumes_from_checkpoint_after_kill(
    start_method, signal_number, has_store, rerun, path, log_path
):
    reset_directory(path, rerun.old_store if has_store else None)
    kill_point = KillPoint(ADD_BATCH, 3, signal_number)
    process = start_job(
        rerun.source, path, log_path, start_method=start_method, kill_point=kill_point
    )
    assert wait_for_exit(process) != 0
    assert detect_phase(path, rerun) == "checkpointed"
    batches = pop_logged_batches(log_path)
    assert len(batches) == 3
    assert_job_resumes(rerun, path, log_path, [batches], start_method=start_method)
    assert "Disabled" not in read_stderr(log_path)


@pytest.mark.parametrize(
    ("function", "expected_phase", "expected_version"),
    [
        ("safe_rename.close_and_verify", "writing", 1),
        ("safe_rename.replace_store", "writing", 1),
        ("safe_rename.fsync_directory", "writing", 2),
        ("recovery.release_checkpoints", "published", 2),
    ],
)
def test_kill_during_migration_leaves_one_complete_format(
    function, expected_phase, expected_version, migration, path, log_path
):
    reset_directory(path, migration.old_store)
    kill_point = KillPoint(f"{WRITE_PACKAGE}.{function}")
    process = start_job(migration.source, path, log_path, kill_point=kill_point)
    assert wait_for_exit(process) == -signal.SIGKILL
    assert detect_phase(path, migration) == expected_phase
    assert read_format_version(path) == expected_version
    verify_store(path)
    expected_store = migration.old_store if expected_version == 1 else migration.new_store
    assert_same_store(FeatureStore(path), expected_store)
    # The empty last batch states that none was in progress, so nothing may be repeated.
    assert_job_resumes(migration, path, log_path, [[*pop_logged_batches(log_path), []]])
    assert read_format_version(path) == 2


@pytest.mark.parametrize("scenario_name", ["rerun", "migration"])
def test_extract_resumes_after_kill_at_random_time(scenario_name, request, path, log_path):
    scenario = request.getfixturevalue(scenario_name)
    rng = random.Random(0)
    phase_counts = Counter()
    while phase_counts.total() < RANDOM_KILL_COUNT:
        has_store = rng.random() < 0.7 or scenario_name == "migration"
        reset_directory(path, scenario.old_store if has_store else None)
        killed_job_logs = []
        for _ in range(rng.choice([1, 1, 2])):  # The resumed job may be killed too.
            process = start_job(scenario.source, path, log_path)
            kill_at_random_time(process, path, scenario.duration_seconds, rng)
            if wait_for_exit(process) != 0:
                phase_counts[detect_phase(path, scenario)] += 1
            if has_store or path.exists():
                verify_store(path)
                assert_old_or_new_version(path, scenario)
            killed_job_logs.append(pop_logged_batches(log_path))
        assert_job_resumes(scenario, path, log_path, killed_job_logs)
    print(f"Kills by phase: {dict(phase_counts)}")


@pytest.mark.parametrize(
    ("max_file_bytes", "fits_checkpoints"), [(200_000, False), (2_000_000, True)]
)
def test_full_disk_keeps_store_and_checkpoints(
    max_file_bytes, fits_checkpoints, rerun, path, log_path
):
    reset_directory(path, rerun.old_store)
    process = start_job(rerun.source, path, log_path, max_file_bytes=max_file_bytes)
    assert wait_for_exit(process) == 1
    assert "The disk is full" in read_stderr(log_path)
    assert path.read_bytes() == rerun.old_store.path.read_bytes()
    pop_logged_batches(log_path)
    assert wait_for_exit(start_job(rerun.source, path, log_path)) == 0
    assert_same_store(FeatureStore(path), rerun.new_store)
    assert (pop_logged_batches(log_path) == []) == fits_checkpoints


def test_reader_sees_one_complete_version_during_write(rerun, path, log_path):
    reset_directory(path, rerun.old_store)
    early_reader = FeatureStore(path)
    row_counts = {assert_old_or_new_version(path, rerun)}
    process = start_job(rerun.source, path, log_path)
    is_running = True
    while is_running:
        is_running = process.is_alive()
        row_counts.add(assert_old_or_new_version(path, rerun))
    assert process.exitcode == 0
    assert row_counts == {len(rerun.old_store), len(rerun.new_store)}
    assert_same_store(early_reader, rerun.old_store)
