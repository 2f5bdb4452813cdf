"""Fitting a recipe: the bagged networks, and each fold's blends and class weights."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from featurestore.utils.device import choose_device
from mmsa_utils.folds.splits import Fold, assign_stratified_parts
from mmsa_utils.folds.task import Task
from mmsa_utils.fusion.blend import (
    FUSED,
    Blend,
    compute_components,
    get_view_label_columns,
    select_class_weights,
)
from mmsa_utils.fusion.dataset import NO_LABEL, TARGET_COLUMN, FusionDataset
from mmsa_utils.fusion.network import FusionNetwork, NetworkShape
from mmsa_utils.fusion.parallel import (
    ProgressCallback,
    ignore_progress,
    run_parallel,
    scale_progress,
)
from mmsa_utils.fusion.recipes import Recipe
from mmsa_utils.fusion.trainer import History, predict_log_probabilities, train_network


@dataclass
class Ensemble:
    """A fitted recipe.

    Attributes:
        networks: One network per bag. Each has one member per fold.
        blends: For each fold, the blend of each view.
        class_weights: For each fold, the factors that `predict_classes` applies to probabilities.
        history: The training curves, averaged over the bags.
        held_out: For each fold, the indices and probabilities of its calibration rows.
    """

    networks: list[FusionNetwork]
    blends: list[dict[str, Blend]]
    class_weights: list[np.ndarray]
    history: History = field(default_factory=dict)
    held_out: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    def predict(
        self, dataset: FusionDataset, fold_rows: list[np.ndarray]
    ) -> list[dict[str, np.ndarray]]:
        """Return each fold's [rows, classes] probabilities by view, NaN for a missing modality."""
        heads = self.networks[0].heads
        outputs = [
            predict_log_probabilities(network, dataset, fold_rows) for network in self.networks
        ]
        fold_predictions = []
        for rows, blends, *bag_outputs in zip(fold_rows, self.blends, *outputs, strict=True):
            predictions = {}
            for view, blend in blends.items():
                components = [compute_components(output, heads, view) for output in bag_outputs]
                predictions[view] = blend(np.mean(components, axis=0))
            masks = _get_view_masks(dataset, self.networks[0].shape, rows)
            for modality in predictions.keys() - {FUSED}:
                is_unimodal = masks[modality] & ~masks[FUSED]
                predictions[FUSED][is_unimodal] = predictions[modality][is_unimodal]
                predictions[modality][~masks[modality]] = np.nan
            fold_predictions.append(predictions)
        return fold_predictions

    def predict_classes(self, probabilities: np.ndarray, fold_index: int = 0) -> np.ndarray:
        return (probabilities * self.class_weights[fold_index]).argmax(axis=1)


def fit_task(
    task: Task,
    embeddings: list[tuple[str, np.ndarray]],
    recipe: Recipe,
    folds: list[Fold],
    seed: int,
    device: str | None,
    on_progress: ProgressCallback = ignore_progress,
) -> list[Ensemble]:
    """Fit one ensemble, or one binary ensemble per class if `task` is multilabel.

    `embeddings` has the modality and the matrix of each backbone.
    """
    modalities = [modality for modality, _ in embeddings]
    matrices = [matrix for _, matrix in embeddings]
    dims = [matrix.shape[1] for matrix in matrices]
    uses_modality_labels = recipe.own_labels and task.has_modality_labels
    if not uses_modality_labels:
        folds = list(map(task.remove_extra_rows, folds))
    subtasks = task.split_subtasks()
    return [
        fit_ensemble(
            FusionDataset.from_arrays(matrices, subtask.labels, choose_device(device)),
            NetworkShape(dims, modalities, len(subtask.classes), uses_modality_labels),
            recipe,
            folds,
            task.groups,
            seed,
            scale_progress(on_progress, len(subtasks)),
        )
        for subtask in subtasks
    ]


def fit_ensemble(
    dataset: FusionDataset,
    shape: NetworkShape,
    recipe: Recipe,
    folds: list[Fold],
    groups: np.ndarray,
    seed: int,
    on_progress: ProgressCallback = ignore_progress,
) -> Ensemble:
    """Fit each fold on its training and validation rows. Its test rows are never read."""
    device = dataset.labels.device
    targets = dataset.labels[:, TARGET_COLUMN].cpu().numpy()
    splits_by_fold = [_split_into_bags(fold, targets, groups, recipe.bags, seed) for fold in folds]
    splits_by_bag = list(zip(*splits_by_fold, strict=True))
    bag_seeds = range(seed * recipe.bags, (seed + 1) * recipe.bags)
    networks = [
        FusionNetwork(shape, recipe, len(folds), bag_seed).to(device) for bag_seed in bag_seeds
    ]
    jobs = [
        partial(train_network, network, dataset, list(splits), bag_seed)
        for network, splits, bag_seed in zip(networks, splits_by_bag, bag_seeds, strict=True)
    ]
    histories = run_parallel(jobs, device, scale_progress(on_progress, recipe.bags))
    outputs = [
        predict_log_probabilities(network, dataset, [split.val for split in splits])
        for network, splits in zip(networks, splits_by_bag, strict=True)
    ]

    ensemble = Ensemble(networks, [], [], average_histories(histories))
    for splits, *bag_outputs in zip(splits_by_fold, *outputs, strict=True):
        rows = np.concatenate([split.val for split in splits])
        fold_outputs = np.concatenate(bag_outputs)
        blends = _fit_blends(networks[0], dataset, rows, fold_outputs)
        probabilities = blends[FUSED](compute_components(fold_outputs, networks[0].heads, FUSED))
        ensemble.blends.append(blends)
        ensemble.held_out.append((rows, probabilities))
        if recipe.balance:
            ensemble.class_weights.append(select_class_weights(probabilities, targets[rows]))
        else:
            ensemble.class_weights.append(np.ones(shape.classes))
    return ensemble


def average_histories(histories: list[History]) -> History:
    """Average the training curves. The mean is NaN after the end of the shortest."""
    return {
        name: np.mean(pad_curves([history[name] for history in histories]), axis=0)
        for name in histories[0]
    }


def pad_curves(curves: list[np.ndarray]) -> list[np.ndarray]:
    """Pad [folds, epochs] arrays with NaN to the largest number of epochs."""
    epoch_count = max(curve.shape[1] for curve in curves)
    return [
        np.pad(curve, [(0, 0), (0, epoch_count - curve.shape[1])], constant_values=np.nan)
        for curve in curves
    ]


def _split_into_bags(
    fold: Fold, targets: np.ndarray, groups: np.ndarray, bag_count: int, seed: int
) -> list[Fold]:
    """Give each bag a different validation set, so that every row both trains and calibrates."""
    if bag_count == 1:
        return [fold]
    rows = np.concatenate([fold.train, fold.val])
    labeled_rows = rows[targets[rows] >= 0]
    partition_count = max(2, min(bag_count, len(set(groups[labeled_rows]))))
    partitions = assign_stratified_parts(
        targets[labeled_rows], groups[labeled_rows], partition_count, seed
    )
    splits = []
    for bag_index in range(bag_count):
        val_rows = labeled_rows[partitions == bag_index % partition_count]
        train_rows = rows[~np.isin(groups[rows], groups[val_rows])]
        splits.append(Fold(train_rows, val_rows, fold.test))
    return splits


def _fit_blends(
    network: FusionNetwork, dataset: FusionDataset, rows: np.ndarray, outputs: np.ndarray
) -> dict[str, Blend]:
    """Fit each view's blend on the held-out `rows`, whose log-probabilities are `outputs`."""
    labels = dataset.labels.cpu().numpy()
    masks = _get_view_masks(dataset, network.shape, rows)
    blends = {}
    for view, column in get_view_label_columns(network.heads).items():
        components = compute_components(outputs, network.heads, view)
        if network.recipe.calibrate:
            y_true = np.where(masks[view], labels[rows, column], NO_LABEL)
            blends[view] = Blend.fit(components, y_true)
        else:
            blends[view] = Blend.create_uniform(components)
    return blends


def _get_view_masks(
    dataset: FusionDataset, shape: NetworkShape, rows: np.ndarray
) -> dict[str, np.ndarray]:
    """Return which of `rows` have each modality, and under `FUSED` which have all of them."""
    present = dataset.present.cpu().numpy()[rows]
    modalities = np.array(shape.modalities)
    masks = {name: present[:, modalities == name].any(axis=1) for name in set(shape.modalities)}
    return masks | {FUSED: np.logical_and.reduce(list(masks.values()))}
