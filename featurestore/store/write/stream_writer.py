"""Writing a store in one sequential pass.

HDF5 needs random-access writes, which fail on mounts such as Google Drive. So HDF5 writes only a
sparse skeleton on local disk: the metadata, the texts, and unwritten space for the other datasets.
The destination receives the skeleton's bytes in order, with each dataset's values at its offset.
"""

import io
import json
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, BinaryIO

import h5py
import numpy as np
import pandas as pd

from featurestore.posts.schema import KEY_COLUMNS
from featurestore.store.format import (
    FORMAT_NAME,
    FORMAT_VERSION,
    get_column_path,
    get_group_path,
    get_ledger_path,
    get_removals_path,
)
from featurestore.store.io import checksums
from featurestore.store.io.checksums import Span
from featurestore.store.io.handles import get_file_size
from featurestore.store.write.columns import Column, encode_table
from featurestore.store.write.group_builder import GroupBuilder

# The oldest file layout with metadata checksums, which the most programs can read.
_HDF5_LIBRARY_VERSIONS = ("v108", "v108")


@dataclass
class StoreContents:
    """Everything that the next version of a store contains.

    Attributes:
        posts: The columns of the posts, by name.
        ledger: The columns of the ledger, by name.
        groups: One builder per backbone.
        absent: For each backbone whose weights were unavailable, the reason.
        removals: The removal log.
        ancestors: The earlier revisions, newest first.
    """

    posts: dict[str, Column]
    ledger: dict[str, Column]
    groups: list[GroupBuilder]
    absent: dict[str, str]
    removals: pd.DataFrame
    ancestors: Sequence[str] = ()

    def build_datasets(self) -> dict[str, Column]:
        """Return every dataset by its HDF5 path."""
        datasets = {get_column_path(name): column for name, column in self.posts.items()}
        datasets |= {get_ledger_path(name): column for name, column in self.ledger.items()}
        if len(self.removals):
            for name, column in encode_table(self.removals).items():
                datasets[get_removals_path(name)] = column
        for group in self.groups:
            for name, column in group.build_columns().items():
                datasets[f"{get_group_path(group.info.name)}/{name}"] = column
        return datasets

    def drop_rows(self, rows: np.ndarray) -> None:
        """Delete the ascending `rows` from the posts and from every group."""
        self.posts = {name: column.drop_rows(rows) for name, column in self.posts.items()}
        for group in self.groups:
            group.drop_rows(rows)


def write_store(contents: StoreContents, output_file: BinaryIO) -> None:
    """Write `contents` to `output_file` as an HDF5 file, without seeking."""
    datasets = contents.build_datasets()
    with _create_skeleton(contents, datasets) as (skeleton, span_by_path):
        file_size = get_file_size(skeleton)
        path_by_span = {span: path for path, span in span_by_path.items()}
        spans = sorted([*checksums.find_gaps(list(path_by_span), file_size), *path_by_span])
        table_span = span_by_path[checksums.TABLE_NAME]

        def iter_chunks(span: Span) -> Iterator[bytes | memoryview]:
            if span in path_by_span:
                return _iter_column_bytes(datasets[path_by_span[span]])
            return checksums.read_chunks(skeleton, span)

        table_rows = []
        for span in spans:
            if span == table_span:
                continue
            # Anything that HDF5 placed after the table is hashed now, and written after it.
            chunks = iter_chunks(span)
            if span < table_span:
                chunks = _write_and_yield(chunks, output_file)
            table_rows.append(checksums.compute_table_rows(span, span in path_by_span, chunks))
        output_file.write(checksums.encode_table(np.concatenate(table_rows), file_size, table_span))
        for span in spans[spans.index(table_span) + 1 :]:
            output_file.writelines(iter_chunks(span))


def _iter_column_bytes(column: Column) -> Iterator[memoryview]:
    for _, block in column.iter_blocks():
        yield np.ascontiguousarray(block).view(np.uint8).data


def _write_and_yield(
    chunks: Iterator[bytes | memoryview], file: BinaryIO
) -> Iterator[bytes | memoryview]:
    for chunk in chunks:
        file.write(chunk)
        yield chunk


@contextmanager
def _create_skeleton(
    contents: StoreContents, datasets: dict[str, Column]
) -> Iterator[tuple[io.FileIO, dict[str, Span]]]:
    """Yield the skeleton file, and the span of each dataset that it has only allocated."""
    # An anonymous file leaves no text on disk after a kill.
    with tempfile.TemporaryFile(buffering=0) as temp_file:
        skeleton = _DeferredErrorFile(temp_file)
        with h5py.File(skeleton, "w", libver=_HDF5_LIBRARY_VERSIONS) as file:
            _write_attributes(file, contents)
            span_by_path = _create_datasets(file, datasets, skeleton.raise_deferred_error)
        skeleton.raise_deferred_error()
        yield temp_file, span_by_path


def _write_attributes(file: h5py.File, contents: StoreContents) -> None:
    file.attrs.update(format=FORMAT_NAME, format_version=FORMAT_VERSION)
    file.attrs.update(revision=uuid.uuid4().hex, absent=json.dumps(contents.absent))
    file.attrs["ancestors"] = " ".join(contents.ancestors)
    file.create_group("posts").attrs["columns"] = json.dumps(list(contents.posts))
    file.create_group("backbones", track_order=True)
    for info in (builder.info for builder in contents.groups):
        group = file.create_group(get_group_path(info.name))
        group.attrs.update(asdict(info.identity), name=info.name, weights=info.weights)
        group.attrs["state"] = info.state
        group.attrs["runtimes"] = json.dumps(info.runtimes)


def _create_datasets(
    file: h5py.File, datasets: dict[str, Column], raise_deferred_error: Callable[[], None]
) -> dict[str, Span]:
    """Write the variable-length datasets. Allocate the others, and return their spans."""
    span_by_path = {}
    for path, column in datasets.items():
        if column.dtype.kind == "O" or 0 in column.shape:
            dataset = file.create_dataset(path, column.shape, column.dtype)
            for start, block in column.iter_blocks():
                raise_deferred_error()
                dataset[start : start + len(block)] = block
        else:
            span_by_path[path] = _allocate_dataset(file, path, column.shape, column.dtype)
    for group in file["backbones"].values():
        for name in KEY_COLUMNS:
            group[name] = file["posts"][name]  # A hard link, so the keys are stored once.
    file.flush()
    table_shape = checksums.estimate_table_shape(file.id.get_filesize(), len(span_by_path))
    table_span = _allocate_dataset(file, checksums.TABLE_NAME, table_shape, checksums.TABLE_DTYPE)
    return span_by_path | {checksums.TABLE_NAME: table_span}


def _allocate_dataset(file: h5py.File, path: str, shape: tuple[int, ...], dtype: np.dtype) -> Span:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    dataset = file.create_dataset(path, shape, dtype, dcpl=properties, fill_time="never")
    return dataset.id.get_offset(), dataset.id.get_offset() + dataset.nbytes


class _DeferredErrorFile(io.RawIOBase):
    """Hides write errors from HDF5, which can crash the process after one.

    After an error, writes are buffered in memory until `raise_deferred_error` is called.
    """

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self._offset = 0
        self._error: OSError | None = None
        self._buffered_writes: list[tuple[int, bytes]] = []

    def raise_deferred_error(self) -> None:
        if self._error:
            raise self._error

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            self._offset += offset
        else:
            self._offset = self._file.seek(offset, whence)
        return self._offset

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)
        start, end = self._offset, self._offset + len(view)
        self._file.seek(start)
        view[:] = (self._file.read(len(view)) or b"").ljust(len(view), b"\0")
        for offset, content in self._buffered_writes:
            low, high = max(offset, start), min(offset + len(content), end)
            if low < high:
                view[low - start : high - start] = content[low - offset : high - offset]
        self._offset = end
        return len(view)

    def write(self, buffer: Any) -> int:
        remaining = content = memoryview(buffer)
        try:
            self._file.seek(self._offset)
            while remaining and not self._error:
                remaining = remaining[self._file.write(remaining) :]
        except OSError as error:
            self._error = error
        if self._error:
            self._buffered_writes.append((self._offset, bytes(content)))
        self._offset += len(content)
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        try:
            self._file.truncate(size)
        except OSError as error:
            self._error = self._error or error
        return size or 0
