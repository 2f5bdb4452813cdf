"""Parquet files whose every byte is covered by a checksum.

Parquet's page checksums cover neither the page headers nor the footer, which has the column names.
A trailer with a hash of the whole file therefore precedes the footer. No offset points to it, so
other readers ignore it, and a program that edits and saves the table drops it. In the key-value
metadata it would be copied to the edited file, which would then be reported as corrupt.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import pandas as pd
import xxhash

from featurestore.utils.atomic_write import wrap_os_errors
from featurestore.utils.errors import CorruptFileError, truncate_value

if TYPE_CHECKING:
    import pyarrow

_TRAILER_MAGIC = b"disaster-mmsa xxh3-64 "
_TRAILER_SIZE = len(_TRAILER_MAGIC) + 8
_SUFFIX_SIZE = 8  # The footer's length and b"PAR1".
_BLOCK_SIZE = 2**20


def write_parquet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write each of `chunks`, which have the same columns, as a row group of `path`."""
    import pyarrow
    from pyarrow import parquet

    writer = None
    for chunk in chunks:
        # A chunk in which a text column is all missing must keep the type of the others.
        text_columns = chunk.columns[chunk.dtypes.astype(str).isin(["object", "str"])]
        table = pyarrow.Table.from_pandas(
            chunk.astype(dict.fromkeys(text_columns, "string")), preserve_index=False
        )
        writer = writer or parquet.ParquetWriter(path, table.schema, write_page_checksum=True)
        writer.write_table(table)
    if writer:
        writer.close()
        _insert_trailer(path)


def read_parquet_table(path: Path) -> "pyarrow.Table":
    """Read any Parquet file, and verify the checksums that it has.

    Raises:
        FileError: `path` cannot be opened.
        CorruptFileError: `path` is corrupt or is not a Parquet file.
    """
    from pyarrow import ArrowException, parquet

    with wrap_os_errors("read", path):
        if path.is_file() and not _matches_trailer(path):
            raise build_corruption_error(path, "checksum mismatch")
    try:
        table = parquet.read_table(path, page_checksum_verification=True)
        table.validate(full=True)
    except (ArrowException, OSError, ValueError) as error:  # OSError for a bad page or footer.
        raise build_corruption_error(path, error) from error
    return table


def build_corruption_error(path: Path, cause: object) -> CorruptFileError:
    """Return the error for a Parquet file that cannot be decoded because of `cause`."""
    detail = truncate_value(" ".join(str(cause).split()), 200)
    return CorruptFileError(
        f"{path} is corrupt or is not a Parquet file ({detail}). Copy or write it again."
    )


def _insert_trailer(path: Path) -> None:
    with path.open("r+b") as file:
        footer_offset = _find_footer_offset(file)
        digest = _hash_ranges(file, footer_offset, footer_offset)
        file.seek(footer_offset)
        footer = file.read()
        file.seek(footer_offset)
        file.write(_TRAILER_MAGIC + digest + footer)


def _matches_trailer(path: Path) -> bool:
    """Return whether the hash in the trailer is correct, or True if there is no trailer."""
    with path.open("rb") as file:
        footer_offset = _find_footer_offset(file)
        trailer_offset = footer_offset - _TRAILER_SIZE
        if trailer_offset < 0:
            return True
        file.seek(trailer_offset)
        trailer = file.read(_TRAILER_SIZE)
        if not trailer.startswith(_TRAILER_MAGIC):
            return True
        return trailer == _TRAILER_MAGIC + _hash_ranges(file, trailer_offset, footer_offset)


def _find_footer_offset(file: BinaryIO) -> int:
    suffix_offset = file.seek(0, os.SEEK_END) - _SUFFIX_SIZE
    file.seek(max(suffix_offset, 0))
    return suffix_offset - int.from_bytes(file.read(4), "little")


def _hash_ranges(file: BinaryIO, data_size: int, footer_offset: int) -> bytes:
    """Hash the first `data_size` bytes, and those from `footer_offset` on."""
    hasher = xxhash.xxh3_64()
    file.seek(0)
    for offset in range(0, data_size, _BLOCK_SIZE):
        hasher.update(file.read(min(_BLOCK_SIZE, data_size - offset)))
    file.seek(footer_offset)
    hasher.update(file.read())
    return hasher.digest()
