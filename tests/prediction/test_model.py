import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from featurestore import ArgumentError, CorruptFileError, LabelError, export_store
from mmsa_utils import Model, evaluate, predict, train
from mmsa_utils.prediction.model import MAIN_HEAD

FORMATS_DIRECTORY = ROOT / "tests" / "formats"
PROBABILITY_COLUMNS = ["p_negative", "p_neutral", "p_positive"]
PREDICT_SCRIPT = """
import sys
from mmsa_utils import predict
for model_path in sys.argv[2:]:
    predict(sys.argv[1], f"{model_path}.parquet", model=model_path)
"""


def test_saved_model_predicts_identically_in_new_process(sample_store, tmp_path):
    recipes = {tmp_path / "best": "best(bags=2, epochs=2, min_steps=5)"}
    recipes[tmp_path / "paper"] = "paper(epochs=2)"
    models = {
        path: train(sample_store, path, features="clip_image+roberta", recipe=recipe, score=False)
        for path, recipe in recipes.items()
    }
    subprocess.run([sys.executable, "-c", PREDICT_SCRIPT, sample_store.path, *models], check=True)
    columns = ["tweet_id", "image_index", "prediction", "text_p_neutral", "image_p_neutral"]
    columns += PROBABILITY_COLUMNS
    for path, model in models.items():
        actual = pd.read_parquet(f"{path}.parquet")
        assert actual[columns].to_dict() == predict(sample_store, model=model)[columns].to_dict()


def test_model_card_records_training_data_without_paths(model_path, sample):
    model = Model.load(model_path)
    assert model.card["label_origin"] == "synthetic"
    assert sum(model.card["rows"].values()) == 190
    assert model.backbones["clip_text"].cleaning == "light"
    assert str(sample).encode() not in model_path.read_bytes()


def test_load_rejects_other_files(source):
    with pytest.raises(CorruptFileError, match="not a model"):
        Model.load(source / "posts.csv")
    with pytest.raises(ArgumentError, match="is missing"):
        Model.load(source / "model.safetensors")


def test_format_1_model_keeps_its_predictions():
    model_path = FORMATS_DIRECTORY / "model-1.safetensors"
    actual = predict(FORMATS_DIRECTORY / "store-1.h5", model=model_path)[PROBABILITY_COLUMNS]
    expected = pd.read_csv(FORMATS_DIRECTORY / "model-1-predictions.csv")[PROBABILITY_COLUMNS]
    assert actual.to_numpy() == pytest.approx(expected.to_numpy(), abs=2e-4)


def test_default_model_of_version_0_1_0_keeps_its_probabilities(tmp_path):
    embeddings = {
        name: np.sin(np.arange(3 * dim, dtype=np.float32) ** 0.9).reshape(3, dim)
        for name, dim in (("clip_image", 512), ("clip_text", 512), ("roberta", 768))
    }
    embeddings["clip_image"][1] = embeddings["clip_text"][2] = embeddings["roberta"][2] = np.nan
    # Computed by version 0.1.0, for a post with both modalities, a text, and an image.
    expected = np.array(
        [[0.2246, 0.1433, 0.6321], [0.9619, 0.0002, 0.0379], [0.6003, 0.0438, 0.3559]]
    )
    original_path = FORMATS_DIRECTORY / "model-1-default.safetensors"
    Model.load(original_path).save(tmp_path / "resaved.safetensors")
    for path in (original_path, tmp_path / "resaved.safetensors"):
        head = Model.load(path).head(MAIN_HEAD)
        assert head.predict(embeddings, 3)["fused"] == pytest.approx(expected, abs=1e-3)
        image_only = head.predict({"clip_image": embeddings["clip_image"][2:]}, 1)["fused"]
        assert image_only == pytest.approx(expected[2:], abs=1e-3)


def test_format_1_model_is_not_scored_on_export_of_its_training_posts(
    make_synthetic_store, tmp_path
):
    store = make_synthetic_store(count=90)
    model = train(store, features="text", recipe="small(bags=1, min_steps=5)", score=False)
    del model.head(MAIN_HEAD).tensors["seen"]
    with pytest.raises(LabelError, match=r"trained on (\d+) of the \1 label"):
        evaluate(export_store(store, tmp_path / "all.h5"), model=model)
    subset = export_store(store, tmp_path / "subset.h5", ids=pd.RangeIndex(40).astype(str))
    assert "records only the names of its sources" in evaluate(subset, model=model).caption()
