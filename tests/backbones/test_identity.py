"""A store never continues a group with a backbone that produces other embeddings."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from checkpoints import write_tiny_bert
from helpers import write_posts

from featurestore import (
    BackboneError,
    StoreError,
    export_store,
    extract,
    identity_of,
    merge_stores,
    register_backbone,
)
from featurestore.backbones import library_weights
from featurestore.backbones.registry import REGISTRY
from featurestore.backbones.repository import read_pooling_mode
from featurestore.store.write.update import StoreUpdate

DRIFT_MESSAGE = "no longer returns the embeddings"


@pytest.fixture(autouse=True)
def isolated_registry():
    with mock.patch.dict(REGISTRY):
        yield


@pytest.fixture
def model_directory(tmp_path):
    directory = write_tiny_bert(tmp_path / "tiny", words=["a", "##a"])
    write_pooling_config(directory, pooling_mode_mean_tokens=True, pooling_mode_cls_token=False)
    return directory


def write_pooling_config(directory, **config):
    (directory / "1_Pooling").mkdir(exist_ok=True)
    (directory / "1_Pooling" / "config.json").write_text(json.dumps(config))


def register_scaled_backbone(modality):
    """Register "custom". Return its parameters, which no hash covers, and a log of its inputs."""
    parameters = {"scale": 1}
    inputs = []

    def embed_batch(batch):
        inputs.extend(batch)
        values = [len(item) if modality == "text" else item.getpixel((0, 0))[0] for item in batch]
        return [[parameters["scale"] * (1 + value), 1] for value in values]

    register_backbone("custom", modality, embed_batch, version="1")
    return parameters, inputs


@pytest.mark.parametrize("modality", ["text", "image"])
def test_changed_weights_under_same_version_are_rejected(source, path, modality):
    parameters, inputs = register_scaled_backbone(modality)
    extract(source, path, ["custom"], limit=10)
    original_embeddings = extract(source, path, ["custom"]).store.load("custom")
    inputs.clear()
    extract(source, path, ["custom"])
    assert not inputs

    parameters["scale"] = 2
    original_bytes = path.read_bytes()
    with pytest.raises(StoreError, match=DRIFT_MESSAGE):
        extract(write_posts(source, 2, first=20), path, ["custom"])
    assert path.read_bytes() == original_bytes

    store = extract(write_posts(source, 20), path, ["custom"], replace=True).store
    assert np.array_equal(store.load("custom")[:, 0], 2 * original_embeddings[:, 0])


def test_retrained_model_is_detected_without_new_rows(source, path, tmp_path):
    model = torch.nn.Linear(1, 4)

    def embed_texts(texts):
        return model(torch.tensor([[float(len(text))] for text in texts]))

    register_backbone("custom", "text", embed_texts, version="1")
    extract(source, path, ["custom"])
    model.bias.data += 1
    # The first shard has no post in common with the store, and the second has one.
    for first_id, expected_message in [
        (20, "may have other weights"),
        (19, "other .*(weights|vectors)"),
    ]:
        shard_path = tmp_path / f"shard-{first_id}.h5"
        extract(write_posts(tmp_path / shard_path.stem, 2, first_id), shard_path, ["custom"])
        with pytest.raises(StoreError, match=expected_message):
            merge_stores(path, shard_path, out=path)
    with pytest.raises(StoreError, match=DRIFT_MESSAGE):
        extract(source, path, ["custom"])


@pytest.mark.parametrize("modality", ["text", "image"])
def test_checkpoints_from_other_weights_are_recomputed(source, path, modality):
    parameters, _ = register_scaled_backbone(modality)
    with (
        mock.patch.object(StoreUpdate, "commit", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        extract(source, path, ["custom"], limit=10)
    parameters["scale"] = 100
    assert extract(source, path, ["custom"]).store.load("custom")[:, 0].min() >= 100


def test_hub_identity_covers_pooling_settings_and_tokenizer(
    model_directory, source, path, tmp_path
):
    name = f"hf:{model_directory}"
    extract(source, path, [name])
    assert list(export_store(path, tmp_path / "exported.h5").backbones) == ["hf:tiny"]

    identities = [identity_of(name)]
    config_path = model_directory / "config.json"
    config = json.loads(config_path.read_text())
    config_path.write_text(json.dumps(config | {"transformers_version": "9"}))
    assert identity_of(name) == identities[0]

    changed_files = {
        "1_Pooling/config.json": '{"pooling_mode": "cls"}',
        "config.json": json.dumps(config | {"hidden_act": "relu"}),
        "vocab.txt": (model_directory / "vocab.txt").read_text().replace("##a", "b"),
    }
    for file_name, content in changed_files.items():
        (model_directory / file_name).write_text(content)
        assert identity_of(name) not in identities
        identities.append(identity_of(name))

    with pytest.raises(StoreError, match="differs in configuration"):
        extract(source, path, [name])
    other_store = extract(source, tmp_path / "other.h5", [name]).store
    with pytest.raises(StoreError, match="configuration"):
        merge_stores(path, other_store, out=tmp_path / "merged.h5")


def test_group_without_configuration_hash_continues_only_with_same_pooling(
    model_directory, source, path
):
    name = f"hf:{model_directory}"
    with mock.patch.object(library_weights, "hash_configuration", return_value=""):
        stored_identity = extract(source, path, [name], limit=10).store.backbones[name].identity
    assert stored_identity == identity_of(name) == replace(stored_identity, configuration="")

    write_pooling_config(model_directory, pooling_mode="cls")
    with pytest.raises(StoreError, match=DRIFT_MESSAGE):
        extract(source, path, [name])
    write_pooling_config(model_directory, pooling_mode="mean")
    assert extract(source, path, [name]).store.backbones[name].identity.configuration


@pytest.mark.parametrize(
    "config",
    [
        {"pooling_mode_max_tokens": True, "pooling_mode_mean_tokens": False},
        {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
        {"pooling_mode_weightedmean_tokens": True},
        {"pooling_mode": "mean_sqrt_len_tokens"},
        {"pooling_mode": ["mean", "max"]},
    ],
)
def test_unsupported_pooling_mode_is_rejected(tmp_path, config):
    write_pooling_config(tmp_path, **config)
    with pytest.raises(BackboneError, match="pooling, expected one of"):
        read_pooling_mode(tmp_path)
