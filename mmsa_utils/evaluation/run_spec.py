"""The input and output of one training run. Separate from the trainer, which imports torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmsa_utils.folds.splits import Fold
from mmsa_utils.folds.task import Task
from mmsa_utils.fusion.recipes import Recipe

# The output of a run, as it is cached. "probabilities" and "predicted" are as in `Run`. The
# optional "text" and "image" are its `modality_predictions`, and all other keys are its `history`.
RunOutput = dict[str, np.ndarray]
# Receives each increment of progress, as a fraction of the callee's work.
ProgressCallback = Callable[[float], object]


@dataclass(frozen=True)
class RunSpec:
    """Everything that determines the predictions of one recipe under one seed.

    Attributes:
        task: The rows and their labels.
        folds: The folds to train and predict.
        embeddings: For each backbone, a matrix with a row for each row of `task`.
        modalities: The modality of each backbone, in the order of `embeddings`.
        recipe: The model and its hyperparameters.
        seed: The training seed.
        tuned_params: For each fold, the hyperparameters that override those of `recipe`.
    """

    task: Task
    folds: list[Fold]
    embeddings: dict[str, np.ndarray]
    modalities: list[str]
    recipe: Recipe
    seed: int
    tuned_params: list[dict[str, Any]] = field(default_factory=list)

    @property
    def inputs(self) -> list[tuple[str, np.ndarray]]:
        """The modality and embeddings of each backbone."""
        return list(zip(self.modalities, self.embeddings.values(), strict=True))

    @property
    def input_dim(self) -> int:
        return sum(matrix.shape[1] for matrix in self.embeddings.values())
