"""The fusion network as a scikit-learn classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from featurestore.utils.device import choose_device
from featurestore.utils.errors import ArgumentError, LabelError
from mmsa_utils.folds.splits import create_final_fold
from mmsa_utils.fusion.blend import FUSED
from mmsa_utils.fusion.dataset import FusionDataset
from mmsa_utils.fusion.ensemble import fit_ensemble
from mmsa_utils.fusion.network import NetworkShape
from mmsa_utils.fusion.recipes import DEFAULT_RECIPE, Recipe, find_recipe


class FusionClassifier(ClassifierMixin, BaseEstimator):
    """A fusion network with the interface of a scikit-learn classifier.

    `X` is the concatenation of the backbones' embeddings, and a block of NaN is a missing
    embedding. Each keyword-only parameter overrides the recipe's value unless it is None.

    Args:
        dims: The number of columns of each backbone. By default, `X` is one backbone.
        modalities: "image" or "text" for each backbone. By default, each is a separate modality.
        recipe: A `Recipe`, or the name of one.
        random_state: The seed of the validation split, the initial weights and dropout.
        device: A torch device, such as "cpu" or "cuda". By default, the fastest available one.
        fusion: How the backbones are combined.
        hidden: The number of hidden units per backbone.
        dropout: The dropout rate of the hidden layer.
        input_dropout: The dropout rate of the embeddings.
        standardise: Scale each feature to zero mean and unit variance.
        schedule: "plateau" or "one_cycle".
        learning_rate: The initial or peak learning rate.
        weight_decay: The weight decay of AdamW.
        batch_size: The maximum number of rows in a training step.
        epochs: The number of passes over the training rows.
        min_steps: The minimum number of training steps.
        patience: The epochs without improvement that "plateau" allows before a reduction.
        stop_at_cut: The number of learning rate reductions after which training stops.
        bags: The number of networks that are averaged.
        calibrate: Calibrate the probabilities on the validation rows.
    """

    def __init__(
        self,
        dims: Sequence[int] | None = None,
        modalities: Sequence[str] | None = None,
        recipe: str | Recipe = DEFAULT_RECIPE,
        random_state: int = 0,
        device: str | None = None,
        *,
        fusion: str | None = None,
        hidden: int | None = None,
        dropout: float | None = None,
        input_dropout: float | None = None,
        standardise: bool | None = None,
        schedule: str | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        min_steps: int | None = None,
        patience: int | None = None,
        stop_at_cut: int | None = None,
        bags: int | None = None,
        calibrate: bool | None = None,
    ) -> None:
        self.dims = dims
        self.modalities = modalities
        self.recipe = recipe
        self.random_state = random_state
        self.device = device
        self.fusion = fusion
        self.hidden = hidden
        self.dropout = dropout
        self.input_dropout = input_dropout
        self.standardise = standardise
        self.schedule = schedule
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.epochs = epochs
        self.min_steps = min_steps
        self.patience = patience
        self.stop_at_cut = stop_at_cut
        self.bags = bags
        self.calibrate = calibrate

    def fit(self, X: Any, y: Any, groups: Any = None) -> "FusionClassifier":
        """Train the network. A part of the rows is held out for validation and calibration.

        Args:
            X: The [rows, columns] embeddings.
            y: The class of each row.
            groups: A group id for each row. No group is split between training and validation.

        Returns:
            This classifier.

        Raises:
            ArgumentError: `dims` or `modalities` does not match `X`, or the recipe is invalid.
            LabelError: `y` has only one class.
        """
        X, y = validate_data(self, X, y, ensure_all_finite="allow-nan", ensure_min_samples=4)
        check_classification_targets(y)
        self.classes_, targets = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise LabelError(f"`y` has one class, '{self.classes_[0]}'. Expected at least 2.")
        recipe = self._resolve_recipe()
        self.shape_ = self._create_shape(X.shape[1])
        groups = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
        seed = self.random_state or 0
        dataset = self._create_dataset(X, targets)
        fold = create_final_fold(targets, groups, seed)
        self.ensemble_ = fit_ensemble(dataset, self.shape_, recipe, [fold], groups, seed)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities.

        Args:
            X: The [rows, columns] embeddings.

        Returns:
            [rows, classes] probabilities, in the order of `classes_`.
        """
        check_is_fitted(self)
        X = validate_data(self, X, ensure_all_finite="allow-nan", reset=False)
        [predictions] = self.ensemble_.predict(self._create_dataset(X, None), [np.arange(len(X))])
        return predictions[FUSED]

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class. As scikit-learn requires, `balance` has no effect.

        Args:
            X: The [rows, columns] embeddings.

        Returns:
            The class of each row.
        """
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _resolve_recipe(self) -> Recipe:
        settings = {name: getattr(self, name, None) for name in Recipe.__annotations__}
        overrides = {name: value for name, value in settings.items() if value is not None}
        recipe = find_recipe(self.recipe).vary(**overrides)
        if recipe.fusion == "zero_shot":
            raise ArgumentError("`recipe` must be trainable, got 'zero_shot'. Use 'best'.")
        return recipe

    def _create_shape(self, column_count: int) -> NetworkShape:
        dims = [column_count] if self.dims is None else list(self.dims)
        if sum(dims) != column_count:
            raise ArgumentError(
                f"`dims` must add up to the {column_count} columns of `X`, got {dims}."
            )
        if self.modalities is None:
            modalities = [f"block_{index}" for index in range(len(dims))]
        else:
            modalities = list(self.modalities)
        if len(modalities) != len(dims):
            raise ArgumentError(
                f"`modalities` must have {len(dims)} entries, as `dims` has, got {modalities}."
            )
        return NetworkShape(dims, modalities, len(self.classes_))

    def _create_dataset(self, X: np.ndarray, targets: np.ndarray | None) -> FusionDataset:
        matrices = np.split(X, np.cumsum(self.shape_.dims)[:-1], axis=1)
        return FusionDataset.from_arrays(matrices, targets, choose_device(self.device))
