import numpy as np
import pytest
import torch
from helpers import SHARED, compute_cosines

from featurestore import (
    ArgumentError,
    BackboneError,
    FeatureStore,
    extract,
    identity_of,
    read_posts,
)
from featurestore.backbones.int8 import Int8Linear
from featurestore.utils import device
from mmsa_utils import Model, predict
from mmsa_utils.prediction.embedding import select_int8_backbones

BACKBONE_NAMES = ["clip_image", "mpnet"]
pytestmark = pytest.mark.skipif(not device._has_int8(), reason="int8 needs AVX2")


def test_int8_layer_tolerates_outliers_and_is_independent_of_batch():
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 64).requires_grad_(False)
    inputs = torch.randn(20, 256)
    inputs[:, 5] = 100
    layer.weight[:, 5] = 0
    inputs[0] = 0
    inputs[1] *= 1000
    int8_layer = Int8Linear(layer)
    assert compute_cosines(int8_layer(inputs).numpy(), layer(inputs).numpy()).min() > 0.97
    assert torch.allclose(int8_layer(inputs)[7:9], int8_layer(inputs[7:9]), atol=1e-5)


def test_int8_changes_identity_and_is_limited_to_measured_backbones(fake_backbones, source, path):
    assert identity_of("mpnet").differences(identity_of("mpnet@int8")) == ["pooling"]
    with pytest.raises(BackboneError, match="Only clip_image and mpnet"):
        extract(source, path, ["letters@int8"])
    with pytest.raises(ArgumentError, match=r"`precision` must be .* got 'int8'"):
        extract(source, path, ["letters"], precision="int8")


def test_int8_is_default_only_without_bf16_and_stored_exact_embeddings(sample_store, monkeypatch):
    model = Model.load()

    def select_backbones(store=None, precision=None, allow_automatic=True):
        return sorted(
            select_int8_backbones(model, store, "cpu", precision, allow_automatic=allow_automatic)
        )

    monkeypatch.setattr(device, "_choose_precision", lambda _: "fp32")
    assert select_backbones() == BACKBONE_NAMES
    assert select_backbones(precision="int8", allow_automatic=False) == BACKBONE_NAMES
    assert select_backbones(precision="fp32") == select_backbones(allow_automatic=False) == []
    assert select_backbones(sample_store) == select_backbones(sample_store, "int8") == ["mpnet"]
    monkeypatch.setattr(device, "_choose_precision", lambda _: "bf16")
    assert select_backbones() == []


@pytest.mark.real_data
def test_int8_predictions_match_exact_ones_and_use_separate_groups(path):
    posts = read_posts(SHARED / "flood_posts").head(12)
    actual = predict(posts, store=path, precision="int8", device="cpu")
    group_names = set(FeatureStore(path).backbones)
    assert {"clip_image@int8", "mpnet@int8"} <= group_names
    assert group_names.isdisjoint(BACKBONE_NAMES)
    assert predict(posts, store=path).equals(actual)
    assert predict(path).equals(actual)
    assert set(FeatureStore(path).backbones) == group_names

    expected = predict(posts, store=path, precision=device.choose_runtime().precision)
    store = FeatureStore(path)
    assert store.backbones["mpnet@int8"].runtimes == ["cpu, int8"]
    for name in BACKBONE_NAMES:
        assert 0.99 < compute_cosines(store.load(name), store.load(f"{name}@int8")).min() < 0.9999
    columns = ["prediction", "text_prediction", "disaster_type", "category", "needs", "places"]
    assert np.mean(actual[columns].fillna("") == expected[columns].fillna("")) >= 0.98
