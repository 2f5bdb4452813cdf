"""Subcommands that run experiments and write their figures."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import mmsa_utils
from mmsa_utils.cli import options
from mmsa_utils.cli.messages import print_result
from mmsa_utils.cli.options import SourceOptions, expand_source_options, parse_mapping, print_json

_ResultsDirectory = Annotated[
    Path | None, Option(metavar="DIR", help="Also write the results, tables and figures to DIR.")
]
_KeepIncomplete = Annotated[
    bool, Option("--keep-incomplete", help="Also score rows with a missing modality.")
]
_TrainFraction = Annotated[
    float, Option(metavar="FRACTION", help="Fraction of the training labels to use.")
]
_TestStore = Annotated[
    Path | None, Option(metavar="STORE", help="Train on the first store, and test on this one.")
]
_SavedModel = Annotated[
    str | None, Option(metavar="FILE|default", help="Score a saved model instead of training.")
]
_GroupColumn = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Also score each value of COLUMN, such as event or language."),
]
_Seeds = Annotated[
    str, Option(metavar="N|A,B", help="Number of training runs per fold, or a list of their seeds.")
]
_Ablate = Annotated[
    bool, Option("--ablate", help="Also score without each backbone and each recipe component.")
]
_Tune = Annotated[bool, Option("--tune", help="Search for hyperparameters within each fold.")]
_Trials = Annotated[int, Option(metavar="N", help="Number of trials per fold with --tune.")]
_LearningCurve = Annotated[
    bool, Option("--learning-curve", help="Also train on 1/8, 1/4 and 1/2 of the labels.")
]


def run_demo(
    out: options.OutputDirectory = Path("mmsa-demo"), device: options.Device = None
) -> None:
    """Run the whole pipeline on the bundled synthetic sample."""
    print_result(mmsa_utils.demo(out, device=device))


@expand_source_options
def run_pipeline(
    source_options: SourceOptions,
    out: options.OutputDirectory,
    backbones: options.Backbones = None,
    weights: options.Weights = None,
    cleaning: options.Cleaning = "light",
    limit: options.Limit = None,
    features: options.Features = None,
    recipe: options.Recipes = None,
    label: options.Label = "label",
    folds: options.Folds = "10",
    pooling: options.Pooling = "rule",
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Run the whole pipeline on a source: extraction, evaluation and figures."""
    results = mmsa_utils.run(
        source_options.resolve_source(),
        out,
        backbones=backbones,
        weights=parse_mapping(weights),
        cleaning=cleaning,
        limit=limit,
        features=features,
        recipe=recipe or "best",
        label=label,
        folds=folds,
        pooling=pooling,
        seed=seed,
        device=device,
    )
    print_result(results)


def evaluate_store(
    store: options.Store,
    features: options.Features = None,
    recipe: options.Recipes = None,
    label: options.Label = "label",
    folds: options.Folds = "10",
    pooling: options.Pooling = "rule",
    seed: options.Seed = 0,
    device: options.Device = None,
    out: _ResultsDirectory = None,
    keep_incomplete: _KeepIncomplete = False,
    train_share: _TrainFraction = 1.0,
    test: _TestStore = None,
    model: _SavedModel = None,
    by: _GroupColumn = None,
    seeds: _Seeds = "1",
    ablate: _Ablate = False,
    tune: _Tune = False,
    trials: _Trials = 20,
    learning_curve: _LearningCurve = False,
    json_output: options.JsonOutput = False,
) -> None:
    """Cross-validate combinations of a store's backbones, or test them on another store."""
    results = mmsa_utils.evaluate(
        store,
        features,
        recipe=recipe or "best",
        label=label,
        folds=folds,
        pooling=pooling,
        seed=seed,
        device=device,
        out=out,
        keep_incomplete=keep_incomplete,
        train_share=train_share,
        test=test,
        model=model,
        by=by,
        seeds=_parse_seeds(seeds),
        ablate=ablate,
        tune=tune,
        trials=trials,
        learning_curve=learning_curve,
    )
    if json_output:
        print_json(results.to_dict())
    else:
        print_result(results)


def write_figures(
    results: Annotated[
        Path, Argument(help="An output directory of run or evaluate, or its results.npz.")
    ],
    out: options.OutputDirectory,
    store: Annotated[Path | None, Option(help="Path of the store, if it has moved.")] = None,
    width: Annotated[
        str | None,
        Option(metavar="single|double", help="Width in columns. Default: depends on the figure."),
    ] = None,
    formats: Annotated[
        str, Option(metavar="A,B", help="Figure formats: any of pdf, svg and png.")
    ] = "pdf,svg,png",
    posts: Annotated[bool, Option(help="Include or omit the figures that show real posts.")] = True,
    paper_numbers: Annotated[
        bool, Option("--paper-numbers", help="Add the paper's published scores to the tables.")
    ] = False,
) -> None:
    """Write every figure and table, and a methods paragraph with its references."""
    output_names = mmsa_utils.write_figures(
        results,
        out,
        store=store,
        width=width,
        formats=formats.split(","),
        posts=posts,
        paper_numbers=paper_numbers,
    )
    print(f"In {out}: {', '.join(output_names)}")


def _parse_seeds(text: str) -> int | list[int]:
    try:
        return [int(seed) for seed in text.rstrip(",").split(",")] if "," in text else int(text)
    except ValueError:
        raise BadParameter(
            f"--seeds must be an integer or a list such as 1,2,3, got {text!r}."
        ) from None
