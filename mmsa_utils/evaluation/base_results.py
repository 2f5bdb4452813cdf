"""The data of a comparison and its per-fold scores, on which statistics and tables are built."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from featurestore import format_backbone_title
from featurestore.posts.schema import SYNTHETIC
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, format_list
from mmsa_utils.evaluation.record import Run, Setting
from mmsa_utils.folds.splits import Fold
from mmsa_utils.metrics import Outcomes

_MAX_BACKBONES_IN_TITLE = 3


@dataclass(repr=False)
class BaseResults:
    """The part of `Results` that depends on no statistics, formatting or file code.

    Attributes:
        setting: What all runs have in common.
        rows: The `tweet_id` and `image_index` of the labeled rows.
        y_true: For each of `rows`, its class index or, if multilabel, its class indicators.
        folds: The folds, as indices into `rows`.
        runs: One run for each combination and recipe.
        groups: For each grouping column, such as "event", the value of each test row.
        curve: The learning curve, if one was requested.
        requested_keys: The keys that `ids` selected, including rows without a label.
        duplicate_groups: The duplicate group of each of `rows`. None in older files.
        content_hashes: The hash of the text and image of each of `rows`. None in older files.
    """

    setting: Setting
    rows: pd.DataFrame
    y_true: np.ndarray
    folds: list[Fold]
    runs: list[Run]
    groups: dict[str, np.ndarray] = field(default_factory=dict)
    curve: pd.DataFrame | None = None
    requested_keys: pd.DataFrame | None = None
    duplicate_groups: np.ndarray | None = None
    content_hashes: np.ndarray | None = None

    @property
    def synthetic(self) -> bool:
        """Whether the posts or their labels are from the synthetic sample."""
        return self.setting.synthetic or SYNTHETIC in self.setting.label_origin

    @property
    def is_multilabel(self) -> bool:
        """Whether a row can have more than one class. Labels are then indicator vectors."""
        return self.y_true.ndim > 1

    @property
    def tested(self) -> np.ndarray:
        """The index into `rows` of each test row, in the order of a run's probabilities."""
        return np.concatenate([fold.test for fold in self.folds])

    @property
    def tested_groups(self) -> np.ndarray:
        """The duplicate group of each test row. In older files, each tweet is a group."""
        if self.duplicate_groups is None:
            return pd.factorize(self.rows["tweet_id"])[0][self.tested]
        return self.duplicate_groups[self.tested]

    @property
    def fold_numbers(self) -> np.ndarray:
        """The fold of each test row, counted from 0."""
        return np.repeat(np.arange(len(self.folds)), [len(fold.test) for fold in self.folds])

    @property
    def test_train_ratio(self) -> float:
        """Test rows per training row, before each fold drew its `train_share` independently."""
        train_row_count = sum(len(fold.train) for fold in self.folds)
        return len(self.tested) / self.setting.options.get("available_train_rows", train_row_count)

    @validate_types
    def run(self, features: str | None = None, recipe: str | None = None) -> Run:
        """Select a run. Of several matches, the first with the most backbones is returned.

        Args:
            features: The run's backbones in any order, such as "clip_image+roberta".
            recipe: The name of the run's recipe.

        Returns:
            The run, for the methods that take one.

        Raises:
            ArgumentError: No run matches.
        """
        backbones = {name.strip() for name in (features or "").split("+")}
        matches = [
            run
            for run in self.runs
            if (not features or set(run.backbones) == backbones)
            and recipe in (None, run.recipe.name)
        ]
        if not matches:
            available = format_list(
                (f"{run.features} ({run.recipe.name})" for run in self.runs), 20
            )
            raise ArgumentError(
                f"No run matches features={features!r} and recipe={recipe!r}. These results have "
                f"{available}."
            )
        return max(matches, key=lambda run: len(run.backbones))

    @validate_types
    def title(self, run: Run) -> str:
        """Return the name of a run in tables and figures.

        Args:
            run: One of `runs`.

        Returns:
            The titles of its backbones, and its recipe if the results have more than one.
        """
        if run.title:
            return run.title
        if len(run.backbones) == len(self.setting.backbones) > _MAX_BACKBONES_IN_TITLE:
            title = f"All {len(run.backbones)} backbones"
        else:
            title = " + ".join(map(format_backbone_title, run.backbones))
        recipe_names = {other.recipe.name for other in self.runs if not other.title}
        return f"{title}, {run.recipe.name}" if len(recipe_names) > 1 else title

    @validate_types
    def kind(self, run: Run) -> str:
        """Return the input modality of a run.

        Args:
            run: One of `runs`.

        Returns:
            "image", "text" or "multimodal".
        """
        modalities = {self.setting.backbones[name]["modality"] for name in run.backbones}
        return modalities.pop() if len(modalities) == 1 else "multimodal"

    def flags(self, answers: np.ndarray) -> np.ndarray:
        """Convert labels or predictions to indicator vectors.

        Args:
            answers: Class indices. Multilabel indicators are returned unchanged.

        Returns:
            A boolean [rows, classes] array.
        """
        if self.is_multilabel:
            return answers
        return np.eye(len(self.setting.classes), dtype=bool)[answers]

    @validate_types
    def answers(self, run: Run | None) -> list[np.ndarray]:
        """Return the predictions of a run under each seed.

        Args:
            run: One of `runs`, or None for the majority-class baseline.

        Returns:
            For each seed, a boolean [test rows, classes] array.
        """
        if run is not None:
            return [self.flags(y_pred) for y_pred in (run.predicted, *run.rerun_predictions)]
        # The fold of a saved model has no training rows.
        prior_rows = [fold.train if len(fold.train) else fold.test for fold in self.folds]
        priors = np.array([self.flags(self.y_true[rows]).mean(axis=0) for rows in prior_rows])
        majority = priors > 0.5 if self.is_multilabel else self.flags(priors.argmax(axis=1))
        return [majority[self.fold_numbers]]

    def outcomes(self, run: Run | None, parts: np.ndarray | None = None) -> Outcomes:
        """Count each pair of a true and a predicted label.

        Args:
            run: One of `runs`, or None for the majority-class baseline.
            parts: The index of each test row's subset. By default, the subsets are the folds.

        Returns:
            The distinct pairs, with counts of shape [seeds, subsets, pairs].
        """
        if parts is None:
            parts = self.fold_numbers
        part_count = parts.max() + 1
        predictions = self.answers(run)
        seed_count = len(predictions)
        outcomes = Outcomes.from_indicators(
            np.tile(self.flags(self.y_true[self.tested]), (seed_count, 1)),
            np.concatenate(predictions),
            np.concatenate([parts + index * part_count for index in range(seed_count)]),
        )
        return outcomes._replace(counts=outcomes.counts.reshape(seed_count, part_count, -1))

    @validate_types
    def fold_scores(self, run: Run | None) -> dict[str, np.ndarray]:
        """Score each fold.

        Args:
            run: One of `runs`, or None for the majority-class baseline.

        Returns:
            For each metric, an array with each fold's mean over the seeds.
        """
        scores = self.outcomes(run).compute_scores()
        return {metric: values.mean(axis=0) for metric, values in scores.items()}

    @validate_types
    def compute_fold_values(self, run: Run | None) -> dict[str, np.ndarray]:
        """Return the per-fold values whose mean is the reported score.

        They are the folds' scores, except that macro F1 keeps the full weight of a class that some
        folds lack. A held-out event is a separate population, so its score is not adjusted.

        Args:
            run: One of `runs`, or None for the majority-class baseline.

        Returns:
            For each metric, a [seeds, folds] array.
        """
        outcomes = self.outcomes(run)
        if self.setting.holdout_column:
            return outcomes.compute_scores()
        return outcomes.compute_pseudo_values()

    @validate_types
    def class_scores(self, features: str | None = None, recipe: str | None = None) -> pd.DataFrame:
        """Score each class over all test folds, with the first seed.

        Args:
            features: Selects the run, as in `run`.
            recipe: Selects the run, as in `run`.

        Returns:
            A row per class, with `precision`, `recall`, `f1` and the number of `rows`.

        Raises:
            ArgumentError: No run matches.
        """
        outcomes = self.outcomes(self.run(features, recipe))
        pooled_outcomes = outcomes._replace(counts=outcomes.counts[0].sum(axis=0))
        return pd.DataFrame(pooled_outcomes.compute_class_scores(), self.setting.classes)
