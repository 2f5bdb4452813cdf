"""The creation times of posts: parsed from a column, or decoded from a Twitter id."""

import re
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from featurestore.posts.schema import get_strings
from featurestore.utils.errors import ArgumentError, DataError

_TWITTER_EPOCH_MS = 1288834974657
_TWITTER_TIMESTAMP_SHIFT = 22
_TWITTER_ID = re.compile(r"(?<![0-9a-f])[1-9]\d{16,18}$")  # Also matches after an id prefix.
# CST, IST, BST and AST are omitted, because each is the abbreviation of several zones.
_ZONES_BY_UTC_OFFSET = {
    -10: "HST",
    -8: "PST",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    -3: "BRT",
    0: "UTC GMT WET",
    1: "WEST CET WAT",
    2: "CEST EET SAST",
    3: "EEST EAT MSK TRT",
    5: "PKT",
    7: "WIB",
    8: "HKT SGT",
    9: "JST KST",
    10: "AEST",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_UTC_OFFSET_HOURS = {
    zone: hours for hours, zones in _ZONES_BY_UTC_OFFSET.items() for zone in zones.split()
}
_TIME_OF_DAY = re.compile(
    r"(?<![\d:])(?P<hour>\d\d?)(?P<minutes_seconds>:\d\d(?::\d\d(?:\.\d+)?)?)"
    r"(?: ?(?P<meridiem>[AaPp])\.?[Mm]\b\.?)?"
    r"(?: ?(?:(?:UTC|GMT)? ?(?P<sign>[+-])(?P<offset_hours>\d\d?):?(?P<offset_minutes>\d\d)?"
    r"|(?!JAN|FEB|MAR|APR|MAY|JU[NL]|AUG|SEP|OCT|NOV|DEC)(?P<zone>[A-Z]{3,5}|utc|gmt))\b"
    r"(?: \(.*\)| [A-Z]{3,5}$)?)?"
)
# The groups are the day and the month in either order, the year, and the remaining text.
_YEAR_LAST_DATE = re.compile(
    r"(?:[A-Za-z]+,? )?(\d\d?)[/.-] ?(\d\d?)[/.-] ?(\d{4}|\d\d)\b,?(.*)", re.DOTALL
)
_NUMERIC_TIME = re.compile(r"(?:\d{5}|\d{9,10}|\d{13}|\d{16}|\d{19})(?:[.,]\d+)?$")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# pandas would default a missing year to the current one, and a missing day to 1.
_COMPLETE_DATE = re.compile(
    r"(?=.*(?:19|20)\d\d).*\d\D+\d|\d{8}|\d\d?[ -][A-Za-z]{3}[ -]\d\d\b(?!:)"
)
# An inferred format that is empty or starts with the year. pandas can infer %Y-%d-%m.
_ISO_LIKE_FORMAT = re.compile(r"^%Y.%m.%d([ T]%H|$)|^$|%Y.%d")
_EXCEL_SERIAL_RANGE = (36526, 60000)  # The years 2000 to 2064.
_EXCEL_UNIX_EPOCH = 25569
_MAX_INFERRED_FORMATS = 8


def get_post_times(posts: pd.DataFrame) -> list[str]:
    """Return each row's `created_at`, or else the time encoded in its Twitter id, or else ""."""
    times = get_strings(posts, "created_at").copy()
    ids = get_strings(posts, "tweet_id")
    sources = get_strings(posts, "source")
    now_ms = pd.Timestamp.now("UTC").timestamp() * 1000
    for source in set(sources[times == ""]):
        id_by_row = _parse_numeric_ids(ids, np.flatnonzero(sources == source))
        if not _are_twitter_ids(set(id_by_row.values())):
            continue
        for row, numeric_id in id_by_row.items():
            time_ms = (numeric_id >> _TWITTER_TIMESTAMP_SHIFT) + _TWITTER_EPOCH_MS
            if not times[row] and time_ms <= now_ms:
                times[row] = f"{np.datetime64(time_ms // 1000, 's')}Z"
    return times.tolist()


def parse_times(values: pd.Series, day_first: bool | None = None) -> pd.Series:
    """Parse a column of times in any mixture of formats.

    Args:
        values: Date strings, Unix times or spreadsheet serial dates. A time without a zone is UTC.
        day_first: Whether 01/02/2024 is 1 February. None infers it from the whole column.

    Returns:
        UTC times with the index of `values`, and NaT for a value that cannot be parsed.

    Raises:
        DataError: The order of day and month is inconsistent, or cannot be inferred.
        ArgumentError: A date contradicts `day_first`.
    """
    codes, distinct_values = pd.factorize(values.astype(object).where(values.notna(), ""))
    cells = pd.Series(
        [" ".join(str(value).split()) for value in distinct_values.tolist()], dtype=object
    )
    is_numeric = _match_cells(cells, _NUMERIC_TIME)
    times = _parse_format(cells[_match_cells(cells, _ISO_DATE)], "ISO8601").reindex(cells.index)
    text_cells = _reorder_dates(cells[times.isna() & ~is_numeric & (cells != "")], day_first)
    for parsed_times in (_parse_numeric_times(cells[is_numeric]), *_parse_text_times(text_cells)):
        times = times.fillna(parsed_times)
    return times.take(codes).set_axis(values.index)


def format_iso_times(times: pd.Series) -> np.ndarray:
    """Format UTC `times` as in 2024-03-01T09:30:00Z, with "" for NaT."""
    strings = np.datetime_as_string(times.dt.tz_localize(None).to_numpy(), "s", timezone="UTC")
    return np.where(times.isna(), "", strings).astype(object)


def find_ambiguous_zone(text: str) -> str:
    """Return the zone abbreviation in `text` if it has no unique UTC offset, and else ""."""
    match = _TIME_OF_DAY.search(text)
    zone = match["zone"] if match else ""
    return zone if zone and zone.upper() not in _UTC_OFFSET_HOURS else ""


def _parse_numeric_ids(ids: np.ndarray, rows: np.ndarray) -> dict[int, int]:
    """Return the id of each of `rows` that has the length and range of a Twitter id."""
    matches = {row: _TWITTER_ID.search(ids[row]) for row in rows}
    return {row: int(match[0]) for row, match in matches.items() if match and int(match[0]) < 2**63}


def _are_twitter_ids(ids: set[int]) -> bool:
    """Test the low 12 bits, which in a Twitter id are a small sequence number.

    Mastodon and Instagram ids are as long, but those bits are uniformly distributed. Mastodon ids
    overlap the Twitter ids of 2011, whose sequence numbers were lower, so their limit is too.
    """
    low_sequence_count = sum(value % 4096 < (64 if value < 2e17 else 1024) for value in ids)
    return low_sequence_count >= 0.8 * len(ids)


def _match_cells(cells: pd.Series, pattern: re.Pattern[str]) -> np.ndarray:
    return np.array([bool(pattern.match(cell)) for cell in cells.tolist()], dtype=bool)


def _parse_format(cells: pd.Series, time_format: str) -> pd.Series:
    return pd.to_datetime(cells, format=time_format, utc=True, errors="coerce").dt.as_unit("us")


def _parse_numeric_times(cells: pd.Series) -> pd.Series:
    """Parse spreadsheet serial dates, and Unix times in s, ms, us or ns."""
    numbers = pd.Series([float(cell.replace(",", ".")) for cell in cells], cells.index, float)
    unix_seconds = numbers.where(numbers >= 1e8)
    for _ in range(3):
        unix_seconds = unix_seconds.mask(unix_seconds >= 1e11, unix_seconds / 1000)
    serial_dates = numbers.where(numbers.between(*_EXCEL_SERIAL_RANGE))
    serial_seconds = ((serial_dates - _EXCEL_UNIX_EPOCH) * 86400).round()
    seconds = unix_seconds.where(unix_seconds < 4e9).fillna(serial_seconds).dropna()
    return pd.to_datetime((seconds // 1).astype("int64"), unit="s", utc=True).dt.as_unit("us")


def _parse_text_times(cells: pd.Series) -> Iterator[pd.Series]:
    """Yield UTC times for one inferred format after another, until all `cells` are parsed."""
    # The offsets are removed first, because dateutil inverts the sign of "UTC+3".
    pairs = [_split_utc_offset(cell) for cell in cells.tolist()]
    offset_minutes = pd.Series([minutes for _, minutes in pairs], cells.index, float)
    offsets = pd.to_timedelta(offset_minutes, "m")
    unparsed = pd.Series([local_time for local_time, _ in pairs], cells.index, object)
    unparsed = unparsed[_match_cells(unparsed, _COMPLETE_DATE)]
    # One format for many rows is many times faster than "mixed", which infers one for each row.
    for attempt in range(_MAX_INFERRED_FORMATS + 1):
        if unparsed.empty:
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pandas warns of unknown zones, which give NaT.
            if attempt < _MAX_INFERRED_FORMATS:
                time_format = _infer_format(unparsed.iloc[attempt * 7 % len(unparsed)])
            else:
                time_format = "mixed"
            times = _parse_format(unparsed, time_format)
        yield (times - offsets[unparsed.index]).dt.as_unit("us")
        unparsed = unparsed[times.isna()]


def _infer_format(cell: str) -> str:
    time_format = guess_datetime_format(cell) or ""
    return "ISO8601" if _ISO_LIKE_FORMAT.search(time_format) else time_format


def _split_utc_offset(cell: str) -> tuple[str, float]:
    """Return `cell` in 24-hour local time, and its UTC offset in minutes: NaN if ambiguous."""
    match = _TIME_OF_DAY.search(cell)
    if not match:
        return cell, 0
    hour = match["hour"]
    if match["meridiem"]:
        hour = str(int(hour) % 12 + (12 if match["meridiem"] in "Pp" else 0))
    local_time = f"{cell[: match.start()]}{hour:0>2}{match['minutes_seconds']}{cell[match.end() :]}"
    # Twitter's web pages put these separators between the time and the date.
    local_time = local_time.replace(" - ", " ").replace(" · ", " ")
    if match["sign"]:
        minutes = int(match["offset_hours"]) * 60 + int(match["offset_minutes"] or 0)
        return local_time, -minutes if match["sign"] == "-" else minutes
    return local_time, _UTC_OFFSET_HOURS.get((match["zone"] or "UTC").upper(), np.nan) * 60


def _reorder_dates(cells: pd.Series, day_first: bool | None) -> pd.Series:
    """Rewrite each date such as 31/05/17 as 2017-05-31, and keep the other cells."""
    matches = [_YEAR_LAST_DATE.match(cell) for cell in cells.tolist()]
    is_day_first = _resolve_day_first([match for match in matches if match], day_first)
    reordered = [
        _format_year_first(match, is_day_first) if match else cell
        for cell, match in zip(cells.tolist(), matches, strict=True)
    ]
    return pd.Series(reordered, cells.index, object)


def _format_year_first(date: re.Match[str], is_day_first: bool) -> str:
    first, second, year, remainder = date.groups()
    day, month = (first, second) if is_day_first else (second, first)
    full_year = year if len(year) == 4 else f"20{year}"
    return f"{full_year}-{month:0>2}-{day:0>2}{remainder}"


def _resolve_day_first(dates: list[re.Match[str]], day_first: bool | None) -> bool:
    """Return whether the day precedes the month in `dates`. A number over 12 is a day."""
    day_first_date = next((date[0] for date in dates if int(date[1]) > 12), "")
    month_first_date = next((date[0] for date in dates if int(date[2]) > 12), "")
    if day_first_date and month_first_date:
        raise DataError(
            f"The dates {day_first_date} and {month_first_date} do not have one order of day and "
            "month. Write all dates in ISO format, as in 2017-05-31."
        )
    if unambiguous_date := day_first_date or month_first_date:
        is_day_first = bool(day_first_date)
        if day_first is not None and bool(day_first) != is_day_first:
            raise ArgumentError(
                f"The date {unambiguous_date} is not in the order of `day_first={day_first}`. "
                f"Pass `day_first={is_day_first}`."
            )
        return is_day_first
    ambiguous_date = next((date[0] for date in dates if int(date[1]) != int(date[2])), "")
    if day_first is None and ambiguous_date:
        raise DataError(
            f"The date {ambiguous_date} could have the day or the month first. Pass "
            "`day_first=True` or `day_first=False`."
        )
    return bool(day_first)
