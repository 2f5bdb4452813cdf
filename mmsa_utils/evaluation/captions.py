"""Captions that state the rows, folds and labels behind a table or figure."""

import re
from collections.abc import Sequence

from featurestore.posts.schema import PERSON, SYNTHETIC
from mmsa_utils.evaluation.base_results import BaseResults
from mmsa_utils.evaluation.record import Run, Setting
from mmsa_utils.metrics import METRIC_TITLES

SYNTHETIC_NOTE = "Synthetic sample: these scores are not results."
_ORIGIN_TITLES = {
    PERSON: "human annotators",
    SYNTHETIC: "the sample generator",
    "textblob": "TextBlob",
    "model": "a model",
}


def list_caption_sentences(
    results: BaseResults, runs: list[Run] | None = None, description: str | None = None
) -> list[str]:
    """Return the sentences of `format_caption`."""
    setting = results.setting
    sentences = [SYNTHETIC_NOTE] if results.synthetic else []
    sentences.append(_describe_evaluation(results, runs or results.runs))
    if description is None:
        description = _describe_values(results)
    if description:
        sentences.append(description)
    sentences += setting.notes
    if setting.missing_backbones:
        backbones = join_phrases(setting.missing_backbones)
        sentences.append(f"No weights were available for {backbones}.")
    return sentences


def format_caption(
    results: BaseResults, runs: list[Run] | None = None, description: str | None = None
) -> str:
    """Return a caption for `runs`. `description` replaces the sentence on means and intervals."""
    return " ".join(list_caption_sentences(results, runs, description))


def format_run_caption(results: BaseResults, run: Run, description: str) -> str:
    """Return the caption for one run, after its title."""
    return f"{results.title(run)}. {format_caption(results, [run], description)}"


def format_group_caption(results: BaseResults, run: Run) -> str:
    """Return the caption for the scores of each group."""
    description = (
        f"Values are percentages for each {results.setting.by}, with 95% confidence intervals "
        "over its posts."
    )
    return format_run_caption(results, run, description)


def format_difference_caption(results: BaseResults, reference: Run, metric: str) -> str:
    """Return the caption for each run's difference from `reference`."""
    description = (
        f"{METRIC_TITLES[metric]} is compared with “{results.title(reference)}” by "
        f"{get_test_name(results)}. Differences are in percentage points, with unadjusted 95% "
        "confidence intervals."
    )
    return format_caption(results, description=description)


def get_test_name(results: BaseResults) -> str:
    """Return the name of the paired tests that apply to `results`."""
    return "corrected resampled t-tests" if len(results.folds) > 1 else "paired bootstrap tests"


def join_phrases(phrases: Sequence[str]) -> str:
    """Join phrases as in "a, b and c"."""
    if len(phrases) < 2:
        return "".join(phrases)
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}"


def _describe_evaluation(results: BaseResults, runs: list[Run]) -> str:
    setting = results.setting
    row_count = len(set(results.tested))
    labels = _describe_labels(setting)
    if setting.model:
        return f"The saved model was evaluated on {row_count:,} rows against {labels}."
    recipe_names = {run.recipe.name for run in runs if not run.title}
    subject = f"The “{recipe_names.pop()}” recipe" if len(recipe_names) == 1 else "Each model"
    return f"{subject} was evaluated on {row_count:,} rows ({setting.protocol}) against {labels}."


def _describe_labels(setting: Setting) -> str:
    labels_by_column = {
        "label": "pooled labels" if setting.has_modality_labels else "labels",
        "text_label": "text labels",
        "image_label": "image labels",
    }
    labels = labels_by_column.get(setting.label, f"“{setting.label}” labels")
    origins = dict.fromkeys(filter(None, re.split(r", |\+", setting.label_origin)))
    titles = [_ORIGIN_TITLES.get(origin, origin) for origin in origins]
    return f"{labels} from {join_phrases(titles)}" if titles else labels


def _describe_values(results: BaseResults) -> str:
    seed_count = len(results.setting.seeds)
    values = "percentages"
    if seed_count > 1:
        values = f"mean percentages over {seed_count} seeds,"
    elif len(results.folds) > 1:
        values = "mean percentages"
    return f"Values are {values} with 95% confidence intervals."
