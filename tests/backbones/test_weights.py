"""Validation of the weights files that a user supplies."""

import os

import pytest
import torch
from checkpoints import write_scene_checkpoint

from featurestore import BackboneError, CorruptFileError, extract
from featurestore.backbones.registry import REGISTRY


def find_hub_weights(name):
    return REGISTRY[name].weights.find().path


def test_local_copy_of_hub_weights_continues_group(source, path):
    extract(source, path, ["object"], limit=1, precision="fp32")
    weights = {"object": find_hub_weights("object")}
    summary = extract(source, path, ["object"], limit=2, precision="fp32", weights=weights)
    assert summary.embedded == {"object": 1}


def test_scene_accepts_resnet101_checkpoint(source, path, tmp_path):
    weights = {"scene": write_scene_checkpoint(tmp_path / "best.pth.tar", depth=101)}
    store = extract(source, path, ["scene"], limit=1, precision="fp32", weights=weights).store
    assert store.backbones["scene"].weights == "best.pth.tar (ResNet-101)"


@pytest.mark.parametrize(
    ("name", "other_name"), [("scene", "affect"), ("affect", "scene"), ("affect", "object")]
)
def test_resnet_with_other_classifier_is_rejected(name, other_name, source, path, stub_weights):
    weights = {name: stub_weights(other_name) or find_hub_weights(other_name)}
    with pytest.raises(BackboneError, match="another model: its classifier has"):
        extract(source, path, [name], limit=1, weights=weights)


@pytest.mark.parametrize("name", ["object", "clip_image", "clip_text", "multilingual", "flan_t5"])
def test_weights_of_other_architecture_are_rejected(name, source, path):
    weights = {name: find_hub_weights("roberta")}
    with pytest.raises(BackboneError, match=r"is not|another model"):
        extract(source, path, [name], limit=1, weights=weights)


def test_checkpoint_with_pickled_code_is_rejected(source, path, tmp_path):
    marker_path = tmp_path / "executed"

    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(marker_path),)

    torch.save({"state_dict": Payload()}, tmp_path / "unsafe.pt")
    with pytest.raises(CorruptFileError, match="would run code"):
        extract(source, path, ["object"], limit=1, weights={"object": tmp_path / "unsafe.pt"})
    assert not marker_path.exists()
