"""One backbone's group in the next version of a store: the source of each row's embedding."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import h5py
import numpy as np

from featurestore.store.format import GroupInfo, Status, get_output_datasets
from featurestore.store.io.row_gather import RowSource, decode_strings, gather_rows
from featurestore.store.write.columns import Column, encode_strings

ROUNDING_TOLERANCE = 0.05
"""The largest relative distance that another device or precision explains."""


def compute_relative_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each row's L2 distance divided by the larger norm, or infinity for unequal shapes."""
    if first.shape != second.shape:
        return np.full(len(first), np.inf)
    distances, first_norms, second_norms = (
        np.linalg.norm(matrix.astype(float), axis=1) for matrix in (first - second, first, second)
    )
    return distances / np.maximum(np.maximum(first_norms, second_norms), np.finfo(float).tiny)


class GroupBuilder:
    """Collects a group's embeddings and errors. A row keeps the first embedding assigned to it.

    Attributes:
        info: A copy of the group's metadata.
        status: The `Status` of each row.
        errors: The error messages of failed rows, by row index.
    """

    def __init__(self, info: GroupInfo, row_count: int) -> None:
        self.info = replace(info)
        self.status = np.full(row_count, Status.ABSENT, np.uint8)
        self.errors: dict[int, str] = {}
        self._outputs: dict[str, Column] = {}

    def is_missing(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` that have no embedding yet."""
        return self.status[rows] != Status.PRESENT.value

    def assign_rows(
        self, target_rows: np.ndarray, outputs: Mapping[str, RowSource], source_rows: np.ndarray
    ) -> None:
        """Assign the `source_rows` of `outputs` to those `target_rows` that have no embedding."""
        if not outputs["vectors"].shape[1]:  # A stored group that never had an embedding.
            return
        offsets = np.flatnonzero(self.is_missing(target_rows))
        offsets = offsets[np.argsort(target_rows[offsets], kind="stable")]
        target_rows, source_rows = target_rows[offsets], source_rows[offsets]
        self.status[target_rows] = Status.PRESENT
        for name, source in outputs.items():
            column = self._outputs.setdefault(name, Column(len(self.status)))
            column.assign_rows(target_rows, source, source_rows)

    def copy_rows(
        self, target_rows: np.ndarray, group: h5py.Group, source_rows: np.ndarray
    ) -> None:
        """Copy the embeddings and errors of a stored group's `source_rows` to `target_rows`."""
        status = group["status"][()][source_rows]
        is_present = status == Status.PRESENT.value
        is_failed = status == Status.FAILED.value
        self.assign_rows(
            target_rows[is_present], get_output_datasets(group), source_rows[is_present]
        )
        messages = decode_strings(gather_rows(group["error"], source_rows[is_failed]))
        self.record_errors(zip(target_rows[is_failed].tolist(), messages, strict=True))

    def record_errors(self, errors: Iterable[tuple[int, str]]) -> None:
        """Mark the row of each (row, message) pair as failed, unless it has an embedding."""
        for row, message in errors:
            if self.status[row] != Status.PRESENT:
                self.status[row] = Status.FAILED
                self.errors[row] = message

    def find_conflicts(
        self,
        target_rows: np.ndarray,
        embeddings: RowSource,
        source_rows: np.ndarray,
        tolerance: float = 0,
    ) -> np.ndarray:
        """Return the `target_rows` whose embedding differs from `embeddings[source_rows]`."""
        source_by_target = np.full(len(self.status), -1)
        source_by_target[target_rows] = source_rows
        is_compared = (source_by_target >= 0) & (self.status == Status.PRESENT.value)
        if not is_compared.any():
            return target_rows[:0]
        conflicts = []
        for start, block in self._outputs["vectors"].iter_blocks():
            rows = start + np.flatnonzero(is_compared[start : start + len(block)])
            new_block = gather_rows(embeddings, source_by_target[rows])
            distances = compute_relative_distances(block[rows - start], new_block)
            conflicts.append(rows[distances > tolerance])
        return np.concatenate(conflicts)

    def drop_rows(self, dropped_rows: np.ndarray) -> None:
        """Delete the ascending `dropped_rows`."""
        kept_rows = np.delete(np.arange(len(self.status)), dropped_rows)
        self.status = self.status[kept_rows]
        failed_rows = np.flatnonzero(self.status == Status.FAILED.value).tolist()
        self.errors = {row: self.errors[kept_rows[row]] for row in failed_rows}
        self._outputs = {
            name: column.drop_rows(dropped_rows) for name, column in self._outputs.items()
        }

    def has_same_status(self, group: h5py.Group) -> bool:
        """Return whether every row has the same status and error as in the stored `group`."""
        if not np.array_equal(self.status, group["status"][()]):
            return False
        failed_rows, messages = self._list_errors()
        return decode_strings(gather_rows(group["error"], failed_rows)) == messages

    def build_columns(self) -> dict[str, Column]:
        """Return the group's datasets by name."""
        failed_rows, messages = self._list_errors()
        error_column = Column(len(self.status))
        error_column.assign_rows(failed_rows, encode_strings(messages), np.arange(len(messages)))
        return {
            "status": Column.from_rows(self.status),
            "error": error_column,
            "vectors": Column.from_rows(np.empty((len(self.status), 0), np.float32)),
            **self._outputs,
        }

    def _list_errors(self) -> tuple[np.ndarray, list[str]]:
        failed_rows = np.flatnonzero(self.status == Status.FAILED.value)
        return failed_rows, [self.errors[row] for row in failed_rows.tolist()]
