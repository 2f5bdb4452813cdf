"""`evaluate`: run an experiment on a store, and write its tables and figures."""

import inspect
from collections.abc import Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featurestore import FeatureStore, open_store
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError
from featurestore.utils.paths import to_path
from mmsa_utils.evaluation import analysis
from mmsa_utils.evaluation.compare import compare
from mmsa_utils.evaluation.results import Results
from mmsa_utils.workflows.result_files import prepare_output_directory, write_results

if TYPE_CHECKING:
    from mmsa_utils.prediction.model import Model

# The options of `compare` that also apply to a saved model.
_MODEL_OPTIONS = ("label", "pooling", "ids", "by", "device")


@validate_types
def evaluate(
    store: FeatureStore | str | Path,
    features: str | Sequence[str] | None = None,
    *,
    model: "Model | str | Path | None" = None,
    learning_curve: bool = False,
    out: str | Path | None = None,
    **options: Any,
) -> Results:
    """Run `compare`, or score a saved model, and optionally write the results to a directory.

    Args:
        store: A store, or its path.
        features: The backbone combinations to compare, as in `compare`.
        model: A `Model`, the path of one, or "default". It is scored, and nothing is trained.
        learning_curve: Also score `features`, or else the largest combination, with fewer labels.
        out: The directory for the results file, the tables, the figures and the cache of runs.
        **options: Keyword arguments of `compare`. With `model`, only `label`, `pooling`, `ids`,
            `by` and `device` apply.

    Returns:
        The results of all runs.

    Raises:
        ArgumentError: An option is invalid, or conflicts with `model` or `learning_curve`.
        LabelError: The labels are missing or too few.
        OutputConflictError: A file in `out` was edited, or was not written by this package.
    """
    store = open_store(store)
    output_directory = None if out is None else to_path(out)
    if output_directory:
        prepare_output_directory(output_directory)
    if model is not None:
        options |= {"features": features, "learning_curve": learning_curve}
        results = _score_saved_model(store, model, options)
    else:
        if output_directory and not options.get("cache"):
            options["cache"] = output_directory / "cache"
        if learning_curve:
            results = _compare_with_learning_curve(store, features, options)
        else:
            results = compare(store, features, **options)
    if output_directory:
        write_results(results, output_directory)
    return results


def _score_saved_model(
    store: FeatureStore, model: "Model | str | Path", options: dict[str, Any]
) -> Results:
    from mmsa_utils.workflows.model_scores import score_model  # Imports torch.

    parameters = inspect.signature(compare).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    defaults["learning_curve"] = False
    for name in sorted(options.keys() - {*_MODEL_OPTIONS, "cache"}):
        # The command line passes every option, and some defaults as strings.
        if str(options[name]) != str(defaults.get(name)):
            raise ArgumentError(f"With `model`, nothing is trained. Leave out `{name}`.")
    model_options = {name: options.get(name, defaults[name]) for name in _MODEL_OPTIONS}
    return score_model(store, model, **model_options)


def _compare_with_learning_curve(
    store: FeatureStore, features: str | Sequence[str] | None, options: dict[str, Any]
) -> Results:
    if options.pop("train_share", 1) != 1:
        raise ArgumentError(
            "`learning_curve` sets the fraction of training labels. Leave out `train_share`."
        )
    ids = options.get("ids")
    if ids is not None and not isinstance(ids, Sized):  # An iterator can be read only once.
        options["ids"] = list(ids)
    results = compare(store, features, **options)
    options["ablate"] = False
    results.curve = analysis.learning_curve(store, features or results.run().features, **options)
    return results
