"""Reading selected rows of a dataset."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

RowSource = Any
"""An array, a dataset, or another object with a `shape`, a `dtype` and slicing by rows."""

BLOCK_BYTES = 2**21  # Small enough to stay in the CPU cache between a read and its use.
_MAX_GAP_BYTES = 2**14  # Reading this many unneeded bytes costs less than starting another read.
_TYPICAL_STRING_BYTES = 256
_STRING_SAMPLE_SIZE = 1000


def gather_rows(source: RowSource, rows: np.ndarray) -> np.ndarray:
    """Return `source[rows]`, read as slices of nearby rows. HDF5's point selection is slower."""
    if isinstance(source, np.ndarray):
        return source[rows]
    result = np.empty((len(rows), *source.shape[1:]), source.dtype)
    if not result.size:
        return result
    if _is_consecutive(rows):
        return source[rows[0] : rows[-1] + 1]
    order = np.argsort(rows)
    sorted_rows = rows[order]
    starts_new_run = (np.diff(sorted_rows) - 1) * _get_row_bytes(source) > _MAX_GAP_BYTES
    starts_new_run |= np.diff(sorted_rows // get_rows_per_block(source)) > 0
    runs = list(itertools.pairwise([0, *(np.flatnonzero(starts_new_run) + 1).tolist(), len(rows)]))

    def read_runs(assigned_runs: list[tuple[int, int]]) -> None:
        for start, stop in assigned_runs:
            run_rows = sorted_rows[start:stop]
            block = source[run_rows[0] : run_rows[-1] + 1]
            if len(block) != len(run_rows) or not _is_consecutive(run_rows):
                block = block[run_rows - run_rows[0]]
            result[order[start:stop]] = block

    if result.nbytes < 8 * BLOCK_BYTES or result.nbytes < len(runs) * _MAX_GAP_BYTES:
        read_runs(runs)
    else:  # One thread reads while the other copies rows into the result.
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(read_runs, (runs[::2], runs[1::2])))
    return result


def decode_strings(array: np.ndarray) -> list[str]:
    """Decode UTF-8 bytes. Repeated values share one object, which halves a large table's memory."""
    values = array.tolist()
    sample = values[:_STRING_SAMPLE_SIZE]
    if 2 * len(set(sample)) > len(sample):
        return [value.decode() for value in values]
    string_by_value = {value: value.decode() for value in set(values)}
    return [string_by_value[value] for value in values]


def get_rows_per_block(source: RowSource) -> int:
    """Return how many rows of `source` fit in `BLOCK_BYTES`, and at least 1."""
    return max(1, BLOCK_BYTES // _get_row_bytes(source))


def _get_row_bytes(source: RowSource) -> int:
    item_bytes = _TYPICAL_STRING_BYTES if source.dtype.kind == "O" else source.dtype.itemsize
    return max(1, item_bytes * int(np.prod(source.shape[1:])))


def _is_consecutive(rows: np.ndarray) -> bool:
    return bool((np.diff(rows) == 1).all())
