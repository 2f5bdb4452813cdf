"""`run` and `demo`: extraction, evaluation and figures in one call."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from featurestore import Source, extract, read_posts
from featurestore.posts.schema import KEY_COLUMNS
from featurestore.utils.arguments import validate_types
from featurestore.utils.log import logger
from featurestore.utils.paths import to_path
from mmsa_utils.evaluation.compare import Recipes, find_recipes
from mmsa_utils.evaluation.results import Results
from mmsa_utils.folds.selection import Folds, validate_folds
from mmsa_utils.folds.task import list_default_features
from mmsa_utils.fusion.recipes import DEFAULT_RECIPE
from mmsa_utils.labels.target import encode_target
from mmsa_utils.sample.writer import HUB_BACKBONES, write_sample
from mmsa_utils.workflows.evaluate import evaluate
from mmsa_utils.workflows.result_files import prepare_output_directory

_STORE_NAME = "store.h5"


@validate_types
def run(
    source: Source,
    out: str | Path,
    *,
    backbones: str | Sequence[str] | None = None,
    weights: Mapping[str, str | Path] | None = None,
    cleaning: str = "light",
    limit: int | None = None,
    features: str | Sequence[str] | None = None,
    recipe: Recipes = DEFAULT_RECIPE,
    label: str = "label",
    folds: Folds = 10,
    pooling: str = "rule",
    seed: int = 0,
    device: str | None = None,
) -> Results:
    """Extract a source's embeddings, compare its modalities, and write the table and figure.

    A repeated call computes only what is new or changed.

    Args:
        source: A directory, a file or a DataFrame of labeled posts.
        out: The directory for `store.h5`, the results file, the table and the figure.
        backbones: Backbone names, or the name of a set. By default, the set "default".
        weights: Local weights files, by backbone name.
        cleaning: The text cleaning: "light", "paper" or "paper_code".
        limit: Use only this many rows from the start of `source`.
        features: The backbone combinations to compare. By default, they follow from `backbones`.
        recipe: One or more recipes, or their names.
        label: The column to predict.
        folds: A number of folds, a directory of published splits, or a column name.
        pooling: "rule" derives the pooled label from both modalities. "file" keeps the source's.
        seed: The seed of the folds and of training.
        device: A torch device, such as "cpu" or "cuda". By default, the fastest available one.

    Returns:
        The results of all runs.

    Raises:
        ArgumentError: An argument is invalid.
        DataError: `source` cannot be read as posts.
        LabelError: The labels are missing or too few.
        OutputConflictError: A file in `out` was edited, or was not written by this package.
    """
    output_directory = to_path(out)
    posts = read_posts(source)  # `extract` does not normalize it again unless it is modified.
    _validate_evaluation_options(posts, recipe, label, folds, pooling)
    prepare_output_directory(output_directory)
    summary = extract(
        posts,
        output_directory / _STORE_NAME,
        backbones,
        weights=weights,
        cleaning=cleaning,
        limit=limit,
        device=device,
    )
    logger.info(repr(summary))
    groups = [summary.store.backbones[name] for name in summary.embedded]
    modalities = {group.name: group.modality for group in groups if group.rows}
    results = evaluate(
        summary.store,
        features or list_default_features(modalities),
        recipe=recipe,
        label=label,
        folds=folds,
        pooling=pooling,
        ids=summary.store.posts_at(summary.rows, KEY_COLUMNS),  # The store may hold other sources.
        seed=seed,
        device=device,
        out=output_directory,
    )
    logger.info(f"The store, table and figures are in {output_directory}")
    return results


@validate_types
def demo(out: str | Path = "mmsa-demo", *, device: str | None = None) -> Results:
    """Call `run` on the synthetic sample. Its scores show only that the software works.

    Args:
        out: The directory for the sample, the store and the results.
        device: A torch device, such as "cpu" or "cuda". By default, the fastest available one.

    Returns:
        The results of all runs.

    Raises:
        OutputConflictError: A file in `out` was edited, or was not written by this package.
    """
    sample_directory = write_sample(to_path(out) / "synthetic-sample")
    return run(sample_directory, out, backbones=HUB_BACKBONES, device=device)


def _validate_evaluation_options(
    posts: pd.DataFrame, recipe: Recipes, label: str, folds: Folds, pooling: str
) -> None:
    """Raise the errors that would otherwise come only after a long extraction."""
    find_recipes(recipe)
    encode_target(posts, label, pooling)
    validate_folds(folds, posts)
