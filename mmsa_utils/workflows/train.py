"""`train`: fit a head on all of a store's labels, as a new model or as part of an existing one."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from featurestore import FeatureStore, Id, open_store
from featurestore.posts.categories import normalize_category
from featurestore.posts.duplicates import compute_reference_hashes
from featurestore.posts.schema import ASSISTED, get_strings
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, LabelError
from featurestore.utils.outputs import check_output
from featurestore.utils.paths import to_path
from mmsa_utils.evaluation.compare import compare
from mmsa_utils.evaluation.provenance import get_package_versions, get_source_names
from mmsa_utils.folds.task import build_task, parse_combinations
from mmsa_utils.fusion.recipes import DEFAULT_RECIPE, Recipe, find_recipe
from mmsa_utils.labels.pooling import get_label_origins
from mmsa_utils.prediction.columns import get_positive_class_index
from mmsa_utils.prediction.head_training import fit_caption_head, fit_network_head, fit_places_head
from mmsa_utils.prediction.heads import Head
from mmsa_utils.prediction.model import HEAD_NAMES, MAIN_HEAD, PLACES_HEAD, Model
from mmsa_utils.prediction.model_file import MODEL_OUTPUT

_CROSS_VALIDATION_FOLDS = 5


@dataclass(frozen=True)
class _TrainingJob:
    """The arguments of `train` that determine a head."""

    store: FeatureStore
    backbones: list[str]
    label: str
    pooling: str
    ids: Iterable[Id] | None
    seed: int
    device: str | None


@validate_types
def train(
    store: FeatureStore | str | Path,
    out: str | Path | None = None,
    *,
    features: str | Sequence[str] = "all",
    recipe: str | Recipe = DEFAULT_RECIPE,
    label: str = "label",
    pooling: str = "rule",
    ids: Iterable[Id] | None = None,
    head: str | None = None,
    base: Model | str | Path | None = None,
    score: bool = True,
    seed: int = 0,
    device: str | None = None,
) -> Model:
    """Train a model for `predict` on every labeled row of a store.

    Args:
        store: A store, or its path.
        out: The model file to write. By default, the model is only returned.
        features: One combination of backbones, such as "clip_image+roberta", or "all".
        recipe: A `Recipe`, or the name of one.
        label: The column to predict.
        pooling: "rule" derives the pooled label from both modalities. "file" keeps the source's.
        ids: Tweet ids or `(tweet_id, image_index)` pairs to train on. By default, all rows.
        head: The head to replace in `base`, such as "sentiment" or "urgency".
        base: The model that supplies the other heads. If only `head` is set, the default model.
        score: Run 5-fold cross-validation, and record its scores in the model card.
        seed: The seed of the splits and of training.
        device: A torch device, such as "cpu" or "cuda". By default, the fastest available one.

    Returns:
        The model. Print it to see its card.

    Raises:
        ArgumentError: `features`, `recipe` or `head` is invalid.
        LabelError: The labels are missing or too few.
        OutputConflictError: `out` exists, and is not an unedited model file.
    """
    store = open_store(store)
    recipe = find_recipe(recipe)
    model = Model({}) if head is None and base is None else Model.load(base)
    head_name = _resolve_head_name(head)
    output_path = None if out is None else to_path(out)
    if output_path:
        check_output(output_path, MODEL_OUTPUT)
    combinations = parse_combinations(store, features)
    if len(combinations) != 1:
        raise ArgumentError(
            f"`features` must be one combination, such as 'clip_image+roberta', got {features!r}."
        )
    if ids is not None and not isinstance(ids, Sized):  # An iterator can be read only once.
        ids = list(ids)
    job = _TrainingJob(store, combinations[0], label, pooling, ids, seed, device)
    if head_name == PLACES_HEAD:
        model = model.with_head(head_name, _train_places_head(job))
    else:
        model = model.with_head(head_name, _train_classifier_head(job, head_name, recipe, score))
    if output_path:
        model.save(output_path)
    return model


def _resolve_head_name(head: str | None) -> str:
    if not head or head == "sentiment":
        return MAIN_HEAD
    if head not in HEAD_NAMES:
        raise ArgumentError(f"There is no head {head!r}. Choose from {', '.join(HEAD_NAMES)}.")
    return head


def _train_places_head(job: _TrainingJob) -> Head:
    store = job.store
    posts = store.raw_posts if job.ids is None else store.posts_at(store.index.find_rows(job.ids))
    has_label = np.array([bool(normalize_category(cell)) for cell in get_strings(posts, job.label)])
    posts = posts[has_label & (posts["text"] != "")]
    if posts.empty:
        raise LabelError(
            f"No post has both a text and a value in {job.label!r}. Set `label` to the column "
            "that lists the places."
        )
    head = fit_places_head(store, posts, job.label, job.backbones, job.seed, job.device)
    head.card = _create_model_card(
        posts, job.label, get_label_origins(posts, job.label), rows=len(posts)
    )
    return head


def _train_classifier_head(job: _TrainingJob, head_name: str, recipe: Recipe, score: bool) -> Head:
    task = build_task(job.store, [job.backbones], job.label, job.pooling, job.ids, recipe.has_sides)
    # A saved single-label model predicts the most probable class, so it is scored that way too.
    recipe = replace(recipe, balance=recipe.balance and task.is_multilabel)
    if head_name.endswith(("relevance", "urgency")):
        get_positive_class_index(task.classes)  # Raises unless the classes are binary.
    counts = task.y_true.sum(axis=0) if task.is_multilabel else np.bincount(task.codes)
    class_counts = dict(zip(task.classes, counts.tolist(), strict=True))
    card = _create_model_card(
        task.posts, job.label, task.label_origins, recipe=recipe.name, rows=class_counts
    )
    head: Head
    if recipe.fusion == "zero_shot":
        head = fit_caption_head(job.store, task, job.backbones)
    else:
        if score and any(origin and ASSISTED not in origin for origin in task.label_origins):
            card["scores"] = _run_cross_validation(job, recipe)
        head = fit_network_head(job.store, task, job.backbones, recipe, job.seed, job.device)
    head.card = card
    if head_name == MAIN_HEAD:
        modalities = [name for name in ("text", "image") if head.get_backbone_names(name)]
        head.tensors["seen"] = torch.tensor(compute_reference_hashes(task.posts, modalities))
    return head


def _create_model_card(
    posts: pd.DataFrame, label: str, label_origins: np.ndarray, **extra_fields: Any
) -> dict[str, Any]:
    version = get_package_versions().get("disaster-mmsa", "(not installed)")
    return {
        "made_by": f"disaster-mmsa {version}",
        "label": label,
        "label_origin": ", ".join(sorted(set(label_origins) - {""})),
        "sources": get_source_names(posts),
        **extra_fields,
        "scores": None,
    }


def _run_cross_validation(job: _TrainingJob, recipe: Recipe) -> dict[str, Any]:
    """Return the `scores` entry of the model card."""
    results = compare(
        job.store,
        "+".join(job.backbones),
        recipe=recipe,
        label=job.label,
        folds=_CROSS_VALIDATION_FOLDS,
        pooling=job.pooling,
        ids=job.ids,
        keep_incomplete=recipe.has_sides,
        seed=job.seed,
        device=job.device,
    )
    return {
        "protocol": results.setting.protocol,
        **{metric: round(value, 4) for metric, value in results.summary(results.runs[0]).items()},
        "f1_by_class": results.class_scores()["f1"].round(4).to_dict(),
        "notes": results.caption(ending=""),
    }
