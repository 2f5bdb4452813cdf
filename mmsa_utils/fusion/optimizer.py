"""AdamW (Adam, without weight decay) and its schedules, with a learning rate for each member."""

import math
from abc import ABC, abstractmethod
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-8


class MemberAdam(ABC):
    """AdamW with a step count and a learning rate for each member, both as device tensors."""

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        self._weight_decay = weight_decay
        self._parameters = list(network.parameters())
        self._step_counts = self._parameters[0].new_zeros(len(self._parameters[0]))
        self._means = self._create_moments()
        self._squares = self._create_moments()

    @property
    def state(self) -> list[Tensor]:
        return [self._step_counts, *self._means, *self._squares]

    def select_members(self, indices: np.ndarray) -> None:
        """Drop the state of every member that is not in `indices`."""
        self._means = [moments[indices] for moments in self._means]
        self._squares = [moments[indices] for moments in self._squares]
        self._step_counts = self._step_counts[indices]

    def step(self, loss: Tensor, learning_rates: Tensor) -> None:
        """Update the weights. A member whose learning rate is 0 is left unchanged."""
        gradients = torch.autograd.grad(loss, self._parameters)
        self._step_counts += learning_rates > 0
        weights = [parameter.detach() for parameter in self._parameters]
        self._update_weights(weights, gradients, learning_rates)

    @abstractmethod
    def _create_moments(self) -> list[Tensor]: ...

    @abstractmethod
    def _update_weights(
        self, weights: list[Tensor], gradients: tuple[Tensor, ...], learning_rates: Tensor
    ) -> None: ...


class FusedMemberAdam(MemberAdam):
    """For a CPU, where memory traffic is the cost: torch's fused kernel makes one pass."""

    def _create_moments(self) -> list[Tensor]:
        return [torch.zeros_like(parameter) for parameter in self._parameters]

    def _update_weights(
        self, weights: list[Tensor], gradients: tuple[Tensor, ...], learning_rates: Tensor
    ) -> None:
        # The fused kernel reads memory in order, whatever a tensor's strides are.
        contiguous_gradients = [gradient.contiguous() for gradient in gradients]
        settings = zip(learning_rates.tolist(), self._step_counts.tolist(), strict=True)
        stop = 0
        # Adjacent members with equal settings are one slice, and so one call.
        for (learning_rate, step_count), members in groupby(settings):
            start = stop
            stop += len(list(members))
            if not learning_rate:
                continue
            # Each tensor needs its own counter, which the call increments.
            counters = torch.full((len(weights),), step_count - 1).unbind()
            adamw(
                params=[weight[start:stop] for weight in weights],
                grads=[gradient[start:stop] for gradient in contiguous_gradients],
                exp_avgs=[moments[start:stop] for moments in self._means],
                exp_avg_sqs=[moments[start:stop] for moments in self._squares],
                max_exp_avg_sqs=[],
                state_steps=list(counters),
                fused=True,
                lr=learning_rate,
                beta1=_BETA_1,
                beta2=_BETA_2,
                eps=_EPSILON,
                weight_decay=self._weight_decay,
                amsgrad=False,
                maximize=False,
            )


class CapturableMemberAdam(MemberAdam):
    """For a GPU: the host reads no value, and each kernel covers all members and parameters."""

    def _create_moments(self) -> list[Tensor]:
        size = sum(parameter[0].numel() for parameter in self._parameters)
        return [self._step_counts.new_zeros(len(self._step_counts), size)]

    def _update_weights(
        self, weights: list[Tensor], gradients: tuple[Tensor, ...], learning_rates: Tensor
    ) -> None:
        [means] = self._means
        [squares] = self._squares
        flat_gradients = torch.cat([gradient.flatten(1) for gradient in gradients], dim=1)
        rates = learning_rates[:, None]
        step_counts = self._step_counts[:, None].clamp(min=1)
        is_active = rates.sign()
        means.lerp_(flat_gradients, is_active * (1 - _BETA_1))
        squares.lerp_(flat_gradients.square_(), is_active * (1 - _BETA_2))
        # `expm1` gives beta ** step_count - 1 without losing fp32's digits in the first steps.
        mean_scales = rates / (step_counts * math.log(_BETA_1)).expm1()
        square_scales = -(step_counts * math.log(_BETA_2)).expm1()
        changes = (means * mean_scales).div_((squares / square_scales).sqrt_().add_(_EPSILON))
        flat_weights = [weight.view(len(weight), -1) for weight in weights]
        sizes = [weight.shape[1] for weight in flat_weights]
        decay = 1 - rates * self._weight_decay if self._weight_decay else None
        for weight, change in zip(flat_weights, changes.split(sizes, dim=1), strict=True):
            if decay is None:
                weight.add_(change)
            else:
                torch.addcmul(change, weight, decay, out=weight)


def create_optimizer(network: nn.Module, weight_decay: float) -> MemberAdam:
    """Return the faster optimizer for the network's device."""
    is_cpu = next(network.parameters()).device.type == "cpu"
    return (FusedMemberAdam if is_cpu else CapturableMemberAdam)(network, weight_decay)


class PlateauScheduler:
    """`torch.optim.lr_scheduler.ReduceLROnPlateau` with its defaults, vectorized over members."""

    def __init__(self, learning_rate: float, patience: int, member_count: int) -> None:
        self.learning_rates = np.full(member_count, learning_rate)
        self.reduction_counts = np.zeros(member_count, dtype=int)
        self._patience = patience
        self._min_losses = np.full(member_count, np.inf)
        self._bad_epoch_counts = np.zeros(member_count, dtype=int)

    def step(self, losses: np.ndarray) -> None:
        has_improved = losses < self._min_losses * (1 - 1e-4)
        self._min_losses = np.where(has_improved, losses, self._min_losses)
        self._bad_epoch_counts = np.where(has_improved, 0, self._bad_epoch_counts + 1)
        has_plateaued = self._bad_epoch_counts > self._patience
        self._bad_epoch_counts[has_plateaued] = 0
        self.reduction_counts += has_plateaued
        rates = self.learning_rates
        self.learning_rates = np.where(has_plateaued & (rates * 0.9 > 1e-8), rates * 0.1, rates)


def compute_one_cycle_factors(step_count: int) -> np.ndarray:
    """Return learning rate factors: linear warm-up for 20% of the steps, then cosine decay."""
    progress = (np.arange(step_count) + 0.5) / step_count
    return np.where(progress < 0.2, progress / 0.2, np.cos((progress - 0.2) / 0.8 * np.pi / 2) ** 2)
