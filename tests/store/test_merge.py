"""Merging stores."""

import shutil

import pandas as pd
import pytest
from helpers import assert_same_store, write_posts

from featurestore import (
    ArgumentTypeError,
    FeatureStore,
    StoreError,
    add_vectors,
    export_store,
    extract,
    merge_stores,
    read_posts,
    remove_posts,
    restore_posts,
    subset_store,
    verify_store,
)
from mmsa_utils import add_labels


def test_merge_of_shards_equals_single_extraction(fake_backbones, source, tmp_path):
    (source / "images" / "15.png").write_bytes(b"corrupt")
    posts = read_posts(source)
    paths = [tmp_path / f"{index}.h5" for index in range(3)]
    extract(posts[:12], paths[0], fake_backbones.names)
    extract(posts[8:], paths[1], ["letters"])
    extract(posts[10:], paths[2], ["colour"])
    expected = extract(posts, tmp_path / "expected.h5", fake_backbones.names).store
    assert_same_store(merge_stores(*paths, out=tmp_path / "merged.h5"), expected)
    assert_same_store(merge_stores(*paths, out=paths[0]), expected)


def test_changed_image_does_not_inherit_embedding(fake_backbones, store, source, tmp_path):
    (source / "images" / "4.png").write_bytes(b"corrupt")
    later_store = extract(source, tmp_path / "later.h5", fake_backbones.names).store
    assert_same_store(merge_stores(store, later_store, out=tmp_path / "merged.h5"), later_store)


def test_merge_rejects_conflicting_weights_ids_and_embeddings(store, source, tmp_path):
    weights_path = tmp_path / "other.weights"
    weights_path.write_text("other")
    paths = [tmp_path / f"{index}.h5" for index in range(3)]
    extract(source, paths[0], ["letters"], weights={"letters": weights_path})
    extract(write_posts(tmp_path / "other", 3, word="b"), paths[1], ["letters"])
    add_vectors(subset_store(store, paths[2]), "custom", ["1"], [[2.0]], modality="text")
    add_vectors(store, "custom", ["1"], [[1.0]], modality="text")
    messages = ["weights_sha256", "id prefix", "other custom vectors"]
    for other_path, message in zip(paths, messages, strict=True):
        with pytest.raises(StoreError, match=message):
            merge_stores(store.path, other_path, out=tmp_path / "merged.h5")
    assert not (tmp_path / "merged.h5").exists()


def test_merge_rejects_list_of_stores(tmp_path):
    with pytest.raises(ArgumentTypeError, match="`stores`"):
        merge_stores([tmp_path / "a.h5", tmp_path / "b.h5"], out=tmp_path / "merged.h5")


@pytest.mark.parametrize("is_export_first", [False, True])
def test_merging_export_back_keeps_sources(is_export_first, fake_backbones, source, path, tmp_path):
    posts = read_posts(source)
    posts.loc[0, ["text", "image_path"]] = None
    store = extract(posts, path, fake_backbones.names).store
    export = export_store(store, tmp_path / "export.h5")
    pd.DataFrame({"id": ["3"], "text_label": "negative"}).to_csv(tmp_path / "bo.csv", index=False)
    add_labels(export, tmp_path / "bo.csv")
    stores = [export, store] if is_export_first else [store, export]
    merged = merge_stores(*stores, out=tmp_path / "merged.h5")
    assert merged.raw_posts["source"].equals(store.raw_posts["source"])
    assert merged.raw_posts["text_label"][3] == "negative"
    rerun = extract(write_posts(source, 20, word="b"), merged.path, fake_backbones.names)
    assert rerun.store.raw_posts["text"][1] == "bb"


@pytest.mark.parametrize("is_in_place", [True, False])
@pytest.mark.parametrize("is_backup_first", [True, False])
def test_merge_with_backup_does_not_restore_removed_posts(
    is_backup_first, is_in_place, fake_backbones, source, path, tmp_path
):
    (source / "images" / "9.png").write_bytes(b"corrupt")
    store = extract(source, path, fake_backbones.names).store
    backup_path = shutil.copy(path, tmp_path / "backup.h5")
    remove_posts(store, ["3", "7"])
    paths = [backup_path, path] if is_backup_first else [path, backup_path]
    merged = merge_stores(*paths, out=paths[0] if is_in_place else tmp_path / "merged.h5")
    verify_store(merged)
    assert_same_store(merged, store)
    assert set(merged.ledger["tweet_id"]) == set(store.index.ids)
    assert b"/7.png" not in merged.path.read_bytes()


def test_later_restore_overrides_removal(fake_backbones, store, source, tmp_path):
    remove_posts(store, ["3"])
    backup_path = shutil.copy(store.path, tmp_path / "backup.h5")
    restore_posts(store, ["3"])
    extract(source, store.path, fake_backbones.names)
    assert "3" in merge_stores(store, backup_path, out=tmp_path / "merged.h5").index.ids


def test_removal_of_short_id_from_other_source_is_rejected(fake_backbones, store, tmp_path):
    other_source = write_posts(tmp_path / "other", 2, 19, "b")
    other_store = extract(other_source, tmp_path / "other.h5", fake_backbones.names).store
    remove_posts(other_store, ["19"])
    with pytest.raises(StoreError, match="contains 19, which another store removed"):
        merge_stores(store, other_store, out=store.path)
    assert "19" in FeatureStore(store.path).index.ids
