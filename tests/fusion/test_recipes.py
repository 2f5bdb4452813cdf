"""What each recipe learns, measured through `compare`."""

import numpy as np
import pytest

from featurestore import add_vectors
from featurestore.utils.errors import ArgumentError, ArgumentTypeError
from mmsa_utils import RECIPES, compare

FAST_RECIPE = RECIPES["best"].vary("fast", bags=2, hidden=16, min_steps=60, learning_rate=0.01)


@pytest.mark.parametrize("name", ["early", "late", "hybrid", "gated", "linear", "best"])
def test_fusion_outperforms_each_modality(make_synthetic_store, name):
    store = make_synthetic_store(noise=0.2)
    recipe = RECIPES[name].vary(bags=1, hidden=32, min_steps=60, learning_rate=0.02)
    table = compare(store, ["text", "image", "text+image"], recipe=recipe, folds=3).table()
    assert table["accuracy"][2] > max(0.9, table["accuracy"][:2].max() + 0.1)


def test_test_rows_do_not_influence_training(make_synthetic_store):
    store = make_synthetic_store(200)
    results = compare(store, "text+image", recipe=FAST_RECIPE, folds="event")
    test_ids = results.rows["tweet_id"].iloc[results.folds[0].test]
    embeddings = store.load("image")
    perturbed_rows = store.index.find_rows(test_ids[1:])
    embeddings[perturbed_rows] = 50 * np.random.default_rng(1).normal(size=(len(perturbed_rows), 8))
    store = add_vectors(
        store.path, "image", store.posts["tweet_id"], embeddings, modality="image", replace=True
    )
    actual = compare(store, "text+image", recipe=FAST_RECIPE, folds="event").runs[0].probabilities
    expected = results.runs[0].probabilities
    assert actual[0] == pytest.approx(expected[0], abs=1e-6)
    assert actual[1] != pytest.approx(expected[1], abs=1e-6)


def test_calibration_reduces_calibration_error(make_synthetic_store):
    overfitting_recipe = FAST_RECIPE.vary(
        "uncalibrated",
        calibrate=False,
        dropout=0,
        input_dropout=0,
        hidden=64,
        epochs=50,
        learning_rate=0.03,
        own_labels=False,
    )
    recipes = [overfitting_recipe, overfitting_recipe.vary("calibrated", calibrate=True)]
    results = compare(make_synthetic_store(600, 0.8), "text+image", recipe=recipes, folds=3)
    uncalibrated_error, calibrated_error = results.table()["calibration_error"]
    assert calibrated_error < 0.06 < uncalibrated_error


def test_row_without_image_is_predicted_from_text(make_synthetic_store):
    store = make_synthetic_store(noise=0.2, image_count=300)
    results = compare(store, "text+image", recipe=FAST_RECIPE, folds=3)
    assert results.rows["tweet_id"].astype(int).max() < 300
    results = compare(store, "text+image", recipe=FAST_RECIPE, folds=3, keep_incomplete=True)
    table = results.predictions().merge(store.posts[["tweet_id", "text_label"]])
    text_only_rows = table[table["tweet_id"].astype(int) >= 300]
    assert (text_only_rows["prediction"] == text_only_rows["text_label"]).mean() > 0.9
    with pytest.raises(ArgumentError, match="keep_incomplete"):
        compare(store, "text+image", recipe="paper", keep_incomplete=True)


def test_zero_shot_outperforms_majority_baseline(sample_store):
    table = compare(sample_store, ["clip_image+clip_text", "roberta"], recipe="zero_shot").table()
    assert table["features"].tolist() == ["clip_image+clip_text"]
    assert table["f1_macro"][0] > table["majority_f1_macro"][0] + 0.2


@pytest.mark.parametrize(
    ("name", "value"), [("fusion", "unknown"), ("dropout", 1), ("width", 3), ("batch_size", 1)]
)
def test_invalid_hyperparameter_is_named_in_error(name, value):
    with pytest.raises(ArgumentError, match=name):
        FAST_RECIPE.vary(**{name: value})


def test_hyperparameter_of_wrong_type_is_rejected():
    with pytest.raises(ArgumentTypeError, match="`hidden` must be int"):
        FAST_RECIPE.vary(hidden="32")
