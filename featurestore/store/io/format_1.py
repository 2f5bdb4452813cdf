"""The checksums of format 1: one per fixed-size dataset, and one for all other bytes.

This format's HDF5 metadata has no checksums of its own, so it is verified before HDF5 parses it.
"""

import json

import xxhash

from featurestore.store.io.checksums import CorruptionError, Span, find_gaps, read_chunks
from featurestore.store.io.handles import Handle, get_file_size, read_into, read_range

_METADATA_KEY = "the texts and the structure"  # Stored in the file.
_TAIL_BYTES = 2**18


def find_table_span(handle: Handle) -> Span | None:
    """Locate the checksum table without HDF5. It ends the file, unless the file was edited."""
    file_size = get_file_size(handle)
    tail = read_range(handle, max(file_size - _TAIL_BYTES, 0), file_size)
    offset = tail.rfind(f'{{"{_METADATA_KEY}":["{0:016x}","{file_size:016x}'.encode())
    if offset < 0 or not tail.rstrip(b" ").endswith(b'"]}'):
        return None
    return file_size - len(tail) + offset, file_size


class DatasetChecksums:
    """Verifies the metadata on construction, and each dataset as a whole on its first read."""

    def __init__(self, handle: Handle, table_span: Span) -> None:
        content = read_range(handle, *table_span)
        try:
            entries = json.loads(content).items()
            self._spans = {
                name: (int(start, 16), int(end, 16)) for name, (start, end, _) in entries
            }
            self._digests = {name: digest for name, (_, _, digest) in entries}
            file_size = self._spans.pop(_METADATA_KEY)[1]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise CorruptionError from None
        metadata_spans = find_gaps([*self._spans.values(), table_span], file_size)
        if file_size != get_file_size(handle):
            raise CorruptionError
        if not self._matches_digest(handle, _METADATA_KEY, metadata_spans):
            raise CorruptionError
        self._verified_names: set[str] = set()

    def read_verified(self, handle: Handle, start: int, buffer: memoryview) -> int:
        for name, span in self._spans.items():
            if span[0] <= start < span[1] and name not in self._verified_names:
                if not self._matches_digest(handle, name, [span]):
                    raise CorruptionError
                self._verified_names.add(name)
        return read_into(handle, start, buffer)

    def find_corrupt_offsets(self, handle: Handle) -> list[int]:
        return [
            span[0]
            for name, span in self._spans.items()
            if not self._matches_digest(handle, name, [span])
        ]

    def _matches_digest(self, handle: Handle, name: str, spans: list[Span]) -> bool:
        hasher = xxhash.xxh3_64(name.encode())
        for span in spans:
            if span[1] > get_file_size(handle):
                return False
            for chunk in read_chunks(handle, span):
                hasher.update(chunk)
        return hasher.hexdigest() == self._digests[name]
