"""A rerun on the same source gives the results of a fresh run, blanks included."""

import random
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import write_posts
from PIL import Image

from featurestore import FeatureStore, StoreError, add_vectors, extract, read_posts
from mmsa_utils import add_labels, predict, train

LABELS = ["", "negative", "neutral", "positive"]
MISSING_IMAGE = "missing.png"
IMAGES = [*(f"red{level}.png" for level in range(4)), MISSING_IMAGE]
TWEET_VALUES = {
    "text": ["", "a", "aa", "banana"],
    "text_label": LABELS,
    "text_label_origin": ["person", "person", "textblob", "model"],
    "label": LABELS,
    "event": ["", "flood", "fire"],
    "need": ["", "water", "food"],
}


@pytest.fixture
def csv_path(tmp_path):
    directory = tmp_path / "source"
    directory.mkdir()
    for level in range(4):
        Image.new("RGB", (8, 8), (level, 7, 9)).save(directory / f"red{level}.png")
    return directory / "posts.csv"


def write_csv(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def get_rows(store, rows=None):
    """Return the posts with each group's status and embeddings, in the order of `rows`."""
    table = store.raw_posts.copy()
    for name in store.backbones:
        table[f"{name}_status"] = store.status(name)
        table[name] = np.nan_to_num(store.load(name, missing="nan"), nan=-1).tolist()
    return table.iloc[slice(None) if rows is None else rows].to_dict("records")


def mutate_tweets(tweets, rng):
    for tweet in tweets.values():
        for column, values in TWEET_VALUES.items():
            if column not in tweet or rng.random() < 0.3:
                tweet[column] = rng.choice(values)
        if "images" not in tweet or rng.random() < 0.6:
            images = rng.sample(IMAGES, rng.randint(0, 3)) or [""]
            tweet["images"] = {image: rng.choice(LABELS) for image in images}


def write_tweets(path, tweets):
    rows = [{"id": "anchor", "text": "anchor", "image_path": IMAGES[0]}]
    for tweet_id, tweet in tweets.items():
        values = {column: tweet[column] for column in TWEET_VALUES}
        for image, label in tweet["images"].items():
            rows.append({"id": tweet_id, **values, "image_path": image, "image_label": label})
    pd.DataFrame(rows).to_csv(path, index=False)


@pytest.mark.parametrize("seed", range(2))
def test_rerun_equals_fresh_run_after_random_edits(seed, fake_backbones, csv_path, path, tmp_path):
    rng = random.Random(seed)
    tweets = {f"tweet{number}": {} for number in range(40)}
    for step in range(3):
        mutate_tweets(tweets, rng)
        write_tweets(csv_path, tweets)
        rerun = extract(read_posts(csv_path), path, fake_backbones.names)
        fresh = extract(csv_path, tmp_path / f"fresh{step}.h5", fake_backbones.names)
        assert len(rerun.store) == len(fresh.store)
        assert get_rows(rerun.store, rerun.rows) == get_rows(fresh.store)
    content = path.read_bytes()
    extract(csv_path, path, fake_backbones.names)
    assert path.read_bytes() == content


def test_predict_with_store_equals_fresh_predict_after_random_edits(
    fake_backbones, source, path, csv_path, monkeypatch
):
    monkeypatch.setattr(
        "mmsa_utils.prediction.predict.TOPIC_HEADS", ()
    )  # They need real backbones.
    # Plain images would all be duplicates of one another, which leaves no validation rows.
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(20, 8, 8, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(source / "images" / f"{index}.png")
    store = extract(source, path, fake_backbones.names).store
    model = train(store, features="colour+letters", recipe="linear", score=False)
    rng = random.Random(0)
    tweets = {f"tweet{number}": {} for number in range(40)}
    for _ in range(2):
        mutate_tweets(tweets, rng)
        write_tweets(csv_path, tweets)
        rerun = predict(csv_path, model=model, store=csv_path.with_name("store.h5"))
    pd.testing.assert_frame_equal(rerun, predict(csv_path, model=model), atol=1e-4)


@pytest.mark.parametrize("column", ["text", "image_path", "text_label", "event"])
def test_missing_column_erases_nothing(column, fake_backbones, csv_path, path):
    columns = {"id": ["1", "1"], "text": "a", "image_path": IMAGES[:2]}
    columns |= {"text_label": "neutral", "event": "flood"}
    expected = get_rows(extract(write_csv(csv_path, **columns), path, fake_backbones.names).store)
    del columns[column]
    posts = read_posts(write_csv(csv_path, **columns))
    assert get_rows(extract(posts, path, fake_backbones.names).store) == expected


def test_unreadable_image_keeps_its_embedding_when_its_index_changes(
    fake_backbones, csv_path, path
):
    write_csv(csv_path, id=["1", "1", "2"], text="a", image_path=IMAGES[:3])
    extract(csv_path, path, fake_backbones.names)
    (csv_path.parent / IMAGES[1]).unlink()
    write_csv(csv_path, id=["1", "2"], text="a", image_path=IMAGES[1:3])
    store = extract(csv_path, path, fake_backbones.names).store
    assert store.load("colour")[:, 0].tolist() == [1, 2]


def test_missing_files_erase_nothing_and_empty_text_file_erases(fake_backbones, csv_path, path):
    directory = csv_path.parent
    for level in range(4):
        (directory / f"red{level}.txt").write_text("a" * (level + 1))
    extract(read_posts(directory, prefix="x-"), path, fake_backbones.names)
    (directory / "red0.txt").unlink()
    (directory / "red1.png").unlink()
    (directory / "red2.txt").write_text("")
    store = extract(read_posts(directory, prefix="x-"), path, fake_backbones.names).store
    assert store.raw_posts["text"].tolist() == ["a", "aa", "", "aaaa"]
    assert store.load("colour")[:, 0].tolist() == [0, 1, 2, 3]


def test_selection_of_rows_drops_no_image(fake_backbones, csv_path, path):
    posts = read_posts(write_csv(csv_path, id="1", image_path=IMAGES[:3], image_label=LABELS[1:]))
    expected = get_rows(extract(posts, path, ["colour"]).store)
    assert get_rows(extract(posts[1:2], path, ["colour"]).store) == expected
    assert get_rows(extract(csv_path, path, ["colour"], limit=1).store) == expected


def test_blanks_of_second_source_erase_nothing(fake_backbones, csv_path, path):
    columns = {"id": ["1"], "text": "a", "image_path": IMAGES[0], "text_label": "neutral"}
    expected = get_rows(extract(write_csv(csv_path, **columns), path, fake_backbones.names).store)
    second_path = write_csv(csv_path.with_name("second.csv"), **columns | {"text_label": ""})
    for _ in range(2):
        assert get_rows(extract(second_path, path, fake_backbones.names).store) == expected
    shutil.copy(second_path, csv_path)
    store = extract(csv_path, path, fake_backbones.names).store
    assert store.raw_posts["text_label"].tolist() == [""]


def test_moved_source_becomes_source_of_its_rows(fake_backbones, csv_path, path, tmp_path):
    columns = {"id": ["1", "2"], "text": ["a", "b"], "text_label": ["neutral", ""]}
    extract(write_csv(csv_path, **columns), path, ["letters"])
    add_labels(path, write_csv(tmp_path / "ann.csv", id=["2"], text_label="positive"))
    moved_path = csv_path.rename(csv_path.with_name("moved.csv"))
    extract(moved_path, path, ["letters"])
    store = extract(write_csv(moved_path, **columns | {"text": ["c", ""]}), path, ["letters"]).store
    assert store.raw_posts["text"].tolist() == ["c", ""]


def test_added_labels_and_embeddings_survive_dropped_images(
    fake_backbones, csv_path, path, tmp_path
):
    write_csv(csv_path, id=["1", "1", "2"], text="a", image_path=IMAGES[:3], text_label="neutral")
    store = extract(csv_path, path, fake_backbones.names).store
    add_vectors(path, "custom", store.posts, [[10], [11], [12]], modality="image")
    labels = {"image_index": [0, 1, 0], "image_label": LABELS[1:], "text_label": "positive"}
    add_labels(path, write_csv(tmp_path / "ann.csv", id=["1", "1", "2"], **labels))
    write_csv(csv_path, id=["1", "2"], text="a", image_path=[IMAGES[1], ""], text_label="")
    store = extract(csv_path, path, fake_backbones.names).store
    assert store.raw_posts["image_label"].tolist() == ["neutral", ""]
    assert store.raw_posts["text_label"].tolist() == ["positive", "positive"]
    np.testing.assert_array_equal(store.load("custom", missing="nan"), [[11], [np.nan]])


def test_store_used_as_source_changes_no_label(fake_backbones, csv_path, path, tmp_path):
    extract(write_csv(csv_path, id=["1"], text="a", text_label="neutral"), path, ["letters"])
    add_labels(path, write_csv(tmp_path / "ann.csv", id=["1"], text_label="positive"))
    content = path.read_bytes()
    for source in (path, FeatureStore(path).posts):
        extract(source, path, ["letters"])
        assert path.read_bytes() == content


def test_other_content_under_stored_ids_requires_prefix(fake_backbones, store, tmp_path):
    other_source = write_posts(tmp_path / "other", 5, word="b")
    with pytest.raises(StoreError, match="`prefix="):
        extract(other_source, store.path, fake_backbones.names)
    result = extract(read_posts(other_source, prefix="b-"), store.path, fake_backbones.names)
    assert len(result.store) == 25


def test_two_dataframes_are_separate_sources(fake_backbones, path):
    extract(pd.DataFrame({"id": ["1"], "text": ["a"]}), path, ["letters"])
    with pytest.raises(StoreError, match="`prefix="):
        extract(pd.DataFrame({"id": ["1"], "text": ["b"]}), path, ["letters"])


def test_moved_source_with_limit_keeps_rows_and_embeddings(fake_backbones, store, source, tmp_path):
    moved_source = shutil.move(source, tmp_path / "moved")
    result = extract(moved_source, store.path, fake_backbones.names, limit=3)
    assert len(result.store) == 20
    assert sum(result.embedded.values()) == 0


def test_post_that_gains_image_keeps_one_row(fake_backbones, source, path):
    posts = read_posts(source)
    extract(posts.assign(image_path=None), path, fake_backbones.names)
    store = extract(posts, path, fake_backbones.names).store
    assert store.posts["image_index"].tolist() == [0] * 20


def test_source_labels_change_without_embedding(fake_backbones, store, source):
    posts = read_posts(source).head(3)
    posts["text_label"] = ["negative", None, "positive"]
    posts["text_label_origin"] = ["person", None, "textblob"]
    result = extract(posts, store.path, fake_backbones.names)
    assert sum(result.embedded.values()) == 0
    labels = result.store.raw_posts["text_label"]
    assert labels[:4].tolist() == ["negative", "", "positive", "neutral"]
