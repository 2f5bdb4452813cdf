"""The fusion network. With the recipe `paper` it is Se-MLNN, for any number of backbones."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from mmsa_utils.fusion import layers
from mmsa_utils.fusion.dataset import MODALITY_COLUMNS, NO_LABEL, TARGET_COLUMN, FusionDataset
from mmsa_utils.fusion.recipes import Recipe

JOINT = "joint"
HeadSpec = tuple[str, int]
"""A head's source, which is `JOINT` or a modality, and the label column that it predicts."""


@dataclass(frozen=True)
class NetworkShape:
    """The sizes that the data determine. Model files store the field names.

    Attributes:
        dims: The embedding dimension of each backbone.
        modalities: The modality of each backbone.
        classes: The number of classes.
        own_labels: Whether there are auxiliary heads for the text and image labels.
    """

    dims: list[int]
    modalities: list[str]
    classes: int
    own_labels: bool = False


class FusionNetwork(nn.Module):
    """A hidden layer and output heads, each of which reads all of it or one modality's features.

    Model files store the submodule names, and the construction order fixes the initial weights.
    """

    def __init__(self, shape: NetworkShape, recipe: Recipe, member_count: int, seed: int) -> None:
        super().__init__()
        self.shape = shape
        self.recipe = recipe
        generator = torch.Generator().manual_seed(seed)
        self.scalers = nn.ModuleList(
            layers.BatchedScaler(member_count, dim) for dim in shape.dims if recipe.standardise
        )

        branch_dims = {"early": [sum(shape.dims)], "linear": []}.get(recipe.fusion, shape.dims)
        branch_width = recipe.hidden * (len(shape.dims) if recipe.fusion == "early" else 1)
        self.branches = nn.ModuleList(
            layers.BatchedLinear(member_count, dim, branch_width, generator) for dim in branch_dims
        )
        width = branch_width * len(branch_dims) if branch_dims else sum(shape.dims)
        if branch_dims:
            # Batch normalization is per feature, so one layer equals one layer per branch.
            self.norm = layers.BatchedBatchNorm(member_count, width)
        if recipe.fusion == "gated":
            self.gate = layers.BatchedLinear(member_count, width, width, generator)

        self.heads: list[HeadSpec] = []
        self.outputs = nn.ModuleDict()
        for source, columns in _get_label_columns_by_source(shape, recipe).items():
            self.heads += [(source, column) for column in columns]
            dim = width if source == JOINT else branch_width * shape.modalities.count(source)
            self.outputs[source] = layers.BatchedLinear(
                member_count, dim, shape.classes * len(columns), generator
            )
        self.target_head_indices = [
            index for index, (_, column) in enumerate(self.heads) if column == TARGET_COLUMN
        ]

    def forward(
        self,
        inputs: list[Tensor],
        present: Tensor | None = None,
        row_mask: Tensor | None = None,
        dropout_state: layers.DropoutState | None = None,
    ) -> Tensor:
        """Map [members, rows, dim] per backbone to [members, classes, heads, rows] logits."""
        recipe = self.recipe
        if recipe.standardise:
            inputs = [scaler(batch) for scaler, batch in zip(self.scalers, inputs, strict=True)]
        if present is not None:
            inputs = [batch * present[..., index, None] for index, batch in enumerate(inputs)]
        inputs = [
            layers.apply_dropout(batch, recipe.input_dropout, dropout_state, shared_mask=True)
            for batch in inputs
        ]
        if recipe.fusion in ("early", "linear"):
            inputs = [torch.cat(inputs, dim=2)]
        if recipe.fusion == "linear":
            # With this scale, one learning rate suits every input dimension.
            hidden = inputs[0].mT * (8 / inputs[0].shape[2] ** 0.5)
        else:
            branch_inputs = zip(self.branches, inputs, strict=True)
            hidden = torch.cat([branch(batch.mT) for branch, batch in branch_inputs], dim=1)
            hidden = self.norm(hidden, row_mask).relu()
            hidden = layers.apply_dropout(hidden, recipe.dropout, dropout_state)
        source_logits = [
            layer(self._select_features(hidden, source)) for source, layer in self.outputs.items()
        ]
        logits = torch.cat(source_logits, dim=1) if len(source_logits) > 1 else source_logits[0]
        return logits.unflatten(1, (len(self.heads), self.shape.classes)).transpose(1, 2)

    def fit_scalers(self, dataset: FusionDataset, member_rows: list[np.ndarray]) -> None:
        for index, scaler in enumerate(self.scalers):
            assert isinstance(scaler, layers.BatchedScaler)
            scaler.fit(dataset.embeddings[index], dataset.present[:, index], member_rows)

    def replace_state(self, state: dict[str, Tensor]) -> None:
        """Load `state` without copying. It may have a different number of members."""
        for name, tensor in self.state_dict(keep_vars=True).items():
            tensor.data = state[name]

    def select_members(self, indices: np.ndarray) -> None:
        """Drop every member that is not in `indices`."""
        self.replace_state({name: tensor[indices] for name, tensor in self.state_dict().items()})

    def get_head_labels(self, dataset: FusionDataset) -> Tensor:
        """Return [rows, heads] labels, with `NO_LABEL` where a head's source is missing."""
        head_labels = []
        for source, column in self.heads:
            backbone_indices = [
                index
                for index, modality in enumerate(self.shape.modalities)
                if source in (JOINT, modality)
            ]
            has_input = dataset.present[:, backbone_indices].any(dim=1)
            head_labels.append(dataset.labels[:, column].where(has_input, NO_LABEL))
        return torch.stack(head_labels, dim=1)

    def _select_features(self, hidden: Tensor, source: str) -> Tensor:
        if source != JOINT:
            blocks = hidden.split(self.recipe.hidden, dim=1)
            pairs = zip(blocks, self.shape.modalities, strict=True)
            return torch.cat([block for block, modality in pairs if modality == source], dim=1)
        if self.recipe.fusion == "gated":  # Each modality scales the other's features by 0 to 2.
            return hidden * 2 * self.gate(hidden).sigmoid()
        return hidden


def _get_label_columns_by_source(shape: NetworkShape, recipe: Recipe) -> dict[str, list[int]]:
    """Map each head source to the label columns that are predicted from it."""
    modalities = sorted(set(shape.modalities))
    has_modality_heads = recipe.has_sides and len(modalities) > 1
    auxiliary_columns = MODALITY_COLUMNS if shape.own_labels else {}
    columns_by_source = {}
    if not (has_modality_heads and recipe.fusion == "late"):
        columns_by_source[JOINT] = [TARGET_COLUMN, *auxiliary_columns.values()]
    if has_modality_heads:
        for modality in modalities:
            columns_by_source[modality] = [TARGET_COLUMN]
            if auxiliary_columns:
                columns_by_source[modality].append(auxiliary_columns[modality])
    return columns_by_source
