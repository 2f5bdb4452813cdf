"""The batched trainer, against a standard PyTorch loop over one fold at a time."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from torch import nn
from torch.nn import functional

from mmsa_utils.folds.splits import Fold
from mmsa_utils.fusion import layers
from mmsa_utils.fusion.dataset import FusionDataset
from mmsa_utils.fusion.network import FusionNetwork, NetworkShape
from mmsa_utils.fusion.recipes import RECIPES
from mmsa_utils.fusion.trainer import predict_log_probabilities, shuffle_rows, train_network

# The learning rate is high enough to overfit, so it is reduced and the best epoch is not the last.
RECIPE = replace(RECIPES["paper"], learning_rate=0.02, epochs=25, hidden=16, stop_at_cut=0)
ROW_COUNT = 160
STEPS_PER_EPOCH = 4


class ReferenceNetwork(nn.Module):
    """Se-MLNN in standard layers, initialized from one member of a batched network."""

    def __init__(self, batched_network, member):
        super().__init__()

        def copy_linear(batched_layer):
            _, out_features, in_features = batched_layer.weight.shape
            layer = nn.Linear(in_features, out_features).double()
            layer.load_state_dict(
                {"weight": batched_layer.weight[member], "bias": batched_layer.bias[member, :, 0]}
            )
            return layer

        self.branches = nn.ModuleList(
            nn.Sequential(copy_linear(branch), nn.BatchNorm1d(RECIPE.hidden).double(), nn.ReLU())
            for branch in batched_network.branches
        )
        self.head = copy_linear(batched_network.outputs["joint"])

    def forward(self, embeddings, rows, dropout_mask=1):
        hidden = [
            branch(matrix[rows]) for branch, matrix in zip(self.branches, embeddings, strict=True)
        ]
        return self.head(torch.cat(hidden, dim=1) * dropout_mask)


def train_reference_network(model, dataset, fold, masks_by_epoch):
    """Leave `model` at its best epoch, and return the metrics of each epoch."""
    optimizer = torch.optim.Adam(model.parameters(), RECIPE.learning_rate)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=5)
    records = []
    states = []
    for epoch, masks in enumerate(masks_by_epoch):
        model.train()
        order = torch.tensor(shuffle_rows(fold.train, RECIPE.batch_size, 0, epoch))
        loss_sum = correct_count = 0
        for rows, mask in zip(order.split(RECIPE.batch_size), masks, strict=False):
            logits = model(dataset.embeddings, rows, mask.T[: len(rows)])
            loss = functional.cross_entropy(logits, dataset.labels[rows, 0])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss_sum += loss.item() * len(rows)
            correct_count += (logits.argmax(1) == dataset.labels[rows, 0]).sum().item()
        logits = model.eval()(dataset.embeddings, fold.val)
        y_true = dataset.labels[fold.val, 0]
        records.append(
            {
                "train_loss": loss_sum / len(order),
                "train_accuracy": correct_count / len(order),
                "val_loss": functional.cross_entropy(logits, y_true).item(),
                "val_accuracy": (logits.argmax(1) == y_true).double().mean().item(),
                "val_f1": f1_score(y_true, logits.argmax(1), average="weighted"),
                "learning_rate": optimizer.param_groups[0]["lr"],
            }
        )
        states.append(copy.deepcopy(model.state_dict()))
        scheduler.step(records[-1]["val_loss"])
    model.load_state_dict(states[np.argmin([record["val_loss"] for record in records])])
    return records


def create_dataset_and_folds(dims):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=ROW_COUNT)
    embeddings = [
        torch.tensor(rng.normal(size=(ROW_COUNT, dim)) + 0.3 * labels[:, None]) for dim in dims
    ]
    present = torch.ones(ROW_COUNT, len(dims), dtype=bool)
    # A partial fourth batch, three full batches, one extra row, and only two batches.
    train_sizes = (110, 96, 97, 50)
    folds = [Fold(*np.split(rng.permutation(ROW_COUNT), [size, 130])) for size in train_sizes]
    return FusionDataset(embeddings, present, torch.tensor(labels)[:, None]), folds


def create_network(dims, recipe, member_count):
    shape = NetworkShape(dims, ["image"] * len(dims), 3)
    return FusionNetwork(shape, recipe, member_count, seed=0).double()


@pytest.fixture
def dropout_masks(monkeypatch):
    """The list to which each training step appends its dropout mask."""
    masks = []
    apply_dropout = layers.apply_dropout

    def apply_and_record_dropout(inputs, rate, state, shared_mask=False):
        if state is None or not rate:
            return inputs
        masks.append(apply_dropout(torch.ones_like(inputs), rate, state))
        return inputs * masks[-1]

    monkeypatch.setattr(layers, "apply_dropout", apply_and_record_dropout)
    return masks


@pytest.mark.parametrize("dims", [[20], [20, 12, 7]])
def test_batched_training_matches_reference_loop(dims, dropout_masks):
    dataset, folds = create_dataset_and_folds(dims)
    network = create_network(dims, RECIPE, len(folds))
    reference_models = [ReferenceNetwork(network, member) for member in range(len(folds))]
    history = train_network(network, dataset, folds, seed=0)
    outputs = predict_log_probabilities(network, dataset, [fold.test for fold in folds])

    assert set(torch.cat([mask.flatten() for mask in dropout_masks]).tolist()) == {0, 2}
    assert len({tuple(rates) for rates in history["learning_rate"]}) > 1
    assert len(set(history["val_loss"].argmin(axis=1))) > 1
    for member, (model, fold) in enumerate(zip(reference_models, folds, strict=True)):
        masks_by_epoch = [
            [mask[member] for mask in dropout_masks[start : start + STEPS_PER_EPOCH]]
            for start in range(0, RECIPE.epochs * STEPS_PER_EPOCH, STEPS_PER_EPOCH)
        ]
        records = train_reference_network(model, dataset, fold, masks_by_epoch)
        for name in records[0]:
            expected_curve = [record[name] for record in records]
            assert history[name][member] == pytest.approx(expected_curve, rel=1e-5)
        expected = model(dataset.embeddings, fold.test).log_softmax(1).detach().numpy()
        assert outputs[member][:, 0] == pytest.approx(expected, abs=1e-6)


def test_early_stop_of_one_fold_does_not_affect_other_folds():
    dataset, folds = create_dataset_and_folds([20])

    def train_and_predict(stop_at_cut):
        recipe = replace(RECIPE, epochs=40, stop_at_cut=stop_at_cut, standardise=True)
        network = create_network([20], recipe, len(folds))
        history = train_network(network, dataset, folds, seed=0)
        return history, predict_log_probabilities(network, dataset, [fold.test for fold in folds])

    full_history, full_outputs = train_and_predict(stop_at_cut=0)
    stopped_history, stopped_outputs = train_and_predict(stop_at_cut=2)
    epoch_counts = np.isfinite(stopped_history["val_loss"]).sum(axis=1)
    assert len(set(epoch_counts)) > 1 and epoch_counts.max() < 40
    for member, count in enumerate(epoch_counts):
        expected_losses = full_history["val_loss"][member, :count]
        assert stopped_history["val_loss"][member, :count] == pytest.approx(expected_losses)
        learning_rates = full_history["learning_rate"][member, count - 1 : count + 1]
        assert learning_rates == pytest.approx([2e-3, 2e-4])
    has_same_best_epoch = full_history["val_loss"].argmin(axis=1) < epoch_counts
    assert has_same_best_epoch.any()
    for member in np.flatnonzero(has_same_best_epoch):
        assert stopped_outputs[member] == pytest.approx(full_outputs[member])
