"""`compare`: cross-validation of backbone combinations on the same rows and folds."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from featurestore import FeatureStore, Id, open_store
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, truncate_value
from featurestore.utils.log import track_progress
from featurestore.utils.paths import to_path
from mmsa_utils.evaluation.cached_runs import Experiment, RunCache
from mmsa_utils.evaluation.jobs import (
    Job,
    Recipes,
    build_backbone_ablations,
    build_jobs,
    build_recipe_ablations,
    find_recipes,
)
from mmsa_utils.evaluation.provenance import (
    build_results,
    build_setting,
    describe_training_data,
    get_backbone_metadata,
    get_group_names,
    get_requested_keys,
)
from mmsa_utils.evaluation.record import Setting
from mmsa_utils.evaluation.results import Results
from mmsa_utils.folds.cross_store import StorePair
from mmsa_utils.folds.selection import Folds, Protocol, choose_folds
from mmsa_utils.folds.splits import subsample_folds
from mmsa_utils.folds.task import build_task, parse_combinations
from mmsa_utils.fusion.recipes import DEFAULT_RECIPE

Store = FeatureStore | str | Path
DEFAULT_FOLDS = 10
DEFAULT_TRIALS = 20
MAX_SEEDS = 100


@validate_types
def compare(
    store: Store,
    features: str | Sequence[str] | None = None,
    *,
    recipe: Recipes = DEFAULT_RECIPE,
    label: str = "label",
    folds: Folds = DEFAULT_FOLDS,
    pooling: str = "rule",
    ids: Iterable[Id] | None = None,
    keep_incomplete: bool = False,
    train_share: float = 1.0,
    test: Store | None = None,
    by: str | None = None,
    seed: int | Sequence[int] = 0,
    seeds: int | Sequence[int] = 1,
    ablate: bool = False,
    tune: bool = False,
    trials: int = DEFAULT_TRIALS,
    device: str | None = None,
    cache: str | Path | None = None,
) -> Results:
    """Train and score each combination of backbones with each recipe, on the same rows and folds.

    Args:
        store: A store, or its path.
        features: One or more combinations, such as "clip_image+roberta" or "all". By default, each
            backbone, each pair of an image and a text backbone, and all backbones together.
        recipe: One or more recipes, or their names.
        label: The column to predict. The default is the pooled sentiment label.
        folds: A number of grouped folds, a directory of published splits, or a column. A column
            either names each row's split, or has values to hold out in turn.
        pooling: Which label to use where the source's pooled label contradicts the pooling rule:
            "rule" or "file".
        ids: Tweet ids, or pairs of a tweet id and an image index, to limit the rows to.
        keep_incomplete: Also score rows that lack some embeddings of a combination.
        train_share: The fraction of each fold's training and validation labels to use.
        test: A second store to score on, after training on all of `store`.
        by: A column, such as "event" or "language", whose groups are also scored separately.
        seed: The seed of the folds and of the first training. A sequence is taken as `seeds`.
        seeds: The number of times to train on the same folds, or the seeds to train with.
        ablate: Also train without each backbone and without each component of the recipe.
        tune: Search for hyperparameters in each fold, on its training and validation rows.
        trials: The number of hyperparameter settings that `tune` tries in each fold.
        device: The training device, such as "cpu" or "cuda". By default, the best available.
        cache: A directory in which finished runs are saved and reused.

    Returns:
        The out-of-fold predictions and scores of every run.

    Raises:
        ArgumentError: An argument is invalid, or conflicts with another.
        DataError: The split files, the column in `folds` or `by`, or `test` cannot be used.
        LabelError: The labels are missing, invalid or too few.
        StoreError: A store lacks the required embeddings.
    """
    stores = StorePair(open_store(store), None if test is None else open_store(test))
    seed, seeds = _resolve_seeds(seed, seeds)
    _validate_options(stores, folds, ablate, tune, trials)
    combinations, jobs = _plan_jobs(stores, features, recipe, ablate)

    keys = get_requested_keys(stores.train, ids)
    task = build_task(
        stores.train, combinations, label, pooling, keys, keep_incomplete, stores.test
    )
    protocol = choose_folds(task, folds, seed)
    if ablate:
        jobs += build_recipe_ablations(jobs[0], stores.train, task, keep_incomplete)

    experiment = Experiment(
        stores=stores,
        task=task,
        folds=subsample_folds(protocol.folds, task.groups, task.has_target, train_share, seed),
        seeds=seeds,
        trial_count=trials if tune else 0,
        device=device,
        cache=RunCache(None if cache is None else to_path(cache)),
    )
    options = {
        "seed": seed,
        "folds": protocol.directory_name or str(folds),
        "published": bool(protocol.directory_name),
        "keep_incomplete": keep_incomplete,
        "train_share": train_share,
        "available_train_rows": sum(
            len(task.remove_extra_rows(fold).train) for fold in protocol.folds
        ),
        "ablate": ablate,
        "trials": experiment.trial_count,
    }
    setting = _describe_experiment(
        experiment, protocol, combinations, jobs, label, pooling, by, options
    )
    groups = _group_test_rows(experiment, setting)  # Validates `by` before any training.

    with track_progress("training") as on_progress:
        runs = experiment.run_jobs(jobs, on_progress)
    return build_results(setting, task, experiment.folds, runs, groups, keys)


def _plan_jobs(
    stores: StorePair, features: str | Sequence[str] | None, recipe: Recipes, ablate: bool
) -> tuple[list[list[str]], list[Job]]:
    """Return the combinations whose embeddings every scored row needs, and the jobs."""
    recipes = find_recipes(recipe)
    default_features = "all" if ablate else None
    combinations = parse_combinations(stores.train, features or default_features, stores.test)
    if ablate and len(combinations) * len(recipes) > 1:
        raise ArgumentError(
            f"`ablate=True` takes one combination and one recipe, got {len(combinations)} and "
            f"{len(recipes)}. Reduce `features` or `recipe`."
        )
    jobs = build_jobs(combinations, recipes)
    ablations = build_backbone_ablations(jobs[0]) if ablate else []
    return combinations + [job.backbones for job in ablations], jobs + ablations


def _resolve_seeds(seed: int | Sequence[int], seeds: int | Sequence[int]) -> tuple[int, list[int]]:
    """Return the seed of the folds, and the training seeds."""
    if not isinstance(seed, int | np.integer):
        seeds = seed
        seed = next(iter(seeds), 0)
    if isinstance(seeds, int | np.integer):
        seeds = range(seed, seed + seeds)
    if not 1 <= len(seeds) <= MAX_SEEDS:
        raise ArgumentError(f"`seeds` must specify 1 to {MAX_SEEDS} seeds, got {len(seeds):,}.")
    if (min_seed := min(seed, *seeds)) < 0:
        raise ArgumentError(f"`seed` and `seeds` must not be negative, got {min_seed}.")
    training_seeds = list(map(int, seeds))
    if len(set(training_seeds)) < len(training_seeds):
        raise ArgumentError(f"`seeds` must be distinct, got {truncate_value(training_seeds)}.")
    return int(seed), training_seeds


def _validate_options(
    stores: StorePair, folds: Folds, ablate: bool, tune: bool, trials: int
) -> None:
    if stores.test is not None and str(folds) != str(DEFAULT_FOLDS):
        raise ArgumentError(
            f"`test` is the only test set, so `folds` cannot be {str(folds)!r}. Omit `folds`."
        )
    if ablate and tune:
        raise ArgumentError(
            "`tune=True` would restore the components that `ablate=True` removes. Run them "
            "separately."
        )
    if trials < 2:
        raise ArgumentError(f"`trials` must be at least 2, got {trials}.")


def _describe_experiment(
    experiment: Experiment,
    protocol: Protocol,
    combinations: list[list[str]],
    jobs: list[Job],
    label: str,
    pooling: str,
    by: str | None,
    options: dict[str, Any],
) -> Setting:
    store = experiment.stores.train
    test_store = experiment.stores.test
    task = experiment.task
    description = protocol.description
    if test_store is not None:
        description = f"from {test_store.path.name}, {description} of {store.path.name}"
    if options["train_share"] < 1:
        description += f" with {100 * options['train_share']:.3g}% of their labels"
    recipes = [job.recipe for job in jobs if not job.title]
    notes = task.notes + protocol.notes + describe_training_data(task, experiment.folds, recipes)
    if experiment.trial_count:
        notes.append(
            f"In each fold, hyperparameters were selected from {experiment.trial_count} trials on "
            "its training and validation rows."
        )
    backbones = dict.fromkeys(name for names in combinations for name in names)
    return build_setting(
        store,
        task,
        experiment.folds,
        label=label,
        pooling=pooling,
        protocol=description,
        backbones={name: get_backbone_metadata(store, name) for name in backbones},
        notes=notes,
        missing_backbones=list(store.absent),
        test="" if test_store is None else str(test_store.path),
        holdout_column=protocol.holdout_column,
        by=by or protocol.holdout_column,
        seeds=experiment.seeds,
        options=options,
    )


def _group_test_rows(experiment: Experiment, setting: Setting) -> dict[str, np.ndarray]:
    """Return `Results.groups`."""
    posts = experiment.task.posts.iloc[np.concatenate([fold.test for fold in experiment.folds])]
    columns = dict.fromkeys((setting.holdout_column, setting.by))
    return {column: get_group_names(posts, column) for column in columns if column}
