"""A script that reads an unverified store, in a process where HDF5 may safely crash or hang.

The store is its standard input. It prints the span of the checksum table if there is one, and exits
with a non-zero status if the file is corrupt. To start quickly, it does not import the package.
"""

import io
import json
import sys
from typing import BinaryIO

import h5py

_STRINGS_PER_READ = 2**16


def probe_store(handle: BinaryIO) -> None:
    file_size = handle.seek(0, io.SEEK_END)
    with h5py.File(handle, "r") as file:
        if "checksums" in list(file) and "format_version" in file.attrs:
            table = file["checksums"]
            print(table.id.get_offset(), table.id.get_offset() + table.nbytes)
            return
        if dict(file.attrs).get("format") != "disaster-mmsa store":
            return
        json.loads(file.attrs["absent"].encode())
        row_count = len(file["posts/tweet_id"])
        for group in (file["posts"], *file["backbones"].values()):
            _read_attributes(group)
            for dataset in group.values():
                if len(dataset) != row_count:
                    sys.exit(1)
                _read_dataset(dataset, file_size)
        for dataset in file.get("ledger", {}).values():
            _read_attributes(dataset)
            _read_dataset(dataset, file_size)


def _read_attributes(item: h5py.HLObject) -> None:
    """Raise an exception unless every attribute is valid text."""
    json.dumps(dict(item.attrs), ensure_ascii=False).encode()


def _read_dataset(dataset: h5py.Dataset, file_size: int) -> None:
    """Decode every string. Numbers cannot be invalid, so one read of them is enough."""
    if dataset.nbytes > file_size:
        sys.exit(1)
    if dataset.dtype.kind not in "OS":
        dataset[:1]
        return
    for start in range(0, len(dataset), _STRINGS_PER_READ):
        dataset.asstr()[start : start + _STRINGS_PER_READ]


if __name__ == "__main__":
    probe_store(sys.stdin.buffer)
