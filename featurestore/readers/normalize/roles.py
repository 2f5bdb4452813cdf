"""Renaming of a table's columns to their roles, and diagnosis of a table without content."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from featurestore.posts.schema import to_string
from featurestore.readers.common.columns import (
    FILE_COLUMN,
    IMAGE_ROLES,
    ROLE_ALIASES,
    count_known_names,
    normalize_name,
    resolve_column_names,
)
from featurestore.readers.common.json_paths import get_values, iter_string_paths, parse_container
from featurestore.readers.common.report import ReadReport
from featurestore.readers.platforms.exports import convert_export, find_export_format
from featurestore.readers.platforms.records import WRAPPER_KEYS
from featurestore.utils.errors import ArgumentError, DataError, format_list

_TWEET_ID = re.compile(r"\W*(https?://\S+/status/)?\d{15,20}\W*")
# Three words, or six characters of a script without spaces.
_SENTENCE = re.compile(r"\w \w+\W? \w|[^\x00-\u2e7f]{6}")
_SAMPLE_ROW_COUNT = 50


def assign_roles(
    table: pd.DataFrame, requested_columns: Mapping[str, str], source_name: str
) -> tuple[pd.DataFrame, dict[str, str], ReadReport]:
    """Convert a known export, and rename each column that has a role.

    Returns:
        The renamed table, the original name of each of its columns, and the report.
    """
    report = ReadReport()
    if export_format := find_export_format(table):
        table, report = convert_export(table, export_format, source_name)
        requested_columns = {**export_format.roles, **requested_columns}
    for role, path in requested_columns.items():
        existing_names = {normalize_name(str(name)) for name in table.columns}
        if "." in path and normalize_name(path) not in existing_names:
            table = table.assign(**{path: _extract_json_column(table, path, role, source_name)})
    header = [str(name) for name in table.columns]
    renamed = table.set_axis(resolve_column_names(header, requested_columns, source_name), axis=1)
    original_names = dict(zip(renamed.columns, header, strict=True))
    if "text" in renamed and {dict, list, np.ndarray} & set(map(type, renamed["text"].tolist())):
        try:
            texts = list(map(_flatten_text, renamed["text"]))
        except KeyError:
            raise build_no_content_error(table, source_name) from None
        renamed["text"] = pd.Series(texts, renamed.index, object)
    roles = {
        role: original_names[role]
        for role in ROLE_ALIASES
        if role in original_names and role not in IMAGE_ROLES
    }
    return renamed, original_names, report + ReadReport(roles=roles)


def _flatten_text(cell: Any) -> Any:
    """Join a list of lines or styled segments, or unwrap the `text` key that Instagram uses."""
    if isinstance(cell, list | np.ndarray):
        separator = "" if any(isinstance(segment, dict) for segment in cell) else "\n"
        return separator.join(str(_flatten_text(segment)) for segment in cell)
    return cell["text"] if isinstance(cell, dict) else cell


def _extract_json_column(
    table: pd.DataFrame, path: str, role: str, source_name: str
) -> list[object]:
    """Return each row's values at the dotted `path`, as a list for images or else as a string."""
    keys = path.split(".")
    while len(keys) > 1 and keys[0] in WRAPPER_KEYS and keys[0] not in table:
        keys = keys[1:]  # The parser has removed this wrapper.
    for key_count in range(len(keys), 0, -1):  # A column name may contain dots.
        column = ".".join(keys[:key_count])
        if column not in table:
            continue
        inner_path = ".".join(keys[key_count:])
        rows = [get_values(cell, inner_path) for cell in table[column].tolist()]
        if not any(rows):
            continue
        if role in IMAGE_ROLES:
            return list(rows)
        separator = "\n" if role == "text" else ";"
        return [separator.join(map(to_string, values)) for values in rows]
    raise ArgumentError(
        f'{source_name} has no value at the path {path!r}. Pass `columns={{"{role}": NAME}}` with '
        f"one of {_format_column_paths(table)}."
    )


def _format_column_paths(table: pd.DataFrame) -> str:
    """List the column names and JSON paths that the `columns` argument can refer to."""
    paths: list[str] = []
    for name, column in table.drop(columns=FILE_COLUMN, errors="ignore").items():
        first_cell = parse_container(next(iter(column.dropna()), ""))
        paths += list(iter_string_paths(first_cell, str(name))) or [str(name)]
    return format_list((path[:40] for path in paths), 20)


def find_sentence_columns(posts: pd.DataFrame) -> list[str]:
    """List the columns without a role in which at least half of the cells are sentences."""
    sample = posts.drop(columns=list(ROLE_ALIASES), errors="ignore").head(_SAMPLE_ROW_COUNT)
    fractions = sample.map(lambda cell: bool(_SENTENCE.search(cell))).mean()
    return [str(name) for name, fraction in fractions.items() if fraction >= 0.5]


def is_id_list(cells: Iterable[object]) -> bool:
    """Return whether there are `cells`, and each is a tweet id or a tweet's URL."""
    cells = list(cells)
    return bool(cells) and all(_TWEET_ID.fullmatch(str(cell)) for cell in cells)


def build_no_content_error(table: pd.DataFrame, source_name: str) -> DataError:
    """Build the error for a table with neither texts nor images, naming the likely cause."""
    table = table.drop(columns=FILE_COLUMN, errors="ignore")
    sample = table.head(_SAMPLE_ROW_COUNT)
    cells = [str(cell) for row in (table.columns, *sample.to_numpy()) for cell in row]
    has_ids = any(is_id_list(column.tolist() or [name]) for name, column in sample.items())
    if has_ids and not any(map(_SENTENCE.search, cells)):
        return DataError(
            f"{source_name} is a list of tweet ids, with no text or image. Download (hydrate) the "
            "posts first, or set `images` to the directory of their images. If a column contains "
            'the texts, pass `columns={"text": NAME}`.'
        )
    message = (
        f"{source_name} has no text or image column among {_format_column_paths(table)}. Pass "
        '`columns={"text": NAME}` or `columns={"image_path": NAME}`.'
    )
    if not count_known_names(list(table.columns), {}):
        message += " If its first line is a post, add a header line, such as tweet_id,text."
    return DataError(message)
