"""Parsing of a table file by its suffix, and concatenation of a directory's table files."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from featurestore.readers.common.columns import (
    CONTENT_ROLES,
    FILE_COLUMN,
    ROLE_ALIASES,
    normalize_name,
    resolve_column_names,
)
from featurestore.readers.common.json_paths import get_first_value
from featurestore.readers.common.options import ReadOptions
from featurestore.readers.common.report import ReadReport, merge_reports
from featurestore.readers.formats.delimited import parse_delimited_file
from featurestore.readers.formats.json_files import JSON_SUFFIXES, parse_json_file
from featurestore.readers.formats.spreadsheets import parse_spreadsheet
from featurestore.readers.formats.text import reject_lfs_pointer
from featurestore.utils.errors import DataError, format_list
from featurestore.utils.parquet_files import build_corruption_error, read_parquet_table
from featurestore.utils.paths import to_path

_SPLIT_NAME = re.compile(r"(?<![a-z])(train|dev|val|valid|validation|test)(?![a-z])")


def _parse_parquet_file(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Parse a Parquet file, and replace Hugging Face class indices with the class names."""
    arrow_table = read_parquet_table(path)
    try:
        # Without the option, one null would convert a column of ids to floats.
        table = arrow_table.to_pandas(integer_object_nulls=True)
        metadata = json.loads((arrow_table.schema.metadata or {}).get(b"huggingface", "{}"))
    except MemoryError:
        raise
    except Exception as error:  # Corrupt pandas metadata raises errors of many types.
        raise build_corruption_error(path, error) from error
    for name, feature in (get_first_value(metadata, "info.features") or {}).items():
        if isinstance(feature, dict) and "names" in feature and name in table:
            table[name] = table[name].map(dict(enumerate(feature["names"])))
    return table.reset_index(drop=table.index.name is None), ReadReport()


_PARSER_BY_SUFFIX: dict[str, Callable[[Path, ReadOptions], tuple[pd.DataFrame, ReadReport]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), parse_delimited_file),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), parse_spreadsheet),
    **dict.fromkeys((*JSON_SUFFIXES, ".js"), parse_json_file),
    ".parquet": _parse_parquet_file,
}
# The suffixes of the files that are always tables, and never a single post.
TABLE_SUFFIXES = tuple(_PARSER_BY_SUFFIX.keys() - {".txt", ".js", *JSON_SUFFIXES})


def read_table(path: str | Path) -> pd.DataFrame:
    """Read a table file without converting it to posts.

    Args:
        path: A delimited text, spreadsheet, JSON or Parquet file.

    Returns:
        The file's cells, with its column names.

    Raises:
        DataError: The suffix is not supported, or the file is malformed.
    """
    table, _ = parse_table_file(to_path(path), ReadOptions())
    return table


def parse_table_file(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Parse `path` with the parser for its suffix."""
    parse_file = _PARSER_BY_SUFFIX.get(path.suffix.lower())
    if parse_file is None:
        raise DataError(
            f"{path} has an unsupported file type. A table's suffix must be one of "
            f"{', '.join(_PARSER_BY_SUFFIX)}."
        )
    reject_lfs_pointer(path)
    table, report = parse_file(path, options)
    return table, report + ReadReport(used_files={str(path)})


def parse_table_files(
    paths: Sequence[Path], directory: Path, options: ReadOptions
) -> tuple[pd.DataFrame | None, ReadReport]:
    """Concatenate the tables that have a text or image column, or return None if none has.

    Raises:
        DataError: Those tables are not named after splits and have different columns.
    """
    tables = {}
    column_sets = set()
    reports = []
    for path in paths:
        table, report = parse_table_file(path, options)
        reports.append(ReadReport(encodings=report.encodings))
        if _has_content_column(table, options):
            tables[path] = table
            column_sets.add(frozenset(map(normalize_name, _resolve_default_names(table, path))))
            reports.append(ReadReport(problems=report.problems, used_files=report.used_files))
    if not tables:
        return None, merge_reports(reports)
    if len(column_sets) > 1 and not all(_get_split_name(str(path), directory) for path in tables):
        raise DataError(
            f"{directory} contains several tables with different columns "
            f"({format_list(path.name for path in tables)}). Pass the path of one of them."
        )
    return _concat_tables(tables, directory, options), merge_reports(reports)


def add_split_column(table: pd.DataFrame, directory: Path) -> pd.DataFrame:
    """Add a `split` column if every path in `FILE_COLUMN` contains the name of a split."""
    split_by_file = {file: _get_split_name(file, directory) for file in set(table[FILE_COLUMN])}
    has_split_column = "split" in {normalize_name(str(name)) for name in table.columns}
    if has_split_column or not all(split_by_file.values()):
        return table
    return table.assign(split=[split_by_file[file] for file in table[FILE_COLUMN]])


def _concat_tables(
    tables: dict[Path, pd.DataFrame], directory: Path, options: ReadOptions
) -> pd.DataFrame:
    """Align the columns by role or normalized name, under the first table's spelling."""
    aligned_tables = []
    name_by_key: dict[str, str] = {}
    for path, table in tables.items():
        role_keys = {} if options.columns else _get_role_keys(table, path)
        names = [
            name_by_key.setdefault(role_keys.get(name) or normalize_name(str(name)), name)
            for name in table.columns
        ]
        if len(set(names)) < len(names):
            raise DataError(f"{path} has two columns with the same name. Rename one.")
        relative_path = path.relative_to(directory)
        row_names = [f"{row} of {relative_path}" for row in table.index]
        # Without the object dtype, a column that one table lacks would convert ids to floats.
        aligned = table.astype(object).set_axis(names, axis=1).set_axis(row_names)
        aligned_tables.append(aligned.assign(**{FILE_COLUMN: str(path)}))
    return pd.concat(aligned_tables)


def _resolve_default_names(table: pd.DataFrame, path: Path) -> list[str]:
    return resolve_column_names([str(name) for name in table.columns], {}, str(path))


def _get_role_keys(table: pd.DataFrame, path: Path) -> dict[str, str]:
    """Map the name of each column that has a role to the normalized name of that role."""
    pairs = zip(table.columns, _resolve_default_names(table, path), strict=True)
    return {str(name): normalize_name(role) for name, role in pairs if role in ROLE_ALIASES}


def _has_content_column(table: pd.DataFrame, options: ReadOptions) -> bool:
    content_names = {
        normalize_name(name)
        for role in CONTENT_ROLES
        for name in (*ROLE_ALIASES[role], options.columns.get(role))
        if name
    }
    return any(normalize_name(str(name)) in content_names for name in table.columns)


def _get_split_name(file: str, directory: Path) -> str:
    matches = _SPLIT_NAME.findall(file.removeprefix(str(directory)).lower())
    return matches[-1] if matches else ""
