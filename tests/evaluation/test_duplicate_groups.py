import numpy as np
import pandas as pd
import pytest
from PIL import Image

from featurestore import add_vectors, export_store, extract
from featurestore.posts.duplicates import group_duplicates
from mmsa_utils import RECIPES, agreement, compare, train

RECIPE = RECIPES["small"].vary(bags=1, min_steps=5)
POST_COUNT = 30
_RNG = np.random.default_rng(0)
ORIGINALS = ["".join(_RNG.choice(list("abcdef "), 200)) for _ in range(POST_COUNT)]
RETWEETS = [f"RT @user: {text}"[:139] + "…" for text in ORIGINALS]
NEW_TEXTS = [text[::-1] for text in ORIGINALS]


@pytest.fixture
def create_store(fake_backbones, tmp_path):
    def create_text_store(name, texts):
        ids = range(len(texts))
        path = tmp_path / f"{name}.h5"
        labels = np.resize(["neutral", "positive", "negative"], len(texts))
        extract(pd.DataFrame({"id": ids, "text": texts, "label": labels}), path, ["letters"])
        embeddings = np.random.default_rng(0).normal(size=(len(texts), 4))
        return add_vectors(path, "text", ids, embeddings, modality="text")

    return create_text_store


def test_tweet_id_text_or_image_groups_rows_but_empty_text_does_not():
    rows = [
        ("1", "Flood in town!", "p1"),
        ("1", "Flood in town!", "p2"),
        ("2", "RT @news: flood in TOWN https://t.co/a", "p3"),
        ("3", "other words", "p3"),
        ("4", "@a", None),
        ("5", "@b", None),
        ("6", "😢", None),
    ]
    groups = group_duplicates(pd.DataFrame(rows, columns=["tweet_id", "text", "image_phash"]))
    assert groups.tolist() == [0, 0, 0, 0, 1, 2, 3]


def test_folds_keep_truncated_retweets_with_their_original(create_store):
    results = compare(create_store("posts", ORIGINALS + RETWEETS), "text", recipe=RECIPE, folds=3)
    predictions = results.predictions()
    original_indices = predictions["tweet_id"].astype(int) % POST_COUNT
    assert set(predictions.groupby(original_indices)["fold"].nunique()) == {1}


@pytest.mark.parametrize("is_exported", [False, True])
def test_original_of_test_retweet_is_excluded_from_training(create_store, tmp_path, is_exported):
    train_store = create_store("a", ORIGINALS + NEW_TEXTS)
    test_store = create_store("b", RETWEETS)
    if is_exported:
        test_store = export_store(test_store, tmp_path / "export.h5")
    results = compare(train_store, "text", recipe=RECIPE, test=test_store)
    [fold] = results.folds
    train_ids = results.rows["tweet_id"].iloc[np.append(fold.train, fold.val)].astype(int)
    assert sorted(train_ids) == list(range(POST_COUNT, 2 * POST_COUNT))


@pytest.mark.parametrize(("trained", "queried"), [(ORIGINALS, RETWEETS), (RETWEETS, ORIGINALS)])
def test_model_recognizes_truncation_of_training_text(create_store, trained, queried):
    model = train(create_store("posts", trained), features="text", recipe=RECIPE, score=False)
    is_trained_on = model.trained_on(pd.DataFrame({"text": queried + NEW_TEXTS}))
    assert is_trained_on.tolist() == [True] * POST_COUNT + [False] * POST_COUNT


def test_agreement_counts_duplicate_texts_and_images_once(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
    for name, index, quality in (("a", 0, 95), ("b", 0, 70), ("c", 1, 95)):
        image = Image.fromarray(pixels[index]).resize((128, 128))
        image.save(tmp_path / f"{name}.jpg", quality=quality)
    labels = pd.DataFrame({"id": [1, 2, 3], "text": [ORIGINALS[0], RETWEETS[0], NEW_TEXTS[0]]})
    labels = labels.assign(image=["a.jpg", "b.jpg", "c.jpg"], image_label="neutral")
    labels.assign(text_label="negative").to_csv(tmp_path / "ann.csv", index=False)
    disagreeing = labels.assign(text_label=["negative", "negative", "neutral"])
    disagreeing.to_csv(tmp_path / "bo.csv", index=False)
    table = agreement(tmp_path / "ann.csv", tmp_path / "bo.csv").set_index("column")
    assert table.loc[["text_label", "image_label"], "rows"].tolist() == [2, 2]
    assert table.loc["text_label", "agreement"] == 0.5


def test_agreement_names_files_by_the_directories_that_differ(tmp_path):
    paths = [tmp_path / name / "Downloads" / "labels.csv" for name in ("ann", "bo")]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.write_text("id,text_label\n1,neutral\n")
    names = agreement(*paths).loc[0, ["first", "second"]].tolist()
    assert names == ["ann/Downloads/labels", "bo/Downloads/labels"]
