"""Hyperparameter search for each fold, on its training and validation rows only."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from featurestore.utils.device import choose_device
from mmsa_utils.folds.splits import Fold
from mmsa_utils.folds.task import Task
from mmsa_utils.fusion.dataset import TARGET_COLUMN
from mmsa_utils.fusion.ensemble import Ensemble, fit_task
from mmsa_utils.fusion.parallel import ProgressCallback, run_parallel, scale_progress
from mmsa_utils.fusion.recipes import Recipe


def tune_folds(
    task: Task,
    embeddings: list[tuple[str, np.ndarray]],
    recipe: Recipe,
    folds: list[Fold],
    trial_count: int,
    seed: int,
    device: str | None,
    on_progress: ProgressCallback,
) -> list[dict[str, Any]]:
    """Return each fold's hyperparameters of lowest validation loss. `recipe` is the first trial."""
    jobs = [
        partial(_tune_fold, task, embeddings, recipe, fold, trial_count, seed, device)
        for fold in folds
    ]
    previous_verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return run_parallel(jobs, choose_device(device), scale_progress(on_progress, len(folds)))
    finally:
        optuna.logging.set_verbosity(previous_verbosity)


def _tune_fold(
    task: Task,
    embeddings: list[tuple[str, np.ndarray]],
    recipe: Recipe,
    fold: Fold,
    trial_count: int,
    seed: int,
    device: str | None,
    on_progress: ProgressCallback,
) -> dict[str, Any]:
    search_space = _create_search_space(recipe)
    inner_fold = fold._replace(test=fold.test[:0])
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=6))
    study.enqueue_trial({name: getattr(recipe, name) for name in search_space})
    for _ in range(trial_count):
        trial = study.ask(search_space)
        # Bagging would improve all trials equally, at several times the cost.
        candidate = replace(recipe, **trial.params, bags=1)
        ensembles = fit_task(task, embeddings, candidate, [inner_fold], seed, device)
        losses = [
            _compute_validation_loss(subtask, ensemble)
            for subtask, ensemble in zip(task.split_subtasks(), ensembles, strict=True)
        ]
        study.tell(trial, np.nan_to_num(np.mean(losses), nan=np.inf))
        on_progress(1 / trial_count)
    return study.best_params


def _compute_validation_loss(task: Task, ensemble: Ensemble) -> float:
    [(rows, probabilities)] = ensemble.held_out
    likelihoods = probabilities[np.arange(len(rows)), task.labels[rows, TARGET_COLUMN]]
    return -np.log(likelihoods.clip(min=1e-12)).mean()


def _create_search_space(recipe: Recipe) -> dict[str, BaseDistribution]:
    choices: dict[str, tuple[Any, ...]] = {
        "hidden": (32, 64, 128, 256),
        "dropout": (0.1, 0.3, 0.5, 0.7),
        "input_dropout": (0.0, 0.2, 0.4, 0.6),
        "weight_decay": (0.0, 0.05, 0.3),
        "epochs": (3, 5, 8),
    }
    if recipe.fusion == "linear":
        del choices["hidden"], choices["dropout"]
    if recipe.schedule == "plateau":  # This schedule selects the epoch by validation loss.
        del choices["epochs"]
    search_space: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(sorted({*values, getattr(recipe, name)}))
        for name, values in choices.items()
    }
    search_space["learning_rate"] = FloatDistribution(
        recipe.learning_rate / 10, recipe.learning_rate * 10, log=True
    )
    return search_space
