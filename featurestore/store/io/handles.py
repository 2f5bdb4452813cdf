"""File handles that keep a reader on its version after a writer replaces the file."""

import io
import os
import weakref
from typing import Any, BinaryIO

Handle = io.RawIOBase | BinaryIO

# On Windows, an open file cannot be replaced, so a reader would block the writer.
CAN_KEEP_FILE_OPEN = hasattr(os, "preadv")


class SharedDescriptor:
    """A duplicate of a file descriptor, closed by `close` or by garbage collection."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = os.dup(descriptor)
        self.close = weakref.finalize(self, os.close, self.descriptor)


class PositionalReader(io.RawIOBase):
    """A file object with a private offset, so that threads and forks can share one descriptor."""

    def __init__(self, file: SharedDescriptor) -> None:
        self._file = file
        self._offset = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += os.fstat(self.fileno()).st_size
        elif whence == io.SEEK_CUR:
            offset += self._offset
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        start = self._offset
        remaining = memoryview(buffer)
        # Repeat after a short read, which h5py would not detect.
        while remaining and (byte_count := os.preadv(self.fileno(), [remaining], self._offset)):
            remaining = remaining[byte_count:]
            self._offset += byte_count
        return self._offset - start

    def fileno(self) -> int:
        return self._file.descriptor


def get_file_size(handle: Handle) -> int:
    """Return the size in bytes. This moves the handle's offset to the end."""
    return handle.seek(0, io.SEEK_END)


def read_range(handle: Handle, start: int, end: int) -> bytes:
    """Return the bytes from `start` up to `end`, or up to the end of the file."""
    handle.seek(start)
    return handle.read(end - start) or b""


def read_into(handle: Handle, start: int, buffer: Any) -> int:
    """Fill `buffer` from the offset `start`, and return the number of bytes read."""
    handle.seek(start)
    return handle.readinto(buffer) or 0  # type: ignore[union-attr]
