import importlib
import tempfile
from dataclasses import replace

import h5py
import pandas as pd
import pytest

from featurestore import BackboneError, OutputConflictError, extract, read_posts
from mmsa_utils import Model, predict, train

predict_module = importlib.import_module("mmsa_utils.prediction.predict")


@pytest.fixture
def train_on_fake_backbones(make_synthetic_store, monkeypatch):
    """Return a function that trains a model which needs no real backbone to predict."""
    monkeypatch.setattr(predict_module, "TOPIC_HEADS", ())
    store = make_synthetic_store(count=40)

    def train_model(name, cleaning):
        extract(store.posts, store.path, [name], cleaning=cleaning)
        return train(store.path, features=name, recipe="paper(epochs=1)", score=False)

    return train_model


def test_each_modality_is_predicted_and_conflicts_are_flagged(model_path, sample_store):
    table = predict(sample_store, model=model_path)
    posts = sample_store.posts
    for modality in ("text", "image"):
        assert (table[f"{modality}_prediction"] == posts[f"{modality}_label"]).mean() > 0.95
    assert table["conflict"].sum() == pytest.approx(10, abs=1)
    assert (table["created_at"] == posts["created_at"]).all()
    assert table["image_relevance"].notna().all()


def test_source_with_missing_modalities_is_predicted_in_slices(
    model_path, sample, sample_store, monkeypatch, tmp_path
):
    monkeypatch.setattr(predict_module, "_ROWS_PER_SLICE", 2)
    monkeypatch.setattr(predict_module, "TOPIC_HEADS", ())  # They would load a third model.
    posts = read_posts(sample).head(4)
    posts.loc[[0, 1], "image_path"] = None
    posts.loc[[2, 3], "text"] = None
    posts.loc[1, "text"] = "=HYPERLINK(1)"
    predict(posts, tmp_path / "predictions.csv", model=model_path)
    actual = pd.read_csv(tmp_path / "predictions.csv")
    expected = predict(sample_store, model=model_path)
    assert actual["image_prediction"].isna().tolist() == [True, True, False, False]
    assert actual["p_negative"][0] == pytest.approx(expected["text_p_negative"][0], abs=0.02)
    assert actual["p_negative"][2] == pytest.approx(expected["image_p_negative"][2], abs=0.02)
    assert actual["text"][1] == "'=HYPERLINK(1)"


def test_predict_without_store_writes_no_file_and_equals_predict_with_store(
    train_on_fake_backbones, source, tmp_path, monkeypatch
):
    model = train_on_fake_backbones("letters", "light")
    (source / "images" / "3.png").write_bytes(b"corrupt")
    expected = predict(source, model=model, store=tmp_path / "cache.h5")
    monkeypatch.setattr(predict_module, "_ROWS_PER_SLICE", 7)
    monkeypatch.setattr(predict_module, "_ROWS_PER_CHUNK", 3)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    monkeypatch.delattr(h5py, "File")
    pd.testing.assert_frame_equal(predict(source, model=model), expected, atol=1e-4)


def test_labeled_variant_is_embedded_with_its_training_cleaning(train_on_fake_backbones, path):
    model = train_on_fake_backbones("letters@mine", "paper")
    expected = predict(path, model=model).head(3)
    actual = predict(expected[["tweet_id", "text"]], model=model)
    assert actual["p_negative"].tolist() == pytest.approx(expected["p_negative"].tolist(), abs=1e-4)


@pytest.mark.parametrize("function", [predict, train])
def test_unrelated_output_file_is_not_overwritten(function, store, source):
    with pytest.raises(OutputConflictError, match="Will not replace"):
        function(store, source / "posts.csv")


def test_backbone_with_other_identity_is_rejected(model_path, sample):
    model = Model.load(model_path)
    backbones = model.heads["prediction"].backbones
    backbones["clip_image"] = replace(backbones["clip_image"], weights_sha256="other")
    with pytest.raises(BackboneError, match="weights_sha256"):
        predict(sample, model=model)
