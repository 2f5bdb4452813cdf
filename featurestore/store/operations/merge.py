"""Merging stores, by the same rules as `extract` adds posts."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from featurestore.posts.ledger import create_records, merge_ledgers
from featurestore.posts.schema import PLACE_TAGS_PREFIX, get_label_columns
from featurestore.store.feature_store import (
    FeatureStore,
    StoreLike,
    get_store_path,
    open_current_version,
)
from featurestore.store.format import HASH_DTYPE, PRECOMPUTED, GroupInfo, get_group_path
from featurestore.store.removals import (
    hash_identifier,
    is_removed,
    log_excluded_ids,
    merge_removals,
)
from featurestore.store.write.group_builder import ROUNDING_TOLERANCE, GroupBuilder
from featurestore.store.write.post_merge import clear_stale_annotations, merge_posts
from featurestore.store.write.recovery import erase_checkpoints
from featurestore.store.write.update import StoreUpdate, open_update
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, StoreError, format_list

_MIN_UNIQUE_ID_LENGTH = 10
_ID_CONFLICT_HINT = "Extract one of the sources again with an id prefix, or omit these posts."
_GROUP_CONFLICT_HINT = "Drop the backbone from one of the stores, or merge a subset without it."


@validate_types
def merge_stores(*stores: StoreLike, out: str | Path) -> FeatureStore:
    """Combine the posts, labels and backbones of several stores.

    If a post of one source differs between the stores, the later store's version is kept. A post
    that any store removed is omitted, unless it was restored later.

    Args:
        *stores: Two or more stores, or their paths.
        out: A new file, or the path of the first store to merge into it.

    Returns:
        The merged store.

    Raises:
        ArgumentError: There are fewer than two stores.
        OutputConflictError: `out` exists and is not the first store.
        StoreError: The stores have different posts under one id, or different embeddings under one
            backbone name.
    """
    if len(stores) < 2:
        raise ArgumentError(f"A merge needs two stores or more, got {len(stores)}.")
    is_in_place = get_store_path(stores[0]) == get_store_path(out)
    sources = [open_current_version(store) for store in (stores[1:] if is_in_place else stores)]
    with open_update(stores[0] if is_in_place else out, must_be_new=not is_in_place) as update:
        if is_in_place:
            update.transaction.require_old_store()
        infos = _merge_group_infos(update, sources)
        update.removals = merge_removals([update.removals, *(store.removals for store in sources)])
        tweet_ids = [tweet_id for store in sources for tweet_id in store.index.ids.tolist()]
        tweet_ids += _find_newly_removed_ids(update)
        is_excluded = is_removed(update.removals, tweet_ids)
        excluded_ids = list(dict.fromkeys(compress(tweet_ids, is_excluded)))
        targets = [name for store in sources for name in get_label_columns(store.columns)]
        update.select_tweets(tweet_ids, targets)
        rows_by_source = [_merge_posts_and_labels(update, store) for store in sources]
        builders = [update.create_builder(info) for info in infos.values()]
        for builder in builders:
            for store, post_rows in zip(sources, rows_by_source, strict=True):
                if builder.info.name in store.backbones:
                    _copy_embeddings(update, builder, store, post_rows)
        log_excluded_ids(excluded_ids)
        if excluded_ids and update.old_store is not None:
            erase_checkpoints(update.old_store, excluded_ids)
        return update.commit(*builders, excluded_ids=excluded_ids)


def _merge_group_infos(update: StoreUpdate, sources: list[FeatureStore]) -> dict[str, GroupInfo]:
    infos = dict(update.old_groups)
    for store in sources:
        for name, info in store.backbones.items():
            first_info = infos.setdefault(name, info)
            if differences := first_info.identity.differences(info.identity):
                raise StoreError(
                    f"Backbone {name!r} of {store.path} differs from an earlier store's in "
                    f"{', '.join(differences)}. {_GROUP_CONFLICT_HINT}"
                )
            runtimes = sorted({*first_info.runtimes, *info.runtimes})
            infos[name] = replace(first_info, runtimes=runtimes)
    return infos


def _find_newly_removed_ids(update: StoreUpdate) -> list[str]:
    """Return the tweets of the destination store that another store has removed."""
    store = update.old_store
    if store is None or update.removals.empty:
        return []
    rows = np.flatnonzero(is_removed(update.removals, store.index.ids.tolist()))
    posts = store.posts_at(rows, ["tweet_id", "source"]).drop_duplicates("tweet_id")
    source_hash_by_id_hash = dict(update.removals[["post", "source"]].to_numpy())
    # Data sets with sequential ids share them, and the destination may be a post's only copy.
    ambiguous_ids = [
        tweet_id
        for tweet_id, source in posts.to_numpy()
        if len(tweet_id) < _MIN_UNIQUE_ID_LENGTH
        and source_hash_by_id_hash[hash_identifier(tweet_id)] not in ("", hash_identifier(source))
    ]
    if ambiguous_ids:
        raise StoreError(
            f"{store.path} contains {format_list(ambiguous_ids)}, which another store removed from "
            "a different source, so they may be other posts. Remove them from this store too, or "
            "restore them in the other."
        )
    return posts["tweet_id"].tolist()


def _merge_posts_and_labels(update: StoreUpdate, store: FeatureStore) -> np.ndarray:
    """Add the posts and the ledger of `store`, and return its rows' indices in `update.posts`."""
    update.transaction.open_source(store)
    incoming = store.posts_at(np.arange(len(store)))
    previous_posts = update.posts
    update.posts, rows = merge_posts(previous_posts, incoming, hint=_ID_CONFLICT_HINT)
    clear_stale_annotations(update.posts, previous_posts, incoming, rows, update.targets)
    # A target of another store may be a plain column here, whose values have no records yet.
    label_columns = get_label_columns(incoming)
    promoted_targets = [
        name for name in update.targets if name in incoming and name not in label_columns
    ]
    update.ledger = merge_ledgers(update.ledger, store.ledger)
    update.add_records(create_records(incoming, promoted_targets))
    update.absent |= store.absent
    return rows


def _copy_embeddings(
    update: StoreUpdate, builder: GroupBuilder, store: FeatureStore, post_rows: np.ndarray
) -> None:
    """Copy the embeddings of `store` whose input is that of the merged row at `post_rows`."""
    name = builder.info.name
    info = store.backbones[name]
    hash_column = f"{builder.info.modality}_hash"
    group = update.transaction.open_source(store)[get_group_path(name)]
    merged_hashes = update.posts[hash_column].to_numpy()[post_rows].astype(HASH_DTYPE)
    source_rows = np.flatnonzero(merged_hashes == store.column(hash_column).astype(HASH_DTYPE))
    present_rows = source_rows[store.present(name)[source_rows]]
    target_rows = update.get_builder_rows()[post_rows]

    may_drift = bool(info.state) and not name.startswith(PLACE_TAGS_PREFIX)
    has_other_state = may_drift and builder.info.state not in ("", info.state)
    has_overlap = not builder.is_missing(target_rows[present_rows]).all()
    if has_other_state and len(present_rows) and builder.status.any() and not has_overlap:
        raise StoreError(
            f"Backbone {name!r} of {store.path} may have other weights than in an earlier store. "
            "Extract a few of the same posts into both stores, so that they can be compared."
        )
    is_precomputed = info.identity.preprocessing == PRECOMPUTED
    if is_precomputed or may_drift:
        tolerance = 0 if is_precomputed else ROUNDING_TOLERANCE
        conflicting_rows = builder.find_conflicts(
            target_rows[present_rows], group["vectors"], present_rows, tolerance
        )
        if len(conflicting_rows):
            tweet_ids = store.index.ids[np.isin(target_rows, conflicting_rows)]
            raise StoreError(
                f"{store.path} has other {name} vectors than an earlier store for "
                f"{format_list(tweet_ids)}. {_GROUP_CONFLICT_HINT}"
            )
    builder.copy_rows(target_rows[source_rows], group, source_rows)
