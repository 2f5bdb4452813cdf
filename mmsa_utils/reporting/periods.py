"""Binning times into periods, choosing the default period, and detecting outlier times."""

import zoneinfo
from itertools import pairwise

import numpy as np
import pandas as pd

from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError

PERIOD_HOURS = {"hour": 1, "6 hours": 6, "day": 24, "week": 168, "month": 730, "year": 8766}
_CALENDAR_FREQUENCIES = {"week": "W", "month": "M", "year": "Y"}
_MAX_PERIOD_COUNT = 120
_MIN_PERIOD_COUNT = 3
_MIN_POSTS_PER_PERIOD = 20
_MIN_TIMES_FOR_OUTLIERS = 10
_MIN_OUTLIER_GAP = pd.Timedelta(days=2)


def get_time_outlier_mask(times: pd.Series) -> pd.Series:
    """Mark up to 5% of `times` at each end, if a gap longer than the rest's span separates them."""
    sorted_times = times.dropna().sort_values().reset_index(drop=True)
    count = len(sorted_times)
    if count < _MIN_TIMES_FOR_OUTLIERS:
        return pd.Series(False, times.index)
    tail_size = max(1, count // 20)
    central_span = sorted_times.iloc[-tail_size - 1] - sorted_times.iloc[tail_size]
    gap_indices = np.flatnonzero(sorted_times.diff() > max(central_span, _MIN_OUTLIER_GAP))
    first_index = max(gap_indices[gap_indices <= tail_size], default=0)
    last_index = min(gap_indices[gap_indices >= count - tail_size], default=count) - 1
    return (times < sorted_times[first_index]) | (times > sorted_times[last_index])


def select_default_period(times: pd.Series) -> str:
    """Return the shortest period that gives a legible chart and enough posts per period."""
    times = times.dropna()
    if times.empty:
        return "day"
    earliest, central_start, central_end, latest = times.quantile([0, 0.05, 0.95, 1])
    total_hours = (latest - earliest) / pd.Timedelta(hours=1)
    central_hours = (central_end - central_start) / pd.Timedelta(hours=1)
    periods = list(PERIOD_HOURS)
    if (times == times.dt.normalize()).all():  # Dates without a time of day.
        periods = periods[periods.index("day") :]
    for period, next_period in pairwise(periods):
        is_legible = total_hours / PERIOD_HOURS[period] < _MAX_PERIOD_COUNT
        is_dense = len(times) >= _MIN_POSTS_PER_PERIOD * central_hours / PERIOD_HOURS[period]
        is_next_too_long = central_hours / PERIOD_HOURS[next_period] < _MIN_PERIOD_COUNT
        if is_legible and (is_dense or is_next_too_long):
            return period
    return periods[-1]


def floor_to_period(times: pd.Series, period: str, time_zone: str) -> pd.Series:
    """Return the start of each time's period, in local time. A week starts on Monday."""
    if period not in PERIOD_HOURS:
        raise ArgumentError(
            f"`period` must be one of {', '.join(map(repr, PERIOD_HOURS))}, got {period!r}."
        )
    validate_time_zone(time_zone)
    local_times = times.dt.tz_convert(time_zone).dt.tz_localize(None)
    if period in _CALENDAR_FREQUENCIES:
        return local_times.dt.to_period(_CALENDAR_FREQUENCIES[period]).dt.start_time
    return local_times.dt.floor(f"{PERIOD_HOURS[period]}h")


@validate_types
def validate_time_zone(time_zone: str) -> None:
    """Check the name of a time zone.

    Args:
        time_zone: An IANA name, such as "Asia/Manila", or "UTC".

    Raises:
        ArgumentError: There is no such time zone.
    """
    if time_zone != "UTC" and time_zone not in zoneinfo.available_timezones():
        raise ArgumentError(
            f"`time_zone` must be an IANA name such as 'Asia/Manila', or 'UTC', got {time_zone!r}."
        )
