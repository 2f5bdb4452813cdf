"""`write_figures`, and the held-out examples after the store has changed."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import run_mmsa
from PIL import Image

from featurestore import FeatureStore, extract, remove_posts
from featurestore.utils.errors import DataError
from mmsa_utils import compare, explain_examples, plots, write_figures
from mmsa_utils.workflows import result_files

POST_COUNT = 36
EXPECTED_FIGURES = {
    "comparison",
    "heatmap",
    "confusion",
    "class_scores",
    "training_curves",
    "calibration",
    "architecture",
    "disaster_types",
    "sentiment",
    "label_agreement",
    "embedding_map",
    "gallery",
    "examples",
}


@pytest.fixture
def posts(tmp_path):
    rng = np.random.default_rng(0)
    image_paths = [tmp_path / f"{index}.png" for index in range(POST_COUNT)]
    for image_path in image_paths:
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype="u1")).save(image_path)
    labels = ["positive", "negative"] * (POST_COUNT // 2)
    return pd.DataFrame(
        {
            "id": range(POST_COUNT),
            "text": [f"original {rng.bytes(4).hex()}" for _ in image_paths],
            "image_path": list(map(str, image_paths)),
            "text_label": labels,
            "image_label": labels,
            "event": "flood",
        }
    )


@pytest.fixture
def extract_posts(fake_backbones, tmp_path, path):
    def extract_table(table):
        table.to_csv(tmp_path / "posts.csv", index=False)
        return extract(tmp_path / "posts.csv", path, fake_backbones.names).store

    return extract_table


@pytest.fixture
def results(posts, extract_posts):
    return compare(extract_posts(posts), recipe="linear(bags=1, min_steps=0)", folds=3)


def get_first_fold_ids(results):
    return results.predictions().query("fold == 1")["tweet_id"].tolist()


def test_figures_command_writes_all_figures_and_tables(results, tmp_path):
    results.save(tmp_path / "results.npz")
    process = run_mmsa("figures", tmp_path, "--out", tmp_path / "paper", "--formats", "png")
    assert {path.stem for path in tmp_path.glob("paper/*.png")} == EXPECTED_FIGURES, process.stderr
    assert len(list(tmp_path.glob("paper/table_*"))) == 12


def test_examples_omit_removed_posts(results, path):
    kept_id, *removed_ids = get_first_fold_ids(results)
    remove_posts(path, removed_ids)
    store = FeatureStore(path)
    [example] = explain_examples(results, store=store)
    assert store.posts["tweet_id"][example.row] == kept_id
    expected = results.predictions().set_index("tweet_id").loc[kept_id]
    assert example.labels["Fused"] == expected["prediction"]
    assert example.labels["True"] == expected["label"]


def test_examples_omit_changed_posts(results, posts, extract_posts):
    unchanged_id, new_image_id, *new_text_ids = map(int, get_first_fold_ids(results))
    posts.loc[new_text_ids, "text"] = "rewritten"
    Image.new("RGB", (8, 8)).save(posts["image_path"][new_image_id])
    extract_posts(posts)
    words = [text.get_text() for axes in plots.examples(results).axes for text in axes.texts]
    assert (words.count("original"), words.count("rewritten")) == (1, 0)
    assert posts["text"][unchanged_id].split()[1] in words


def test_examples_without_content_hashes_require_older_store(results, path, tmp_path, monkeypatch):
    legacy_results = replace(results, content_hashes=None)
    with pytest.raises(DataError, match="Run evaluate again"):
        plots.examples(legacy_results)
    results_path = tmp_path / "results.npz"
    legacy_results.save(results_path)
    create_or_skip = result_files._create_or_skip

    def create_only_examples(name, create):  # The other figures take seconds.
        return create_or_skip(name, create) if name == "examples" else None

    monkeypatch.setattr(result_files, "_create_or_skip", create_only_examples)
    assert "examples" in write_figures(results_path, tmp_path / "paper", formats=[])
    os.utime(path, (results_path.stat().st_mtime + 60,) * 2)
    assert "examples" not in write_figures(results_path, tmp_path / "paper", formats=[])
