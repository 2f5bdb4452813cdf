"""Scoring a saved model on a store's labels, without training."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from featurestore import FeatureStore, Id
from featurestore.posts.categories import NONE_CLASS, SEPARATOR, normalize_category
from featurestore.posts.schema import get_strings, is_synthetic
from featurestore.utils.errors import LabelError, format_list
from mmsa_utils.evaluation.provenance import (
    build_results,
    build_setting,
    get_group_names,
    get_requested_keys,
    get_source_names,
)
from mmsa_utils.evaluation.record import Run
from mmsa_utils.evaluation.results import Results
from mmsa_utils.folds.cross_store import check_shared_classes
from mmsa_utils.folds.selection import Protocol, create_scorable_folds, describe_imbalance
from mmsa_utils.folds.splits import Fold
from mmsa_utils.folds.task import Task, build_task
from mmsa_utils.fusion.recipes import Recipe
from mmsa_utils.labels.target import encode_target
from mmsa_utils.prediction.columns import PostPredictions
from mmsa_utils.prediction.embedding import Embedder
from mmsa_utils.prediction.heads import Head
from mmsa_utils.prediction.model import MAIN_HEAD, Model

_DEFAULT_MODEL_NAME = "default"
_NO_PREDICTION_CLASS = "no answer"
# A model of pooled labels predicts one modality's label with that modality's heads.
_COLUMN_PREFIX_BY_LABEL = {"text_label": "text_", "image_label": "image_"}


class _AlignedPredictions(NamedTuple):
    """A model's output and the labels, both over the union of their classes."""

    classes: list[str]
    probabilities: np.ndarray
    y_pred: np.ndarray
    y_true: np.ndarray
    missing_count: int


def score_model(
    store: FeatureStore,
    model: Model | str | Path,
    *,
    label: str,
    pooling: str,
    ids: Iterable[Id] | None,
    by: str | None,
    device: str | None,
) -> Results:
    """Score `model` on the rows that it did not train on. A missing prediction is wrong."""
    model_name = "model" if isinstance(model, Model) else Path(model).name
    model = Model.load(None if model == _DEFAULT_MODEL_NAME else model)
    head = model.head(MAIN_HEAD)
    requested_keys = get_requested_keys(store, ids)
    task = build_task(store, [], label, pooling, requested_keys, keep_incomplete=True)
    posts = task.posts[task.has_target]
    try:
        check_shared_classes(head.classes, encode_target(posts, label, pooling))
    except LabelError as error:
        raise LabelError(f"{store.path}: {error}") from None
    is_training_row = _find_training_rows(model, task)
    protocol = _select_test_rows(task, is_training_row, store.path)
    test_rows = protocol.folds[0].test
    groups = {by: get_group_names(posts.iloc[test_rows], by)} if by else {}

    table = _predict_rows(store, task.rows[test_rows], head, device)
    aligned = _align_predictions(table, _COLUMN_PREFIX_BY_LABEL.get(label, ""), head, task)
    notes = task.notes + _format_notes(model, int(is_training_row.sum()), aligned.missing_count)
    notes += protocol.notes + describe_imbalance(task, protocol.folds, grouped=False)
    setting = build_setting(
        store,
        task,
        protocol.folds,
        label=label,
        pooling=pooling,
        classes=aligned.classes,
        protocol="judged by a saved model",
        backbones={name: vars(identity) for name, identity in head.backbones.items()},
        notes=notes,
        synthetic=is_synthetic(posts),
        model=model_name,
        by=by or "",
        sources=get_source_names(posts),
    )
    runs = [_create_run(model_name, head, aligned)]
    results = build_results(setting, task, protocol.folds, runs, groups, requested_keys)
    return replace(results, y_true=aligned.y_true)


def _find_training_rows(model: Model, task: Task) -> np.ndarray:
    """Return a mask of the labeled rows that `model` trained on."""
    is_training_row = model.trained_on(task.posts[task.has_target])
    if not model.has_training_hashes:
        is_training_row |= _match_exported_training_set(model, task)
    return is_training_row


def _match_exported_training_set(model: Model, task: Task) -> np.ndarray:
    """Find exported rows whose class counts equal those in the model's card.

    An export replaces the source names by which a format 1 model recognizes its training posts.
    """
    sources = task.posts["source"][task.has_target]
    is_exported = sources.str.fullmatch(r"export [0-9a-f]+").to_numpy(bool)
    candidates = [(sources == source).to_numpy(bool) for source in sources[is_exported].unique()]
    is_match = np.zeros(len(sources), bool)
    for rows in (is_exported, *candidates):
        counts = task.class_indicators[task.codes[rows]].sum(axis=0)
        class_counts = {
            name: count for name, count in zip(task.classes, counts, strict=True) if count
        }
        if class_counts == model.card["rows"]:
            is_match |= rows
    return is_match


def _select_test_rows(task: Task, is_training_row: np.ndarray, store_path: Path) -> Protocol:
    """Return a protocol whose one fold tests every scorable row that is not a training row."""
    rows = np.flatnonzero(~is_training_row)
    protocol = create_scorable_folds(
        task, lambda _: Protocol([Fold(rows[:0], rows[:0], rows)], "", [])
    )
    if not len(protocol.folds[0].test):
        raise LabelError(
            f"{store_path} has no label to score the model on: it trained on "
            f"{is_training_row.sum():,} of the {len(is_training_row):,} labeled rows, and assisted "
            "labels are never scored. Use a store with other labeled posts."
        )
    return protocol


def _predict_rows(
    store: FeatureStore, rows: np.ndarray, head: Head, device: str | None
) -> pd.DataFrame:
    model = Model({MAIN_HEAD: head})
    embedder = Embedder(model, {}, device, None, ())
    embeddings = embedder.load_embeddings(store, rows, set(model.backbones))
    texts = store.posts_at(rows, ["text"])["text"].tolist()
    return PostPredictions(model, embeddings, texts).to_table()


def _align_predictions(
    table: pd.DataFrame, column_prefix: str, head: Head, task: Task
) -> _AlignedPredictions:
    """Match the classes of `head` to those of `task`, whose spelling takes precedence."""
    spellings = {normalize_category(name): name for name in (*head.classes, *task.classes)}
    classes = list(dict.fromkeys([*task.classes, *spellings.values()]))
    probabilities = pd.DataFrame(
        {
            spellings[normalize_category(name)]: table[f"{column_prefix}p_{name}"]
            for name in head.classes
        }
    )
    predictions = get_strings(table, f"{column_prefix}prediction")
    is_missing = predictions == ""
    if is_missing.any():
        classes.append(_NO_PREDICTION_CLASS)
        # The largest probability in such a row, and negligible in the calibration error.
        probabilities[_NO_PREDICTION_CLASS] = is_missing * 1e-9

    def encode_prediction(prediction: str) -> list[bool]:
        if not prediction:
            return [name == _NO_PREDICTION_CLASS for name in classes]
        keys = normalize_category(prediction).split(SEPARATOR)
        predicted_classes = {spellings.get(key, NONE_CLASS) for key in keys}
        return [name in predicted_classes for name in classes]

    y_pred = np.array([encode_prediction(prediction) for prediction in predictions])
    if head.is_multilabel or task.is_multilabel:
        padding = [(0, 0), (0, len(classes) - len(task.classes))]
        y_true = np.pad(task.class_indicators[task.codes], padding)
    else:
        y_pred = y_pred.argmax(axis=1)
        y_true = task.codes
    matrix = probabilities.reindex(columns=classes).fillna(0).to_numpy(np.float32)
    return _AlignedPredictions(classes, matrix, y_pred, y_true, int(is_missing.sum()))


def _create_run(model_name: str, head: Head, aligned: _AlignedPredictions) -> Run:
    title = "The default model" if model_name == _DEFAULT_MODEL_NAME else model_name
    features = "+".join(head.backbones)
    return Run(features, Recipe(title), aligned.probabilities, aligned.y_pred, {}, title=title)


def _format_notes(model: Model, training_row_count: int, missing_count: int) -> list[str]:
    notes = []
    if training_row_count:
        notes.append(f"{training_row_count:,} rows that the model trained on are left out.")
    if not model.has_training_hashes:
        notes.append(
            "The model is of format 1 and records only the names of its sources "
            f"({format_list(model.card['sources'])}). Any copy of a training post in another "
            "source is scored, and raises the score."
        )
    if missing_count:
        notes.append(f"It has no answer for {missing_count:,} rows, which count as wrong.")
    return notes
