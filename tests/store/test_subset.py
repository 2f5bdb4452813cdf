"""Subsets, and what an export includes and omits."""

import numpy as np
import pandas as pd
import pytest

from featurestore import StoreError, export_store, extract, read_posts, subset_store
from featurestore.posts.duplicates import group_duplicates
from mmsa_utils import add_labels, pool_labels


@pytest.fixture
def private_posts(source):
    (source / "images" / "9.png").write_bytes(b"corrupt")
    posts = read_posts(source).assign(author="Private Person", event="flood")
    posts.loc[1:2, "text"] = ["Private words", "RT @x: private words!"]
    posts.loc[4, ["image_path", "image_label"]] = None
    posts.loc[5, "text_label"] = None
    return posts


@pytest.fixture
def private_store(fake_backbones, private_posts, path):
    return extract(private_posts, path, fake_backbones.names).store


def test_subset_selects_whole_tweets_or_single_rows(fake_backbones, source, path, tmp_path):
    images = [str(source / "images" / f"{number}.png") for number in (1, 2, 3, 4)]
    posts = pd.DataFrame({"id": ["5", "5", "6", "6"], "text": "t", "image": images})
    store = extract(posts, path, fake_backbones.names).store
    subset = subset_store(store, tmp_path / "subset.h5", ids=[("6", 1), "5"], backbones=["colour"])
    assert list(subset.backbones) == ["colour"]
    assert subset.load("colour")[:, 0].tolist() == [1, 2, 4]
    with pytest.raises(StoreError, match="no row"):
        subset_store(store, tmp_path / "unknown.h5", ids=["7"])


def test_export_omits_texts_paths_and_other_columns(private_store, tmp_path):
    export = export_store(private_store, tmp_path / "export.h5", keep=["event"])
    for secret in (b"rivate", b"aaaaaaaa", b".png", bytes(tmp_path), tmp_path.name.encode()):
        assert secret in private_store.path.read_bytes()
        assert secret not in export.path.read_bytes()
    assert set(export.posts["event"]) == {"flood"}
    assert np.array_equal(export.load("letters"), private_store.load("letters"))


def test_export_keeps_labels_and_duplicate_groups(private_store, tmp_path):
    expected_posts = private_store.posts
    actual_posts = export_store(private_store, tmp_path / "export.h5").posts
    assert pool_labels(actual_posts)["label"].equals(pool_labels(expected_posts)["label"])
    expected_groups = group_duplicates(expected_posts.drop(columns="image_phash"))
    actual_groups = group_duplicates(actual_posts.drop(columns="image_phash"))
    assert expected_groups[1] == expected_groups[2]
    assert np.array_equal(actual_groups, expected_groups)


def test_extract_into_export_restores_texts_without_embedding(
    fake_backbones, private_posts, private_store, tmp_path
):
    export = export_store(private_store, tmp_path / "export.h5")
    result = extract(private_posts, export.path, fake_backbones.names)
    assert sum(result.embedded.values()) == 0
    assert result.store.posts["text"].equals(private_store.posts["text"])


def test_export_omits_source_values_of_custom_target(fake_backbones, source, path, tmp_path):
    posts = read_posts(source).assign(address=[f"{number} Elm Street" for number in range(20)])
    extract(posts, path, ["letters"])
    pd.DataFrame({"id": ["3"], "address": "unknown"}).to_csv(tmp_path / "ann.csv", index=False)
    store = add_labels(path, tmp_path / "ann.csv", label="address")
    export = export_store(store, tmp_path / "export.h5")
    assert export.posts["address"].dropna().to_dict() == {3: "unknown"}
    assert export.raw_posts["text_label"].equals(store.raw_posts["text_label"])
    subset = subset_store(store, tmp_path / "subset.h5", ids=["4"])
    subset_export = export_store(subset, tmp_path / "subset-export.h5")
    assert b"Elm Street" not in export.path.read_bytes() + subset_export.path.read_bytes()
    full_export = export_store(store, tmp_path / "full.h5", keep=["address"])
    assert full_export.raw_posts["address"].equals(store.raw_posts["address"])
