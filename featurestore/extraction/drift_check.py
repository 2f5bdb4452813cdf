"""Detecting a backbone that has changed although its identity has not.

The identity does not cover a user's code or the settings beside local weights. For such a
backbone, a few stored inputs are embedded again and compared with their stored embeddings.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from featurestore.backbones.names import format_variant_name
from featurestore.extraction.model_runner import BackboneRunner
from featurestore.posts.cleaning import clean_text
from featurestore.posts.images import ImageError, decode_image, read_image_bytes
from featurestore.store.index import KeyIndex
from featurestore.store.write import checkpoints
from featurestore.store.write.group_builder import ROUNDING_TOLERANCE, compute_relative_distances
from featurestore.store.write.update import StoreUpdate
from featurestore.utils.errors import StoreError
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.log import logger

_SAMPLE_COUNT = 2
_MAX_SEARCHED_ROWS = 200
_SAME_RUNTIME_TOLERANCE = 0.01
# A distance counts as drift only above this multiple of the model's variation between calls.
_NOISE_FACTOR = 3


class _Sample(NamedTuple):
    model_input: Any
    expected_embedding: np.ndarray


class DriftCheck:
    """Compares backbones with their stored and checkpointed embeddings.

    Args:
        update: The store's pending update.
        replace: Restart a group whose backbone has changed, instead of raising `StoreError`.
    """

    def __init__(self, update: StoreUpdate, *, replace: bool) -> None:
        self._update = update
        self._replace = replace
        self._deferred: dict[str, BackboneRunner] = {}

    def check_backbone(self, runner: BackboneRunner) -> None:
        """Erase outdated checkpoints, and compare the backbone with its stored group.

        Without a sign of change the comparison is deferred, so that a rerun with no new inputs
        embeds nothing.
        """
        info = runner.info
        store_path = self._update.path
        stored = self._update.old_groups.get(info.name)
        is_configuration_unknown = (
            stored is not None and stored.identity.configuration != info.identity.configuration
        )
        if not (info.state or is_configuration_unknown):
            return
        if _has_drifted(runner, self._sample_checkpoints(runner), []):
            logger.warning(f"{info.name} has changed since its checkpoints, so they are discarded.")
            checkpoints.delete_checkpoints(store_path, info.compute_digest())
        if stored is not None:
            may_have_changed = is_configuration_unknown or stored.state != info.state
            if (
                self._replace
                or may_have_changed
                or checkpoints.has_checkpoints(store_path, info.compute_digest())
            ):
                self._compare_with_store(runner)
            else:
                self._deferred[info.name] = runner
        runner.unload()

    def run_deferred_check(self, name: str) -> None:
        """Run any deferred comparison of the group `name`. Call it before saving a batch."""
        if name in self._deferred:
            self._compare_with_store(self._deferred.pop(name))

    def _compare_with_store(self, runner: BackboneRunner) -> None:
        stored = self._update.old_groups[runner.name]
        if not stored.rows:
            return
        samples = self._sample_store(runner)
        if not samples:
            logger.warning(
                f"No input of a stored {runner.name} embedding is available, so none was compared."
            )
        elif _has_drifted(runner, samples, stored.runtimes):
            if not self._replace:
                raise StoreError(
                    f"{runner.name} no longer returns the embeddings in {self._update.path}, so "
                    "its weights or settings have changed. To keep both, name the new one "
                    f"{format_variant_name(runner.name, 'NAME')}. Otherwise pass `replace=True`."
                )
            self._update.resolve_group_conflict(runner.info, replace_other=True, restart=True)

    def _sample_store(self, runner: BackboneRunner) -> list[_Sample]:
        """Prefer this job's posts, because the store may lack texts or have outdated paths."""
        store = self._update.transaction.require_old_store()
        posts = self._update.posts
        is_present = store.present(runner.name)
        index = KeyIndex(self._update.get_stored_hashes(runner.modality), is_present)
        is_stored = index.find(posts[f"{runner.modality}_hash"].tolist()) >= 0
        stored_posts = store.posts_at(np.flatnonzero(is_present)[-_MAX_SEARCHED_ROWS:])
        candidates = pd.concat([posts[is_stored][:_MAX_SEARCHED_ROWS], stored_posts])
        return [
            _Sample(model_input, store.load_rows(runner.name, index.find([input_hash]))[0])
            for input_hash, model_input in islice(_iter_inputs(runner, candidates), _SAMPLE_COUNT)
        ]

    def _sample_checkpoints(self, runner: BackboneRunner) -> list[_Sample]:
        posts = self._update.posts
        for checkpoint in checkpoints.read_checkpoints(
            self._update.path, runner.info.compute_digest()
        ):
            index = KeyIndex(checkpoint["key"])
            tweet_ids = [tweet_id.decode() for tweet_id in checkpoint["tweet_id"]]
            candidates = posts[posts["tweet_id"].isin(tweet_ids)]
            for input_hash, model_input in _iter_inputs(runner, candidates):
                [row] = index.find([input_hash])
                if row >= 0:
                    return [_Sample(model_input, checkpoint["vectors"][row])]
        return []


def _has_drifted(
    runner: BackboneRunner, samples: list[_Sample], stored_runtimes: list[str]
) -> bool:
    if not samples:
        return False
    encoder = runner.encoder
    inputs = [encoder.prepare(sample.model_input) for sample in samples]
    actual = encoder.embed(inputs)["vectors"]
    expected = np.stack([sample.expected_embedding for sample in samples])
    is_same_runtime = all(runtime.startswith(str(runner.runtime)) for runtime in stored_runtimes)
    has_weights_file = bool(runner.group.weights_path.name)
    tolerance = (
        _SAME_RUNTIME_TOLERANCE if is_same_runtime and not has_weights_file else ROUNDING_TOLERANCE
    )
    distance = compute_relative_distances(actual, expected).max()
    if distance <= tolerance:
        return False
    # Some models vary from one call or batch to the next.
    unbatched = np.concatenate([encoder.embed([item])["vectors"] for item in inputs])
    is_noise = distance <= _NOISE_FACTOR * compute_relative_distances(actual, unbatched).max()
    return not is_noise


def _iter_inputs(runner: BackboneRunner, posts: pd.DataFrame) -> Iterator[tuple[str, Any]]:
    """Yield the hash and the cleaned text or decoded image of each distinct, available input."""
    if runner.modality == "text":
        for text in posts["text"][posts["text"] != ""].unique():
            yield hash_bytes(text.encode()), clean_text(text, runner.info.identity.cleaning)
        return
    files = posts.loc[posts["image_path"] != "", ["image_path", "image_hash"]].drop_duplicates()
    for path, stored_hash in files.to_numpy():
        try:
            content = read_image_bytes(path)
            image_hash = hash_bytes(content)
            if stored_hash in ("", image_hash):
                yield image_hash, decode_image(content)
        except ImageError:
            continue
