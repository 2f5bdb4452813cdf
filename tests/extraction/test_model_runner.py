"""Recovery from out-of-memory errors and half-precision overflows, simulated on the CPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import compute_cosines

from featurestore import DeviceError, extract, find_backbone
from featurestore.backbones.models import prompted_t5
from featurestore.backbones.registry import REGISTRY
from featurestore.backbones.spec import Encoder
from featurestore.utils.device import choose_runtime


@pytest.fixture
def patch_backbone(fake_backbones, monkeypatch):
    def replace_fields(name, **fields):
        monkeypatch.setitem(REGISTRY, name, replace(REGISTRY[name], **fields))

    return replace_fields


def test_out_of_memory_error_shrinks_the_batch(fake_backbones, source, path):
    def limit_batch_size(name, batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError

    fake_backbones.before_batch = limit_batch_size
    store = extract(source, path, fake_backbones.names).store
    assert store.load("colour")[:, 0].tolist() == list(range(20))


@pytest.mark.parametrize("name", ["colour", "letters"])
def test_out_of_memory_error_on_load_names_the_backbone(patch_backbone, source, path, name):
    def load_encoder(*_):
        raise torch.OutOfMemoryError

    patch_backbone(name, load=load_encoder)
    with pytest.raises(DeviceError, match=f"{name} does not fit"):
        extract(source, path, [name])


def test_precision_check_recovers_from_out_of_memory_error(patch_backbone, source, path):
    def load_encoder(_, runtime):
        def embed_batch(batch):
            if runtime.precision != "fp32" and len(batch) > 2:
                raise torch.OutOfMemoryError
            return {"vectors": np.array(batch, np.float32)}

        return Encoder(lambda text: [len(text), 1], embed_batch)

    patch_backbone("letters", load=load_encoder, precision_checked=False)
    store = extract(source, path, ["letters"], device="cpu", precision="fp16").store
    assert store.backbones["letters"].runtimes == ["cpu, fp16"]


def test_fp16_overflow_in_late_batch_is_recomputed_in_fp32(patch_backbone, source, path):
    def load_encoder(_, runtime):
        def embed_batch(batch):
            return {"vectors": (4000 * torch.tensor(batch)).to(runtime.dtype).float().numpy()}

        return Encoder(lambda image: image.getpixel((0, 0)), embed_batch)

    patch_backbone("colour", load=load_encoder)
    store = extract(source, path, ["colour"], device="cpu", precision="fp16").store
    assert store.load("colour")[19, 0] == 76_000
    assert store.backbones["colour"].runtimes == ["cpu, fp16, Pillow", "cpu, fp32, Pillow"]


def test_non_finite_embedding_fails_only_its_row(fake_backbones, source, path):
    def corrupt_first_input(name, batch):
        batch[0] = [np.inf, 0]

    fake_backbones.before_batch = corrupt_first_input
    details = extract(source, path, ["letters"]).store.details("letters")
    assert "fp32" in details["error"][details["status"] == "failed"].item()


def test_flan_t5_does_not_overflow_in_fp16(monkeypatch):
    # The first layers are enough to overflow, and take a quarter of the time.
    read_first_layers = partial(prompted_t5.read_model, num_layers=10, num_decoder_layers=1)
    monkeypatch.setattr(prompted_t5, "read_model", read_first_layers)
    backbone = find_backbone("flan_t5")
    embeddings = []
    for precision in ("fp16", "fp32"):
        encoder = backbone.load(backbone.weights.find().path, choose_runtime("cpu", precision))
        embeddings.append(encoder.embed([encoder.prepare("Help")])["vectors"])
    assert compute_cosines(*embeddings).min() >= 0.9999
