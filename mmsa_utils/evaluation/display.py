"""Rendering of results as text for a terminal and as HTML for a notebook."""

import html

import pandas as pd
from tabulate import tabulate

from mmsa_utils.evaluation.base_results import BaseResults
from mmsa_utils.evaluation.captions import format_caption, list_caption_sentences
from mmsa_utils.evaluation.score_tables import build_experiment_tables, build_score_table

_NUMERIC_CELL = r"[-+\d.,±/<e ()–]*"


def render_text(results: BaseResults) -> str:
    """Return the score table, its caption and the experiments' tables as plain text."""
    blocks = [render_table(build_score_table(results, results.runs))]
    if results.is_multilabel:
        blocks.append(f"{results.title(results.run())}:\n{results.class_scores().round(3)}")
    blocks.append("\n".join(list_caption_sentences(results)))
    for heading, table in _build_sections(results).items():
        blocks.append(f"{heading}\n{render_table(table)}")
    return "\n\n".join(blocks)


def render_html(results: BaseResults) -> str:
    """Return the score table, its caption and the experiments' tables as HTML."""
    blocks = [
        build_score_table(results, results.runs).to_html(index=False),
        f"<p>{html.escape(format_caption(results))}</p>",
    ]
    for heading, table in _build_sections(results).items():
        blocks.append(f"<p>{html.escape(heading)}</p>{table.to_html(index=False)}")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def render_table(table: pd.DataFrame, table_format: str = "simple") -> str:
    """Return `table` as aligned text in one of tabulate's formats."""
    alignments = get_column_alignments(table)
    return tabulate(
        table, "keys", table_format, showindex=False, disable_numparse=True, colalign=alignments
    )


def get_column_alignments(table: pd.DataFrame) -> list[str]:
    """Return "right" for each column of formatted numbers, and "left" for the others."""
    return [
        "right" if column.astype(str).str.fullmatch(_NUMERIC_CELL).all() else "left"
        for _, column in table.items()
    ]


def _build_sections(results: BaseResults) -> dict[str, pd.DataFrame]:
    """Return the experiments' tables by heading."""
    title = results.title(results.run())
    headings = {
        "by_group": f"{title}, by {results.setting.by}, with the majority-class accuracy:",
        "seeds": "Variation over seeds and over folds (SD is the standard deviation):",
        "ablation": "Ablation, with each difference in macro F1:",
        "tuning": f"{title}, the hyperparameters selected in each fold:",
        "learning_curve": "Learning curve, with the gain in macro F1 per doubling of the labels:",
    }
    return {headings[name]: table for name, table in build_experiment_tables(results).items()}
