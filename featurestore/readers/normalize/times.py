"""Conversion of a table's `created_at` column to ISO 8601 in UTC."""

import re

import pandas as pd

from featurestore.posts.schema import MISSING_VALUE_STRINGS
from featurestore.posts.timestamps import find_ambiguous_zone, format_iso_times, parse_times
from featurestore.readers.common.columns import normalize_name
from featurestore.readers.common.report import ReadReport, report_problem
from featurestore.utils.errors import DataError, InputError

_TIME_OF_DAY = re.compile(r"\s*\d\d?:\d\d")
_MISSING_VALUES = (*MISSING_VALUE_STRINGS, "nat")


def normalize_times(
    posts: pd.DataFrame, original_name: str, source_name: str, day_first: bool | None
) -> tuple[pd.DataFrame, ReadReport]:
    """Convert `created_at`. Invalid times become blank, and are kept in `created_at_in_file`.

    Args:
        posts: A table of strings with a `created_at` column.
        original_name: That column's name in the source.
        source_name: Name of the source in error messages.
        day_first: Order of day and month in numeric dates, or None to infer it.

    Raises:
        DataError: The order of day and month, or a time zone, is ambiguous.
    """
    raw_times = _join_date_and_time(posts)
    try:
        times = format_iso_times(parse_times(raw_times, day_first))
    except InputError as error:
        raise DataError(f"{source_name}, column {original_name}: {error}") from None
    unparsed = raw_times[times == ""]
    invalid_times = unparsed[[cell.strip().lower() not in _MISSING_VALUES for cell in unparsed]]
    for row, cell in invalid_times.items():
        if zone := find_ambiguous_zone(cell):
            raise DataError(
                f"{source_name}, row {row}: {zone} in {cell!r} is an ambiguous time zone. Replace "
                'it with its offset, such as +05:30, or pass `columns={"created_at": ""}` to '
                "ignore the times."
            )
    if len(invalid_times):
        posts = posts.assign(created_at_in_file=posts.get("created_at_in_file", raw_times))
    report = report_problem("Invalid times, left blank", (cell[:40] for cell in invalid_times))
    return posts.assign(created_at=pd.Series(times, posts.index, object)), report


def _join_date_and_time(posts: pd.DataFrame) -> pd.Series:
    """Return `created_at`, with the time of day appended if it is in a separate column."""
    time_column = next((name for name in posts.columns if normalize_name(name) == "time"), None)
    if time_column is None:
        return posts["created_at"]
    joined = []
    for cell, time in zip(posts["created_at"], posts[time_column], strict=True):
        date = cell.removesuffix(" 00:00:00")  # A spreadsheet appends midnight to a date.
        is_date_only = date and ":" not in date
        joined.append(f"{date} {time}" if is_date_only and _TIME_OF_DAY.match(time) else cell)
    return pd.Series(joined, posts.index, object)
