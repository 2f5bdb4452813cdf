"""Lookup of rows by key and by id."""

from pathlib import Path

import numpy as np
import pytest

from featurestore import StoreError
from featurestore.store.index import KeyIndex, RowIndex


@pytest.mark.parametrize("dtype", ["S", object])
def test_key_index_finds_first_unmasked_row(dtype):
    keys = np.array([b"b", b"", b"ab", b"b", b"c", b"b"], dtype)
    index = KeyIndex(keys, np.array([False, True, True, True, False, True]))
    assert index.find(["b", "ab", "c", "", "a", "abc", "z"]).tolist() == [3, 2, -1, -1, -1, -1, -1]
    assert index.find([]).tolist() == []
    assert [rows.tolist() for rows in index.find_duplicates()] == [[5], [3]]


def test_empty_key_index_finds_nothing():
    assert KeyIndex(np.empty(0, "S32")).find(["a", ""]).tolist() == [-1, -1]


def test_row_index_distinguishes_ids_with_common_prefix():
    encoded_ids = np.array([b"12", b"13", b"12", b"1"])
    index = RowIndex(encoded_ids, np.array([0, 0, 1, 0]), Path("store.h5"))
    assert index.tweet_count == 3
    assert index.find_rows(["1", ("12", 1), 13]).tolist() == [3, 2, 1]
    assert index.find_tweet_rows(["12", "99"]).tolist() == [0, 2]
    with pytest.raises(StoreError, match="no row for 123"):
        index.find_rows(["123"])
