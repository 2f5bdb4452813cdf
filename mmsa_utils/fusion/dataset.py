"""Embeddings and labels as tensors on the training device."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

PADDING = -1
NO_LABEL = -1
# Columns of `FusionDataset.labels`.
TARGET_COLUMN = 0
MODALITY_COLUMNS = {"text": 1, "image": 2}


@dataclass
class FusionDataset:
    """The input of a fusion network.

    Attributes:
        embeddings: One L2-normalized [rows, dim] matrix per backbone. A missing embedding is zero.
        present: [rows, backbones] mask of the embeddings that exist.
        labels: [rows, 1] class indices of the target, or [rows, 3] with the text and image labels.
    """

    embeddings: list[Tensor]
    present: Tensor
    labels: Tensor

    @classmethod
    def from_arrays(
        cls, matrices: list[np.ndarray], labels: np.ndarray | None, device: torch.device
    ) -> "FusionDataset":
        """Copy `matrices`, in which a row of NaN is a missing embedding, to `device`."""
        tensors = [torch.tensor(matrix, dtype=torch.float32, device=device) for matrix in matrices]
        present = torch.stack([~tensor.isnan().any(dim=1) for tensor in tensors], dim=1)
        for tensor, is_present in zip(tensors, present.T, strict=True):
            tensor[~is_present] = 0
            functional.normalize(tensor, out=tensor)
        if labels is None:
            labels = np.full(len(present), NO_LABEL)
        label_tensor = torch.tensor(labels, device=device).long().reshape(len(present), -1)
        return cls(tensors, present, label_tensor)

    @cached_property
    def is_complete(self) -> bool:
        return bool(self.present.all())

    def gather_inputs(self, rows: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """Return [members, rows, dim] per backbone, and the `present` mask or None if all true."""
        rows = rows.clamp(min=0)
        inputs = [functional.embedding(rows, matrix) for matrix in self.embeddings]
        return inputs, None if self.is_complete else self.present[rows]


def pad_row_indices(member_rows: list[np.ndarray]) -> np.ndarray:
    """Stack index arrays of different lengths into one matrix, filled with `PADDING`."""
    padded_rows = np.full((len(member_rows), max(map(len, member_rows))), PADDING)
    for member, rows in enumerate(member_rows):
        padded_rows[member, : len(rows)] = rows
    return padded_rows
