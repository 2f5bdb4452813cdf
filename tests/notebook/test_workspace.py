import shutil

import pytest
from helpers import write_posts
from notebook_runner import write_distinct_posts

from featurestore import ArgumentError, DataError, FeatureStore, extract, remove_posts
from mmsa_utils import Workspace, train


def test_open_defaults_to_the_last_readable_source(tmp_path):
    root = tmp_path / "work"
    first = Workspace.open(root, write_posts(tmp_path / "a" / "data", 3))
    second = Workspace.open(root, write_posts(tmp_path / "b" / "data", 3))
    (tmp_path / "empty").mkdir()
    for name, error_class in (("typo", ArgumentError), ("empty", DataError)):
        with pytest.raises(error_class, match=name):
            Workspace.open(root, tmp_path / name)
    default = Workspace.open(root)
    assert first.store_path != second.store_path == default.store_path
    assert default.source == second.source
    assert Workspace.open(root, "sample").synthetic
    assert Workspace.open(root).synthetic


def test_moved_source_keeps_its_workspace_but_a_copy_does_not(source, tmp_path):
    root = tmp_path / "work"
    directory = Workspace.open(root, source).folder
    copied_source = shutil.copytree(source, tmp_path / "copy")
    assert Workspace.open(root, copied_source).folder != directory
    moved_source = write_posts(source.rename(tmp_path / "renamed"), 30)
    unrelated_source = write_posts(tmp_path / "other", 20, word="b")
    assert Workspace.open(root, unrelated_source).folder != directory
    assert Workspace.open(root, moved_source).folder == directory
    assert Workspace.open(root, write_posts(source, 20, word="c")).folder != directory
    moved_root = root.rename(tmp_path / "remounted")
    assert Workspace.open(moved_root, moved_source).folder == moved_root / directory.name


def test_sample_store_is_extracted_on_first_access(fake_backbones, tmp_path, monkeypatch):
    monkeypatch.setattr("mmsa_utils.notebook.workspace.HUB_BACKBONES", ["letters"])
    assert Workspace.open(tmp_path / "work").store.backbones["letters"].rows == 200


def test_embedding_cache_follows_the_store_and_is_not_rewritten(fake_backbones, tmp_path):
    source = write_distinct_posts(tmp_path / "posts", 20)
    work = Workspace.open(tmp_path / "work", source)
    store = extract(source, work.store_path, fake_backbones.names).store
    model = train(store, features="colour", recipe="paper(epochs=1)", score=False)
    cache_path = work.prepare_embedding_cache(model)
    assert list(FeatureStore(cache_path).backbones) == ["colour"]
    extract(write_distinct_posts(source, 25), work.store_path, fake_backbones.names)
    assert FeatureStore(work.prepare_embedding_cache(model)).backbones["colour"].rows == 25
    remove_posts(work.store_path, ["3"])
    assert "3" not in FeatureStore(work.prepare_embedding_cache(model)).index.ids
    modified_time = cache_path.stat().st_mtime_ns
    assert work.prepare_embedding_cache(model).stat().st_mtime_ns == modified_time
