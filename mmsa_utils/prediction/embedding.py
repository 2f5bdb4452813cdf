"""Providing the embeddings that a model reads: computed in memory, or through a store."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore import (
    INT8_BACKBONES,
    ArgumentError,
    ExtractionOptions,
    FeatureStore,
    Identity,
    Status,
    StoreError,
    embed_posts,
    find_backbone,
    get_backbone_name,
    run_extraction,
)
from featurestore.posts.schema import CORE_COLUMNS, NO_IMAGE, get_strings
from featurestore.utils.device import INT8, PRECISIONS, is_int8_faster
from featurestore.utils.log import logger
from mmsa_utils.prediction.model import PLACES_HEAD, Model, check_identity
from mmsa_utils.prediction.places import PlacesHead

_MAX_LISTED_FILES = 10
_INPUT_COLUMNS = {"image": "image_path", "text": "text"}


class Embedder:
    """Provides a model's inputs: a matrix for each backbone, and the spans under `PLACES_HEAD`.

    Args:
        model: The model.
        weights: Local weight files by backbone name.
        device: The device, or None for the fastest.
        precision: The precision of the backbones that are not in `int8_backbones`.
        int8_backbones: The backbones to replace with their variant `NAME@int8`.
    """

    def __init__(
        self,
        model: Model,
        weights: Mapping[str, str | Path],
        device: str | None,
        precision: str | None,
        int8_backbones: Collection[str],
    ) -> None:
        self.model = model
        self._weights = weights
        self._device = device
        self._precision = None if precision == INT8 else precision
        self._int8_backbones = int8_backbones
        # Each of these has the name of an input as its key.
        self._backbone_names = {name: name for name in model.backbones}
        self._modalities = {name: identity.modality for name, identity in model.backbones.items()}
        self._group_names = {
            name: f"{name}@{INT8}" if name in int8_backbones else name for name in model.backbones
        }
        self._tagger = None
        if isinstance(head := model.heads.get(PLACES_HEAD), PlacesHead):
            [backbone] = head.backbones
            tagger_precision = INT8 if backbone in int8_backbones else self._precision
            self._tagger = head.create_tagger(weights, device, tagger_precision)
            self._backbone_names[PLACES_HEAD] = backbone
            self._modalities[PLACES_HEAD] = "text"
            self._group_names[PLACES_HEAD] = self._tagger.group_name
        for name in weights.keys() - self._backbone_names.values():
            logger.warning(
                f"The model does not read {find_backbone(name).name}, so its weights are not used."
            )

    def compute_embeddings(
        self, posts: pd.DataFrame, names: list[str] | None = None
    ) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        """Return `posts` with their hashes, and the inputs `names` (default: all) in memory."""
        names = self._select_inputs(posts, names)
        result = embed_posts(posts, self._create_options(names))
        _log_unreadable_files(result.unreadable)
        group_names = {name: self._resolve_group_name(name) for name in names}
        return result.posts, {
            name: result.embeddings[group_name]
            for name, group_name in group_names.items()
            if group_name in result.embeddings
        }

    def update_store(self, posts: pd.DataFrame, path: Path) -> tuple[FeatureStore, np.ndarray]:
        """Add `posts` and the model's inputs to the store at `path`. Return it and their rows."""
        names = self._select_inputs(posts, None)
        image_names = [name for name in names if self._modalities[name] == "image"]
        is_remote = self._find_remote_rows(posts, path, image_names)
        if is_remote.any():
            logger.warning(
                f"The image files of {is_remote.sum():,} rows are not on this machine. "
                f"Their embeddings are read from {path}, where it has them."
            )
            if posts["image_path"][~is_remote].notna().any():
                self._extract_inputs(posts[~is_remote], path, image_names)
            names = [name for name in names if name not in image_names]
            if not names:
                store = FeatureStore(path)
                return store, store.index.find_rows(posts)
        return self._extract_inputs(posts, path, names)

    def load_embeddings(
        self, store: FeatureStore, rows: np.ndarray, required_names: set[str]
    ) -> dict[str, np.ndarray]:
        """Read the model's inputs for `rows` of `store`, with NaN where a row has none.

        The inputs `required_names` are computed where the store lacks them, and are not saved.
        """
        embeddings = {}
        is_missing = {}
        for name, modality in self._modalities.items():
            needs_embedding = store.column(f"{modality}_hash", rows) != b""
            if group := self._find_stored_group(store, name, is_required=name in required_names):
                needs_embedding &= store.status(group)[rows] == Status.ABSENT.value
                if store.backbones[group].rows:
                    embeddings[name] = store.load_rows(group, rows, missing="nan")
            if name in required_names and needs_embedding.any():
                is_missing[name] = needs_embedding
        for modality, column in _INPUT_COLUMNS.items():
            if names := [name for name in is_missing if self._modalities[name] == modality]:
                indices = np.flatnonzero(np.any([is_missing[name] for name in names], axis=0))
                computed = self._embed_stored_posts(store, rows[indices], column, names)
                for name, matrix in computed.items():
                    if name not in embeddings:
                        embeddings[name] = np.full((len(rows), matrix.shape[1]), np.nan, np.float32)
                    embeddings[name][indices] = matrix
        return embeddings

    def _select_inputs(self, posts: pd.DataFrame, names: list[str] | None) -> list[str]:
        """Return those of `names` whose modality occurs in `posts`, and check their weights."""
        has_input = {key: posts[column].notna().any() for key, column in _INPUT_COLUMNS.items()}
        names = [name for name in names or self._modalities if has_input[self._modalities[name]]]
        names = names or list(self._modalities)  # Extraction then reports that none can run.
        for name in names:
            self.model.check_weights(self._backbone_names[name], self._weights)
        return names

    def _resolve_group_name(self, name: str) -> str:
        """Return the name under which extraction reproduces the input `name`."""
        group_name = self._group_names[name]
        if name == PLACES_HEAD:
            return group_name
        identity = self.model.backbones[name]
        if identity.cleaning not in ("", "light", *name.split("@")):
            group_name += f"@{identity.cleaning}"
        return get_backbone_name(group_name, identity, self._weights.get(name))

    def _create_options(self, names: list[str]) -> ExtractionOptions:
        group_names = {
            name: self._resolve_group_name(name) for name in names if name != PLACES_HEAD
        }
        return ExtractionOptions(
            list(group_names.values()),
            {group_names[name]: self._weights[name] for name in group_names.keys() & self._weights},
            device=self._device,
            precision=self._precision,
            tagger=self._tagger if PLACES_HEAD in names else None,
        )

    def _extract_inputs(
        self, posts: pd.DataFrame, path: Path, names: list[str]
    ) -> tuple[FeatureStore, np.ndarray]:
        result = run_extraction(posts, path, self._create_options(names))
        _log_unreadable_files(result.unreadable)
        return result.store, result.rows

    def _find_remote_rows(self, posts: pd.DataFrame, path: Path, names: list[str]) -> np.ndarray:
        """Flag the posts with a missing image file, if most files are missing.

        Extraction would reject such a source. Nothing is flagged, so that it still does, unless
        the store at `path` has embeddings of the backbones `names` for some of those posts.
        """
        is_remote = np.zeros(len(posts), bool)
        if not names or not path.exists():
            return is_remote
        image_paths = get_strings(posts, "image_path")
        distinct_paths = set(image_paths) - {""}
        missing_paths = {file for file in distinct_paths if not Path(file).is_file()}
        if 2 * len(missing_paths) <= len(distinct_paths):
            return is_remote
        store = FeatureStore(path)
        remote_ids = set(posts["tweet_id"][[file in missing_paths for file in image_paths]])
        for group in (self._group_names[name] for name in names):
            stored_ids = store.index.ids[store.present(group)] if group in store.backbones else []
            if remote_ids.isdisjoint(stored_ids):
                return is_remote
        return posts["tweet_id"].isin(remote_ids).to_numpy()

    def _embed_stored_posts(
        self, store: FeatureStore, rows: np.ndarray, column: str, names: list[str]
    ) -> dict[str, np.ndarray]:
        posts = store.posts_at(rows, [column])
        if (posts[column] == "").any():
            raise StoreError(
                f"The model needs {', '.join(names)}, which {store.path} lacks, and the store "
                "holds no posts to embed. Predict on the original source."
            )
        logger.info(f"{store.path} lacks {', '.join(names)}. Embedding {len(posts):,} rows now.")
        posts["tweet_id"] = posts.index.astype(str)
        posts["image_index"] = 0 if column == "image_path" else NO_IMAGE
        posts["source"] = "predict"
        return self.compute_embeddings(posts.reindex(columns=CORE_COLUMNS), names)[1]

    def _find_stored_group(
        self, store: FeatureStore, name: str, *, is_required: bool
    ) -> str | None:
        """Return the group of `store` that has the identity of the input `name`, if any."""
        named_group = store.backbones.get(self._group_names[name])
        if name == PLACES_HEAD:  # The group's name contains the tagger's version.
            return named_group.name if named_group else None
        expected = self.model.backbones[name]
        if name in self._int8_backbones:
            expected = _to_int8_identity(name, expected)
        if named_group and named_group.identity == expected:
            return named_group.name
        for group in store.backbones.values():
            if group.identity == expected and expected.weights_sha256:
                return group.name
        if named_group and is_required:
            check_identity(name, expected, named_group.identity)
        return None


def select_int8_backbones(
    model: Model,
    store: FeatureStore | None,
    device: str | None,
    precision: str | None,
    *,
    allow_automatic: bool,
) -> list[str]:
    """Return the backbones of `model` to run in int8, which is faster but slightly less exact.

    Args:
        model: The model.
        store: The store in use. Its exact embeddings are preferred, and then its int8 ones.
        device: The requested device.
        precision: The requested precision.
        allow_automatic: Without a `precision`, choose int8 on a CPU where it is faster.

    Raises:
        ArgumentError: `precision` is unknown, or is "int8" on another device than the CPU.
    """
    if precision not in (None, INT8, *PRECISIONS):
        raise ArgumentError(
            f"`precision` must be 'fp32', 'fp16', 'bf16' or 'int8', got {precision!r}."
        )
    if precision in PRECISIONS:
        return []
    if precision == INT8 and device not in (None, "auto", "cpu"):
        raise ArgumentError(
            f'`precision="int8"` runs only on the CPU, but `device` is {device!r}. Omit either.'
        )
    stored = [] if store is None else [group.identity for group in store.backbones.values()]
    return [
        name
        for name, identity in model.backbones.items()
        if name in INT8_BACKBONES
        and identity not in stored
        and (
            precision == INT8
            or _to_int8_identity(name, identity) in stored
            or (allow_automatic and is_int8_faster(device))
        )
    ]


def _to_int8_identity(name: str, identity: Identity) -> Identity:
    return replace(identity, pooling=find_backbone(name).to_int8().pooling)


def _log_unreadable_files(errors: Mapping[str, str]) -> None:
    for path, error in islice(errors.items(), _MAX_LISTED_FILES):
        logger.warning(f"Cannot read {path}: {error}")
    if len(errors) > _MAX_LISTED_FILES:
        logger.warning(f"In total, {len(errors):,} image files cannot be read.")
