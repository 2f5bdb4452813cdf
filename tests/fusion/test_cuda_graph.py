"""The graphed training step. Without a GPU, a replay calls the step itself."""

import numpy as np
import pytest
import torch

from mmsa_utils.folds.splits import Fold
from mmsa_utils.fusion import cuda_graph, epoch_runner, trainer
from mmsa_utils.fusion.dataset import FusionDataset
from mmsa_utils.fusion.network import FusionNetwork, NetworkShape
from mmsa_utils.fusion.optimizer import CapturableMemberAdam, FusedMemberAdam
from mmsa_utils.fusion.recipes import RECIPES

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
RECIPES_TO_TEST = [
    RECIPES["paper"].vary(learning_rate=0.02, epochs=25, hidden=16, patience=1),
    RECIPES["best"].vary(batch_size=32, own_labels=False),
]


@pytest.fixture(autouse=True)
def emulate_capture(monkeypatch):
    if DEVICE.type == "cpu":
        monkeypatch.setattr(cuda_graph, "capture_graph", lambda step, generator: step)


def train_on_synthetic_data(recipe, device=DEVICE):
    """Train folds of unequal sizes, with missing embeddings. Return the curves and the weights."""
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=160)
    matrices = [rng.normal(size=(160, dim)) + 0.3 * labels[:, None] for dim in (20, 12)]
    matrices[0][::9] = np.nan
    dataset = FusionDataset.from_arrays(matrices, labels, device)
    dataset.embeddings = [matrix.double() for matrix in dataset.embeddings]
    folds = [Fold(*np.split(rng.permutation(160), [size, 130])) for size in (110, 96, 97, 50)]
    network = FusionNetwork(
        NetworkShape([20, 12], ["image", "text"], 3), recipe, len(folds), seed=0
    )
    history = trainer.train_network(network.double().to(device), dataset, folds, seed=0)
    return history | {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def assert_same_training(actual, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-5, atol=1e-6, err_msg=name)


def train_with_graphs(recipe, monkeypatch, *, enabled):
    monkeypatch.setattr(epoch_runner, "GRAPH_DEVICE_TYPES", [DEVICE.type] if enabled else [])
    return train_on_synthetic_data(recipe)


@pytest.mark.parametrize("recipe", RECIPES_TO_TEST, ids=["paper", "best"])
def test_graphed_training_matches_eager_training(recipe, monkeypatch, capsys):
    expected = train_with_graphs(recipe, monkeypatch, enabled=False)
    assert_same_training(train_with_graphs(recipe, monkeypatch, enabled=True), expected)
    assert "Disabled" not in capsys.readouterr().err


def fail_to_capture(step, generator):
    step()
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("capture", "expected_reason"),
    [(lambda *_: lambda: None, "result differs"), (fail_to_capture, "not permitted")],
)
def test_faulty_graph_falls_back_to_eager_steps(capture, expected_reason, monkeypatch, capsys):
    recipe = RECIPES_TO_TEST[0].vary(epochs=1, batch_size=8)
    expected = train_with_graphs(recipe, monkeypatch, enabled=False)
    monkeypatch.setattr(cuda_graph, "capture_graph", capture)
    assert_same_training(train_with_graphs(recipe, monkeypatch, enabled=True), expected)
    assert expected_reason in capsys.readouterr().err


@pytest.mark.parametrize("recipe", RECIPES_TO_TEST, ids=["paper", "best"])
def test_capturable_adam_matches_torch_adam(recipe, monkeypatch):
    recipe = recipe.vary(dropout=0.0, input_dropout=0.0)  # Devices draw different masks.
    monkeypatch.setattr(trainer, "create_optimizer", FusedMemberAdam)
    expected = train_on_synthetic_data(recipe, torch.device("cpu"))
    monkeypatch.setattr(trainer, "create_optimizer", CapturableMemberAdam)
    assert_same_training(train_on_synthetic_data(recipe), expected)
