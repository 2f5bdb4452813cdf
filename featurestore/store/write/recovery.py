"""A writer's use of checkpoints and the journal: retain published work, and restore lost work."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.posts.ledger import RECORD_FIELDS, SOURCE_METHOD
from featurestore.store import journal
from featurestore.store.feature_store import FeatureStore
from featurestore.store.format import GroupInfo
from featurestore.store.index import KeyIndex
from featurestore.store.removals import is_removed
from featurestore.store.write.checkpoints import (
    CheckpointSet,
    erase_results,
    has_checkpoint_directory,
    read_checkpoints,
)


def recover_lost_updates(store_path: Path, store: FeatureStore | None) -> None:
    """Make overwritten work pending again, except that of removed posts.

    Args:
        store_path: The store's file, whose lock the caller holds.
        store: Its current version, or None if there is none.
    """
    is_restored = journal.restore_lost_entries(store_path, [] if store is None else store.lineage)
    if is_restored and store is not None and len(store.removals):
        tweet_ids = set(journal.read_pending_labels(store_path)["tweet_id"])
        for arrays in read_checkpoints(store_path, "*"):
            tweet_ids.update(tweet_id.decode() for tweet_id in arrays["tweet_id"])
        candidates = np.array(sorted(tweet_ids), object)
        removed_ids = set(candidates[is_removed(store.removals, candidates.tolist())])
        erase_results(store_path, removed_ids, set())
        journal.discard_pending_labels(store_path, removed_ids)


def select_lost_labels(store: FeatureStore, incoming_ids: Collection[str]) -> pd.DataFrame:
    """Return the pending ledger records of the posts in `store` or in `incoming_ids`."""
    records = journal.read_pending_labels(store.path)
    if records.empty:
        return records
    return records[records["tweet_id"].isin({*store.index.ids, *incoming_ids})]


def retain_added_labels(
    store: FeatureStore, ledger: pd.DataFrame, old_ledger: pd.DataFrame
) -> None:
    """Journal the new records of `ledger`, except a source's, which a rerun provides again."""
    records = ledger[ledger["how"] != SOURCE_METHOD]
    if len(records):
        is_duplicate = pd.concat([old_ledger, records]).duplicated(RECORD_FIELDS).to_numpy()
        journal.retain_labels(store.path, records[~is_duplicate[len(old_ledger) :]], store.lineage)


def release_checkpoints(
    store: FeatureStore, checkpoints: CheckpointSet, info: GroupInfo | None, *, retain: bool
) -> None:
    """Remove from `checkpoints` the files whose results are all in `store`.

    Args:
        store: The current version of the store.
        checkpoints: The checkpoints of one group.
        info: That group, or None for the perceptual hashes.
        retain: Move the files to the journal instead of deleting them.
    """
    if not len(checkpoints.get_saved_keys()):
        return
    if info is None:
        stored_keys = KeyIndex(store.column("image_hash"))
    else:
        stored_keys = KeyIndex(store.column(f"{info.modality}_hash"), store.present(info.name))
    lineage = store.lineage if retain else ()
    checkpoints.discard_stored(lambda keys: stored_keys.find(keys) >= 0, lineage)


def erase_checkpoints(store: FeatureStore, tweet_ids: list[str]) -> set[str]:
    """Erase `tweet_ids` and their inputs from the checkpoints and the journal of `store`.

    Returns:
        Those of `tweet_ids` that had a checkpointed result.
    """
    if not has_checkpoint_directory(store.path):
        return set()
    journal.erase_entries(store.path, set(tweet_ids))
    rows = store.index.find_tweet_rows(tweet_ids)
    text_hashes = store.column("text_hash", rows).tolist()
    image_hashes = store.column("image_hash", rows).tolist()
    return erase_results(store.path, set(tweet_ids), {*text_hashes, *image_hashes})
