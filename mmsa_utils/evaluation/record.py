"""The records of a comparison: each run, and the setting that all runs share."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from mmsa_utils.fusion.recipes import Recipe

# The keys of results.npz and of the JSON output that differ from the field names of `Setting`.
_KEY_BY_FIELD = {
    "has_modality_labels": "own_labels",
    "leaked_row_count": "straddling",
    "missing_backbones": "absent",
    "holdout_column": "left_out",
}


@dataclass(repr=False)
class Run:
    """One combination and recipe, trained on every fold.

    Arrays have an entry for each test row, fold after fold, and come from the first seed.

    Attributes:
        features: The backbone names, joined by "+".
        recipe: The recipe before any tuning.
        probabilities: [test rows, classes] probabilities.
        predicted: Class indices, or for a multilabel target [test rows, classes] indicators.
        history: [folds, epochs] training curves, with NaN after a fold's last epoch.
        modality_predictions: The class indices from each modality's heads, or -1 for a row that
            lacks the modality.
        rerun_predictions: `predicted` for each further seed.
        tuned_params: For each fold, the hyperparameters that tuning selected.
        title: Replaces the title that is derived from `features`.
    """

    features: str
    recipe: Recipe
    probabilities: np.ndarray
    predicted: np.ndarray
    history: dict[str, np.ndarray]
    modality_predictions: dict[str, np.ndarray] = field(default_factory=dict)
    rerun_predictions: list[np.ndarray] = field(default_factory=list)
    tuned_params: list[dict[str, Any]] = field(default_factory=list)
    title: str = ""

    @property
    def backbones(self) -> list[str]:
        return self.features.split("+")


@dataclass(repr=False)
class Setting:
    """The experimental setting of a comparison. Format 1 lacks the fields from `test` on.

    Attributes:
        store: Path of the training store.
        label: The target column.
        pooling: The `pooling` argument.
        label_origin: The origins of the scored labels, joined by commas.
        classes: The class names.
        protocol: A phrase that describes the folds.
        backbones: Each backbone's dimension, identity, weights and runtimes.
        has_modality_labels: Whether text and image labels were available for training.
        leaked_row_count: The number of test rows with a duplicate in their fold's training set.
        notes: Sentences on excluded rows and on the training data.
        missing_backbones: Backbones that extraction skipped because their weights were missing.
        synthetic: Whether the posts are from the synthetic sample.
        test: Path of the test store, if there is one.
        model: Name of the saved model that was scored, if nothing was trained.
        holdout_column: The column of which each fold holds out one value.
        by: The column by which scores are grouped.
        seeds: The training seeds.
        options: The other arguments of `compare`.
        sources: File names of the posts' sources.
        versions: Package versions.
    """

    store: str
    label: str
    pooling: str
    label_origin: str
    classes: list[str]
    protocol: str
    backbones: dict[str, dict[str, Any]]
    has_modality_labels: bool
    leaked_row_count: int
    notes: list[str] = field(default_factory=list)
    missing_backbones: list[str] = field(default_factory=list)
    synthetic: bool = False
    test: str = ""
    model: str = ""
    holdout_column: str = ""
    by: str = ""
    seeds: list[int] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        return {_KEY_BY_FIELD.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Setting":
        """Invert `to_dict`."""
        field_by_key = {key: name for name, key in _KEY_BY_FIELD.items()}
        return cls(**{field_by_key.get(key, key): value for key, value in values.items()})
