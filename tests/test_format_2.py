"""Files that version 0.2.0 saved, for 36 synthetic posts, open with the same contents."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from featurestore import FeatureStore, verify_store
from mmsa_utils import Results, add_labels, predict, report

FORMATS_DIRECTORY = Path(__file__).with_name("formats")


@pytest.fixture
def store_path(tmp_path):
    return shutil.copy(FORMATS_DIRECTORY / "store-2.h5", tmp_path)


def test_store_keeps_embeddings_and_labels(store_path):
    verify_store(store_path)
    store = FeatureStore(store_path)
    assert len(store) == 36
    assert store.load("text_features").sum() == pytest.approx(38.392982)
    assert store.load("image_features").sum() == pytest.approx(28.225933)
    # The first label is a correction from labels-2.csv.
    assert store.posts["text_label"][:4].tolist() == ["negative", "positive", "negative", "neutral"]


def test_label_file_is_not_counted_twice(store_path):
    expected = FeatureStore(store_path)
    expected_posts = expected.posts
    expected_record_count = len(expected.ledger)
    add_labels(store_path, FORMATS_DIRECTORY / "labels-2.csv")
    actual = FeatureStore(store_path)
    pd.testing.assert_frame_equal(actual.posts, expected_posts)
    assert len(actual.ledger) == expected_record_count


def test_results_keep_their_scores():
    expected = pd.read_csv(FORMATS_DIRECTORY / "results-2-scores.csv")
    actual = Results.load(FORMATS_DIRECTORY / "results-2.npz").table()
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False)


def test_model_repeats_its_predictions(store_path):
    expected = pd.read_csv(FORMATS_DIRECTORY / "predictions-2.csv")
    actual = predict(store_path, model=FORMATS_DIRECTORY / "model-2.safetensors")
    for column in ("prediction", "text_prediction", "image_prediction", "trained_on"):
        assert actual[column].tolist() == expected[column].tolist()
    assert actual["p_negative"].tolist() == pytest.approx(expected["p_negative"].tolist(), abs=2e-4)


def test_report_accepts_saved_predictions(tmp_path):
    report(FORMATS_DIRECTORY / "predictions-2.csv", tmp_path / "brief.html")
    assert "the bridge is gone 35" in (tmp_path / "brief.html").read_text("utf-8")
