"""Two machines both get the lock, and the later rename overwrites the earlier update."""

import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
from helpers import write_posts

from featurestore import FeatureStore, extract, remove_posts
from mmsa_utils import add_labels

SECRET_ID = "869918891664977921"


def mount_file_system(monkeypatch, file_system):
    mounts = [SimpleNamespace(mountpoint="/", fstype=file_system)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: mounts)


@pytest.fixture(autouse=True)
def network_mount(monkeypatch):
    mount_file_system(monkeypatch, "fuse.drive")


def add_text_labels(store_path, annotator, tweet_ids):
    path = store_path.parent.parent / f"{annotator}.csv"
    pd.DataFrame({"id": tweet_ids, "text_label": "negative"}).to_csv(path, index=False)
    return add_labels(store_path, path)


@contextmanager
def overwrite_on_exit(store_path, update_copy):
    """Update a copy of the store as another machine would, and rename it after the block."""
    copy_path = store_path.parent.with_name("other_machine") / store_path.name
    copy_path.parent.mkdir()
    update_copy(shutil.copy(store_path, copy_path))
    yield
    copy_path.replace(store_path)


def test_overwritten_labels_and_embeddings_are_restored(
    fake_backbones, store, source, path, capsys
):
    with overwrite_on_exit(path, lambda copy: add_text_labels(copy, "bo", ["0"])):
        extract(write_posts(source, 22), path, fake_backbones.names)
        add_text_labels(path, "ann", ["3", "21"])
        FeatureStore(path)  # On a network mount, an immediate open must not confirm the entries.
    assert len(FeatureStore(path)) == 20
    assert "overwrote labels" in capsys.readouterr().err
    labels = add_text_labels(path, "cy", ["6"]).raw_posts["text_label"]
    assert labels[[0, 3, 6, 9]].tolist() == ["negative", "negative", "negative", "neutral"]
    rerun = extract(source, path, fake_backbones.names)
    assert sum(rerun.embedded.values()) == 0
    assert rerun.store.raw_posts["text_label"][21] == "negative"
    assert rerun.store.ledger["who"].str.endswith("/ann").sum() == 2


@pytest.mark.parametrize("file_system", ["ext4", "fuse.drive"])
def test_later_open_deletes_retained_work(file_system, store, path, monkeypatch):
    add_text_labels(path, "ann", ["3"])
    assert len(list(path.parent.iterdir())) == 2
    mount_file_system(monkeypatch, file_system)
    if file_system != "ext4":
        monkeypatch.setattr("featurestore.store.journal.SYNC_TIMEOUT_SECONDS", -1)
    FeatureStore(path)
    assert list(path.parent.iterdir()) == [path]


def test_restored_backup_gets_no_later_labels(fake_backbones, store, source, path, monkeypatch):
    mount_file_system(monkeypatch, "ext4")
    with overwrite_on_exit(path, lambda copy: None):
        add_text_labels(path, "ann", ["3"])
    for post_count in (21, 22):
        rerun = extract(write_posts(source, post_count), path, fake_backbones.names)
        assert rerun.store.raw_posts["text_label"][3] == "neutral"


@pytest.mark.parametrize("is_removed_elsewhere", [False, True])
def test_removed_post_is_erased_from_retained_work(
    is_removed_elsewhere, fake_backbones, store, path
):
    removed_ids = [SECRET_ID if is_removed_elsewhere else "0"]
    with overwrite_on_exit(path, lambda copy: remove_posts(copy, removed_ids)):
        extract(pd.DataFrame({"id": [SECRET_ID], "text": "forget"}), path, ["letters"])
        add_text_labels(path, "ann", [SECRET_ID, "3"])
        if not is_removed_elsewhere:
            remove_posts(path, [SECRET_ID])
    posts = add_text_labels(path, "bo", ["6"]).raw_posts.set_index("tweet_id")
    assert posts["text_label"]["3"] == "negative"
    files = [file for file in path.parent.rglob("*") if file.is_file()]
    assert not any(SECRET_ID.encode() in file.read_bytes() for file in files)
