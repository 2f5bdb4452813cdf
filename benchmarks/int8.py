"""Measure int8's effect on the default model's predictions and scores, and its speed.

    python benchmarks/int8.py agreement DIR [--posts 2500]
    python benchmarks/int8.py speed SOURCE [--posts 300]

`agreement` reads the store and the fold models that default_model.py wrote in DIR. It fails unless
int8 meets the thresholds for being a default.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import baselines
import pandas as pd
import torch
from default_model import predict_rows
from disaster_folds import NO_FOLD, read_rows
from disaster_scores import score_predictions
from timing import time_interleaved
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoTokenizer

from featurestore import FeatureStore, clean_text, extract, find_backbone, read_posts, subset_store
from featurestore.backbones.models.hub_text import read_tokenizer
from featurestore.posts.schema import CORE_COLUMNS, KEY_COLUMNS
from mmsa_utils import Model
from mmsa_utils.prediction.relevance import is_on_topic

INT8_BACKBONES = ["clip_image@int8", "mpnet@int8"]
COMPARED_COLUMNS = (
    *("prediction", "text_prediction", "image_prediction", "disaster_type", "category"),
    *("needs", "places", "on_topic", "urgent"),
)
MIN_AGREEMENT_PERCENT = 98
MAX_SCORE_LOSS = 0.5


def sample_test_rows(store, max_count):
    """Return up to `max_count` held-out rows of each data set."""
    posts = read_rows(store)
    shuffled = posts[posts["test_fold"] != NO_FOLD].sample(frac=1, random_state=0)
    return shuffled.groupby("source").head(max_count).sort_index()


def predict_with_fold_models(posts, store, work_directory):
    tables = [
        predict_rows(rows, store, Model.load(work_directory / f"fold-{fold}.safetensors"))
        for fold, rows in posts.groupby("test_fold")
    ]
    table = pd.concat(tables).reindex(posts.index)
    return table.assign(urgent=table["urgency"] > 0.5, on_topic=is_on_topic(table))


def benchmark_agreement(work_directory, max_count, temp_directory):
    corpus = FeatureStore(work_directory / "corpus.h5")
    posts = sample_test_rows(corpus, max_count or 2500)
    exact_store = subset_store(corpus, temp_directory / "exact.h5", ids=posts[KEY_COLUMNS])
    int8_job = extract(posts[CORE_COLUMNS], temp_directory / "int8.h5", [*INT8_BACKBONES, "ngrams"])
    expected = predict_with_fold_models(posts, exact_store, work_directory)
    actual = predict_with_fold_models(posts, int8_job.store, work_directory)

    required_inputs = {"places": "places", "image_prediction": "image_path"}
    percentages = []
    for column in COMPARED_COLUMNS:
        is_equal = expected[column].fillna("") == actual[column].fillna("")
        if column in required_inputs:
            is_equal = is_equal[posts[required_inputs[column]].notna()]
        percentages.append(100 * is_equal.mean())
        print(f"{column}: {is_equal.mean():.1%} of {len(is_equal):,} agree")

    int8_scores = score_predictions(posts, actual)
    losses = []
    for title, score in score_predictions(posts, expected).items():
        int8_score = int8_scores[title]["all"]
        difference = int8_score - score["all"]
        losses.append(difference if "error" in title else -difference)
        print(f"{title}: {score['all']} exact, {int8_score} in int8, of {score['rows']:,}")
    print(f"Lowest agreement {min(percentages):.1f}%, largest loss {max(losses):.1f} points")
    if min(percentages) < MIN_AGREEMENT_PERCENT or round(max(losses), 1) > MAX_SCORE_LOSS:
        sys.exit(
            f"int8 is below {MIN_AGREEMENT_PERCENT}% agreement or loses over {MAX_SCORE_LOSS} "
            "points, so it must not be the default."
        )


@torch.inference_mode()
def embed_with_transformers(texts):
    repository = find_backbone("mpnet").weights.repo
    model = AutoModel.from_pretrained(repository)
    tokenizer = AutoTokenizer.from_pretrained(repository)
    embeddings = []
    for batch in DataLoader(texts, 8):
        tokens = tokenizer(
            batch, padding=True, truncation=True, max_length=128, return_tensors="pt"
        )
        mask = tokens["attention_mask"][..., None]
        embeddings.append((model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))
    return torch.cat(embeddings).numpy()


def benchmark_speed(source, max_count, temp_directory):
    """Time files to a complete store, including model loading."""
    posts = read_posts(source).dropna(subset=["text", "image_path"])
    posts = posts.assign(text=posts["text"].map(clean_text)).query("text != ''")
    posts = posts.drop_duplicates("text").head(max_count or 300)

    def run_extract(backbones, rows):
        read_tokenizer.cache_clear()  # The baseline also loads its tokenizer on every run.
        with tempfile.TemporaryDirectory() as directory:
            extract(rows, Path(directory) / "store.h5", backbones, precision="fp32")

    def run_baseline(rows):
        path = temp_directory / "baseline.h5"
        baselines.extract_with_library("clip_image", rows, path, 8, "cpu")
        baselines.write_vectors(path, "mpnet", embed_with_transformers(list(rows["text"])))

    run_extract(INT8_BACKBONES, posts.head(2))  # Warms up the imports.
    run_baseline(posts.head(2))
    implementations = {
        "int8": partial(run_extract, INT8_BACKBONES, posts),
        "fp32": partial(run_extract, ["clip_image", "mpnet"], posts),
        "baseline": partial(run_baseline, posts),
    }
    durations = time_interleaved(implementations, repeat_count=1)
    for name, duration in durations.items():
        speedup = durations["baseline"].cpu / duration.cpu
        print(f"{name}: {len(posts) / duration.cpu:.1f} posts per core-second, {speedup:.2f}x")


BENCHMARKS = {"agreement": benchmark_agreement, "speed": benchmark_speed}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("path", type=Path)
    parser.add_argument("--posts", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        BENCHMARKS[arguments.benchmark](arguments.path, arguments.posts, Path(temp_directory))


if __name__ == "__main__":
    main()
