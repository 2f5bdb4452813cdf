"""`Results`: the out-of-fold predictions of a comparison, and the scores computed from them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError
from featurestore.utils.paths import to_path
from mmsa_utils.evaluation.base_results import BaseResults
from mmsa_utils.evaluation.captions import format_caption, format_run_caption
from mmsa_utils.evaluation.display import render_html, render_text
from mmsa_utils.evaluation.intervals import summarize_groups, summarize_run
from mmsa_utils.evaluation.record import Run
from mmsa_utils.evaluation.results_file import read_result_fields, write_results_file
from mmsa_utils.evaluation.significance import paired_tests
from mmsa_utils.evaluation.uncertainty import compute_calibration_error
from mmsa_utils.labels.target import decode_class_sets
from mmsa_utils.metrics import METRICS


class Results(BaseResults):
    """The return value of `compare` and `evaluate`. Printing it shows the table of scores.

    A run is one combination of backbones with one recipe. Where a method takes `features` and
    `recipe`, they select a run, by default the one with the most backbones.

    Attributes:
        runs: One run for each combination and recipe.
        rows: The `tweet_id` and `image_index` of the labeled rows.
        folds: Each fold's `train`, `val` and `test` indices into `rows`.
        curve: The learning curve, if one was requested.
    """

    @property
    def several(self) -> bool:
        """The same as `is_multilabel`."""
        return self.is_multilabel

    def __repr__(self) -> str:
        return render_text(self)

    def _repr_html_(self) -> str:
        return render_html(self)

    def table(self) -> pd.DataFrame:
        """Summarize every run.

        Returns:
            A row per run, with the fields of `summary`, the expected `calibration_error`, the
            scores of the majority-class baseline, and the caption in `notes`.
        """
        baseline = self.summary(None)
        shared_fields: dict[str, Any] = {f"majority_{name}": baseline[name] for name in METRICS}
        shared_fields["rows"] = len(set(self.tested))
        shared_fields["label"] = self.setting.label
        shared_fields["label_origin"] = self.setting.label_origin
        if self.setting.missing_backbones:
            shared_fields["absent"] = ", ".join(self.setting.missing_backbones)
        shared_fields["notes"] = self.caption(ending="")
        return pd.DataFrame([self._build_table_row(run) | shared_fields for run in self.runs])

    @validate_types
    def summary(self, run: Run | None) -> dict[str, float]:
        """Compute a run's mean scores and their 95% confidence intervals.

        Args:
            run: One of `runs`, or None for the majority-class baseline.

        Returns:
            Each metric's mean, from 0 to 1. The suffixes `_low` and `_high` mark the bounds of its
            interval, `_ci` half the width, and `_seed_sd` the standard deviation over seeds.
        """
        return summarize_run(self, run)

    @validate_types
    def group_scores(self, features: str | None = None, recipe: str | None = None) -> pd.DataFrame:
        """Score a run on each event, language or other group.

        Args:
            features: Selects the run, as in `run`.
            recipe: Selects the run, as in `run`.

        Returns:
            A row per group, with its scores, their intervals and the majority-class baseline.

        Raises:
            ArgumentError: The results have no groups, or no run matches.
        """
        return summarize_groups(self, self.run(features, recipe))

    @validate_types
    def predictions(self, features: str | None = None, recipe: str | None = None) -> pd.DataFrame:
        """Return a run's out-of-fold predictions, with the first seed.

        Args:
            features: Selects the run, as in `run`.
            recipe: Selects the run, as in `run`.

        Returns:
            For each test row, its key, `fold`, `label`, `prediction`, a probability `p_CLASS` for
            each class, and its group.

        Raises:
            ArgumentError: No run matches.
        """
        run = self.run(features, recipe)
        classes = self.setting.classes
        columns = {
            "fold": self.fold_numbers + 1,
            "label": decode_class_sets(classes, self.flags(self.y_true[self.tested])),
            "prediction": decode_class_sets(classes, self.flags(run.predicted)),
        }
        for name, probabilities in zip(classes, run.probabilities.T, strict=True):
            columns[f"p_{name}"] = probabilities
        for name, values in self.groups.items():
            is_name_taken = name in columns or name in self.rows
            columns[f"by_{name}" if is_name_taken else name] = values
        return self.rows.iloc[self.tested].reset_index(drop=True).assign(**columns)

    @validate_types
    def history(self, features: str | None = None, recipe: str | None = None) -> pd.DataFrame:
        """Return a run's training and validation curves, with the first seed.

        Args:
            features: Selects the run, as in `run`.
            recipe: Selects the run, as in `run`.

        Returns:
            A row per `fold` and `epoch`, both counted from 1.

        Raises:
            ArgumentError: The run is zero-shot or a saved model, or no run matches.
        """
        run = self.run(features, recipe)
        if not run.history:
            raise ArgumentError(
                f"The run {self.title(run)!r} has no training curves, because it is zero-shot or a "
                "saved model."
            )
        folds, epochs = np.indices(run.history["val_loss"].shape).reshape(2, -1) + 1
        curves = {name: values.ravel() for name, values in run.history.items()}
        table = pd.DataFrame({"fold": folds, "epoch": epochs} | curves)
        return table.dropna(subset="learning_rate", ignore_index=True)

    @validate_types
    def caption(self, runs: list[Run] | None = None, ending: str | None = None) -> str:
        """Describe the rows, folds and labels behind the scores.

        Args:
            runs: The runs that are shown. By default, all.
            ending: A sentence on what is shown, if that is not means and intervals.

        Returns:
            A caption for a table or figure.
        """
        return format_caption(self, runs, ending)

    @validate_types
    def run_caption(self, run: Run, ending: str = "") -> str:
        """Describe the data behind one run's predictions or curves.

        Args:
            run: One of `runs`.
            ending: A sentence on what is shown.

        Returns:
            A caption that starts with the run's title.
        """
        if run.rerun_predictions:
            ending += " The first seed is shown."
        return format_run_caption(self, run, ending.strip())

    def to_dict(self) -> dict[str, Any]:
        """Convert the scores and the setting to plain Python values.

        Returns:
            The object that the evaluate command prints as JSON.
        """
        rows = self.table().to_dict("records")
        output = {
            "results": [
                row | self._build_run_details(run) for row, run in zip(rows, self.runs, strict=True)
            ],
            "baseline": self.summary(None),
            "rows": len(set(self.tested)),
            "folds": len(self.folds),
            "synthetic": self.synthetic,
            **self.setting.to_dict(),
        }
        if self.curve is not None:
            output["learning_curve"] = json.loads(self.curve.to_json(orient="records"))
        if self.setting.options.get("ablate"):
            reference = self.run()
            tests = paired_tests(self, against=reference.features, recipe=reference.recipe.name)
            output["ablation"] = json.loads(tests.to_json(orient="records"))
        return output

    @validate_types
    def save(self, path: str | Path) -> None:
        """Write the results to a file.

        Args:
            path: Destination, by convention with the suffix .npz.

        Raises:
            OutputConflictError: `path` exists and is not a results file.
            FileError: The write failed.
        """
        write_results_file(self, to_path(path))

    @classmethod
    @validate_types
    def load(cls, path: str | Path) -> "Results":
        """Read saved results.

        Args:
            path: A results file, or an output directory of `run` or `evaluate`.

        Returns:
            The results.

        Raises:
            ArgumentError: The file does not exist.
            CorruptFileError: The file is corrupt, or is not a results file.
            FormatVersionError: A newer release wrote the file.
        """
        return cls(**read_result_fields(to_path(path)))

    def _build_table_row(self, run: Run) -> dict[str, Any]:
        row = {
            "features": run.features,
            "kind": self.kind(run),
            "recipe": run.recipe.name,
            **self.summary(run),
            "calibration_error": compute_calibration_error(
                run.probabilities, self.y_true[self.tested]
            ),
        }
        if self.is_multilabel:
            f1_by_class = self.class_scores(run.features, run.recipe.name)["f1"]
            row |= {f"f1_of_{name}": f1 for name, f1 in f1_by_class.items()}
        return row | {"title": self.title(run)}

    def _build_run_details(self, run: Run) -> dict[str, Any]:
        details = {"classes": self.class_scores(run.features, run.recipe.name).to_dict("index")}
        if self.setting.by:
            details["groups"] = self.group_scores(run.features, run.recipe.name).to_dict("index")
        if run.rerun_predictions:
            details["seeds"] = {
                metric: values.mean(axis=1).tolist()
                for metric, values in self.compute_fold_values(run).items()
            }
        if run.tuned_params:
            details["chosen"] = run.tuned_params
        return details
