"""Generation of a shell script that reproduces results, and of the files that it reads."""

import shlex
from pathlib import Path
from typing import Any

from featurestore.posts.schema import LABEL_COLUMNS
from mmsa_utils.evaluation.record import Setting
from mmsa_utils.evaluation.results import Results
from mmsa_utils.folds.splits import Fold
from mmsa_utils.fusion.recipes import format_recipe

_SCRIPT_NAME = "repeat.sh"
_FOLDS_DIRECTORY = "repeat-folds"
_IDS_NAME = "repeat-ids.txt"


def build_reproduction_files(results: Results) -> dict[str, str]:
    """Return the contents of the script and its inputs, by relative path.

    The script names stores without their directories, so that it runs on another machine.
    """
    setting = results.setting
    store_name = Path(setting.store).name
    files = {}
    commands = []
    if results.requested_keys is not None:
        files[_IDS_NAME] = "\n".join([*results.requested_keys["tweet_id"].unique(), ""])
        subset_name = f"subset-{store_name}"
        commands.append(["mmsa", "subset", store_name, "--ids", _IDS_NAME, "--out", subset_name])
        store_name = subset_name

    arguments = []
    options: dict[str, Any] = {
        "label": setting.label,
        "pooling": setting.pooling,
        "model": setting.model,
        "by": setting.by,
    }
    if not setting.model:
        arguments = _list_run_arguments(results)
        options |= _get_training_options(results)
        if setting.options["published"] and setting.options["train_share"] == 1:
            options["folds"] = f"{_FOLDS_DIRECTORY}/{setting.options['folds']}"
            files |= _build_fold_files(results, options["folds"])
    commands.append(["mmsa", "evaluate", store_name, *arguments, *_format_options(options)])
    lines = [*_build_comment_lines(setting), *map(shlex.join, commands)]
    return files | {_SCRIPT_NAME: "\n".join([*lines, ""])}


def _list_run_arguments(results: Results) -> list[str]:
    """Return a features option for each combination, and a recipe option for each recipe."""
    runs = [run for run in results.runs if not run.title]
    # A zero-shot run has only some of the requested backbones.
    trained_runs = [run for run in runs if run.recipe.fusion != "zero_shot"] or runs
    arguments = []
    for features in dict.fromkeys(run.features for run in trained_runs):
        arguments += ["--features", features]
    for recipe in dict.fromkeys(format_recipe(run.recipe) for run in runs):
        arguments += ["--recipe", recipe]
    return arguments


def _get_training_options(results: Results) -> dict[str, Any]:
    setting = results.setting
    options = setting.options
    seeds = str(len(setting.seeds))
    if setting.seeds != list(range(options["seed"], options["seed"] + len(setting.seeds))):
        seeds = "".join(f"{seed}," for seed in setting.seeds)  # The comma marks a list of one.
    return {
        "test": Path(setting.test).name,
        "folds": None if setting.test else options["folds"],
        "seed": str(options["seed"]),
        "seeds": seeds,
        "keep-incomplete": options["keep_incomplete"],
        "train-share": options["train_share"] if options["train_share"] < 1 else None,
        "ablate": options["ablate"],
        "tune": options["trials"] > 0,
        "trials": options["trials"],
        "learning-curve": results.curve is not None,
    }


def _format_options(options: dict[str, Any]) -> list[str]:
    """Convert True to a flag, and omit the options with a false value."""
    arguments = []
    for name, value in options.items():
        if value is True:
            arguments.append(f"--{name}")
        elif value:
            arguments += [f"--{name}", str(value)]
    return arguments


def _build_comment_lines(setting: Setting) -> list[str]:
    columns = {setting.label, setting.by}
    if not setting.options.get("published"):
        columns.add(setting.options.get("folds", ""))
    extra_columns = sorted(name for name in columns - {"", *LABEL_COLUMNS} if not name.isdecimal())
    comments = ["Run this script in a directory with its files and the store, or an export of it."]
    if extra_columns:
        comments.append(
            f"Export with --keep for each of these columns: {', '.join(extra_columns)}."
        )
    versions = ", ".join(map(" ".join, setting.versions.items()))
    comments.append(f"The results were computed with {versions}.")
    # A line break in a column name would end the comment.
    return [f"# {' '.join(comment.split())}" for comment in comments]


def _build_fold_files(results: Results, directory: str) -> dict[str, str]:
    files = {}
    for number, fold in enumerate(results.folds, start=1):
        for split, rows in zip(Fold._fields, fold, strict=True):
            tweet_ids = results.rows["tweet_id"].iloc[rows].unique()
            files[f"{directory}/{split}_{number}.txt"] = "\n".join([*tweet_ids, ""])
    return files
