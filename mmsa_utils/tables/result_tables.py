"""The main tables of scores, optionally next to those that Dursun and Eken (2024) report."""

import pandas as pd

from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError
from mmsa_utils.evaluation.record import Run
from mmsa_utils.evaluation.results import Results
from mmsa_utils.evaluation.score_tables import build_score_table

_PAPER_NOTE = (
    "Paper: as reported by Dursun and Eken (2024), on their 1,000 disaster tweets with TextBlob "
    "text labels and ten 8:1:1 folds. Scores on other data are not comparable."
)
# Accuracy and F1, from the paper's Tables 3 and 4. Table 4's "Effective image content (ImageNET)"
# could be either of two backbones, so its scores are listed for both.
_PAPER_SCORES = {
    "object": (63.2, 60.1),
    "face": (61.5, 50.2),
    "scene": (63.0, 61.1),
    "affect": (63.5, 61.7),
    "clip_image": (71.5, 69.5),
    "clip_text": (70.8, 68.4),
    "roberta": (66.2, 63.6),
    **dict.fromkeys(("affect+roberta", "object+roberta"), (70.0, 68.5)),
    **dict.fromkeys(("affect+clip_text", "clip_text+object"), (72.9, 70.0)),
    "clip_image+roberta": (77.5, 71.0),
    "clip_image+clip_text": (70.1, 75.0),
}


@validate_types
def scores(results: Results, *, paper_numbers: bool = False) -> pd.DataFrame:
    """Tabulate the scores of every run.

    Args:
        results: The return value of `compare` or `evaluate`.
        paper_numbers: Add a column with the scores that Dursun and Eken report.

    Returns:
        A row per run, below the majority-class baseline.
    """
    return _build_table(results, results.runs, paper_numbers)


@validate_types
def unimodal(results: Results, *, paper_numbers: bool = False) -> pd.DataFrame:
    """Tabulate the scores of single backbones, as in the paper's Table 3.

    Args:
        results: The return value of `compare` or `evaluate`.
        paper_numbers: Add a column with the scores that Dursun and Eken report.

    Returns:
        A row per run with one backbone, below the majority-class baseline.

    Raises:
        ArgumentError: No run has a single backbone.
    """
    runs = [run for run in results.runs if len(run.backbones) == 1]
    if not runs:
        raise ArgumentError("These results have no run with a single backbone.")
    return _build_table(results, runs, paper_numbers)


@validate_types
def multimodal(results: Results, *, paper_numbers: bool = False) -> pd.DataFrame:
    """Tabulate the scores of image and text combinations, as in the paper's Table 4.

    Args:
        results: The return value of `compare` or `evaluate`.
        paper_numbers: Add a column with the scores that Dursun and Eken report.

    Returns:
        A row per multimodal run, below the majority-class baseline.

    Raises:
        ArgumentError: No run has both an image and a text backbone.
    """
    runs = [run for run in results.runs if results.kind(run) == "multimodal"]
    if not runs:
        raise ArgumentError("These results have no run with both an image and a text backbone.")
    return _build_table(results, runs, paper_numbers)


def _build_table(results: Results, runs: list[Run], paper_numbers: bool) -> pd.DataFrame:
    table = build_score_table(results, runs)
    if paper_numbers:
        table["Paper: accuracy / F1"] = ["", *map(_format_paper_scores, runs)]
        table.attrs["caption"] += f" {_PAPER_NOTE}"
    return table


def _format_paper_scores(run: Run) -> str:
    features = "+".join(sorted(name.partition("@")[0] for name in run.backbones))
    return " / ".join(map(str, _PAPER_SCORES.get(features, ())))
