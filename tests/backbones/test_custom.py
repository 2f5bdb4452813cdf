"""Backbones from `register_backbone`, and precomputed embeddings from `add_vectors`."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from featurestore import (
    ArgumentError,
    ArgumentTypeError,
    BackboneError,
    StoreError,
    add_vectors,
    extract,
    read_posts,
    register_backbone,
)
from featurestore.backbones.registry import REGISTRY
from featurestore.backbones.spec import Encoder


@pytest.fixture(autouse=True)
def isolated_registry():
    with mock.patch.dict(REGISTRY):
        yield


def test_registered_function_may_return_list_or_tensor(source, path):
    def embed_images(images):
        return [[image.getpixel((0, 0))[0]] for image in images]

    def embed_texts(texts):
        return torch.tensor([[len(text)] for text in texts])

    register_backbone("red", "image", embed_images, version="1")
    register_backbone("length", "text", embed_texts, version="1")
    store = extract(source, path, ["red", "length"]).store
    assert store.load("red", ["7"]).item() == 7
    assert store.load("length", ["7"]).item() == 8


def test_changed_source_code_conflicts_with_stored_group(source, path):
    register_backbone("custom", "text", lambda texts: [[1]] * len(texts), version="1")
    extract(source, path, ["custom"])
    register_backbone("custom", "text", lambda texts: [[2]] * len(texts), version="1")
    with pytest.raises(StoreError, match="`replace=True`"):
        extract(source, path, ["custom"])


def test_same_source_code_under_two_names_has_two_identities(source, path):
    for name, value in (("first", 1), ("second", 2)):
        register_backbone(name, "text", lambda texts, v=value: [[v]] * len(texts), version="1")
    store = extract(source, path, ["first", "second"]).store
    assert [store.load(name, ["3"]).item() for name in ("first", "second")] == [1, 2]
    assert store.backbones["first"].identity != store.backbones["second"].identity


@pytest.mark.parametrize(
    ("arguments", "error_class", "expected_message"),
    [
        (("roberta", "text", list), ArgumentError, "built-in"),
        (("a/b", "text", list), ArgumentError, "`name` must consist of"),
        (("custom", "audio", list), ArgumentError, "`modality` must be"),
        (("custom", "text", [[1.0]]), ArgumentTypeError, "`embed` must be"),
    ],
)
def test_register_backbone_rejects_invalid_argument(arguments, error_class, expected_message):
    with pytest.raises(error_class, match=expected_message):
        register_backbone(*arguments, version="1")


def test_one_dimensional_output_is_rejected(source, path):
    register_backbone("flat", "text", lambda texts: [1.0] * len(texts), version="1")
    with pytest.raises(BackboneError, match="shape"):
        extract(source, path, ["flat"])


def test_precision_sensitive_backbone_falls_back_to_fp32(fake_backbones, source, path):
    def load_encoder(weights_path, runtime):
        embedding = [1, 0] if runtime.precision == "fp32" else [1, 0.1]
        return Encoder(str, lambda batch: {"vectors": np.array([embedding] * len(batch), "f4")})

    REGISTRY["sensitive"] = replace(REGISTRY["letters"], load=load_encoder, precision_checked=False)
    store = extract(source, path, ["sensitive"], precision="bf16", device="cpu").store
    assert not store.load("sensitive")[:, 1].any()
    assert store.backbones["sensitive"].runtimes == ["cpu, fp32"]


def test_precomputed_embeddings_are_keyed_by_id_and_survive_extract(fake_backbones, source, path):
    posts = read_posts(source).assign(text="identical")
    extract(posts, path, ["letters"], limit=10)
    add_vectors(path, "custom", ["7", "2"], [[7, 7], [2, 2]], modality="text")
    add_vectors(path, "custom", ["3", "2"], [[3, 3], [2, 2]], modality="text")
    store = extract(posts, path, fake_backbones.names).store
    assert store.load("custom", ["2", "3", "7"])[:, 0].tolist() == [2, 3, 7]
    assert store.backbones["custom"].rows == 3

    store = add_vectors(path, "custom", ["2"], [[9, 9]], modality="text", replace=True)
    assert store.load("custom", ["2"]).tolist() == [[9, 9]]
    assert store.backbones["custom"].rows == 1


@pytest.mark.parametrize(
    ("ids", "embeddings", "error_class", "expected_message"),
    [
        (["2"], [[9, 9]], StoreError, "replace=True"),
        (["4"], [[1, 2, 3]], StoreError, "differs"),
        (["99"], [[1, 1]], StoreError, "no row"),
        (["4", "4"], [[1, 1], [2, 2]], ArgumentError, "two vectors"),
        (["4"], [[np.nan, 1]], ArgumentError, "NaN"),
    ],
)
def test_add_vectors_rejects_invalid_embeddings(
    store, ids, embeddings, error_class, expected_message
):
    add_vectors(store.path, "custom", ["2"], [[2, 2]], modality="text")
    with pytest.raises(error_class, match=expected_message):
        add_vectors(store.path, "custom", ids, embeddings, modality="text")
