"""Execution of a comparison's jobs, with a cache keyed by everything that determines a run.

Modules that import torch are imported on a cache miss only.
"""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from featurestore.utils.errors import ArgumentError
from mmsa_utils.evaluation.code_digest import compute_training_digest
from mmsa_utils.evaluation.jobs import Job
from mmsa_utils.evaluation.record import Run
from mmsa_utils.evaluation.results_file import Arrays, read_arrays, write_arrays
from mmsa_utils.evaluation.run_spec import ProgressCallback, RunOutput, RunSpec
from mmsa_utils.folds.cross_store import StorePair
from mmsa_utils.folds.splits import Fold
from mmsa_utils.folds.task import MODALITIES, Task
from mmsa_utils.fusion.prompts import check_published_weights, predict_zero_shot


@dataclass(frozen=True)
class RunCache:
    """A directory of .npz files, named by the hash of a key. Without a directory, it is a no-op."""

    directory: Path | None

    def read_entry(self, key: tuple) -> Arrays | None:
        """Return the arrays under `key`, or None if they are missing or corrupt."""
        if self.directory is None:
            return None
        try:
            return read_arrays(self.directory / self._get_file_name(key))
        except (OSError, ValueError):
            return None

    def write_entry(self, key: tuple, arrays: Arrays) -> None:
        if self.directory is not None:
            write_arrays(arrays, self.directory / self._get_file_name(key))

    @staticmethod
    def _get_file_name(key: tuple) -> str:
        return f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.npz"


@dataclass(frozen=True)
class Experiment:
    """What all jobs of a comparison have in common.

    Attributes:
        stores: The source of the embeddings.
        task: The rows and their labels.
        folds: The folds.
        seeds: The training seeds. The first one tunes, and all train with its hyperparameters.
        trial_count: Tuning trials per fold, or 0 for no tuning.
        device: The training device, or None for the best available.
        cache: Holds tuned hyperparameters and finished runs.
    """

    stores: StorePair
    task: Task
    folds: list[Fold]
    seeds: list[int]
    trial_count: int
    device: str | None
    cache: RunCache

    def run_jobs(self, jobs: list[Job], on_progress: ProgressCallback) -> list[Run]:
        """Tune each job, and train it under every seed."""
        specs = self._build_specs(jobs)
        total_cost = len(specs) * len(self.seeds) + sum(map(self._estimate_tuning_cost, specs))

        def report_cost(cost: float) -> None:
            on_progress(cost / total_cost)

        params_by_job = []
        keyed_specs = []
        for spec in specs:
            digest = _hash_spec(spec)
            params = self._tune_params(spec, digest, report_cost)
            params_by_job.append(params)
            for seed in self.seeds:
                seed_spec = replace(spec, seed=seed, tuned_params=params)
                keyed_specs.append(((digest, seed, params), seed_spec))
        outputs = iter(self._compute_outputs(keyed_specs, report_cost))
        return [
            _build_run(job, params, list(islice(outputs, len(self.seeds))))
            for job, params in zip(jobs, params_by_job, strict=True)
        ]

    def _build_specs(self, jobs: list[Job]) -> list[RunSpec]:
        """Return each job's specification under the first seed. Each backbone is loaded once."""
        backbones = dict.fromkeys(name for job in jobs for name in job.backbones)
        embeddings = {name: self.stores.load_embeddings(name, self.task.rows) for name in backbones}
        specs = []
        for job in jobs:
            spec = RunSpec(
                task=self.task,
                folds=self.folds,
                embeddings={name: embeddings[name] for name in job.backbones},
                modalities=[self.stores.train.backbones[name].modality for name in job.backbones],
                recipe=job.recipe,
                seed=self.seeds[0],
            )
            _validate_embeddings(spec)
            specs.append(spec)
        return specs

    def _estimate_tuning_cost(self, spec: RunSpec) -> float:
        """Return the cost in training runs. A trial trains only one of the recipe's bags."""
        return 0 if spec.recipe.fusion == "zero_shot" else self.trial_count / spec.recipe.bags

    def _tune_params(
        self, spec: RunSpec, digest: str, report_cost: ProgressCallback
    ) -> list[dict[str, Any]]:
        """Return each fold's hyperparameters, or an empty list without tuning."""
        cost = self._estimate_tuning_cost(spec)
        if not cost:
            return []
        key = (digest, spec.seed, self.trial_count)
        if entry := self.cache.read_entry(key):
            report_cost(cost)
            return json.loads(entry["params"].item())
        from mmsa_utils.fusion.hyperparameter_search import tune_folds

        params = tune_folds(
            spec.task,
            spec.inputs,
            spec.recipe,
            spec.folds,
            self.trial_count,
            spec.seed,
            self.device,
            lambda fraction: report_cost(fraction * cost),
        )
        params_json = json.dumps(params)
        self.cache.write_entry(key, {"params": np.array(params_json)})
        return json.loads(params_json)  # The same types as after a cache hit.

    def _compute_outputs(
        self, keyed_specs: list[tuple[tuple, RunSpec]], report_cost: ProgressCallback
    ) -> list[RunOutput]:
        """Read each output from the cache, and compute and cache the missing ones."""
        outputs = {}
        pending_calls = {}
        # The widest inputs start first, so that no long run is left for the end.
        input_dims = [spec.input_dim for _, spec in keyed_specs]
        for index in sorted(range(len(keyed_specs)), key=lambda index: -input_dims[index]):
            key, spec = keyed_specs[index]
            if output := self.cache.read_entry(key):
                outputs[index] = output
            elif spec.recipe.fusion == "zero_shot":
                outputs[index] = self._predict_zero_shot(spec)
                self.cache.write_entry(key, outputs[index])
            else:
                pending_calls[index] = partial(self._train_and_cache, key, spec)
        report_cost(len(outputs))
        if pending_calls:
            from featurestore.utils.device import choose_device
            from mmsa_utils.fusion.parallel import run_parallel

            calls = list(pending_calls.values())
            new_outputs = run_parallel(calls, choose_device(self.device), report_cost)
            outputs.update(zip(pending_calls, new_outputs, strict=True))
        return [outputs[index] for index in range(len(keyed_specs))]

    def _train_and_cache(
        self, key: tuple, spec: RunSpec, on_progress: ProgressCallback
    ) -> RunOutput:
        from mmsa_utils.evaluation.run_trainer import train_run

        output = train_run(spec, self.device, on_progress)
        self.cache.write_entry(key, output)
        return output

    def _predict_zero_shot(self, spec: RunSpec) -> RunOutput:
        if spec.task.is_multilabel:
            raise ArgumentError(
                "The recipe 'zero_shot' predicts one class per row, but the target is multilabel. "
                "Choose another `recipe`."
            )
        for backbone in spec.embeddings:
            check_published_weights(self.stores.train, backbone)
        test_rows = np.concatenate([fold.test for fold in spec.folds])
        probabilities = predict_zero_shot(spec.embeddings, spec.task.classes)[test_rows]
        return {"probabilities": probabilities, "predicted": probabilities.argmax(axis=1)}


def _validate_embeddings(spec: RunSpec) -> None:
    if spec.recipe.has_sides or spec.recipe.fusion == "zero_shot":
        return
    for backbone, embeddings in spec.embeddings.items():
        if np.isnan(embeddings).any():
            raise ArgumentError(
                f"The recipe {spec.recipe.name!r} needs every embedding, but some rows have none "
                f"from {backbone!r}. Omit `keep_incomplete=True`, or set `recipe` to best, late or "
                "gated."
            )


def _hash_spec(spec: RunSpec) -> str:
    """Hash the training code and `spec`, except for its seed, tuned parameters and recipe name."""
    backbones = list(zip(spec.embeddings, spec.modalities, strict=True))
    task = spec.task
    settings = [compute_training_digest(), replace(spec.recipe, name=""), backbones, task.classes]
    digest = hashlib.sha256(repr(settings).encode())
    fold_rows = [rows for fold in spec.folds for rows in fold]
    for array in (*spec.embeddings.values(), task.labels, task.y_true, task.groups, *fold_rows):
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _build_run(job: Job, tuned_params: list[dict[str, Any]], outputs: list[RunOutput]) -> Run:
    """Combine the outputs of a job, one for each seed."""
    arrays = dict(outputs[0])
    probabilities = arrays.pop("probabilities")
    predicted = arrays.pop("predicted")
    modality_predictions = {name: arrays.pop(name) for name in MODALITIES if name in arrays}
    return Run(
        features="+".join(job.backbones),
        recipe=job.recipe,
        probabilities=probabilities,
        predicted=predicted,
        history=arrays,
        modality_predictions=modality_predictions,
        rerun_predictions=[output["predicted"] for output in outputs[1:]],
        tuned_params=tuned_params,
        title=job.title,
    )
