from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import f1_score

from featurestore import LabelError
from mmsa_utils import RECIPES, Results, compare, learning_curve, paired_tests
from mmsa_utils.evaluation.record import Run, Setting
from mmsa_utils.evaluation.uncertainty import compute_wilson_interval
from mmsa_utils.folds.splits import Fold, create_grouped_folds
from mmsa_utils.tables.methods import build_methods_files

RECIPE = RECIPES["small"].vary(bags=1, min_steps=10, learning_rate=0.02)


def build_results(y_true, predictions, folds=None, tweet_ids=None, events=None):
    """Build results from each run's prediction for each row. The default is one test set."""
    indices = np.arange(len(y_true))
    folds = folds or [Fold(indices[:0], indices[:0], indices)]
    tested = np.concatenate([fold.test for fold in folds])
    runs = [
        Run("a", replace(RECIPE, name=str(index)), np.eye(3)[y_pred[tested]], y_pred[tested], {})
        for index, y_pred in enumerate(predictions)
    ]
    backbones = {"a": {"modality": "text"}}
    setting = Setting("s.h5", "label", "rule", "person", list("xyz"), "", backbones, False, 0)
    setting.by = "" if events is None else "event"
    tweet_ids = indices if tweet_ids is None else tweet_ids
    rows = pd.DataFrame({"tweet_id": tweet_ids.astype(str), "image_index": 0})
    groups = {} if events is None else {"event": events[tested]}
    return Results(setting, rows, y_true, folds, runs, groups)


def test_macro_f1_weights_class_that_some_folds_lack_equally():
    y_true = np.repeat([0, 1, 2], [500, 495, 5])
    folds = create_grouped_folds(y_true, np.arange(1000), 10, seed=0)
    y_pred_without_rare_class = y_true.clip(max=1)
    results = build_results(y_true, [y_true, y_pred_without_rare_class], folds)
    expected = [1, f1_score(y_true, y_pred_without_rare_class, average="macro")]
    assert results.table()["f1_macro"].tolist() == pytest.approx(expected, abs=1e-3)
    assert paired_tests(results)["difference"][0] == pytest.approx(1 - expected[1], abs=1e-3)


def test_group_macro_f1_is_over_classes_of_that_group():
    y_true = np.array([0, 1] * 20 + [0, 1, 2] * 10)
    events = np.repeat(["a", "b"], [40, 30])
    y_pred = np.append(2, y_true[1:])
    results = build_results(y_true, [y_true, y_pred], events=events)
    assert results.group_scores(recipe="0")["f1_macro"].tolist() == [1, 1]
    expected = f1_score(y_true[:40], y_pred[:40], labels=[0, 1], average="macro")
    assert results.group_scores(recipe="1")["f1_macro"]["a"] == pytest.approx(expected)


def test_repeating_each_post_does_not_narrow_intervals():
    rng = np.random.default_rng(0)
    y_true = rng.integers(3, size=200)
    predictions = [np.where(rng.random(200) < 0.7, y_true, (y_true + 1) % 3) for _ in range(2)]
    margins = []
    for rows in (np.arange(200), np.arange(200).repeat(4)):
        repeated = [y_pred[rows] for y_pred in predictions]
        results = build_results(y_true[rows], repeated, None, rows, np.full(len(rows), "a"))
        tables = results.table(), results.group_scores()
        margins.append([table["accuracy_ci"].iloc[0] for table in tables])
        margins[-1].append(paired_tests(results)["ci"][0])
    assert margins[0][0] == pytest.approx(1.96 * np.sqrt(0.7 * 0.3 / 200), rel=0.1)
    assert margins[1] == pytest.approx(margins[0], rel=0.06)


def test_saved_results_resample_duplicates_with_different_ids(make_synthetic_store, tmp_path):
    def duplicate_texts(posts):
        posts["text"] = [f"post {index // 4}" for index in posts.index]
        posts["split"] = ["train"] * 60 + ["dev"] * 20 + ["test"] * 40

    store = make_synthetic_store(count=120, edit_posts=duplicate_texts)
    results = compare(store, "text", label="text_label", recipe=RECIPE, folds="split")
    results.save(tmp_path / "results.npz")
    loaded = Results.load(tmp_path / "results.npz")
    assert np.unique(loaded.tested_groups, return_counts=True)[1].tolist() == [4] * 10
    assert loaded.table().equals(results.table())


def test_interval_at_small_train_share_matches_spread_of_folds(make_synthetic_store):
    results = compare(
        make_synthetic_store(), "text", label="text_label", recipe=RECIPE, train_share=0.03
    )
    deviation = results.fold_scores(results.run())["accuracy"].std(ddof=1)
    expected = 2.262 * deviation * np.sqrt(1 / 10 + 1 / 8)
    assert results.table()["accuracy_ci"][0] == pytest.approx(expected, rel=0.02)
    # Independent draws of 11 rows from 360 give about 95 distinct rows over ten folds.
    assert len({row for fold in results.folds for row in (*fold.train, *fold.val)}) > 70


def test_train_share_is_not_raised_to_a_minimum(make_synthetic_store, capsys):
    store = make_synthetic_store(count=300)
    options = {"label": "text_label", "recipe": RECIPE, "folds": 3}
    with pytest.raises(LabelError, match=r"`train_share=0.01` keeps 2 of a fold's 200"):
        compare(store, "text", train_share=0.01, **options)
    curve = learning_curve(store, "text", shares=(0.004, 0.01, 0.025, 0.026, 0.1), **options)
    assert curve["labels"].tolist() == [5, 20]
    assert capsys.readouterr().err.count("The learning curve omits") == 3


def test_methods_cite_wilson_only_when_interval_is_asymmetric():
    y_true = np.arange(90) % 3
    y_pred = np.where(np.arange(90) < 60, y_true, 0)
    assert "wilson1927" not in build_methods_files(build_results(y_true, [y_pred]))["methods.txt"]
    files = build_methods_files(build_results(y_true, [y_true]))
    assert "[wilson1927]" in files["methods.txt"]
    assert "Wilson, Edwin" in files["references.bib"]


def test_bounded_interval_is_no_narrower_than_sample_size_allows():
    # A bootstrap gives such a margin for macro F1 where the rare classes have one row each.
    actual = compute_wilson_interval(mean=0.675, margin=0.003, size=80)
    expected = binomtest(54, 80).proportion_ci(method="wilson")
    assert actual == pytest.approx(tuple(expected), abs=1e-4)


def test_wilson_interval_matches_reference_values():
    margin = 1.96 * np.sqrt(0.8 * 0.2 / 10)
    assert compute_wilson_interval(0.8, margin, 10) == pytest.approx((0.4902, 0.9433), abs=1e-3)
    assert compute_wilson_interval(1, 0, 10) == pytest.approx((0.7225, 1), abs=1e-3)


def test_wilson_interval_is_bounded_for_margin_above_one():
    low, high = compute_wilson_interval(0.227, 2.443, 100)
    assert 0 < low < 0.227 < high < 1
