"""A corrupt Parquet file is rejected with a message, and never read as other values."""

import random

import pandas as pd
import pytest
from helpers import generate_predictions
from pyarrow import parquet

from featurestore import CorruptFileError, read_table
from featurestore.utils.table_files import write_table


def flip_bit(content, bit_index):
    corrupted = bytearray(content)
    corrupted[bit_index // 8] ^= 1 << bit_index % 8
    return corrupted


@pytest.fixture
def parquet_path(tmp_path):
    table = generate_predictions(200)
    write_table([table[:100], table[100:]], tmp_path / "p.parquet")
    return tmp_path / "p.parquet"


def test_no_bit_flip_changes_values_silently(parquet_path):
    content = parquet_path.read_bytes()
    expected = read_table(parquet_path)
    rejected_count = 0
    for bit_index in random.Random(0).sample(range(8 * len(content)), 100):
        parquet_path.write_bytes(flip_bit(content, bit_index))
        try:
            pd.testing.assert_frame_equal(read_table(parquet_path), expected)
        except CorruptFileError as error:
            assert "p.parquet is corrupt" in str(error)
            rejected_count += 1
    assert rejected_count >= 95


def test_file_rewritten_by_pyarrow_is_valid(parquet_path):
    table = parquet.read_table(parquet_path, page_checksum_verification=True)
    parquet.write_table(table.slice(0, 7), parquet_path)
    assert len(read_table(parquet_path)) == 7


def test_bit_flip_in_file_without_checksums_raises_only_corrupt_file_error(tmp_path):
    path = tmp_path / "p.parquet"
    generate_predictions(50).to_parquet(path)
    content = path.read_bytes()
    rejected_count = 0
    for bit_index in random.Random(0).sample(range(8 * len(content)), 100):
        path.write_bytes(flip_bit(content, bit_index))
        try:
            read_table(path)
        except CorruptFileError:
            rejected_count += 1
    assert rejected_count > 10
