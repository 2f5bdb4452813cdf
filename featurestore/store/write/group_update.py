"""One backbone's new embeddings, from a job's batches through checkpoints into a store."""

import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from featurestore.store.format import GroupInfo
from featurestore.store.index import KeyIndex
from featurestore.store.write.checkpoints import Arrays, CheckpointSet
from featurestore.store.write.group_builder import GroupBuilder
from featurestore.utils.errors import BackboneError, CorruptFileError


class GroupUpdate:
    """New embeddings, keyed by input hash so that duplicate inputs share one.

    Attributes:
        known_inputs: The hashes that had an embedding when the job started, in the store and in
            the checkpoints.
        errors: The error messages of failed rows, by index in `StoreUpdate.posts`.
    """

    def __init__(self, store_path: Path, info: GroupInfo, stored_inputs: KeyIndex) -> None:
        self._store_path = store_path
        self.info = info
        self.checkpoints = CheckpointSet(store_path, info.compute_digest())
        self.known_inputs = (stored_inputs, KeyIndex(self.checkpoints.get_saved_keys()))
        self.errors: dict[int, str] = {}

    def has_vectors(self, keys: Sequence[str] | np.ndarray) -> np.ndarray:
        """Return a mask of the input hashes `keys` that had an embedding when the job started."""
        return np.any([index.find(keys) >= 0 for index in self.known_inputs], axis=0)

    def add(
        self, keys: list[str], tweet_ids: list[str], arrays: Arrays, runtime: str, weights: str
    ) -> None:
        """Buffer a batch's `arrays`, with the `runtime` and `weights` that computed them."""
        provenance = {
            "runtime": np.full(len(keys), runtime.encode()),
            "weights": np.full(len(keys), weights.encode()),
        }
        self.checkpoints.add(keys, tweet_ids, arrays | provenance)

    def fill_builder(
        self, builder: GroupBuilder, rows: np.ndarray, keys: np.ndarray, resources: ExitStack
    ) -> None:
        """Assign the checkpointed embeddings to those `rows` of `builder` that have none.

        Args:
            builder: The group in the next version.
            rows: Row indices in `builder`.
            keys: The input hash of each of `rows`.
            resources: Owns the temporary files, which are read when the store is written.

        Raises:
            CorruptFileError: A checkpoint was corrupted or deleted during the job.
        """
        is_missing = builder.is_missing(rows)
        rows, keys = rows[is_missing], keys[is_missing]
        is_saved = KeyIndex(self.checkpoints.get_saved_keys()).find(keys) >= 0
        rows, keys = rows[is_saved], keys[is_saved]
        if not len(keys):
            return
        spooled_keys, spools = self._spool_outputs(keys, builder.info, resources)
        source_rows = KeyIndex(spooled_keys).find(keys)
        if (source_rows < 0).any():
            raise CorruptFileError(
                f"Checkpoints of {self.info.name!r} next to {self._store_path} were corrupted or "
                "deleted during the job. Rerun it to recompute them."
            )
        builder.assign_rows(rows, spools, source_rows)

    def _spool_outputs(
        self, keys: np.ndarray, info: GroupInfo, resources: ExitStack
    ) -> tuple[np.ndarray, dict[str, "_RowSpool"]]:
        """Copy the outputs for `keys` to temporary files, and their provenance to `info`."""
        key_index = KeyIndex(keys)
        spooled_keys = [keys[:0]]
        spools: dict[str, _RowSpool] = {}
        for arrays in self.checkpoints:
            is_needed = key_index.find(arrays["key"]) >= 0
            if not is_needed.any():
                continue
            del arrays["tweet_id"]
            spooled_keys.append(arrays.pop("key")[is_needed])
            runtimes = set(arrays.pop("runtime")[is_needed].tolist())
            info.runtimes = sorted({*info.runtimes, *map(bytes.decode, runtimes)})
            weights = arrays.pop("weights")[0].decode()
            if not info.rows:
                info.weights = weights
            for name, array in arrays.items():
                if name not in spools:
                    spools[name] = _RowSpool(array, resources)
                if array.shape[1:] != spools[name].shape[1:]:
                    raise BackboneError(
                        f"Backbone {info.name!r} returned dimension {array.shape[1]}, expected "
                        f"{spools[name].shape[1]}. Register it with a new `version`."
                    )
                spools[name].append(array[is_needed])
        return np.concatenate(spooled_keys), spools


class _RowSpool:
    """Rows in an anonymous temporary file, for random access in the store's row order."""

    def __init__(self, template: np.ndarray, resources: ExitStack) -> None:
        self.dtype = template.dtype
        self.shape = (0, *template.shape[1:])
        self._row_bytes = template[:1].nbytes
        self._lock = threading.Lock()
        self._file = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def append(self, rows: np.ndarray) -> None:
        self._file.write(rows.astype(self.dtype, copy=False).data)
        self.shape = (self.shape[0] + len(rows), *self.shape[1:])

    def __getitem__(self, rows: slice) -> np.ndarray:
        block = np.empty((rows.stop - rows.start, *self.shape[1:]), self.dtype)
        with self._lock:
            self._file.seek(rows.start * self._row_bytes)
            self._file.readinto(block.data)
        return block
