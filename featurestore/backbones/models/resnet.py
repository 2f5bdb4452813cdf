"""ResNet-50 and ResNet-101 up to the average pool, with fused convolutions on CUDA."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck

from featurestore.backbones.image_transforms import create_pixel_embedder, get_fastest_crop
from featurestore.backbones.model_setup import (
    StateDict,
    fold_batch_norms,
    load_state_dict,
    prepare_for_inference,
    read_state_dict,
)
from featurestore.backbones.spec import Encoder
from featurestore.posts.images import IMAGENET_MEAN, IMAGENET_STD, RESNET_CROP
from featurestore.utils.device import Runtime
from featurestore.utils.errors import BackboneError
from featurestore.utils.fast_path import CheckedFastPath

_PRETRAINED_CLASS_COUNTS = (365, 1000)  # Places365 and ImageNet.
_MAX_RELATIVE_ERROR = 0.01  # Equivalent to a cosine of 0.99995.


def read_resnet(path: Path, class_count: int | None) -> nn.Module:
    """Load a ResNet-50 or ResNet-101 without its classifier.

    Args:
        path: A checkpoint with torchvision's layer names.
        class_count: The expected size of the classifier, which identifies the training set. None
            stands for a fine-tuned model, and accepts any size except 365 and 1000.

    Returns:
        The model in evaluation mode. Its output has 2,048 values per image.

    Raises:
        BackboneError: The checkpoint has another architecture or classifier size.
        CorruptFileError: The file is not a readable checkpoint.
    """
    state_dict = read_state_dict(path)
    _validate_class_count(path, state_dict, class_count)
    is_resnet101 = "layer3.22.conv1.weight" in state_dict
    with torch.device("meta"):
        model = torchvision.models.resnet101() if is_resnet101 else torchvision.models.resnet50()
    model.fc = nn.Identity()
    load_state_dict(model, state_dict, path, "a ResNet-50 or ResNet-101 with torchvision's names")
    return model.eval()


def load_encoder(path: Path, runtime: Runtime, *, class_count: int | None) -> Encoder:
    """Load the checkpoint at `path`. `class_count` is as in `read_resnet`."""
    model = fold_batch_norms(read_resnet(path, class_count))
    model = prepare_for_inference(model, runtime).to(memory_format=runtime.memory_format)
    depth = 101 if len(list(model.get_submodule("layer3").children())) > 6 else 50
    forward = fuse_convolutions(model) if runtime.device.type == "cuda" else model
    embed_pixels = create_pixel_embedder(forward, runtime, IMAGENET_MEAN, IMAGENET_STD)
    return Encoder(get_fastest_crop(RESNET_CROP), embed_pixels, f"ResNet-{depth}")


def fuse_convolutions(model: nn.Module) -> Callable[[Tensor], Tensor]:
    """Return a checked equivalent of `model` that fuses convolution, bias, residual and ReLU.

    Args:
        model: A torchvision ResNet of bottleneck blocks, with BatchNorm folded and no classifier.
    """
    blocks = [module for module in model.modules() if isinstance(module, Bottleneck)]
    for block in blocks:
        if block.downsample is not None:
            # Both biases are added to the same sum, so merging them saves an elementwise pass.
            shortcut = block.downsample[0]
            block.conv3.bias.data += shortcut.bias.data
            shortcut.bias = None
    forward = partial(_forward_fused, model, blocks)
    return CheckedFastPath("cuDNN's fused convolutions", forward, model, _are_embeddings_close)


def _validate_class_count(path: Path, state_dict: StateDict, expected_count: int | None) -> None:
    actual_count = len(state_dict["fc.weight"]) if "fc.weight" in state_dict else None
    if expected_count is None:
        is_valid = actual_count not in (None, *_PRETRAINED_CLASS_COUNTS)
    else:
        is_valid = actual_count == expected_count
    if not is_valid:
        raise BackboneError(
            f"{path} is another model: its classifier has {actual_count or 'no'} outputs, expected "
            f"{expected_count or 'one per emotion'}. Check the backbone's entry in `weights`."
        )


def _forward_fused(model: Any, blocks: list[Bottleneck], pixels: Tensor) -> Tensor:
    # ReLU commutes with max pooling, and afterwards it reads a quarter of the values.
    features = model.maxpool(model.conv1(pixels)).relu_()
    for block in blocks:
        residual = features if block.downsample is None else block.downsample(features)
        hidden = _apply_conv_relu(block.conv2, _apply_conv_relu(block.conv1, features))
        features = _apply_conv_relu(block.conv3, hidden, residual)
    return model.avgpool(features).flatten(1)


def _apply_conv_relu(layer: Any, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
    geometry = (layer.stride, layer.padding, layer.dilation, layer.groups)
    if residual is None:
        return torch.cudnn_convolution_relu(inputs, layer.weight, layer.bias, *geometry)
    return torch.cudnn_convolution_add_relu(
        inputs, layer.weight, residual, 1, layer.bias, *geometry
    )


def _are_embeddings_close(actual: Tensor, expected: Tensor) -> bool:
    errors = (actual.float() - expected.float()).norm(dim=1)
    return bool((errors <= _MAX_RELATIVE_ERROR * expected.float().norm(dim=1)).all())
