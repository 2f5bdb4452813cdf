"""Evaluation on a test store, of a saved model, by group, over seeds, by ablation and tuning."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV

from featurestore import ArgumentError, DataError, LabelError, StoreError, add_vectors, extract
from mmsa_utils import (
    RECIPES,
    FusionClassifier,
    compare,
    evaluate,
    paired_tests,
    predict,
    tables,
    train,
)
from mmsa_utils.fusion.recipes import find_recipe, format_recipe
from mmsa_utils.labels.pooling import SENTIMENTS

RECIPE = RECIPES["best"].vary(bags=2, min_steps=20, hidden=16, learning_rate=0.02)
CLASSES = np.array(SENTIMENTS)


@pytest.fixture
def create_text_store(fake_backbones, tmp_path):
    """Return a factory of stores whose embeddings encode `codes`. `labels` can contradict them."""

    def create_store(name, codes, labels=None, text_offset=0, **columns):
        ids = range(len(codes))
        path = tmp_path / f"{name}.h5"
        texts = [f"post {text_offset + index}" for index in ids]
        labels = CLASSES[codes] if labels is None else labels
        posts = pd.DataFrame({"id": ids, "text": texts, "label": labels, **columns})
        extract(posts, path, ["letters"])
        noise = np.random.default_rng(text_offset).normal(size=(len(codes), 8))
        return add_vectors(path, "text", ids, np.eye(3, 8)[codes] + 0.3 * noise, modality="text")

    return create_store


def test_test_store_and_its_duplicates_are_excluded_from_training(create_text_store):
    codes = np.arange(150) % 3
    train_store = create_text_store("train", codes)
    test_store = create_text_store("test", codes[:60], text_offset=141)
    results = compare(train_store, "text", recipe=RECIPE, test=test_store)
    [fold] = results.folds
    # The ids of both stores start at 0, but only nine texts are equal.
    train_ids = results.rows["tweet_id"].iloc[np.append(fold.train, fold.val)].astype(int)
    assert sorted(train_ids) == list(range(141))
    assert "9 duplicates of test posts are excluded from training" in repr(results)
    [row] = results.table().to_dict("records")
    assert row["rows"] == 60
    assert 0.8 < row["accuracy"] <= row["accuracy_high"] <= 1

    shifted_labels = CLASSES[(codes[:60] + 1) % 3]
    shifted_store = create_text_store("shifted", codes[:60], shifted_labels, text_offset=141)
    shifted_results = compare(train_store, "text", recipe=RECIPE, test=shifted_store)
    assert shifted_results.runs[0].probabilities == pytest.approx(results.runs[0].probabilities)
    assert shifted_results.table()["accuracy"][0] < 0.2


def test_incompatible_test_store_is_rejected(create_text_store):
    codes = np.arange(30) % 3
    train_store = create_text_store("train", codes)
    other_classes = create_text_store("classes", codes, np.array(list("xyz"))[codes], 100)
    with pytest.raises(LabelError, match="none of the training classes"):
        compare(train_store, "text", test=other_classes)
    with pytest.raises(DataError, match="Only 0 distinct training posts have no duplicate"):
        compare(train_store, "text", test=train_store)
    with pytest.raises(ArgumentError, match="Omit `folds`"):
        compare(train_store, "text", test=other_classes, folds=3)
    path = create_text_store("dim", codes, text_offset=100).path
    other_dim = add_vectors(
        path, "text", range(30), np.ones((30, 9)), modality="text", replace=True
    )
    with pytest.raises(StoreError, match="differ in"):
        compare(train_store, "text", test=other_dim)


def test_saved_model_is_scored_only_on_unseen_rows(create_text_store, tmp_path):
    codes = np.arange(150) % 3
    train_store = create_text_store("train", codes)
    test_store = create_text_store("test", codes[:60], text_offset=141, event="fire")
    model_path = tmp_path / "model.safetensors"
    train(train_store, model_path, features="text", recipe=RECIPE, score=False)
    results = evaluate(test_store, model=model_path, by="event", out=tmp_path / "out")
    y_pred = predict(test_store, model=model_path)["prediction"][9:]
    assert results.predictions()["prediction"].tolist() == y_pred.tolist()
    expected_accuracy = accuracy_score(CLASSES[codes[9:60]], y_pred)
    assert results.table()["accuracy"][0] == pytest.approx(expected_accuracy)
    assert "9 rows that the model trained on are left out" in repr(results)
    with pytest.raises(LabelError, match="trained on 150 of the 150"):
        evaluate(train_store, model=model_path)
    with pytest.raises(ArgumentError, match="`seeds`"):
        evaluate(test_store, model=model_path, seeds=3)


def test_holdout_folds_report_scores_for_each_event(make_synthetic_store):
    events = ["flood"] * 170 + ["fire"] * 30
    store = make_synthetic_store(
        200, noise=1, edit_posts=lambda posts: posts.update({"event": events})
    )
    results = compare(store, "text", recipe=RECIPE, folds="event")
    scores_by_event = results.to_dict()["results"][0]["groups"]
    assert scores_by_event.keys() == {"flood", "fire"}
    for event, rows in results.predictions().groupby("event"):
        scores = scores_by_event[event]
        y_true, y_pred = rows["label"], rows["prediction"]
        assert scores["accuracy"] == pytest.approx(accuracy_score(y_true, y_pred))
        assert scores["f1_macro"] == pytest.approx(f1_score(y_true, y_pred, average="macro"))
        assert event in repr(results)
    row = results.table().iloc[0]
    assert 0 < row["accuracy_low"] < row["accuracy"] < row["accuracy_high"] < 1


def test_seeds_share_folds_and_report_their_deviation(make_synthetic_store, tmp_path):
    store = make_synthetic_store(150, noise=1)
    options = {"recipe": RECIPE, "folds": 3}
    results = compare(store, "text", seeds=3, **options)
    options["cache"] = tmp_path / "cache"
    single_seed_results = [compare(store, "text", seeds=[seed], **options) for seed in range(3)]
    assert all(np.array_equal(single.tested, results.tested) for single in single_seed_results)
    scores = [single.table()["f1_macro"][0] for single in single_seed_results]
    assert len(set(scores)) > 1
    assert results.table()["f1_macro"][0] == pytest.approx(np.mean(scores))
    assert results.table()["f1_macro_seed_sd"][0] == pytest.approx(np.std(scores, ddof=1))
    assert compare(store, "text", seed=[0, 1, 2], **options).table().equals(results.table())


@pytest.mark.parametrize("folds", [4, "split"])
def test_ablation_detects_informative_backbone(make_synthetic_store, folds):
    splits = ["train", "train", "dev", "test"] * 100
    store = make_synthetic_store(
        noise=0.2, edit_posts=lambda posts: posts.insert(0, "split", splits)
    )
    recipe = RECIPE.vary(weight_decay=0.0, input_dropout=0.0, calibrate=False)
    results = compare(store, "text+image", recipe=recipe, folds=folds, ablate=True)
    titles = set(tables.ablation(results)["Features"])
    assert {"Without text", "Without bagging", "Without the text and image labels"} < titles
    assert "Without weight decay" not in titles
    tests = paired_tests(results, against="text+image", recipe=recipe.name).set_index("first")
    assert tests.loc["Without text", "difference"] < -0.1
    assert tests.loc["Without text", "p_holm"] < 0.05 < tests.loc["Without bagging", "p_holm"]


def test_tuned_params_do_not_depend_on_test_labels(create_text_store):
    codes = np.arange(120) % 3
    events = np.repeat(["a", "b", "c"], 40)
    shifted_codes = np.where(events == "a", (codes + 1) % 3, codes)
    runs = []
    for name, label_codes in (("original", codes), ("shifted", shifted_codes)):
        store = create_text_store(name, codes, CLASSES[label_codes], event=events)
        runs.append(compare(store, "text", recipe=RECIPE, folds="event", tune=True, trials=4).run())
    original, shifted = runs
    assert original.tuned_params[0] == shifted.tuned_params[0]
    assert original.probabilities[:40] == pytest.approx(shifted.probabilities[:40])
    assert original.tuned_params[1:] != shifted.tuned_params[1:]


def test_tuning_on_shuffled_labels_scores_at_chance_level(create_text_store):
    codes = np.arange(600) % 3
    labels = np.random.default_rng(0).permutation(CLASSES[codes])
    store = create_text_store("shuffled", codes, labels)
    results = compare(store, "text", recipe=RECIPE, folds=2, tune=True, trials=4)
    assert results.table()["accuracy"][0] < 1 / 3 + 2 * np.sqrt(2 / 9 / 600)


def test_grid_search_sets_network_hyperparameters():
    codes = np.arange(60) % 3
    embeddings = np.eye(3, 8)[codes] + 0.1 * np.random.default_rng(0).normal(size=(60, 8))
    search = GridSearchCV(FusionClassifier(recipe=RECIPE), {"hidden": [1, 24]}, cv=2)
    search.fit(embeddings, codes)
    assert search.best_params_ == {"hidden": 24}
    assert search.best_estimator_.ensemble_.networks[0].recipe.hidden == 24


def test_find_recipe_parses_formatted_recipe():
    recipe = RECIPES["paper"].vary(
        "custom", hidden=8, balance=True, learning_rate=1e-3, fusion="late"
    )
    assert find_recipe(format_recipe(recipe)).vary("custom") == recipe
    with pytest.raises(ArgumentError, match="`hidden` must be int, got 'many'"):
        find_recipe("best(hidden=many)")
