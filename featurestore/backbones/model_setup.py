"""Loading checkpoints without executing code, and preparing a torch model for inference."""

import itertools
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from featurestore.backbones.int8 import quantize_linear_layers
from featurestore.utils.device import INT8, Runtime
from featurestore.utils.errors import BackboneError, CorruptFileError

StateDict = dict[str, torch.Tensor]


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint without executing any code from it.

    Args:
        path: A safetensors file, or a file that `torch.save` wrote.

    Returns:
        The saved dictionary, with its tensors on the CPU.

    Raises:
        CorruptFileError: The file is corrupt, or has objects other than tensors and plain data.
    """
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        if zipfile.is_zipfile(path):  # torch writes a checksum per tensor, but does not verify it.
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # A corrupt pickle can raise any exception.
        raise CorruptFileError(
            f"{path} is not a plain checkpoint ({type(error).__name__}): it is corrupt, or would "
            "run code if loaded. Download it again, or save only its state_dict."
        ) from error


def read_state_dict(path: Path) -> StateDict:
    """Read a checkpoint's tensors, without the key prefix that `DataParallel` adds."""
    checkpoint = read_checkpoint(path)
    state_dict = checkpoint.get("state_dict", checkpoint)
    return {name.removeprefix("module."): tensor for name, tensor in state_dict.items()}


def load_state_dict(model: nn.Module, state_dict: StateDict, path: Path, description: str) -> None:
    """Assign every tensor of `model` from `state_dict`, and ignore unused entries.

    Args:
        model: The model, which may be on the meta device.
        state_dict: The tensors of a checkpoint.
        path: The checkpoint, for the error message.
        description: The expected model, for the error message.

    Raises:
        BackboneError: A tensor is missing or has another shape.
    """
    tensors = {}
    for name, expected in model.state_dict().items():
        actual = state_dict.get(name)
        if actual is None and name.endswith("num_batches_tracked"):
            actual = torch.tensor(0)  # Added in PyTorch 0.4, and not read during inference.
        if not isinstance(actual, torch.Tensor) or actual.shape != expected.shape:
            raise BackboneError(
                f"{path} is not {description}: {name} is missing or does not have shape "
                f"{tuple(expected.shape)}. Pass a checkpoint of that architecture."
            )
        tensors[name] = actual.to(expected.dtype)
    model.load_state_dict(tensors, assign=True)


class FullPrecision(nn.Module):
    """Keeps one layer in fp32 while the rest of a model runs in half precision."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    @property
    def weight(self) -> torch.Tensor:
        """The layer's weight, from which transformers reads the dtype for its input."""
        return self.layer.get_parameter("weight")

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            return self.layer(inputs.float())


def prepare_for_inference(model: nn.Module, runtime: Runtime) -> nn.Module:
    """Freeze `model`, move it to the device, and cast its matrices once instead of per batch."""
    model.eval().requires_grad_(False).to(runtime.device)
    _cast_matrices(model, runtime.dtype)
    if runtime.precision == INT8:
        quantize_linear_layers(model)
    return model


def fold_batch_norms(model: nn.Module) -> nn.Module:
    """Merge each BatchNorm into the convolution that is declared directly before it."""
    for module in list(model.modules()):
        children = list(module.named_children())
        for (name, layer), (norm_name, norm) in itertools.pairwise(children):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, name, fuse_conv_bn_eval(layer, norm))
                setattr(module, norm_name, nn.Identity())
    return model


def _cast_matrices(module: nn.Module, dtype: torch.dtype) -> None:
    if isinstance(module, FullPrecision):
        return
    for name, parameter in module.named_parameters(recurse=False):
        if isinstance(module, nn.Linear | nn.Conv2d) or name.startswith("in_proj_"):
            parameter.data = parameter.data.to(dtype)
    for child in module.children():
        _cast_matrices(child, dtype)
