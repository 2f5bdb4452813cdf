"""Saving the results of `iter_batches` in a store's pending update."""

import numpy as np
import pandas as pd

from featurestore.extraction.image_loader import ImageMetadata
from featurestore.extraction.jobs import KnownInputs
from featurestore.extraction.model_runner import EmbeddedBatch, ModelRunner
from featurestore.store.index import KeyIndex
from featurestore.store.io.row_gather import decode_strings
from featurestore.store.write.update import StoreUpdate
from featurestore.utils.log import logger

_NON_FINITE_ERROR = "the model gave NaN or infinity, even in fp32"


class StoreWriter:
    """Checkpoints each result as it arrives, and then fills in the rows' hashes and errors.

    Args:
        update: The pending update, which has a group for each of `runners`.
        rows: The indices in `update.posts` of the job's posts.
        runners: The job's models.

    Attributes:
        posts: The job's posts, with the columns that `iter_batches` reads.
        known: The inputs whose results are in the store or in its checkpoints.
        embedded_counts: The number of inputs that each group has embedded in this job.
        image_errors: The error of each image file that cannot be read, by path.
    """

    def __init__(self, update: StoreUpdate, rows: np.ndarray, runners: list[ModelRunner]) -> None:
        self._update = update
        self._rows = rows
        self._groups = {runner.name: update.groups[runner.name] for runner in runners}
        self._non_finite_hashes: dict[str, set[str]] = {name: set() for name in self._groups}
        self._notices = {r.name: r.notice for r in runners if r.name not in update.old_groups}
        self._image_hashes: dict[str, str] = {}
        self._new_phashes: dict[str, str] = {}
        for part in update.phash_checkpoints:
            self._new_phashes.update(
                zip(decode_strings(part["key"]), decode_strings(part["phash"]), strict=True)
            )
        old = update.old_store
        self._stored_phashes = np.empty(0, "S1") if old is None else old.column("image_phash")
        self._phash_index = KeyIndex(update.get_stored_hashes("image"), self._stored_phashes != b"")

        self.posts = update.posts[["tweet_id", "text", "text_hash", "image_path"]].iloc[rows]
        self.known = KnownInputs(
            {name: group.known_inputs for name, group in self._groups.items()},
            (self._phash_index, KeyIndex(update.phash_checkpoints.get_saved_keys())),
        )
        self.embedded_counts = dict.fromkeys(self._groups, 0)
        self.image_errors: dict[str, str] = {}

    def save_batch(self, batch: EmbeddedBatch) -> None:
        """Add the embeddings to their group's checkpoints."""
        if notice := self._notices.pop(batch.group, ""):
            logger.info(notice)
        hashes = [key.hash for key in batch.keys]
        tweet_ids = [key.tweet_id for key in batch.keys]
        self._groups[batch.group].add(hashes, tweet_ids, batch.arrays, batch.runtime, batch.weights)
        self.embedded_counts[batch.group] += batch.input_count
        self._non_finite_hashes[batch.group].update(key.hash for key in batch.non_finite_keys)
        self._update.save_checkpoints()

    def save_image_metadata(self, metadata: ImageMetadata) -> None:
        """Record the content hashes and errors, and checkpoint the perceptual hashes."""
        self._image_hashes |= metadata.hashes
        self.image_errors |= metadata.errors
        if metadata.phashes:
            hashes = [key.hash for key in metadata.phashes]
            tweet_ids = [key.tweet_id for key in metadata.phashes]
            phashes = list(metadata.phashes.values())
            self._new_phashes.update(zip(hashes, phashes, strict=True))
            self._update.phash_checkpoints.add(hashes, tweet_ids, {"phash": np.array(phashes, "S")})
            self._update.save_checkpoints()

    def finalize_rows(self) -> None:
        """Write the image hashes into `update.posts`, and mark the rows that failed."""
        posts = self._update.posts
        image_hashes = posts["image_hash"].tolist()
        image_errors = {}
        for row, path in zip(self._rows.tolist(), self.posts["image_path"].tolist(), strict=True):
            # A file that cannot be read keeps its stored hash, and therefore its embeddings.
            image_hashes[row] = self._image_hashes.get(path, image_hashes[row])
            if path in self.image_errors:
                image_errors[row] = self.image_errors[path]
        posts["image_hash"] = image_hashes
        posts["image_phash"] = self._find_phashes(image_hashes)
        for name, group in self._groups.items():
            if group.info.modality == "image":
                group.errors |= image_errors
            hashes = posts[f"{group.info.modality}_hash"]
            group.errors |= _mark_non_finite(hashes, self._non_finite_hashes[name])

    def _find_phashes(self, image_hashes: list[str]) -> list[str]:
        stored_rows = self._phash_index.find(image_hashes)
        # The index -1, for an image that is not stored, selects the appended empty string.
        stored_phashes = decode_strings(np.append(self._stored_phashes, b"")[stored_rows])
        return list(map(self._new_phashes.get, image_hashes, stored_phashes))


def _mark_non_finite(hashes: pd.Series, failed_hashes: set[str]) -> dict[int, str]:
    if not failed_hashes:
        return {}
    return dict.fromkeys(np.flatnonzero(hashes.isin(failed_hashes)).tolist(), _NON_FINITE_ERROR)
