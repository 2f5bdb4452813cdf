"""Construction of `Results`, with the metadata that describes and reproduces them."""

import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore import FeatureStore, Id
from featurestore.posts.categories import unify_spellings
from featurestore.posts.languages import detect_language
from featurestore.posts.ledger import get_content_hashes
from featurestore.posts.schema import KEY_COLUMNS, get_strings, is_synthetic
from featurestore.utils.errors import DataError, format_list
from mmsa_utils.evaluation.captions import join_phrases
from mmsa_utils.evaluation.record import Run, Setting
from mmsa_utils.evaluation.results import Results
from mmsa_utils.folds.splits import Fold
from mmsa_utils.folds.task import Task
from mmsa_utils.fusion.recipes import Recipe
from mmsa_utils.labels.target import MAX_CLASSES

_BLANK_GROUP = "(blank)"
_RECORDED_PACKAGES = (
    "disaster-mmsa",
    "torch",
    "numpy",
    "scipy",
    "pandas",
    "h5py",
    "optuna",
    "transformers",
    "timm",
    "open_clip_torch",
)


def build_setting(store: FeatureStore, task: Task, folds: list[Fold], **fields: Any) -> Setting:
    """Derive a `Setting` from a task and its folds. `fields` add or override values."""
    test_rows = np.concatenate([fold.test for fold in folds])
    derived_fields: dict[str, Any] = {
        "store": str(store.path),
        "label_origin": ", ".join(sorted(set(task.label_origins[test_rows]))),
        "classes": task.classes,
        "has_modality_labels": task.has_modality_labels,
        "leaked_row_count": _count_leaked_rows(task, folds),
        "synthetic": is_synthetic(task.posts),
        "sources": get_source_names(task.posts),
        "versions": get_package_versions(),
    }
    return Setting(**derived_fields | fields)


def build_results(
    setting: Setting,
    task: Task,
    folds: list[Fold],
    runs: list[Run],
    groups: dict[str, np.ndarray],
    requested_keys: pd.DataFrame | None,
) -> Results:
    """Combine `runs` with the rows of `task` that have a target."""
    posts = task.posts[task.has_target]
    return Results(
        setting=setting,
        rows=posts[KEY_COLUMNS],
        y_true=task.y_true,
        folds=[task.remove_extra_rows(fold) for fold in folds],
        runs=runs,
        groups=groups,
        requested_keys=requested_keys,
        duplicate_groups=task.groups[task.has_target],
        content_hashes=get_content_hashes(posts, "label").astype("S"),
    )


def get_package_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed packages that affect results."""
    versions = {"python": platform.python_version()}
    for name in _RECORDED_PACKAGES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def get_backbone_metadata(store: FeatureStore, name: str) -> dict[str, Any]:
    """Return an entry of `Setting.backbones`."""
    group = store.backbones[name]
    return {
        "dim": group.dim,
        **vars(group.identity),
        "weights": group.weights,
        "runtimes": group.runtimes,
    }


def get_source_names(posts: pd.DataFrame) -> list[str]:
    """Return the file names of the sources. Their directories could identify the user."""
    return sorted({Path(source).name for source in posts["source"].unique()})


def get_requested_keys(store: FeatureStore, ids: Iterable[Id] | None) -> pd.DataFrame | None:
    """Return the keys of the rows that `ids` select, or None if that is every row."""
    if ids is None:
        return None
    rows = np.unique(store.index.find_rows(ids))
    return None if len(rows) == len(store) else store.posts_at(rows, KEY_COLUMNS)


def get_group_names(posts: pd.DataFrame, column: str) -> np.ndarray:
    """Return each row's group by `column`. An empty "language" is detected from the texts."""
    values = get_strings(posts, column)
    texts = get_strings(posts, "text")
    if column == "language" and not values.any() and texts.any():
        values = np.array([detect_language(text) if text else "" for text in texts], object)
    if not values.any():
        raise DataError(
            f"No scored post has a value in column {column!r}. Set `by` to one of "
            f"{format_list(posts.columns, 30)}."
        )
    if column == "source":  # Paths are shortened to file names, if those are unique.
        name_by_path = {path: Path(path).name for path in set(values)}
        if len(set(name_by_path.values())) == len(name_by_path):
            values = np.array([name_by_path[path] for path in values], object)
    else:
        values = unify_spellings(values)
    if (group_count := len(set(values))) > MAX_CLASSES:
        raise DataError(
            f"Column {column!r} has {group_count:,} distinct values, expected at most "
            f"{MAX_CLASSES} groups. Set `by` to a categorical column."
        )
    return np.where(values == "", _BLANK_GROUP, values).astype(str)


def describe_training_data(task: Task, folds: list[Fold], recipes: list[Recipe]) -> list[str]:
    """Return notes on duplicates of test rows, and on the further rows that `recipes` train on."""
    notes = []
    leaked_count = _count_leaked_rows(task, folds)
    if leaked_count:
        fraction = leaked_count / sum(len(fold.test) for fold in folds)
        rows, verb = ("row", "has") if leaked_count == 1 else ("rows", "have")
        notes.append(
            f"{leaked_count:,} test {rows} ({fraction:.1%}) {verb} a duplicate text or image in "
            "the training set."
        )
    recipe_names_by_data: dict[str, list[str]] = {}
    for recipe in dict.fromkeys(recipes):
        if description := _describe_additional_rows(task, folds, recipe, leaked_count):
            recipe_names_by_data.setdefault(description, []).append(f"“{recipe.name}”")
    for description, names in recipe_names_by_data.items():
        predicate = "recipes also train" if len(names) > 1 else "recipe also trains"
        notes.append(f"The {join_phrases(names)} {predicate} on {description}.")
    return notes


def _describe_additional_rows(
    task: Task, folds: list[Fold], recipe: Recipe, leaked_count: int
) -> str:
    """Name the rows outside the training set that `recipe` trains on, or return ""."""
    phrases = []
    uses_validation_rows = recipe.bags > 1
    if uses_validation_rows:
        phrases.append("the validation rows")
    if recipe.own_labels and not task.has_target.all():
        phrases.append("the rows without a pooled label, such as conflicts")
    description = join_phrases(phrases)
    if uses_validation_rows:
        total_count = _count_leaked_rows(task, folds, include_validation=True)
        if total_count > leaked_count:
            description += f", which raises the test rows with a duplicate to {total_count:,}"
    return description


def _count_leaked_rows(task: Task, folds: list[Fold], *, include_validation: bool = False) -> int:
    """Count the test rows that have a duplicate in their fold's training set."""
    count = 0
    for fold in folds:
        train_rows = np.concatenate([fold.train, fold.val]) if include_validation else fold.train
        count += int(np.isin(task.groups[fold.test], task.groups[train_rows]).sum())
    return count
