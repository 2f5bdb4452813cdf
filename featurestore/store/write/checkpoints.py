"""Unpublished results, as immutable, checksummed files in a directory next to the store."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from featurestore.store.format import HASH_DTYPE
from featurestore.store.journal import get_checkpoint_directory, get_journal_path
from featurestore.utils.atomic_write import atomic_write

Arrays = dict[str, np.ndarray]
"""In a checkpoint, "key" is each input's hash, "tweet_id" its post, and the rest are results."""


class CheckpointSet:
    """The checkpoints of one kind, and a buffer of results that are not saved yet.

    Args:
        store_path: The store's file.
        kind: The prefix of the file names: a group's digest, or "phash".
    """

    def __init__(self, store_path: Path, kind: str) -> None:
        self._directory = get_checkpoint_directory(store_path)
        self._kind = kind
        self._keys_by_path = {
            path: arrays["key"] for path, arrays in _read_files(self._directory, kind)
        }
        self._unsaved_batches: list[Arrays] = []
        self.unsaved_bytes = 0

    def __iter__(self) -> Iterator[Arrays]:
        return (arrays for _, arrays in _read_files(self._directory, self._kind))

    def get_saved_keys(self) -> np.ndarray:
        """Return the input hashes of all saved results."""
        return np.concatenate([np.empty(0, HASH_DTYPE), *self._keys_by_path.values()])

    def add(self, keys: list[str], tweet_ids: list[str], arrays: Arrays) -> None:
        """Buffer the results `arrays` of the inputs with the hashes `keys`."""
        if not keys:
            return
        encoded_ids = np.array([tweet_id.encode() for tweet_id in tweet_ids])
        batch = {"key": np.array(keys, HASH_DTYPE), "tweet_id": encoded_ids, **arrays}
        self._unsaved_batches.append(batch)
        self.unsaved_bytes += sum(array.nbytes for array in arrays.values())

    def save(self) -> None:
        """Write the buffer, unless it is empty, to a new checkpoint."""
        batches = self._unsaved_batches
        if not batches:
            return
        arrays = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        self._keys_by_path[_write_file(self._directory, self._kind, arrays)] = arrays["key"]
        self._unsaved_batches = []
        self.unsaved_bytes = 0

    def discard_stored(
        self, is_stored: Callable[[np.ndarray], np.ndarray], lineage: Sequence[str] = ()
    ) -> None:
        """Delete each checkpoint whose results are all in the store.

        Args:
            is_stored: Maps input hashes to a mask of those that the store has.
            lineage: That of a newly published revision, to move the files to its journal instead.
        """
        for path, keys in list(self._keys_by_path.items()):
            if is_stored(keys).all():
                if lineage:
                    with suppress(OSError):  # The update itself has succeeded.
                        path.replace(get_journal_path(path, lineage))
                path.unlink(missing_ok=True)
                del self._keys_by_path[path]
        _remove_if_empty(self._directory)


def has_checkpoint_directory(store_path: Path) -> bool:
    return get_checkpoint_directory(store_path).is_dir()


def has_checkpoints(store_path: Path, kind: str) -> bool:
    return any(get_checkpoint_directory(store_path).glob(f"{kind}-*.npz"))


def read_checkpoints(store_path: Path, kind: str) -> Iterator[Arrays]:
    """Yield the valid checkpoints whose kind matches the glob pattern `kind`."""
    return (arrays for _, arrays in _read_files(get_checkpoint_directory(store_path), kind))


def delete_checkpoints(store_path: Path, kind: str) -> None:
    _delete_files(get_checkpoint_directory(store_path), f"{kind}-*.npz")


def delete_temp_files(store_path: Path) -> None:
    """Delete the partial checkpoints of a killed job. The caller holds the writer lock."""
    _delete_files(get_checkpoint_directory(store_path), ".*.npz")


def erase_results(store_path: Path, tweet_ids: set[str], input_hashes: set[bytes]) -> set[str]:
    """Rewrite the checkpoints without the results of `tweet_ids` and of `input_hashes`.

    Returns:
        Those of `tweet_ids` that had a result.
    """
    directory = get_checkpoint_directory(store_path)
    erased_ids: set[str] = set()
    for path, arrays in _read_files(directory, "*"):
        row_ids = [tweet_id.decode() for tweet_id in arrays["tweet_id"].tolist()]
        erased_ids |= tweet_ids.intersection(row_ids)
        is_kept = np.array(
            [
                tweet_id not in tweet_ids and key not in input_hashes
                for tweet_id, key in zip(row_ids, arrays["key"].tolist(), strict=True)
            ]
        )
        if is_kept.all():
            continue
        if is_kept.any():
            kind = path.stem.partition("-")[0]
            _write_file(directory, kind, {name: array[is_kept] for name, array in arrays.items()})
        path.unlink()
    _remove_if_empty(directory)
    return erased_ids


def _write_file(directory: Path, kind: str, arrays: Arrays) -> Path:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    path = directory / f"{kind}-{xxhash.xxh3_128_hexdigest(buffer.getbuffer())}.npz"
    with atomic_write(path) as temp_path:
        temp_path.write_bytes(buffer.getbuffer())
    return path


def _read_files(directory: Path, kind: str) -> Iterator[tuple[Path, Arrays]]:
    for path in sorted(directory.glob(f"{kind}-*.npz")):
        content = path.read_bytes()
        if path.stem.endswith(xxhash.xxh3_128_hexdigest(content)):
            yield path, dict(np.load(io.BytesIO(content), allow_pickle=False))
        else:
            path.unlink()  # Corrupted by a crash. Its rows are recomputed.


def _delete_files(directory: Path, pattern: str) -> None:
    for path in directory.glob(pattern):
        path.unlink()
    _remove_if_empty(directory)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
