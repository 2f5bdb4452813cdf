"""Lazy datasets for the next version of a store, assembled from the rows of other datasets."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd

from featurestore.store.io.row_gather import RowSource, gather_rows, get_rows_per_block
from featurestore.utils.errors import BackboneError

_MAX_FIXED_WIDTH = 256
_FILL_VALUE_BY_DTYPE_KIND = {"f": np.nan, "S": b"", "O": b""}


class _Segment(NamedTuple):
    target_rows: np.ndarray
    source: RowSource
    source_rows: np.ndarray


class Column:
    """A dataset of `row_count` rows that is evaluated block by block, and never held in memory.

    A later segment overwrites an earlier one. Rows outside every segment are NaN, 0 or "".
    """

    def __init__(self, row_count: int) -> None:
        self._row_count = row_count
        self._segments: list[_Segment] = []

    @classmethod
    def from_rows(cls, source: RowSource, rows: np.ndarray | None = None) -> "Column":
        """Return the column `source[rows]`, or all of `source` if `rows` is None."""
        rows = np.arange(len(source)) if rows is None else rows
        column = cls(len(rows))
        column.assign_rows(np.arange(len(rows)), source, rows)
        return column

    @property
    def shape(self) -> tuple[int, ...]:
        return self._row_count, *self._segments[0].source.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        dtype = np.result_type(*(segment.source.dtype for segment in self._segments))
        if dtype.kind in "SO":
            return h5py.string_dtype(length=dtype.itemsize if dtype.kind == "S" else None)
        return np.dtype(np.float32) if len(self.shape) > 1 else dtype

    def assign_rows(
        self, target_rows: np.ndarray, source: RowSource, source_rows: np.ndarray
    ) -> None:
        """Set the ascending `target_rows` to `source[source_rows]`."""
        if self._segments and source.shape[1:] != self.shape[1:]:
            raise BackboneError(
                f"The new embeddings have dimension {source.shape[1]}, expected {self.shape[1]} as "
                "in the store. Register the backbone with a new `version`."
            )
        self._segments.append(_Segment(target_rows, source, source_rows))

    def drop_rows(self, dropped_rows: np.ndarray) -> "Column":
        """Return a copy without the ascending `dropped_rows`."""
        column = Column(self._row_count - len(dropped_rows))
        for target_rows, source, source_rows in self._segments:
            is_kept = ~np.isin(target_rows, dropped_rows)
            shifts = np.searchsorted(dropped_rows, target_rows[is_kept])
            column.assign_rows(target_rows[is_kept] - shifts, source, source_rows[is_kept])
        return column

    def iter_blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the first row index and the values of each block."""
        dtype = self.dtype
        block_rows = 2 * get_rows_per_block(self)
        for start in range(0, self._row_count, block_rows):
            yield start, self._read_block(start, min(start + block_rows, self._row_count), dtype)

    def _read_block(self, start: int, stop: int, dtype: np.dtype) -> np.ndarray:
        block = None  # Allocated lazily, since one segment usually covers the whole block.
        for target_rows, source, source_rows in self._segments:
            overlap = slice(*np.searchsorted(target_rows, [start, stop]))
            values = gather_rows(source, source_rows[overlap])
            if len(values) == stop - start:
                block = values.astype(dtype, copy=False)
            elif len(values):
                if block is None:
                    block = self._create_empty_block(stop - start, dtype)
                block[target_rows[overlap] - start] = values
        return self._create_empty_block(stop - start, dtype) if block is None else block

    def _create_empty_block(self, row_count: int, dtype: np.dtype) -> np.ndarray:
        fill_value = _FILL_VALUE_BY_DTYPE_KIND.get(dtype.kind, 0)
        return np.full((row_count, *self.shape[1:]), fill_value, dtype)


def encode_strings(values: Sequence[str], *, fixed_width: bool = True) -> np.ndarray:
    """Encode `values` as UTF-8, at a fixed width if all are short, which copies much faster."""
    array = np.array([value.encode() for value in values], dtype=object)
    width = max(map(len, array), default=0)
    if fixed_width and width <= _MAX_FIXED_WIDTH:
        return array.astype(f"S{max(width, 1)}")
    return array


def encode_series(series: pd.Series) -> np.ndarray:
    """Convert a column of the posts, the ledger or the removal log to its stored dtype."""
    if series.name == "image_index":
        return series.to_numpy(np.int32)
    return encode_strings(series.tolist(), fixed_width=series.name != "text")


def encode_table(table: pd.DataFrame) -> dict[str, Column]:
    """Return each column of `table` in its stored dtype."""
    return {str(name): Column.from_rows(encode_series(series)) for name, series in table.items()}
