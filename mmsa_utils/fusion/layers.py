"""Layers that batch many independent models, called members, along their first axis.

Activations are [members, features, rows]. In that layout a member's features are contiguous, so one
`batch_norm` call serves all members. Model files store the parameter and buffer names.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_MOMENTUM = 0.1
_EPSILON = 1e-5


class BatchedLinear(nn.Module):
    """One `torch.nn.Linear` per member, with the same initialization."""

    def __init__(
        self, member_count: int, in_features: int, out_features: int, generator: torch.Generator
    ) -> None:
        super().__init__()

        def create_parameter(*shape: int) -> nn.Parameter:
            values = torch.empty(shape).uniform_(-1, 1, generator=generator)
            return nn.Parameter(values / in_features**0.5)

        self.weight = create_parameter(member_count, out_features, in_features)
        self.bias = create_parameter(member_count, out_features, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.weight, inputs)


class BatchedBatchNorm(nn.Module):
    """One `torch.nn.BatchNorm1d` per member."""

    mean: Tensor
    variance: Tensor

    def __init__(self, member_count: int, feature_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(member_count, feature_count, 1))
        self.bias = nn.Parameter(torch.zeros(member_count, feature_count, 1))
        self.register_buffer("mean", torch.zeros(member_count, feature_count, 1))
        self.register_buffer("variance", torch.ones(member_count, feature_count, 1))

    def forward(self, inputs: Tensor, row_mask: Tensor | None = None) -> Tensor:
        """Normalize `inputs`. `row_mask` is false for padding, if members' batch sizes differ."""
        if self.training and row_mask is not None:
            return self._normalize_masked_batch(inputs, row_mask[:, None].to(inputs.dtype))
        outputs = functional.batch_norm(
            inputs.reshape(1, -1, inputs.shape[2]),
            self.mean.view(-1),
            self.variance.view(-1),
            self.weight.view(-1),
            self.bias.view(-1),
            self.training,
            _MOMENTUM,
            _EPSILON,
        )
        return outputs.view_as(inputs)

    def _normalize_masked_batch(self, inputs: Tensor, row_mask: Tensor) -> Tensor:
        row_counts = row_mask.sum(dim=2, keepdim=True)
        mean = (inputs * row_mask).sum(dim=2, keepdim=True) / row_counts.clamp(min=1)
        sum_of_squares = ((inputs - mean).square() * row_mask).sum(dim=2, keepdim=True)
        with torch.no_grad():
            momentum = _MOMENTUM * row_counts.clamp(max=1)
            self.mean.lerp_(mean, momentum)
            self.variance.lerp_(sum_of_squares / (row_counts - 1).clamp(min=1), momentum)
        std = (sum_of_squares / row_counts.clamp(min=1) + _EPSILON).sqrt()
        return (inputs - mean) / std * self.weight + self.bias


class BatchedScaler(nn.Module):
    """Standardizes [members, rows, dim] inputs by the statistics of each member's training rows."""

    scale: Tensor
    shift: Tensor

    def __init__(self, member_count: int, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(member_count, 1, feature_count))
        self.register_buffer("shift", torch.zeros(member_count, 1, feature_count))

    def fit(self, embeddings: Tensor, present: Tensor, member_rows: list[np.ndarray]) -> None:
        row_weights = embeddings.new_zeros(len(member_rows), len(embeddings))
        for weights, rows in zip(row_weights, member_rows, strict=True):
            weights[rows] = 1
        row_weights = functional.normalize(row_weights * present, p=1)
        mean = row_weights @ embeddings
        variance = (row_weights @ embeddings.square() - mean.square()).clamp(min=0)
        # Bounds the scale of a feature that is almost constant on the training rows.
        variance_floor = 0.01 * variance.mean(dim=1, keepdim=True) + 1e-6 / embeddings.shape[1]
        self.scale = (variance + variance_floor).rsqrt()[:, None]
        self.shift = -mean[:, None] * self.scale

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addcmul(self.shift, inputs, self.scale)


@dataclass
class DropoutState:
    """The random state of dropout, which is separate from torch's global generator.

    Attributes:
        generator: The source of all masks.
        member_count: The number of members at the start of training.
        active_members: Indices of the members that still train, after one has stopped. Masks are
            drawn for all members, so a stop does not change the masks of the others.
    """

    generator: torch.Generator
    member_count: int
    active_members: Tensor | None = None


def apply_dropout(
    inputs: Tensor, rate: float, state: DropoutState | None, *, shared_mask: bool = False
) -> Tensor:
    """Apply dropout unless `state` is None. `shared_mask` draws one mask for all members."""
    if state is None or not rate:
        return inputs
    shape = inputs.shape[1:] if shared_mask else (state.member_count, *inputs.shape[1:])
    samples = torch.rand(shape, generator=state.generator, device=inputs.device)
    if not shared_mask and state.active_members is not None:
        samples = samples[state.active_members]
    return inputs * samples.ge_(rate).div_(1 - rate)
