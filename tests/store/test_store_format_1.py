"""Reading and migrating stores of format 1."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from featurestore import FeatureStore, StoreError, extract, remove_posts, verify_store
from mmsa_utils import add_labels

UNCHECKED_PATH = ROOT / "tests" / "formats" / "store-1.h5"
CHECKSUMMED_PATH = UNCHECKED_PATH.with_name("store-1-checksums.h5")


def test_format_1_opens_with_and_without_checksums():
    store = FeatureStore(UNCHECKED_PATH)
    assert store.posts["text"].str.contains("#").sum() == len(store) == 3
    assert store.posts["text_label_origin"].tolist() == ["synthetic"] * 3
    assert store.load("clip_image").shape == store.load("clip_text").shape == (3, 512)
    verify_store(CHECKSUMMED_PATH)
    checksummed_store = FeatureStore(CHECKSUMMED_PATH)
    assert checksummed_store.posts["text"].equals(store.posts["text"])
    assert np.array_equal(checksummed_store.load("clip_image"), store.load("clip_image"))


def test_update_adds_missing_checksums(fake_backbones, source, tmp_path):
    path = shutil.copy(UNCHECKED_PATH, tmp_path)
    old_store = FeatureStore(path)
    with pytest.raises(StoreError, match="no checksums"):
        verify_store(path)
    new_store = extract(source, path, fake_backbones.names).store
    verify_store(path)
    assert new_store.raw_posts[old_store.columns].head(3).equals(old_store.raw_posts)
    assert np.array_equal(new_store.load("clip_text", old_store.posts), old_store.load("clip_text"))


@pytest.mark.parametrize(
    "original_path", [UNCHECKED_PATH, CHECKSUMMED_PATH], ids=lambda path: path.stem
)
@pytest.mark.parametrize(("operation", "expected_record_count"), [("add", 7), ("remove", 4)])
def test_update_migrates_to_format_2(original_path, operation, expected_record_count, tmp_path):
    path = shutil.copy(original_path, tmp_path)
    old_store = FeatureStore(path)
    tweet_id = old_store.raw_posts["tweet_id"][0]
    if operation == "add":
        labels_path = tmp_path / "ann.csv"
        pd.DataFrame({"id": [tweet_id], "text_label": "neutral"}).to_csv(labels_path, index=False)
        add_labels(path, labels_path)
    else:
        remove_posts(path, [tweet_id])
    verify_store(path)
    new_store = FeatureStore(path)
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 2
    assert np.array_equal(new_store.raw_posts.tail(2), old_store.raw_posts.tail(2))
    assert np.array_equal(new_store.load("clip_image")[-2:], old_store.load("clip_image")[-2:])
    assert len(new_store.ledger) == expected_record_count
