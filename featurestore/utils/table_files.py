"""CSV, TSV and Parquet output that a spreadsheet opens without evaluating a cell as a formula."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.errors import ArgumentError
from featurestore.utils.outputs import OutputKind, write_output
from featurestore.utils.parquet_files import write_parquet
from featurestore.utils.paths import to_path

# Leading apostrophes match too, so that the readers can remove exactly the one that was added.
_FORMULA = re.compile(r"'*\s*[=+@-]")


def write_table(
    table: pd.DataFrame | Iterable[pd.DataFrame], path: str | Path, kind: OutputKind | None = None
) -> None:
    """Write CSV, TSV or Parquet, according to the suffix of `path`.

    Args:
        table: One table, or chunks that are written as they are produced.
        path: Destination file.
        kind: Replace only an unedited output of this kind. Omit it if `path` is temporary, or if
            `table` already includes the content of the existing file.

    Raises:
        ArgumentError: The suffix is unsupported.
        OutputConflictError: `path` is not an unedited output of `kind`.
        FileError: The write failed.
    """
    path = validate_table_path(path)
    suffix = path.suffix.lower()
    chunks = [table] if isinstance(table, pd.DataFrame) else table
    with write_output(path, kind) if kind else atomic_write(path) as temp_path:
        if suffix == ".parquet":
            write_parquet(chunks, temp_path)
        else:
            _write_delimited(chunks, temp_path, "\t" if suffix == ".tsv" else ",")


def validate_table_path(path: str | Path) -> Path:
    """Return `path` as a `Path`, or raise `ArgumentError` if `write_table` rejects its suffix."""
    table_path = to_path(path)
    if table_path.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise ArgumentError(f"The output path {path} must end in .csv, .tsv or .parquet.")
    return table_path


def _write_delimited(chunks: Iterable[pd.DataFrame], path: Path, delimiter: str) -> None:
    # Excel decodes a CSV file as UTF-8 only if it starts with a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        for index, chunk in enumerate(chunks):
            escaped = chunk.map(_escape_formula).rename(columns=_escape_formula)
            escaped.to_csv(
                file, sep=delimiter, index=False, header=index == 0, lineterminator="\r\n"
            )


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
