"""Verifying a store, and dropping backbones from it."""

import numpy as np

from featurestore.store import journal
from featurestore.store.feature_store import FeatureStore, StoreLike, get_store_path
from featurestore.store.format import build_corruption_error
from featurestore.store.io.snapshot import Snapshot
from featurestore.store.write.checkpoints import delete_checkpoints
from featurestore.store.write.transaction import open_transaction
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import StoreError


@validate_types
def verify_store(store: StoreLike) -> None:
    """Verify every byte of a store against its checksums.

    Args:
        store: The store, or its path.

    Raises:
        CorruptFileError: A checksum fails, or the file is not a store.
        StoreError: The store does not exist, or has no checksums.
        FormatVersionError: A later release wrote the store.
    """
    path = get_store_path(store)
    corrupt_datasets = Snapshot(path).find_corrupt_datasets()
    if corrupt_datasets:
        raise build_corruption_error(path, corrupt_datasets)
    FeatureStore(path)  # Rejects other HDF5 files and later format versions.
    if corrupt_datasets is None:
        raise StoreError(
            f"{path} has no checksums, so it cannot be verified. Its next update adds them."
        )


@validate_types
def drop_backbone(store: StoreLike, *names: str) -> FeatureStore:
    """Delete backbones from a store, with their embeddings and checkpoints.

    Args:
        store: The store, or its path.
        *names: The backbones to delete.

    Returns:
        The updated store.

    Raises:
        StoreError: The store does not exist, lacks one of `names`, or is locked by another job.
    """
    with open_transaction(store) as transaction:
        old_store = transaction.require_old_store()
        dropped_infos = [
            old_store.group_info(name) for name in names if name not in old_store.absent
        ]
        kept_names = [name for name in old_store.backbones if name not in names]
        contents = transaction.copy_contents(old_store, np.arange(len(old_store)), kept_names)
        contents.absent = {
            name: reason for name, reason in old_store.absent.items() if name not in names
        }
        new_store = transaction.publish(contents)
        journal.erase_entries(old_store.path, ())
        for info in dropped_infos:
            delete_checkpoints(old_store.path, info.compute_digest())
        return new_store
