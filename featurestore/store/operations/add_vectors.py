"""Adding precomputed embeddings to a store by tweet id."""

from typing import Any, Literal

import numpy as np

from featurestore.backbones.custom import to_embedding_matrix, validate_custom_backbone
from featurestore.backbones.spec import Identity
from featurestore.store.feature_store import FeatureStore, StoreLike
from featurestore.store.format import PRECOMPUTED, GroupInfo
from featurestore.store.index import Ids
from featurestore.store.write.update import open_update
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, StoreError, format_list


@validate_types
def add_vectors(
    store: StoreLike,
    name: str,
    ids: Ids,
    vectors: Any,
    *,
    modality: Literal["image", "text"],
    replace: bool = False,
) -> FeatureStore:
    """Store embeddings that were computed elsewhere, as a backbone.

    Rows outside `ids` are absent. A later call with the same `name` can add them.

    Args:
        store: The store, or its path.
        name: The new backbone's name. It must not be a built-in one.
        ids: Tweet ids, `(tweet_id, image_index)` pairs or a table of posts.
        vectors: An array, a tensor or nested lists of shape `[len(ids), dim]`.
        modality: Which input the embeddings represent. A row loses its embedding if that changes.
        replace: Discard all stored embeddings of `name` first.

    Returns:
        The updated store.

    Raises:
        ArgumentError: An id is repeated or ambiguous, or `vectors` has NaN or infinity.
        StoreError: An id is not in the store, or `name` has other embeddings for it.
        InputError: `name`, `modality` or the shape of `vectors` is invalid.
    """
    validate_custom_backbone(name, modality)
    with open_update(store) as update:
        old_store = update.transaction.require_old_store()
        rows = old_store.index.find_rows(ids)
        matrix = to_embedding_matrix(vectors, len(rows), name)
        _validate_embeddings(old_store, rows, matrix, name)
        identity = Identity(modality, "", PRECOMPUTED, f"{matrix.shape[1]} values", "")
        info = GroupInfo(name, identity, "user's vectors", ["precomputed"])
        update.resolve_group_conflict(info, replace_other=replace, restart=replace)
        builder = update.create_builder(info)
        source_rows = np.arange(len(rows))
        conflicting_rows = builder.find_conflicts(rows, matrix, source_rows)
        if len(conflicting_rows):
            raise StoreError(
                f"Backbone {name!r} already has other vectors for "
                f"{format_list(old_store.index.ids[conflicting_rows])}. Pass `replace=True` to "
                "discard all its stored vectors."
            )
        builder.assign_rows(rows, {"vectors": matrix}, source_rows)
        return update.commit(builder)


def _validate_embeddings(
    store: FeatureStore, rows: np.ndarray, matrix: np.ndarray, name: str
) -> None:
    # A sum is finite only if all its terms are, and needs no second matrix.
    non_finite_rows = rows[~np.isfinite(matrix.sum(axis=1, dtype=float))]
    if len(non_finite_rows):
        raise ArgumentError(
            f"`vectors` of {name!r} has NaN or infinity for "
            f"{format_list(store.index.ids[non_finite_rows])}. Omit these rows."
        )
    repeated_rows = np.flatnonzero(np.bincount(rows) > 1)
    if len(repeated_rows):
        raise ArgumentError(
            f"`ids` gives {name!r} two vectors for {format_list(store.index.ids[repeated_rows])}. "
            "List each row once."
        )
