"""Which rows `compare` trains on and scores, and the analyses that build on its results."""

import numpy as np
import pytest

from featurestore import add_vectors
from mmsa_utils import RECIPES, compare, doubtful_labels, learning_curve, paired_tests
from mmsa_utils.folds.selection import choose_folds
from mmsa_utils.folds.task import build_task
from mmsa_utils.fusion import ensemble

FAST_RECIPE = RECIPES["best"].vary("fast", bags=1, hidden=16, min_steps=40, learning_rate=0.02)


def test_assisted_labels_are_trained_on_but_not_scored(make_synthetic_store):
    def mark_even_rows_assisted(posts):
        posts["image_label_origin"] = ["assisted", "person"] * 200

    store = make_synthetic_store(edit_posts=mark_even_rows_assisted)
    results = compare(store, "text+image", recipe=FAST_RECIPE, folds=3)
    is_odd = results.rows["tweet_id"].astype(int).to_numpy() % 2 == 1
    assert is_odd[results.tested].all()
    assert not is_odd[results.folds[0].train].all()


@pytest.mark.parametrize("row_count", [12, 60])
def test_class_with_three_rows_gets_result_and_note(make_synthetic_store, row_count):
    def add_rare_class(posts):
        posts["need"] = ["shelter"] * 3 + ["food", "water", "water"] * (row_count // 3 - 1)

    store = make_synthetic_store(row_count, edit_posts=add_rare_class)
    results = compare(store, "text+image", label="need", recipe="best(min_steps=0)")
    assert np.isfinite(results.runs[0].probabilities).all()
    assert "shelter has only 3 rows" in repr(results)


def test_folds_are_read_from_column(make_synthetic_store):
    def add_split_with_duplicate(posts):
        posts["split"] = ["train", "train", "dev", "test"] * 100
        posts.loc[3, ["text", "text_label", "image_label"]] = ["POST 0", "neutral", "neutral"]
        posts.loc[0, ["text_label", "image_label"]] = "neutral"

    store = make_synthetic_store(edit_posts=add_split_with_duplicate)
    results = compare(store, "text", recipe=FAST_RECIPE, folds="event")
    events = store.posts.set_index("tweet_id")["event"][results.rows["tweet_id"]].to_numpy()
    for fold, event in zip(results.folds, "abc", strict=True):
        assert set(events[fold.test]) == {event}
        assert set(events[fold.train]) == set("abc") - {event}
    results = compare(store, "text", recipe=FAST_RECIPE, folds="split")
    assert (len(results.folds), results.setting.leaked_row_count) == (1, 1)
    assert 0.03 < results.table()["accuracy_ci"][0] < 0.15


def test_conflict_rows_are_trained_on_except_in_held_out_event(make_synthetic_store):
    task = build_task(make_synthetic_store(), [["text", "image"]], "label", "rule", None, False)
    for fold, event in zip(choose_folds(task, "event", 0).folds, "abc", strict=True):
        assert (task.labels[fold.train, 0] < 0).any()
        assert event not in set(task.posts["event"][fold.train])


def test_doubtful_labels_ranks_flipped_labels_first(make_synthetic_store):
    flipped_ids = []

    def flip_labels(posts):
        flipped_ids.extend(posts.query("text_label == image_label == 'positive'").index[:5])
        posts.loc[flipped_ids, ["text_label", "image_label"]] = "negative"

    store = make_synthetic_store(noise=0.15, edit_posts=flip_labels)
    results = compare(store, "text+image", recipe=FAST_RECIPE, folds=5)
    assert set(doubtful_labels(results)["tweet_id"][:5].astype(int)) == set(flipped_ids)


def test_learning_curve_increases_with_label_count(make_synthetic_store):
    store = make_synthetic_store()
    curve = learning_curve(store, "text+image", shares=(0.05, 1), recipe=FAST_RECIPE, folds=3)
    assert curve["labels"][0] == pytest.approx(curve["labels"][1] / 20, abs=2)
    assert curve["f1_macro_per_doubling"][1] > 0


def test_paired_test_detects_real_improvement(make_synthetic_store):
    results = compare(make_synthetic_store(), ["text+image", "text"], recipe=FAST_RECIPE)
    [test] = paired_tests(results).to_dict("records")
    assert test["difference"] > test["ci"] > 0
    assert test["p_holm"] < 0.05


def test_cached_run_is_reused_only_for_identical_inputs(
    make_synthetic_store, tmp_path, monkeypatch
):
    fit_count = 0
    fit_ensemble = ensemble.fit_ensemble

    def count_and_fit_ensemble(*args):
        nonlocal fit_count
        fit_count += 1
        return fit_ensemble(*args)

    monkeypatch.setattr(ensemble, "fit_ensemble", count_and_fit_ensemble)
    store = make_synthetic_store(100)
    recipe = FAST_RECIPE.vary("fast", min_steps=0, epochs=1)
    options = {"recipe": recipe, "folds": 3, "cache": tmp_path / "cache"}
    expected_table = compare(store, "text", **options).table()
    assert compare(store, "text", **options).table().equals(expected_table)
    assert fit_count == 1
    for override in (
        {"seed": 1},
        {"folds": 4},
        {"label": "text_label"},
        {"recipe": recipe.vary("fast", hidden=8)},
    ):
        compare(store, "text", **options | override)
    store = add_vectors(
        store.path, "text", range(100), store.load("image"), modality="text", replace=True
    )
    compare(store, "text", **options)
    assert fit_count == 6
