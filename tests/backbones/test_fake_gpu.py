"""Inference on a fake CUDA device, which rejects a tensor that is still on the CPU."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from featurestore.backbones import inference
from featurestore.backbones.inference import run_forward
from featurestore.backbones.model_setup import prepare_for_inference
from featurestore.backbones.models import resnet
from featurestore.backbones.registry import find_backbone
from featurestore.utils.device import Runtime

GPU_RUNTIME = Runtime(torch.device("cuda:0"), "fp16")
# One backbone for each loader.
BACKBONES = ["object", "face", "clip_image", "clip_text", "roberta", "siglip_image", "flan_t5"]
pytestmark = [
    pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of PyTorch"),
    pytest.mark.filterwarnings("ignore:.*CUDA is not available"),
]


@pytest.fixture(autouse=True)
def fake_gpu(monkeypatch):
    """Load real weights, and replace them with shape-only tensors when they move to the GPU."""
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True)

    def move_module(model, device=None, memory_format=None):
        stack.enter_context(fake_mode)
        if device is None:
            return model
        for module in model.modules():
            for name, parameter in list(module.named_parameters(recurse=False)):
                setattr(module, name, torch.nn.Parameter(parameter.to(device), requires_grad=False))
            for name, buffer in list(module.named_buffers(recurse=False)):
                setattr(module, name, buffer.to(device))
        return model

    def stack_on_device(inputs, device):
        return torch.from_numpy(np.stack(inputs)).to(device)

    monkeypatch.setattr(torch.nn.Module, "to", move_module)
    monkeypatch.setattr(inference, "stack_on_device", stack_on_device)
    monkeypatch.setattr(inference, "PendingArray", lambda tensor: np.ones(tensor.shape, "f4"))
    monkeypatch.setattr(resnet, "fuse_convolutions", lambda model: model)  # Its check reads values.
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    with ExitStack() as stack:
        yield


@pytest.mark.parametrize("name", BACKBONES)
def test_encoder_moves_every_tensor_to_gpu(name, stub_weights):
    backbone = find_backbone(name)
    encoder = backbone.load(backbone.weights.find(stub_weights(name)).path, GPU_RUNTIME)
    if name == "face":
        inputs = [np.zeros((face_count, 96, 96, 3), np.uint8) for face_count in (1, 2)]
    elif backbone.modality == "image":
        inputs = [np.zeros((224, 224, 3), np.uint8)] * 2
    else:
        inputs = [encoder.prepare(text) for text in ("Help", "The bridge is gone")]
    assert len(encoder.embed(inputs)["vectors"]) == 2


def test_fake_gpu_rejects_cpu_tensor():
    layer = torch.nn.Linear(2, 2)
    cpu_tensor = torch.ones(2)
    prepare_for_inference(layer, GPU_RUNTIME)
    with pytest.raises(RuntimeError, match="device"):
        run_forward(lambda batch: layer(batch) + cpu_tensor, GPU_RUNTIME, torch.ones(1, 2))
