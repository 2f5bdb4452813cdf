"""Score the default model's heads on held-out events, and train the packaged model.

    python benchmarks/default_model.py DATA --work DIR [--train]

DATA contains the directories that disaster_corpus.py names. The store and a model for each fold are
kept in DIR.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from disaster_corpus import CREDITS, LABELS_DIRECTORY, read_corpus
from disaster_folds import FOLD_COUNT, VALIDATION_EVENT, exclude_groups, get_train_rows, read_rows
from disaster_scores import score_baselines, score_predictions, score_sentiment

from featurestore import extract, read_posts, subset_store
from featurestore.posts.schema import KEY_COLUMNS
from mmsa_utils import RECIPES, Model, predict, train
from mmsa_utils.prediction.model import DEFAULT_MODEL_PATH, MAIN_HEAD

SMALL = RECIPES["small"]
WITH_NGRAMS = "mpnet+ngrams"
# Each entry holds the arguments of one call of `train`.
HEADS = {
    MAIN_HEAD: {
        "label": "label",
        "features": "clip_image+mpnet",
        "recipe": SMALL.vary(bags=5),
        "pooling": "file",
    },
    "text_relevance": {"label": "relevant", "features": "mpnet", "recipe": SMALL},
    "text_type": {"label": "hazard", "features": WITH_NGRAMS, "recipe": SMALL.vary(bags=2)},
    "category": {"label": "category", "features": WITH_NGRAMS, "recipe": SMALL.vary(bags=2)},
    "urgency": {"label": "urgent", "features": "mpnet", "recipe": SMALL},
    "needs": {
        "label": "needs",
        "features": "mpnet",  # With n-grams it learns English words, and misses other languages.
        "recipe": SMALL.vary(hidden=64, bags=2, epochs=10, batch_size=64),
    },
    "places": {"label": "places", "features": "mpnet"},
}
CAPTION_HEAD_LABELS = {"image_relevance": "relevant", "image_type": "hazard"}


def get_sampling_rates(head_name, rows):
    """Return the probability that each row trains a head. Frequent labels are subsampled."""
    source = rows["source"]
    pooled = rows["pooled"]
    label = "text_label" if head_name == MAIN_HEAD else HEADS[head_name]["label"]
    is_weak = rows[f"{label}_origin"] == "weak"
    # If these rows were all off topic, a head would learn that their languages are off topic.
    is_non_english_xlmt = (source == "xlmt_sentiment") & (rows["language"] != "en")
    event_label_counts = rows["event"].map(rows.groupby("event")["hazard"].count())
    rules = {
        MAIN_HEAD: [
            (is_weak, np.where(rows["text_label"] == "negative", 0.05, 0.12)),
            (source == "MVSA_Single", np.where(pooled.isin(["positive", "negative"]), 0.08, 0.4)),
            ((source == "flood_posts") & (pooled == "negative"), 0.25),
        ],
        # A false negative hides an informative post, so the class "no" is subsampled most.
        "text_relevance": [
            (is_non_english_xlmt, 0),
            (rows["relevant"] == "no", np.where(is_weak, 0.1, 0.4)),
            (is_weak, 0.25),
        ],
        "text_type": [(source != "written", 100 / event_label_counts)],
        "category": [(is_non_english_xlmt, 0)],
        "urgency": [(is_non_english_xlmt, 0)],
        "needs": [(is_weak, 0.5)],
    }
    if head_name not in rules:
        return 1
    conditions, rates = zip(*rules[head_name], strict=True)
    return np.select(conditions, rates, default=1)


def train_heads(store, rows, model, head_names):
    for name in head_names:
        sampled = rows[rows["sampling_key"] < get_sampling_rates(name, rows)]
        model = train(
            store, ids=sampled[KEY_COLUMNS], head=name, base=model, score=False, **HEADS[name]
        )
    return model


def train_caption_heads(work_directory):
    posts = read_posts(LABELS_DIRECTORY / "written-captions.csv", source_name="written")
    posts = posts.assign(relevant_origin="model", hazard_origin="model")
    store = extract(posts, work_directory / "captions.h5", ["clip_text"]).store
    model = Model({})
    for name, label in CAPTION_HEAD_LABELS.items():
        model = train(
            store, features="clip_text", recipe="zero_shot", label=label, head=name, base=model
        )
    return model


def predict_rows(posts, store, model):
    """Predict `posts`. The places head is slow, so it runs only on rows with place labels."""
    tables = []
    for has_places, rows in posts.groupby(posts["places"].notna()):
        heads = {name: head for name, head in model.heads.items() if has_places or name != "places"}
        with tempfile.TemporaryDirectory() as temp_directory:
            subset = subset_store(store, Path(temp_directory) / "subset.h5", ids=rows[KEY_COLUMNS])
            tables.append(predict(subset, model=Model(heads)).set_axis(rows.index))
    return pd.concat(tables)


def predict_out_of_fold(posts, store, base_model, work_directory):
    """Predict each event with a model that was trained without it, and save those models."""
    tables = []
    for fold in range(FOLD_COUNT):
        model = train_heads(store, get_train_rows(posts, fold), base_model, HEADS)
        model.card["summary"] = "The default model's heads, trained without one fold's events."
        model.save(work_directory / f"fold-{fold}.safetensors")
        tables.append(predict_rows(posts[posts["test_fold"] == fold], store, model))
    return pd.concat(tables).reindex(posts.index)


def score_unseen_languages(posts, store):
    """Score each language's validation rows with a head trained without that language."""
    train_rows = exclude_groups(posts, posts["is_test_only"])
    tables = []
    for language, rows in posts[posts["event"] == VALIDATION_EVENT].groupby("language"):
        other_languages = train_rows[train_rows["language"] != language]
        model = train_heads(store, other_languages, Model({}), [MAIN_HEAD])
        tables.append(predict_rows(rows, store, model))
    return score_sentiment(posts, pd.concat(tables).reindex(posts.index))["sentiment, macro F1"]


def write_default_model(posts, store, base_model, scores):
    model = train_heads(store, exclude_groups(posts, posts["is_frozen"]), base_model, HEADS)
    for name, head in model.heads.items():
        is_caption_head = name in CAPTION_HEAD_LABELS
        head.card["data"] = {source: CREDITS[source] for source in head.card["sources"]}
        head.card["licence"] = "MIT" if is_caption_head else "that of its data: research use"
        head.card["held_out"] = {
            title: score for title, score in scores.items() if score["head"] == name
        }
    model.card["summary"] = (
        "The default model. On held-out posts that people labelled, its macro F1 is "
        f"{scores['sentiment, macro F1']['all']:.0f}% for sentiment in eight languages and "
        f"{scores['category, macro F1']['all']:.0f}% for categories in English."
    )
    model.heads = {name: model.heads[name] for name in (MAIN_HEAD, *CAPTION_HEAD_LABELS, *HEADS)}
    model.save(DEFAULT_MODEL_PATH)


def print_scores(model_name, scores):
    print(f"\n{model_name}")
    for title, score in scores.items():
        line = f"  {title}: {score['all']} of {score['rows']:,}"
        for grouping in ("events", "languages"):
            if score.get(grouping):
                group, value = min(score[grouping].items(), key=lambda item: item[1])
                line += f"; lowest {group} {value}"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--train", action="store_true", help="overwrite the packaged model")
    arguments = parser.parse_args()
    store = extract(read_corpus(arguments.data), arguments.work / "corpus.h5", ["predict"]).store
    posts = read_rows(store)
    base_model = train_caption_heads(arguments.work)
    scores = score_predictions(posts, predict_out_of_fold(posts, store, base_model, arguments.work))
    scores["sentiment, each language left out"] = score_unseen_languages(posts, store)
    print_scores("default model", scores)
    if arguments.train:
        write_default_model(posts, store, base_model, scores)
    baseline_scores = score_baselines(posts)
    for name, model_scores in baseline_scores.items():
        print_scores(name, model_scores)
    report = json.dumps({"default model": scores, **baseline_scores}, indent=1)
    (arguments.work / "scores.json").write_text(report)


if __name__ == "__main__":
    main()
