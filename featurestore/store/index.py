"""Lookup of row indices by tweet id or by input hash."""

import operator
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.posts.schema import get_row_keys
from featurestore.utils.errors import ArgumentError, ArgumentTypeError, StoreError, format_list

Id = str | int | tuple[str, int]
"""A tweet id, or a `(tweet_id, image_index)` pair."""
Ids = Iterable[Id] | str | int
"""Several ids, a table of posts, or one tweet id."""


class KeyIndex:
    """A sorted array of byte strings, such as ids or hashes, for binary search.

    A `pandas.Index` would need a Python object for each key, and `pyarrow.compute.index_in` builds
    its table again at each call.

    Args:
        keys: One key for each row. Empty keys are not indexed.
        mask: The rows to index.
    """

    def __init__(self, keys: np.ndarray, mask: np.ndarray | bool = True) -> None:
        keys = keys if keys.dtype.kind == "S" else keys.astype("S")
        rows = np.flatnonzero((keys != b"") & mask)
        self._rows = rows[np.argsort(keys[rows], kind="stable")]
        self._sorted_keys = keys[self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def find(self, keys: Sequence[str] | Sequence[bytes] | np.ndarray) -> np.ndarray:
        """Return the first row that has each of `keys`, or -1. A `str` key must be ASCII."""
        if not len(self._rows):
            return np.full(len(keys), -1)
        queries = np.asarray(keys, "S")
        # With another dtype, searchsorted would copy the index. Sorted queries hit the CPU cache.
        order = np.argsort(queries, kind="stable")
        offsets = np.empty(len(queries), int)
        sorted_queries = queries[order].astype(self._sorted_keys.dtype, copy=False)
        offsets[order] = np.searchsorted(self._sorted_keys, sorted_queries)
        is_match = self._sorted_keys.take(offsets, mode="clip") == queries
        return np.where(is_match, self._rows.take(offsets, mode="clip"), -1)

    def find_duplicates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that repeat an earlier row's key, and the first row with that key."""
        offsets = np.flatnonzero(self._sorted_keys[1:] == self._sorted_keys[:-1]) + 1
        return self._rows[offsets], self.find(self._sorted_keys[offsets])


class RowIndex:
    """Maps ids to the row indices of a store. Internally, a tweet is identified by its first row.

    Args:
        encoded_ids: The `tweet_id` column, as bytes.
        image_indices: The `image_index` column.
        store_path: Shown in errors.
    """

    def __init__(
        self, encoded_ids: np.ndarray, image_indices: np.ndarray, store_path: Path
    ) -> None:
        self._encoded_ids = encoded_ids
        self._image_indices = image_indices
        self._store_path = store_path
        self._tweet_index = KeyIndex(encoded_ids)
        self._duplicate_rows, self._first_rows_of_duplicates = self._tweet_index.find_duplicates()
        self.tweet_count = len(self._tweet_index) - len(self._duplicate_rows)
        self._cached_ids: list[Any] = []
        self._cached_rows = np.empty(0, int)

    @cached_property
    def ids(self) -> np.ndarray:
        """The tweet id of each row."""
        return np.array([value.decode() for value in self._encoded_ids.tolist()], dtype=object)

    def find_rows(self, ids: Ids) -> np.ndarray:
        """Return the row of each id, in the order of `ids`.

        Raises:
            StoreError: An id is not in the store.
            ArgumentError: A tweet id without an image index matches several rows.
        """
        keys = _to_list(ids)
        # Callers often load several backbones with the same ids.
        if len(keys) == len(self._cached_ids) and all(map(operator.is_, keys, self._cached_ids)):
            return self._cached_rows.copy()
        return self._look_up_rows(keys).copy()

    def select_rows(self, ids: Ids) -> np.ndarray:
        """Return the distinct rows of `ids`, ascending. A tweet id selects all rows of its tweet.

        Raises:
            StoreError: An id is not in the store.
        """
        keys = _to_list(ids)
        tweet_ids = [_get_tweet_id(key) for key in keys if not _is_pair(key)]
        self._validate_rows(tweet_ids, self._find_first_rows(tweet_ids))
        pair_rows = self.find_rows([key for key in keys if _is_pair(key)])
        return np.union1d(self.find_tweet_rows(tweet_ids), pair_rows)

    def find_tweet_rows(self, tweet_ids: Sequence[str]) -> np.ndarray:
        """Return all rows of `tweet_ids`, ascending. Unknown ids are ignored."""
        return np.flatnonzero(np.isin(self._first_rows, self._find_first_rows(tweet_ids)))

    @cached_property
    def _first_rows(self) -> np.ndarray:
        """For each row, the first row of its tweet."""
        first_rows = np.arange(len(self._encoded_ids))
        first_rows[self._duplicate_rows] = self._first_rows_of_duplicates
        return first_rows

    @cached_property
    def _pair_index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self._first_rows, self._image_indices])

    def _find_first_rows(self, tweet_ids: Sequence[str]) -> np.ndarray:
        return self._tweet_index.find(list(map(str.encode, tweet_ids)))

    def _look_up_rows(self, keys: list[Any]) -> np.ndarray:
        pair_offsets = []
        try:
            rows = self._find_first_rows(keys)
        except TypeError:  # Some keys are pairs or integers.
            pair_offsets = [offset for offset, key in enumerate(keys) if _is_pair(key)]
            rows = self._find_first_rows([_get_tweet_id(key) for key in keys])
        is_ambiguous = np.isin(rows, self._first_rows_of_duplicates)
        if pair_offsets:
            image_indices = [int(keys[offset][1]) for offset in pair_offsets]
            pairs = pd.MultiIndex.from_arrays([rows[pair_offsets], image_indices])
            rows[pair_offsets] = self._pair_index.get_indexer(pairs)
            is_ambiguous[pair_offsets] = False
        self._validate_rows(keys, rows)
        if ambiguous_ids := [keys[offset] for offset in np.flatnonzero(is_ambiguous)]:
            raise ArgumentError(
                f"`ids` is ambiguous for tweets with several images: {format_list(ambiguous_ids)}. "
                "Pass (tweet_id, image_index) pairs."
            )
        if not pair_offsets:  # A pair may be a mutable list, which an identity check would miss.
            self._cached_ids = keys
            self._cached_rows = rows
        return rows

    def _validate_rows(self, keys: list[Any], rows: np.ndarray) -> None:
        if unknown_ids := [keys[offset] for offset in np.flatnonzero(rows < 0)]:
            raise StoreError(
                f"{self._store_path} has no row for {format_list(unknown_ids)}. Check the ids, or "
                "extract these posts first."
            )


def get_unique_tweet_ids(ids: Ids) -> list[str]:
    """Return the distinct tweet ids in `ids`, in order of first occurrence."""
    return list(dict.fromkeys(map(_get_tweet_id, _to_list(ids))))


def _to_list(ids: Any) -> list[Any]:
    if isinstance(ids, pd.DataFrame):
        return get_row_keys(ids)
    return [ids] if isinstance(ids, str | Integral) else list(ids)


def _is_pair(key: Any) -> bool:
    return isinstance(key, tuple | list | np.ndarray) and len(key) == 2


def _get_tweet_id(key: Any) -> str:
    tweet_id = key[0] if _is_pair(key) else key
    if not isinstance(tweet_id, str | Integral):
        raise ArgumentTypeError(
            f"`ids` contains {tweet_id!r}, expected a tweet id as str or int. A float loses the "
            "last digits of an id."
        )
    return str(tweet_id)
