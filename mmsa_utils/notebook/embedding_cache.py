"""Copying a store's embeddings into the store that `predict` uses as its cache."""

import tempfile
from pathlib import Path

import numpy as np

from featurestore import FeatureStore, merge_stores, subset_store
from featurestore.posts.schema import PLACE_TAGS_PREFIX
from mmsa_utils.prediction.model import Model


def copy_embeddings(store: FeatureStore, cache_path: Path, model: Model) -> None:
    """Copy the embeddings that `model` reads, and the record of removed posts, to the cache.

    Args:
        store: The store to read. It is not modified.
        cache_path: The cache, which is created if necessary and rewritten only if outdated.
        model: The model whose backbones are copied, where their identity in `store` is the same.
    """
    names = [
        name
        for name, group in store.backbones.items()
        if name.startswith(PLACE_TAGS_PREFIX) or group.identity == model.backbones.get(name)
    ]
    if not names:
        return
    if not cache_path.exists():
        subset_store(store, cache_path, backbones=names)
    elif not _is_cached(store, FeatureStore(cache_path), names):
        with tempfile.TemporaryDirectory() as temp_directory:
            subset = subset_store(store, Path(temp_directory) / "subset.h5", backbones=names)
            merge_stores(cache_path, subset, out=cache_path)


def _is_cached(store: FeatureStore, cache: FeatureStore, names: list[str]) -> bool:
    if not set(store.removals.itertuples(False)) <= set(cache.removals.itertuples(False)):
        return False
    for name in names:
        if name not in cache.backbones:
            return False
        # By post, not by content: the cache follows the source, which may be newer than the store.
        stored_ids = store.column("tweet_id")[store.present(name)]
        if not np.isin(stored_ids, cache.column("tweet_id")[cache.present(name)]).all():
            return False
    return True
