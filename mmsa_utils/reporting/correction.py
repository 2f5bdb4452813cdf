"""Correcting predicted class fractions for the model's errors, from a labeled random sample.

A labeled post counts towards its label. The sample also estimates the confusion matrix, which is
assumed to be constant, and whose inverse corrects the predictions of the other posts. A group of
reposts is one observation in the sample, and has fully correlated errors outside it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from featurestore import Source, read_labels
from featurestore.posts.schema import PERSON, get_origin_column, get_strings
from featurestore.utils.errors import LabelError
from featurestore.utils.hashing import hash_bytes
from mmsa_utils.labels.pooling import pool_labels

MIN_SAMPLE_SIZE = 20
DRAW_COUNT = 400
# The states of a post. web/statistics.js relies on these values.
_LABELED, _UNLABELED, _TRAINED_ON = range(3)
_STATE_COUNT = 3
# The label columns in order of preference, and their names in the note.
_LABEL_DESCRIPTIONS = {
    "label": "labels",
    "text_label": "text labels",
    "image_label": "image labels",
}


@dataclass(frozen=True)
class Correction:
    """Posterior draws of a linear map from the counts of posts to the true class counts.

    There are two strata, off-topic (0) and on-topic (1), because the model's errors differ.

    Attributes:
        cell_indices: For each post with a prediction, its flat index into [stratum, state, class].
        coefficients: Shape [draw, stratum, feature, class]. The features are the count of each
            state and class, followed by the scales of two noise terms.
        distinct_counts: For each stratum, the number of repost groups.
        note: A description for the reader of the brief.
    """

    cell_indices: pd.Series
    coefficients: np.ndarray
    distinct_counts: np.ndarray
    note: str

    def estimate_fractions(self, posts: pd.DataFrame) -> np.ndarray:
        """Return each class's fraction of `posts` and its 95% interval, with shape [class, 3]."""
        class_count = self.coefficients.shape[-1]
        cells_per_stratum = _STATE_COUNT * class_count
        cell_indices = self.cell_indices[posts.index].to_numpy()
        cell_counts = np.bincount(cell_indices, minlength=2 * cells_per_stratum).reshape(2, -1)
        is_unlabeled = cell_indices // class_count % _STATE_COUNT != _LABELED
        noise_scales = []
        for stratum, distinct_count in enumerate(self.distinct_counts):
            groups = posts["repost"][is_unlabeled & (cell_indices // cells_per_stratum == stratum)]
            square_sum = (groups.value_counts() ** 2).sum()
            # The more of the stratum `posts` cover, the less their class mix can differ from it.
            coverage = min(len(groups) ** 2 / max(square_sum, 1) / distinct_count, 1)
            noise_scales.append(np.sqrt([square_sum * coverage, square_sum * (1 - coverage)]))
        features = np.hstack([cell_counts, noise_scales])
        draws = np.einsum("sf,dsfc->dc", features, self.coefficients) / len(posts)
        low, median, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=0).clip(0, 1)
        fractions = median / max(median.sum(), 1e-12)
        return np.stack([fractions, np.minimum(low, fractions), np.maximum(high, fractions)], 1)


def load_correction(posts: pd.DataFrame, classes: list[str], labels: Source) -> Correction:
    """Fit a correction for aggregated `posts` to the blind labels in the file or table `labels`."""
    posts = posts[posts["prediction"] != ""]
    sample, column = _read_sample(labels, posts)
    return fit_correction(posts, classes, _encode_labels(posts, classes, sample, column), column)


def fit_correction(
    posts: pd.DataFrame, classes: list[str], y_true: np.ndarray, label_column: str = "label"
) -> Correction:
    """Fit a correction. `y_true` has each post's class index, or -1 if it has no label."""
    class_count = len(classes)
    y_pred = pd.Index(classes).get_indexer(posts["prediction"])
    coefficients, distinct_counts, sample_sizes = [], [], []
    for stratum, on_topic in enumerate((False, True)):
        is_member = (posts["on_topic"] == on_topic) & ~posts["trained_on"]
        is_labeled = is_member & (y_true >= 0)
        confusion = np.zeros((class_count, class_count))
        sample_weights = _compute_repost_weights(posts["repost"][is_labeled])
        np.add.at(confusion, (y_true[is_labeled], y_pred[is_labeled]), sample_weights)
        weights = _compute_repost_weights(posts["repost"][is_member])
        predicted_counts = np.bincount(y_pred[is_member], weights, class_count)
        sample_sizes.append(round(confusion.sum()))
        distinct_counts.append(max(predicted_counts.sum(), 1))
        coefficients.append(_sample_coefficients(confusion, predicted_counts, seed=stratum))
    if max(sample_sizes) < MIN_SAMPLE_SIZE:
        raise LabelError(
            f"`labels` has blind labels for {max(sample_sizes)} distinct posts that the model did "
            f"not train on, expected at least {MIN_SAMPLE_SIZE}. Label more, without suggestions."
        )
    states = np.select([y_true >= 0, posts["trained_on"]], [_LABELED, _TRAINED_ON], _UNLABELED)
    class_indices = np.where(y_true >= 0, y_true, y_pred)
    return Correction(
        cell_indices=(posts["on_topic"] * _STATE_COUNT + states) * class_count + class_indices,
        coefficients=np.stack(coefficients, axis=1),
        distinct_counts=np.array(distinct_counts),
        note=_format_note(posts, sample_sizes, label_column),
    )


def _format_note(posts: pd.DataFrame, sample_sizes: list[int], label_column: str) -> str:
    sentences = [
        "Shares and their 95% bands are corrected for the model's errors, from a sample of "
        f"{sum(sample_sizes):,} distinct tweets with {_LABEL_DESCRIPTIONS[label_column]} that is "
        "taken to be random."
    ]
    for on_topic, sample_size in zip((False, True), sample_sizes, strict=True):
        if sample_size < MIN_SAMPLE_SIZE and (posts["on_topic"] == on_topic).any():
            subject = "On-topic" if on_topic else "Off-topic"
            sentences.append(
                f"{subject} tweets are not corrected, as too few of them are labelled."
            )
    if trained_count := int(posts["trained_on"].sum()):
        sentences.append(
            f"The model trained on {trained_count:,} of the tweets, which are not in the sample."
        )
    return " ".join(sentences)


def _sample_coefficients(
    confusion: np.ndarray, predicted_counts: np.ndarray, seed: int
) -> np.ndarray:
    """Return one stratum's [draw, feature, class], from its [true, predicted] sample counts."""
    rng = np.random.default_rng(seed)
    class_count = len(confusion)
    identity = np.eye(class_count)
    if confusion.sum() < MIN_SAMPLE_SIZE - 0.5:
        joint = np.tile(identity / class_count, (DRAW_COUNT, 1, 1))
    else:
        # The prior favors the diagonal, which bounds the draws for a class that the sample lacks.
        prior = (0.5 + identity) / class_count
        joint = rng.gamma(confusion + prior, size=(DRAW_COUNT, *confusion.shape)) + 1e-9
        smoothed_counts = predicted_counts + 0.5
        joint *= smoothed_counts / smoothed_counts.sum() / joint.sum(axis=1, keepdims=True)
    true_given_predicted = (joint / joint.sum(axis=1, keepdims=True)).swapaxes(1, 2)
    inverse_confusion = np.linalg.pinv(joint / joint.sum(axis=2, keepdims=True))
    # On its training posts, a model's accuracy is between its held-out accuracy and 100%.
    memorization = rng.beta(0.5, 0.5, (DRAW_COUNT, 1, 1))
    count_noise = np.sqrt(joint) * rng.normal(size=joint.shape)
    residuals = [
        (count_noise.sum(axis=2) - np.einsum("dtp,dpc->dc", count_noise, estimator))[:, None]
        for estimator in (true_given_predicted, inverse_confusion)
    ]
    labeled = np.tile(identity, (DRAW_COUNT, 1, 1))
    trained_on = memorization * identity + (1 - memorization) * inverse_confusion
    return np.concatenate([labeled, inverse_confusion, trained_on, *residuals], axis=1)


def _compute_repost_weights(groups: pd.Series) -> np.ndarray:
    """Return weights that sum to 1 within each group of reposts."""
    return 1 / groups.map(groups.value_counts()).to_numpy(float)


def _read_sample(labels: Source, posts: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the rows with a blind label in the first column that has enough, and that column."""
    sample = pool_labels(read_labels(labels))
    text_by_id = dict(zip(posts["tweet_id"], posts["text"], strict=True))
    current_texts = (text_by_id.get(tweet_id, "") for tweet_id in sample["tweet_id"])
    is_current = [
        not (text_hash and text) or text_hash == hash_bytes(text.encode())
        for text_hash, text in zip(sample["text_hash"], current_texts, strict=True)
    ]
    sample = sample[is_current]
    blind_rows = {
        column: sample[get_strings(sample, get_origin_column(column)) == PERSON]
        for column in _LABEL_DESCRIPTIONS
    }
    for column, rows in blind_rows.items():
        if rows["tweet_id"].nunique() >= MIN_SAMPLE_SIZE:
            return rows, column
    return blind_rows["label"], "label"


def _encode_labels(
    posts: pd.DataFrame, classes: list[str], sample: pd.DataFrame, column: str
) -> np.ndarray:
    """Return each post's class index in `sample`, or -1. An exact repost inherits the label."""
    if unknown_labels := set(sample[column]) - set(classes):
        raise LabelError(
            f"`labels` has the class {min(unknown_labels)!r}, expected one of the model's classes: "
            f"{', '.join(classes)}."
        )
    label_by_id = sample.groupby("tweet_id")[column].agg(lambda labels: labels.mode().iloc[0])
    labels = posts["tweet_id"].map(label_by_id).astype(object).mask(posts["trained_on"])
    duplicates = labels.groupby([posts["repost"], posts["image_group"], posts["prediction"]])
    labels = labels.where(labels.notna(), duplicates.transform("first")).mask(posts["trained_on"])
    return pd.Index(classes).get_indexer(labels)
