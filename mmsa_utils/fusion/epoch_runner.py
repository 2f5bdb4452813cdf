"""One training epoch of a batched model, with the same step function on every device."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmsa_utils.fusion.cuda_graph import StepGraph
from mmsa_utils.fusion.dataset import NO_LABEL, PADDING, FusionDataset
from mmsa_utils.fusion.layers import DropoutState
from mmsa_utils.fusion.network import FusionNetwork
from mmsa_utils.fusion.optimizer import MemberAdam

GRAPH_DEVICE_TYPES = ("cuda",)


class EpochRunner:
    """Trains the network's current members. It is replaced when a member stops.

    A step takes no input from the host: it reads its rows and learning rates through a cursor on
    the device, so that CUDA can replay it as a graph.

    Args:
        network: The batched model.
        dataset: The embeddings and labels, on the network's device.
        optimizer: The optimizer of `network`.
        dropout_state: The random state of dropout.
        batch_size: The number of rows in a member's batch.
        learning_rates_shape: The number of steps in an epoch, and the number of members.
    """

    def __init__(
        self,
        network: FusionNetwork,
        dataset: FusionDataset,
        optimizer: MemberAdam,
        dropout_state: DropoutState,
        batch_size: int,
        learning_rates_shape: tuple[int, int],
    ) -> None:
        self._network = network
        self._dataset = dataset
        self._optimizer = optimizer
        self._dropout_state = dropout_state
        self._head_labels = network.get_head_labels(dataset)
        step_count, member_count = learning_rates_shape
        weights = next(network.parameters()).detach()
        self._cursor = dataset.labels.new_zeros(1)
        self._rows = dataset.labels.new_zeros(step_count, member_count, batch_size)
        self._labels = dataset.labels.new_zeros(
            step_count, member_count, len(network.heads), batch_size
        )
        self._learning_rates = weights.new_zeros(step_count, member_count)
        self._logits = weights.new_zeros(
            step_count, member_count, network.shape.classes, len(network.heads), batch_size
        )
        self._graphs: dict[tuple[int, bool], StepGraph] = {}

    def run_epoch(self, order: np.ndarray, learning_rates: np.ndarray) -> dict[str, np.ndarray]:
        """Train for one epoch, and return each member's `train_loss` and `train_accuracy`.

        Args:
            order: [members, rows] row indices in training order, padded with `PADDING`.
            learning_rates: [steps, members].
        """
        step_count, member_count, batch_size = self._rows.shape
        padded_order = np.full((member_count, step_count * batch_size), PADDING)
        padded_order[:, : order.shape[1]] = order
        rows = padded_order.reshape(member_count, step_count, batch_size).transpose(1, 0, 2)
        row_counts = (rows != PADDING).sum(axis=2)
        self._rows.copy_(torch.from_numpy(rows))
        row_mask = (self._rows != PADDING)[:, :, None]
        self._labels.copy_(self._head_labels[self._rows].mT.where(row_mask, NO_LABEL))
        # A member that has no rows left in this epoch is not updated.
        self._learning_rates.copy_(torch.from_numpy(np.where(row_counts > 0, learning_rates, 0)))
        self._cursor.zero_()
        self._network.train()
        min_counts = row_counts.min(axis=1).tolist()
        max_counts = row_counts.max(axis=1).tolist()
        for min_count, max_count in zip(min_counts, max_counts, strict=True):
            if max_count:
                self._dispatch_step(max_count, is_ragged=min_count < max(max_count, 2))
        return self._compute_metrics()

    def _dispatch_step(self, batch_size: int, *, is_ragged: bool) -> None:
        step = partial(self._run_step, batch_size, is_ragged)
        if self._cursor.device.type not in GRAPH_DEVICE_TYPES:
            step()
            return
        if (batch_size, is_ragged) not in self._graphs:
            state = [self._cursor, self._logits, *self._network.state_dict().values()]
            graph = StepGraph(state + self._optimizer.state, self._dropout_state.generator)
            self._graphs[batch_size, is_ragged] = graph
        self._graphs[batch_size, is_ragged].run_step(step)

    def _run_step(self, batch_size: int, is_ragged: bool) -> None:
        """Train on the batch at the cursor. In a ragged one, some members have fewer rows."""
        rows = self._rows[..., :batch_size].index_select(0, self._cursor)[0]
        labels = self._labels[..., :batch_size].index_select(0, self._cursor)[0]
        learning_rates = self._learning_rates.index_select(0, self._cursor)[0]
        row_mask = rows != PADDING if is_ragged else None
        logits = self._network(*self._dataset.gather_inputs(rows), row_mask, self._dropout_state)
        row_counts: int | Tensor = batch_size
        if row_mask is not None:
            row_counts = row_mask.sum(dim=1).clamp(min=1)[:, None, None]
        self._optimizer.step((_compute_losses(logits, labels) / row_counts).sum(), learning_rates)
        self._logits[..., :batch_size][self._cursor] = logits.detach()
        self._cursor.add_(1)

    def _compute_metrics(self) -> dict[str, np.ndarray]:
        heads = self._network.target_head_indices
        logits = self._logits[:, :, :, heads].mean(dim=3).permute(1, 2, 0, 3).flatten(2)
        labels = self._labels[:, :, heads].amax(dim=2).transpose(0, 1).flatten(1)
        row_values = {
            "train_loss": _compute_losses(logits, labels),
            "train_accuracy": logits.max(dim=1).indices == labels,
        }
        row_counts = (labels != NO_LABEL).sum(dim=1)
        return {
            name: (values.sum(dim=1) / row_counts).cpu().numpy()
            for name, values in row_values.items()
        }


def _compute_losses(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, ignore_index=NO_LABEL, reduction="none")
