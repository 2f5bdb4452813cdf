"""Linear layers that multiply in 8-bit integers, with the oneDNN kernels that torch includes."""

from functools import reduce

import torch
from torch import Tensor, nn

# A transformer has a few outlier features, which would take up the whole quantization range. Inputs
# and weights are therefore rotated in blocks by a 32 x 32 Hadamard matrix. That spreads the
# outliers over all features, and does not change the product.
_HADAMARD_2X2 = torch.tensor([[1.0, 1], [1, -1]], device="cpu") / 2**0.5
_ROTATION = reduce(torch.kron, [_HADAMARD_2X2] * 5)
_BLOCK_SIZE = len(_ROTATION)
# Without VNNI, a CPU adds two products in 16 bits, which weights above 63 would overflow.
_MAX_WEIGHT = 63
_MAX_INPUT = 127
_ZERO_POINT = 128


class Int8Linear(nn.Module):
    """A quantized linear layer. Its per-token scales make a result independent of the batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = _rotate_blocks(layer.weight.detach())
        scales = _compute_scales(weight, _MAX_WEIGHT)
        quantized = weight.div_(scales).round_().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(quantized, None)
        zero_points = torch.zeros(len(quantized), dtype=torch.long)
        self._weight = (packed, scales[:, 0], zero_points)
        bias = torch.zeros(len(quantized)) if layer.bias is None else layer.bias
        self._bias: Tensor = bias.detach().clone()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = _rotate_blocks(inputs)
        scales = _compute_scales(rows, _MAX_INPUT)
        # The cast through int16 is faster than a direct cast to uint8.
        quantized = rows.mul_(1 / scales).add_(_ZERO_POINT + 0.5).short().byte()
        products = torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, _ZERO_POINT, *self._weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(self._bias, products, scales, out=products)
        return products.view(*inputs.shape[:-1], -1)


def quantize_linear_layers(model: nn.Module) -> None:
    """Replace every `nn.Linear` in `model` with an `Int8Linear`, in place."""
    for name, child in model.named_children():
        if isinstance(child, nn.Linear):
            setattr(model, name, Int8Linear(child))
        else:
            quantize_linear_layers(child)


def _rotate_blocks(rows: Tensor) -> Tensor:
    blocks = rows.reshape(-1, _BLOCK_SIZE)
    # The kernel behind `@` is slow for matrices this narrow.
    rotated = torch.ops.mkldnn._linear_pointwise(blocks, _ROTATION, None, "none", [], "")
    return rotated.view(-1, rows.shape[-1])


def _compute_scales(rows: Tensor, max_value: int) -> Tensor:
    magnitudes = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True))
    return magnitudes.clamp_(min=1e-12) / max_value
