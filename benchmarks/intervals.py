"""Coverage and width of the 95% intervals, on simulated data sets whose true score is known.

python benchmarks/intervals.py [--repeats 300]
"""

import argparse

import numpy as np
import pandas as pd

from mmsa_utils import RECIPES, Results
from mmsa_utils.evaluation.record import Run, Setting
from mmsa_utils.folds.splits import Fold, create_grouped_folds, subsample_folds
from mmsa_utils.metrics import compute_confusion_matrix, compute_scores

ROW_COUNT, DIMENSION, NOISE = 1000, 8, 0.5
CLASS_PROBABILITIES = (0.5, 0.35, 0.15)
METRICS = ("accuracy", "f1_macro")


def draw_posts(rng, count):
    y_true = rng.choice(3, count, p=CLASS_PROBABILITIES)
    return np.eye(3, DIMENSION)[y_true] + NOISE * rng.normal(size=(count, DIMENSION)), y_true


def predict_nearest_centroid(x_train, y_train, x_test):
    classes = np.unique(y_train)
    centroids = np.array([x_train[y_train == code].mean(axis=0) for code in classes])
    return classes[(2 * x_test @ centroids.T - (centroids**2).sum(axis=1)).argmax(axis=1)]


def summarize(y_true, y_pred, folds, tweet_ids, options):
    setting = Setting("", "label", "", "", list("abc"), "", {}, False, 0, options=options)
    run = Run("a", RECIPES["best"], np.eye(3)[y_pred], y_pred, {})
    return Results(setting, pd.DataFrame({"tweet_id": tweet_ids}), y_true, folds, [run]).summary(
        run
    )


def simulate_cross_validation(rng, fraction):
    """Return one data set's summary, and the scores of one of its models on new posts."""
    x, y_true = draw_posts(rng, ROW_COUNT)
    indices, seed = np.arange(ROW_COUNT), int(rng.integers(2**31))
    full_folds = create_grouped_folds(y_true, indices, 10, seed)
    folds = subsample_folds(full_folds, indices, indices >= 0, fraction, seed)
    train_sets = [np.append(fold.train, fold.val) for fold in folds]
    predictions = [
        predict_nearest_centroid(x[rows], y_true[rows], x[fold.test])
        for rows, fold in zip(train_sets, folds, strict=True)
    ]
    options = {"available_train_rows": sum(len(fold.train) for fold in full_folds)}
    x_new, y_new = draw_posts(rng, 5000)
    y_pred = predict_nearest_centroid(x[train_sets[0]], y_true[train_sets[0]], x_new)
    summary = summarize(y_true, np.concatenate(predictions), folds, indices, options)
    return summary, compute_scores(compute_confusion_matrix(y_new, y_pred, 3))


def simulate_single_split(rng, rows_per_post):
    """As `simulate_cross_validation`, for a fixed model on 200 posts that have several rows."""
    x, y_true = draw_posts(rng, 5200)
    y_pred, post_indices = x[:, :3].argmax(axis=1), np.arange(200).repeat(rows_per_post)
    fold = Fold(post_indices[:0], post_indices[:0], np.arange(len(post_indices)))
    summary = summarize(y_true[post_indices], y_pred[post_indices], [fold], post_indices, {})
    return summary, compute_scores(compute_confusion_matrix(y_true[200:], y_pred[200:], 3))


def measure_coverage(simulate, parameter, repeat_count):
    rng = np.random.default_rng(0)
    outputs = [simulate(rng, parameter) for _ in range(repeat_count)]
    summaries, new_scores = (pd.DataFrame(list(column)) for column in zip(*outputs, strict=True))
    row = {}
    for metric in METRICS:
        expected = new_scores[metric].astype(float).mean()
        low, high = summaries[f"{metric}_low"], summaries[f"{metric}_high"]
        row[f"{metric} coverage"] = 100 * ((low <= expected) & (expected <= high)).mean()
        row[f"{metric} width"] = 100 * (high - low).mean()
        row[f"{metric} ideal width"] = 100 * 2 * 1.96 * summaries[metric].std()
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    repeat_count = parser.parse_args().repeats
    rows = {
        f"ten folds, {fraction:.1%} of the labels": (simulate_cross_validation, fraction)
        for fraction in (0.01, 0.02, 0.125, 1)
    } | {f"one split, {count} rows a post": (simulate_single_split, count) for count in (1, 4)}
    table = {name: measure_coverage(*job, repeat_count) for name, job in rows.items()}
    print(pd.DataFrame(table).T.round(1).to_string())


if __name__ == "__main__":
    main()
