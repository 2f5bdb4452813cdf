"""Timing of several implementations, interleaved so that machine load affects them equally."""

import os
import time
from statistics import median
from typing import NamedTuple


class Duration(NamedTuple):
    wall: float
    cpu: float
    """CPU seconds of all threads, and of the child processes that have exited."""


def time_interleaved(function_by_name, repeat_count=3):
    """Call the functions round-robin, and return the median `Duration` of each by its name."""
    samples = {name: [] for name in function_by_name}
    for _ in range(repeat_count):
        for name, function in function_by_name.items():
            samples[name].append(time_call(function)[0])
    return {
        name: Duration(*map(median, zip(*durations, strict=True)))
        for name, durations in samples.items()
    }


def time_median(function, repeat_count):
    """Return the median wall time of `repeat_count` calls, in seconds."""
    return median(time_call(function)[0].wall for _ in range(repeat_count))


def time_call(function, *arguments, **options):
    """Return the `Duration` of one call, and its result."""
    start = _read_clocks()
    result = function(*arguments, **options)
    end = _read_clocks()
    return Duration(end.wall - start.wall, end.cpu - start.cpu), result


def _read_clocks():
    times = os.times()
    child_seconds = times.children_user + times.children_system
    return Duration(time.perf_counter(), time.process_time() + child_seconds)
