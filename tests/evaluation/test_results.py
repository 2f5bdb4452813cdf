import json

import numpy as np
import pytest
from helpers import ROOT, run_mmsa
from sklearn.metrics import accuracy_score, f1_score

from mmsa_utils import RECIPES, Model, Results, compare, plots, predict, tables, train

RECIPE = RECIPES["best"].vary("fast", bags=2, hidden=16, min_steps=30, learning_rate=0.02)
FORMATS_DIRECTORY = ROOT / "tests" / "formats"


def read_metadata(path):
    with np.load(path) as arrays:
        return json.loads(arrays["about"].item()), set(arrays)


def test_load_reads_format_1():
    results = Results.load(FORMATS_DIRECTORY / "results-1.npz")
    assert results.table()["accuracy"][0] == pytest.approx(0.551282, abs=1e-6)
    assert len(results.predictions()) == len(results.rows) == 38


def test_save_and_to_dict_keep_keys_of_format_2(tmp_path):
    expected_metadata, expected_keys = read_metadata(FORMATS_DIRECTORY / "results-2.npz")
    results = Results.load(FORMATS_DIRECTORY / "results-2.npz")
    results.save(tmp_path / "copy.npz")
    assert read_metadata(tmp_path / "copy.npz") == (expected_metadata, expected_keys)
    assert results.to_dict().items() >= expected_metadata["setting"].items()


def test_every_output_includes_notes(make_synthetic_store, tmp_path):
    store_path = make_synthetic_store(90).path
    options = ["--features", "text", "--folds", 3, "--recipe", "best(bags=2, min_steps=0)"]
    process = run_mmsa("evaluate", store_path, *options, "--json", "--out", tmp_path)
    results = Results.load(tmp_path)
    tables.save(tables.unimodal(results), tmp_path / "unimodal")

    note = "labels conflict are not scored"
    assert note in json.loads(process.stdout)["results"][0]["notes"]
    assert note in plots.comparison(results).get_supxlabel().replace("\n", " ")
    for name in ("table.csv", "unimodal.csv", "unimodal.tex", "unimodal.md"):
        assert note in (tmp_path / name).read_text("utf-8")
    assert "trains on the validation rows and the rows without a pooled" in results.caption()


@pytest.fixture
def multilabel_store(make_synthetic_store):
    def add_needs(posts):
        needs_water = posts["text_label"] == "positive"
        needs_food = posts["image_label"] == "neutral"
        conditions = [needs_water & needs_food, needs_water, needs_food]
        posts["needs"] = np.select(conditions, ["Water; food", "water", "food"], "none")

    return make_synthetic_store(240, noise=0.2, edit_posts=add_needs)


def test_multilabel_scores_equal_scikit_learn(multilabel_store, tmp_path):
    results = compare(multilabel_store, "text+image", label="needs", recipe=RECIPE, folds=3)
    results.save(tmp_path / "results.npz")
    results = Results.load(tmp_path)
    [row] = results.to_dict()["results"]
    y_true, y_pred = (
        results.predictions()[column].str.get_dummies(";")[["food", "water"]]
        for column in ("label", "prediction")
    )
    assert results.several
    actual_f1 = [scores["f1"] for scores in row["classes"].values()]
    assert actual_f1 == pytest.approx(f1_score(y_true, y_pred, average=None))
    assert row["accuracy"] == pytest.approx(accuracy_score(y_true, y_pred), abs=0.002)
    assert row["f1_of_water"] > 0.9 > row["majority_f1_macro"]
    process = run_mmsa("figures", tmp_path, "--out", tmp_path, "--formats", "svg")
    assert "class_scores" in process.stdout


def test_multilabel_model_predicts_class_sets(multilabel_store, tmp_path):
    model_path = tmp_path / "model.safetensors"
    options = {"features": "text+image", "label": "needs", "recipe": RECIPE}
    train(multilabel_store, model_path, ids=range(160), **options)
    assert list(Model.load(model_path).card["scores"]["f1_by_class"]) == ["food", "water"]
    predictions = predict(multilabel_store, model=model_path)
    y_true = multilabel_store.posts["needs"].replace("Water; food", "food;water")
    assert (predictions["prediction"] == y_true)[160:].mean() > 0.85
    assert predictions["trained_on"].tolist() == [True] * 160 + [False] * 80
