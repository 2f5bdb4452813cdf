"""The training loop, which trains all folds at once as the members of one batched network."""

import math
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from scipy.special import log_softmax

from mmsa_utils.folds.splits import Fold
from mmsa_utils.fusion.dataset import TARGET_COLUMN, FusionDataset, pad_row_indices
from mmsa_utils.fusion.epoch_runner import EpochRunner
from mmsa_utils.fusion.layers import DropoutState
from mmsa_utils.fusion.network import FusionNetwork
from mmsa_utils.fusion.optimizer import (
    PlateauScheduler,
    compute_one_cycle_factors,
    create_optimizer,
)
from mmsa_utils.fusion.parallel import ProgressCallback, ignore_progress
from mmsa_utils.fusion.recipes import Recipe
from mmsa_utils.metrics import compute_confusion_matrix, compute_scores

History = dict[str, np.ndarray]
"""A [folds, epochs] curve per metric, with NaN after the epoch at which a fold stopped."""
_INFERENCE_BATCH_SIZE = 256
_MIN_BATCH_SIZE = 16


def train_network(
    network: FusionNetwork,
    dataset: FusionDataset,
    folds: list[Fold],
    seed: int,
    on_progress: ProgressCallback = ignore_progress,
) -> History:
    """Train one member of `network` on each fold, in place.

    With the plateau schedule, each member ends with the weights of its lowest validation loss.
    With the one-cycle schedule, it ends with those of the last epoch.
    """
    recipe = network.recipe
    device = dataset.labels.device
    network.fit_scalers(dataset, [fold.train for fold in folds])
    batch_size, rate_factors = _plan_steps(recipe, max(len(fold.train) for fold in folds))
    epoch_count, step_count = rate_factors.shape
    optimizer = create_optimizer(network, recipe.weight_decay)
    scheduler = PlateauScheduler(recipe.learning_rate, recipe.patience, len(folds))
    dropout_state = DropoutState(torch.Generator(device).manual_seed(seed), len(folds))
    checkpoint = _BestCheckpoint(network, len(folds))
    history: History = defaultdict(lambda: np.full((len(folds), epoch_count), np.nan))
    active_members = np.arange(len(folds))
    create_runner = partial(EpochRunner, network, dataset, optimizer, dropout_state, batch_size)
    runner = create_runner((step_count, len(active_members)))
    for epoch in range(epoch_count):
        active_folds = [folds[member] for member in active_members]
        orders = [shuffle_rows(fold.train, batch_size, seed, epoch) for fold in active_folds]
        learning_rates = rate_factors[epoch][:, None] * scheduler.learning_rates[active_members]
        metrics = runner.run_epoch(pad_row_indices(orders), learning_rates)
        metrics |= _compute_validation_metrics(network, dataset, active_folds)
        for name, values in (metrics | {"learning_rate": learning_rates[-1]}).items():
            history[name][active_members, epoch] = values
        on_progress(1 / epoch_count)
        if recipe.schedule == "one_cycle":
            continue
        checkpoint.save_improved_members(network, history["val_loss"][:, epoch], active_members)
        scheduler.step(history["val_loss"][:, epoch])
        # After `stop_at_cut` reductions, a member's updates are negligible.
        max_reductions = recipe.stop_at_cut or np.inf
        kept_indices = np.flatnonzero(scheduler.reduction_counts[active_members] < max_reductions)
        if not len(kept_indices):
            on_progress((epoch_count - epoch - 1) / epoch_count)
            break
        if len(kept_indices) < len(active_members):
            active_members = active_members[kept_indices]
            network.select_members(kept_indices)
            optimizer.select_members(kept_indices)
            dropout_state.active_members = torch.as_tensor(active_members, device=device)
            runner = create_runner((step_count, len(active_members)))
    if recipe.schedule == "plateau":
        network.replace_state(checkpoint.state)
    return {name: curves[:, : epoch + 1] for name, curves in history.items()}


def predict_log_probabilities(
    network: FusionNetwork, dataset: FusionDataset, member_rows: list[np.ndarray]
) -> list[np.ndarray]:
    """Return each member's [rows, heads, classes] output for its entry of `member_rows`."""
    network.eval()
    padded_rows = torch.as_tensor(pad_row_indices(member_rows), device=dataset.labels.device)
    with torch.no_grad():
        logits = [
            network(*dataset.gather_inputs(batch))
            for batch in padded_rows.split(_INFERENCE_BATCH_SIZE, dim=1)
        ]
    outputs = torch.cat(logits, dim=3).log_softmax(dim=1).transpose(1, 3).cpu().numpy()
    return [output[: len(rows)] for output, rows in zip(outputs, member_rows, strict=True)]


def shuffle_rows(rows: np.ndarray, batch_size: int, seed: int, epoch: int) -> np.ndarray:
    """Return the training order of `rows` in `epoch`."""
    order = np.random.default_rng([seed, epoch]).permutation(rows)
    # Batch normalization cannot train on a final batch of one row.
    return order[:-1] if len(order) % batch_size == 1 and len(order) > 1 else order


class _BestCheckpoint:
    """Each member's weights at its lowest validation loss so far."""

    def __init__(self, network: FusionNetwork, member_count: int) -> None:
        self.state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        self._min_losses = np.full(member_count, np.inf)

    def save_improved_members(
        self, network: FusionNetwork, losses: np.ndarray, active_members: np.ndarray
    ) -> None:
        """Copy the improved weights. `losses` covers all members, `network` the active ones."""
        improved = np.flatnonzero(losses[active_members] < self._min_losses[active_members])
        source_indices, target_indices = torch.as_tensor(
            np.stack([improved, active_members[improved]]), device=next(network.parameters()).device
        )
        for name, tensor in network.state_dict().items():
            self.state[name][target_indices] = tensor[source_indices]
        self._min_losses = np.fmin(self._min_losses, losses)


def _plan_steps(recipe: Recipe, row_count: int) -> tuple[int, np.ndarray]:
    """Return the batch size, and the [epochs, steps] factors of the learning rate."""
    batch_size = recipe.batch_size
    if recipe.min_steps:  # A small data set first gets smaller batches, and then more epochs.
        max_batch_size = row_count * recipe.epochs // recipe.min_steps
        batch_size = min(batch_size, max(_MIN_BATCH_SIZE, max_batch_size))
    step_count = math.ceil(row_count / batch_size)
    epoch_count = max(recipe.epochs, math.ceil(recipe.min_steps / step_count))
    if recipe.schedule == "one_cycle":
        factors = compute_one_cycle_factors(epoch_count * step_count)
    else:
        factors = np.ones(epoch_count * step_count)
    return batch_size, factors.reshape(epoch_count, step_count)


def _compute_validation_metrics(
    network: FusionNetwork, dataset: FusionDataset, folds: list[Fold]
) -> dict[str, np.ndarray]:
    targets = dataset.labels[:, TARGET_COLUMN].cpu().numpy()
    outputs = predict_log_probabilities(network, dataset, [fold.val for fold in folds])
    losses = []
    matrices = []
    for fold, head_outputs in zip(folds, outputs, strict=True):
        y_true = targets[fold.val]
        output = log_softmax(head_outputs[:, network.target_head_indices].mean(axis=1), axis=1)
        losses.append(-output[np.arange(len(y_true)), y_true].mean())
        matrices.append(compute_confusion_matrix(y_true, output.argmax(axis=1), output.shape[1]))
    metric_values = compute_scores(np.stack(matrices))
    return {
        "val_loss": np.array(losses),
        "val_accuracy": metric_values["accuracy"],
        "val_f1": metric_values["f1_weighted"],
    }
