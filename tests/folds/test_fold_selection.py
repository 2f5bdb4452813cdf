"""Which labels are used for training and for scoring, and the notes that report it."""

import pandas as pd
import pytest

from featurestore import ArgumentError, LabelError, extract
from mmsa_utils import RECIPES, add_labels, compare

# No test here depends on the quality of the predictions.
RECIPE = RECIPES["best"].vary("minimal", bags=1, hidden=4, epochs=1, min_steps=0)


def test_one_human_label_does_not_exclude_machine_labels_from_scoring(make_synthetic_store, source):
    def use_textblob_labels_except_on_first_row(posts):
        posts["text_label_origin"] = "textblob"
        posts["image_label"] = "neutral"
        posts.loc[0, ["text", "text_label", "image"]] = None, None, str(source / "images" / "0.png")

    store = make_synthetic_store(101, edit_posts=use_textblob_labels_except_on_first_row)
    results = compare(store, "image", recipe=RECIPE, folds=3)
    assert results.setting.label_origin == "person, person+textblob"
    assert len(results.rows) == len(results.tested) == 101
    assert "labels from human annotators and TextBlob." in results.caption()
    assert "The 1 human labels are too few to be scored separately" in results.caption()


@pytest.mark.parametrize(
    ("human_count", "expected_test_count", "expected_origin"),
    [(3, 120, "model, person"), (60, 60, "person")],
)
def test_human_labels_do_not_shrink_training_set(
    make_synthetic_store, tmp_path, human_count, expected_test_count, expected_origin
):
    store = make_synthetic_store(
        120, edit_posts=lambda posts: posts.insert(0, "text_label_origin", "model")
    )
    label_path = tmp_path / "ann.csv"
    store.posts[["tweet_id", "text_label"]].head(human_count).to_csv(label_path, index=False)
    results = compare(add_labels(store, label_path), "text", label="text_label", recipe=RECIPE)
    assert len(results.rows) == 120
    assert len(results.tested) == expected_test_count
    assert results.setting.label_origin == expected_origin


def test_assisted_labels_cannot_be_scored(make_synthetic_store):
    store = make_synthetic_store(
        60, edit_posts=lambda posts: posts.insert(0, "text_label_origin", "assisted")
    )
    with pytest.raises(LabelError, match="without suggestions"):
        compare(store, "text", recipe=RECIPE)


def test_labels_of_changed_posts_are_excluded_and_counted(make_synthetic_store):
    store = make_synthetic_store(60)
    changed_post = {
        "tweet_id": "0",
        "text": "other",
        "image_index": 0,
        "image_path": "0.jpg",
        "source": store.posts["source"][0],
    }
    store = extract(pd.DataFrame([changed_post]), store.path, ["letters"]).store
    results = compare(store, "image", label="text_label", recipe=RECIPE, folds=3)
    assert "0" not in results.rows["tweet_id"].tolist()
    assert "1 labels" in results.caption()


def test_rare_classes_count_in_macro_f1_and_uneven_folds_are_reported(make_synthetic_store):
    def add_rare_classes_and_duplicates(posts):
        posts["need"] = ["shelter", "food", "food"] + ["water"] * 197
        posts.loc[100:, "text"] = "one text"

    store = make_synthetic_store(200, edit_posts=add_rare_classes_and_duplicates)
    results = compare(store, "text", label="need", recipe=RECIPE)
    assert results.table()["majority_f1_macro"][0] < 1 / 3
    assert "One group of 100 duplicates makes the folds uneven" in results.caption()


def test_holdout_folds_merge_spellings_of_one_event(make_synthetic_store):
    events = ["Flood", "flood ", "fire", "NA"] * 20
    store = make_synthetic_store(80, edit_posts=lambda posts: posts.update({"event": events}))
    assert len(compare(store, "text", recipe=RECIPE, folds="event").folds) == 2


def test_unknown_folds_value_is_rejected(make_synthetic_store):
    with pytest.raises(ArgumentError, match=r"`folds` must be a number, .* got 'evnt'"):
        compare(make_synthetic_store(30), "text", recipe=RECIPE, folds="evnt")
