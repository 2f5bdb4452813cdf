"""Training of one run on all folds, and prediction of their test rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from featurestore.utils.device import choose_device
from mmsa_utils.evaluation.run_spec import ProgressCallback, RunOutput, RunSpec
from mmsa_utils.folds.task import MODALITIES
from mmsa_utils.fusion.dataset import FusionDataset
from mmsa_utils.fusion.ensemble import Ensemble, average_histories, fit_task, pad_curves
from mmsa_utils.fusion.parallel import run_parallel


def train_run(spec: RunSpec, device: str | None, on_progress: ProgressCallback) -> RunOutput:
    """Train `spec.recipe` on each fold, and predict the fold's test rows."""
    if not spec.tuned_params:
        return _train_folds(spec, device, on_progress)
    # Folds with different hyperparameters cannot be trained as one batch.
    fold_specs = [
        replace(spec, folds=[fold], recipe=replace(spec.recipe, **params), tuned_params=[])
        for fold, params in zip(spec.folds, spec.tuned_params, strict=True)
    ]
    outputs = run_parallel(
        [partial(_train_folds, fold_spec, device) for fold_spec in fold_specs],
        choose_device(device),
        lambda fraction: on_progress(fraction / len(fold_specs)),
    )
    return _concatenate_outputs(outputs)


def _train_folds(spec: RunSpec, device: str | None, on_progress: ProgressCallback) -> RunOutput:
    ensembles = fit_task(
        spec.task, spec.inputs, spec.recipe, spec.folds, spec.seed, device, on_progress
    )
    dataset = FusionDataset.from_arrays(list(spec.embeddings.values()), None, choose_device(device))
    test_rows = [fold.test for fold in spec.folds]
    outputs = [_predict_test_rows(ensemble, dataset, test_rows) for ensemble in ensembles]
    history = average_histories([ensemble.history for ensemble in ensembles])
    if not spec.task.is_multilabel:
        return history | outputs[0]
    # Each class has a binary ensemble, whose class 1 is "yes".
    return history | {
        "probabilities": np.stack([output["probabilities"][:, 1] for output in outputs], axis=1),
        "predicted": np.stack([output["predicted"] == 1 for output in outputs], axis=1),
    }


def _predict_test_rows(
    ensemble: Ensemble, dataset: FusionDataset, test_rows: list[np.ndarray]
) -> RunOutput:
    views_by_fold = ensemble.predict(dataset, test_rows)
    fused = [views["fused"] for views in views_by_fold]
    predicted = [ensemble.predict_classes(values, index) for index, values in enumerate(fused)]
    output = {
        "probabilities": np.concatenate(fused).astype(np.float32),
        "predicted": np.concatenate(predicted),
    }
    for modality in MODALITIES:
        if modality in views_by_fold[0]:
            probabilities = np.concatenate([views[modality] for views in views_by_fold])
            is_missing = np.isnan(probabilities[:, 0])
            output[modality] = np.where(is_missing, -1, probabilities.argmax(axis=1))
    return output


def _concatenate_outputs(outputs: list[RunOutput]) -> RunOutput:
    """Join the outputs of single folds, whose curves can differ in length."""
    joined_output = {}
    for key in outputs[0]:
        arrays = [output[key] for output in outputs]
        is_curve = key not in ("probabilities", "predicted", *MODALITIES)
        joined_output[key] = np.concatenate(pad_curves(arrays) if is_curve else arrays)
    return joined_output
