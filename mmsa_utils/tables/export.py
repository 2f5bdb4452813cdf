"""Export of a table and its caption as LaTeX, Markdown and CSV."""

import re
from pathlib import Path

import pandas as pd

from featurestore.utils.arguments import validate_types
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.outputs import OutputKind, is_unmodified_since, write_outputs
from featurestore.utils.paths import to_path
from featurestore.utils.table_files import write_table
from mmsa_utils.evaluation.display import get_column_alignments, render_table

# The approximate number of characters in \small type that fit a column and a two-column page.
_COLUMN_WIDTH = 50
_PAGE_WIDTH = 110
# Styler's escape="latex" is not sufficient. It does not apply to captions, it passes < > |, which
# the default font encoding misprints, and a row that starts with [ or * would modify the last \\.
_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "–": "--",
        "“": "``",
        "”": "''",
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},
    }
)


@validate_types
def save(table: pd.DataFrame, path: str | Path) -> None:
    """Write a table as LaTeX, Markdown and CSV. The LaTeX needs the booktabs package.

    Args:
        table: The table to write, with its caption in `attrs["caption"]`.
        path: Destination without a suffix.

    Raises:
        OutputConflictError: A destination is a foreign or edited file.
        FileError: The write failed.
    """
    path = to_path(path)
    texts = {"tex": format_latex(table), "md": format_markdown(table)}
    if caption := table.attrs.get("caption"):
        table = table.assign(Note=[caption] + [""] * (len(table) - 1))
    with write_outputs(path.parent, OutputKind("results", is_saved_table)) as temp_directory:
        for suffix, text in texts.items():
            with atomic_write(temp_directory / f"{path.name}.{suffix}") as temp_path:
                temp_path.write_text(text, encoding="utf-8")
        write_table(table, temp_directory / f"{path.name}.csv")


def is_saved_table(path: Path) -> bool:
    """Whether `path` is one of the three files of a `save` call, and no newer than the others."""
    paths = [path.with_suffix(suffix) for suffix in (".tex", ".md", ".csv")]
    return (
        path in paths
        and all(is_unmodified_since(path, sibling_path) for sibling_path in paths)
        and paths[0].read_bytes().startswith(rb"\begin{table")
    )


def format_markdown(table: pd.DataFrame) -> str:
    """Return a pipe table, followed by its caption."""
    body = render_table(table.map(_escape_markdown).rename(columns=_escape_markdown), "pipe")
    return f"{body}\n\n{_escape_markdown(table.attrs.get('caption', ''))}".strip() + "\n"


def format_latex(table: pd.DataFrame) -> str:
    """Return a table float. A wide table spans both columns of a page."""
    width = len(render_table(table).splitlines()[1])
    column_formats = [alignment[0] for alignment in get_column_alignments(table)]
    if width > _PAGE_WIDTH and column_formats[0] == "l":  # Wrap the long titles.
        column_formats[0] = r"p{0.25\linewidth}"
    styler = table.map(escape_latex).rename(columns=escape_latex).style.hide(axis="index")
    styler.set_table_styles([{"selector": "small", "props": ":"}])  # Emits \small.
    return styler.to_latex(
        environment="table" if width <= _COLUMN_WIDTH else "table*",
        position_float="centering",
        caption=escape_latex(table.attrs.get("caption", "")),
        column_format="".join(column_formats),
        hrules=True,
    )


def escape_latex(value: object) -> str:
    """Return `value` as one line of LaTeX that prints it literally."""
    return " ".join(str(value).split()).translate(_LATEX_ESCAPES)


def _escape_markdown(value: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(str(value).split()))
