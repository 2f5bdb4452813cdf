"""Passing arrays from a worker process through anonymous in-memory files, on Linux.

The parent maps such a file instead of copying it out of a pipe. The files are not limited by the
size of /dev/shm, and they disappear when the parent is killed.
"""

import mmap
import os
import pickle
import weakref
from itertools import accumulate, pairwise
from typing import Any


class SharedBuffers:
    """The parent's files. One is reused only after every array that maps it has been freed."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}
        self._free_paths: list[str] = []

    def acquire(self) -> str | None:
        """Return a path for `write_result`, or None if this system has no such files."""
        if self._free_paths:
            return self._free_paths.pop()
        if not hasattr(os, "memfd_create"):
            return None
        descriptor = os.memfd_create("mmsa-chunk")
        path = f"/proc/{os.getpid()}/fd/{descriptor}"
        self._descriptors[path] = descriptor
        return path

    def read_result(self, path: str, sizes: list[int]) -> Any:
        """Return what `write_result` wrote to `path`. Its NumPy arrays are views of the file."""
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        mapping = mmap.mmap(self._descriptors[path], sum(sizes), flags)
        weakref.finalize(mapping, self._free_paths.append, path)
        view = memoryview(mapping)
        offsets = accumulate(sizes, initial=0)
        *buffers, payload = (view[start:stop] for start, stop in pairwise(offsets))
        return pickle.loads(payload, buffers=buffers)

    def close(self) -> None:
        """Close the files. Arrays that were read stay valid."""
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])


def write_result(path: str, result: Any) -> list[int]:
    """In a worker, write `result` to an acquired path, and return the sizes of its segments."""
    buffers: list[pickle.PickleBuffer] = []
    payload = pickle.dumps(result, protocol=5, buffer_callback=buffers.append)
    with open(path, "r+b") as file:  # noqa: PTH123
        return [*(file.write(buffer.raw()) for buffer in buffers), file.write(payload)]
