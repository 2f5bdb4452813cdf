"""One checksum per block of a store file, so that a read verifies only the blocks that it touches.

HDF5's checksums protect the metadata that locates this table. They cannot replace it: they cover
neither contiguous datasets nor the string heap, where corruption makes the library hang.
"""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
from xxhash import xxh3_64_intdigest

from featurestore.store.io.handles import Handle, get_file_size, read_into, read_range

TABLE_NAME = "checksums"
TABLE_DTYPE = np.dtype("<u8")
METADATA_OFFSET = 0
"""Reported in place of the offset of any corruption outside the fixed-size datasets."""
Span = tuple[int, int]
"""The start and the exclusive end of a range of bytes."""

_BLOCK_BYTES = 2**15
_CHUNK_BYTES = 2**19  # Small enough to be hashed while it is still in the CPU cache.
_MAX_CACHED_BLOCKS = 16


class CorruptionError(Exception):
    """Bytes fail their checksum or cannot be parsed. `Snapshot` turns it into CorruptFileError."""


class Checksums(Protocol):
    """The checksums of one file, in any format version."""

    def read_verified(self, handle: Handle, start: int, buffer: memoryview) -> int:
        """Fill `buffer` with verified bytes from the offset `start`, and return their number."""

    def find_corrupt_offsets(self, handle: Handle) -> list[int]:
        """Verify every byte. Return an offset in each corrupt range, or `METADATA_OFFSET`."""


class BlockChecksums:
    """The checksums of format 2: a header row, then (start, end, is_dataset, digest) per block."""

    def __init__(self, handle: Handle, table_span: Span) -> None:
        content = read_range(handle, *table_span)
        if xxh3_64_intdigest(content[8:]).to_bytes(8, "little") != content[:8]:
            raise CorruptionError
        table = np.frombuffer(content, TABLE_DTYPE).reshape(-1, 4)
        _, self._file_size, block_count, _ = table[0].tolist()
        if self._file_size != get_file_size(handle):
            raise CorruptionError
        self._blocks = table[1 : 1 + block_count]
        self._starts, self._ends = self._blocks[:, :2].T.astype(np.int64, order="C")
        self._cache: dict[int, bytes] = {}

    def read_verified(self, handle: Handle, start: int, buffer: memoryview) -> int:
        end = max(min(start + len(buffer), self._file_size), start)
        filled_end = start

        def fill_buffer(stop: int) -> None:
            nonlocal filled_end
            view = buffer[filled_end - start : stop - start]
            if read_into(handle, filled_end, view) != stop - filled_end:
                raise CorruptionError
            filled_end = stop

        for block_start, block_end, _, digest in self._select_blocks(start, end):
            if filled_end < block_end and filled_end < end:
                fill_buffer(min(max(block_end, filled_end + _CHUNK_BYTES), end))
            if block_start < start or block_end > end:  # The buffer has only a part of the block.
                block = self._read_block(handle, block_start, block_end, digest)
                low, high = max(block_start, start), min(block_end, end)
                buffer[low - start : high - start] = block[low - block_start : high - block_start]
            elif xxh3_64_intdigest(buffer[block_start - start : block_end - start]) != digest:
                raise CorruptionError
        if filled_end < end:
            fill_buffer(end)
        return end - start

    def find_corrupt_offsets(self, handle: Handle) -> list[int]:
        return [
            start if is_dataset else METADATA_OFFSET
            for start, end, is_dataset, digest in map(np.ndarray.tolist, self._blocks)
            if xxh3_64_intdigest(read_range(handle, start, end)) != digest
        ]

    def _select_blocks(self, start: int, end: int) -> list[list[int]]:
        """Return the table rows of the blocks that a read from `start` to `end` must verify."""
        overlap = slice(self._ends.searchsorted(start, "right"), self._starts.searchsorted(end))
        blocks = self._blocks[overlap].tolist()
        if blocks and not blocks[0][2]:
            # HDF5 reads ahead of its metadata, and ignores the dataset values that follow it.
            return [block for block in blocks if not block[2]]
        return blocks

    def _read_block(self, handle: Handle, start: int, end: int, digest: int) -> bytes:
        """Return a verified block. It is cached, since small reads revisit the same few blocks."""
        block = self._cache.get(start)
        if block is None:
            block = read_range(handle, start, end)
            if xxh3_64_intdigest(block) != digest:
                raise CorruptionError
            if len(self._cache) >= _MAX_CACHED_BLOCKS:
                self._cache = {}
            self._cache[start] = block
        return block


def estimate_table_shape(file_size: int, dataset_count: int) -> tuple[int, int]:
    """Return an upper bound of the table's shape, which is allocated before the size is final."""
    return file_size // _BLOCK_BYTES + 2 * dataset_count + 8, 4


def compute_table_rows(
    span: Span, is_dataset: bool, chunks: Iterable[bytes | memoryview]
) -> np.ndarray:
    """Return the table rows for `span`, whose bytes arrive in `chunks` of any size."""
    digests = np.fromiter(map(xxh3_64_intdigest, _split_into_blocks(chunks)), TABLE_DTYPE)
    starts = np.arange(*span, _BLOCK_BYTES, dtype=TABLE_DTYPE)
    ends = np.minimum(starts + _BLOCK_BYTES, span[1])
    return np.stack([starts, ends, np.full_like(starts, is_dataset), digests], axis=1)


def encode_table(rows: np.ndarray, file_size: int, table_span: Span) -> bytes:
    """Return the bytes of the table: its header, `rows`, and zeros up to the end of its span."""
    header = np.array([file_size, len(rows), 0], TABLE_DTYPE)
    content = (header.tobytes() + rows.tobytes()).ljust(table_span[1] - table_span[0] - 8, b"\0")
    return xxh3_64_intdigest(content).to_bytes(8, "little") + content


def find_gaps(spans: list[Span], file_size: int) -> list[Span]:
    """Return the ranges before, between and after the disjoint `spans`."""
    boundaries = [0, *(offset for span in sorted(spans) for offset in span), file_size]
    return list(zip(boundaries[::2], boundaries[1::2], strict=True))


def read_chunks(handle: Handle, span: Span) -> Iterator[bytes]:
    for start in range(*span, _CHUNK_BYTES):
        yield read_range(handle, start, min(start + _CHUNK_BYTES, span[1]))


def _split_into_blocks(chunks: Iterable[bytes | memoryview]) -> Iterator[bytes | memoryview]:
    remainder = b""
    for chunk in chunks:
        view = memoryview(chunk).cast("B")
        if remainder:
            missing_bytes = _BLOCK_BYTES - len(remainder)
            remainder += view[:missing_bytes]
            view = view[missing_bytes:]
            if len(remainder) < _BLOCK_BYTES:
                continue
            yield remainder
        aligned_end = len(view) - len(view) % _BLOCK_BYTES
        for start in range(0, aligned_end, _BLOCK_BYTES):
            yield view[start : start + _BLOCK_BYTES]
        remainder = bytes(view[aligned_end:])
    if remainder:
        yield remainder
