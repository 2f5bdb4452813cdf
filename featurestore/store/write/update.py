"""Adding to a store: results are checkpointed, and a complete new file then replaces the old one.

Only the rows that a job selects are held in memory. The others are copied between files in blocks.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from featurestore.backbones.names import format_variant_name
from featurestore.posts.ledger import (
    add_records,
    create_empty_ledger,
    create_records,
    find_outdated_records,
    format_outdated_message,
    merge_ledgers,
    resolve_labels,
)
from featurestore.posts.schema import get_label_columns, get_origin_column
from featurestore.store import journal
from featurestore.store.feature_store import FeatureStore, StoreLike
from featurestore.store.format import (
    HASH_DTYPE,
    PRECOMPUTED,
    GroupInfo,
    get_column_path,
    get_group_path,
    get_output_datasets,
)
from featurestore.store.index import KeyIndex
from featurestore.store.removals import create_empty_removals
from featurestore.store.write import recovery
from featurestore.store.write.checkpoints import CheckpointSet
from featurestore.store.write.columns import Column, encode_series
from featurestore.store.write.group_builder import GroupBuilder
from featurestore.store.write.group_update import GroupUpdate
from featurestore.store.write.post_merge import create_empty_posts
from featurestore.store.write.stream_writer import StoreContents
from featurestore.store.write.transaction import Transaction, open_transaction
from featurestore.utils.errors import StoreError
from featurestore.utils.log import logger

CHECKPOINT_SECONDS = 30.0
CHECKPOINT_BYTES = 2**26


class StoreUpdate:
    """A pending update: call `select_tweets`, edit or extend `posts`, add embeddings, `commit`.

    Attributes:
        old_store: The current version, or None if there is none.
        old_groups: Its groups whose embeddings are kept, by name.
        old_posts: Its rows of the selected tweets.
        posts: The new state of those rows, followed by any new rows.
        ledger: The label records of the selected tweets.
        targets: The label columns that `commit` derives from `ledger`.
        groups: The new embeddings of each started group, by name.
    """

    def __init__(self, transaction: Transaction) -> None:
        old_store = transaction.old_store
        self.transaction = transaction
        self.path = transaction.path
        self.old_store = old_store
        self.old_groups = {} if old_store is None else dict(old_store.backbones)
        self.absent = {} if old_store is None else dict(old_store.absent)
        self.removals = create_empty_removals() if old_store is None else old_store.removals
        self.groups: dict[str, GroupUpdate] = {}
        self.phash_checkpoints = CheckpointSet(self.path, "phash")
        self._old_row_count = 0 if old_store is None else len(old_store)
        self._hashes_by_modality: dict[str, np.ndarray] = {}
        self._input_index_by_group: dict[str, KeyIndex] = {}
        self._last_checkpoint_time = time.monotonic()
        self.select_tweets([])

    def select_tweets(self, tweet_ids: Sequence[str], targets: Sequence[str] = ()) -> None:
        """Load the rows and records of `tweet_ids` into `old_posts`, `posts` and `ledger`.

        Labels that another job overwrote are restored, so their tweets are selected too.

        Args:
            tweet_ids: The tweets to update. They need not be stored.
            targets: Columns that will receive labels. If one is a plain column so far, all rows are
                selected, and its values become records of the source.
        """
        store = self.old_store
        self._lost_labels = create_empty_ledger()
        if store is not None and tweet_ids:
            self._lost_labels = recovery.select_lost_labels(store, tweet_ids)
        if len(self._lost_labels):
            logger.info(f"Restoring {len(self._lost_labels):,} labels that another job overwrote.")
            tweet_ids = [*tweet_ids, *self._lost_labels["tweet_id"]]
            targets = [*targets, *self._lost_labels["target"].unique()]
        stored_columns = [] if store is None else store.columns
        promoted_targets = [
            target
            for target in targets
            if target in stored_columns and get_origin_column(target) not in stored_columns
        ]
        self._rows = self._record_indices = self._dropped_rows = np.empty(0, int)
        self._old_ledger = create_empty_ledger()
        if store is not None and tweet_ids:
            if promoted_targets:
                self._rows = np.arange(len(store))
            else:
                self._rows = store.index.find_tweet_rows(tweet_ids)
            self._record_indices = store.find_records(store.column("tweet_id", self._rows))
            self._old_ledger = store.records_at(self._record_indices)
        self.old_posts = create_empty_posts() if store is None else store.posts_at(self._rows)
        self.posts = self.old_posts.copy()
        self.ledger = self._old_ledger
        if len(self._lost_labels):
            self.ledger = merge_ledgers(self.ledger, self._lost_labels)
        self.targets = list(dict.fromkeys([*get_label_columns(self.posts), *targets]))
        self.add_records(create_records(self.posts, promoted_targets))

    def add_records(self, records: pd.DataFrame) -> None:
        """Add label records to `ledger`. Only `commit` writes the label columns."""
        if len(records):
            self.ledger = add_records(self.ledger, records, self.posts)

    def drop_rows(self, mask: np.ndarray) -> None:
        """Delete the stored rows of `posts` where `mask` is true. Their records are kept."""
        if mask.any():
            is_dropped = mask[: len(self._rows)]
            self._dropped_rows = np.union1d(self._dropped_rows, self._rows[is_dropped])
            self._rows = self._rows[~is_dropped]
            self.old_posts = self.old_posts[~is_dropped].reset_index(drop=True)
            self.posts = self.posts[~mask].reset_index(drop=True)

    def get_builder_rows(self) -> np.ndarray:
        """Return the index of each row of `posts` in a builder, which still has dropped rows."""
        new_rows = self._old_row_count + np.arange(len(self.posts) - len(self._rows))
        return np.concatenate([self._rows, new_rows])

    def get_committed_rows(self) -> np.ndarray:
        """Return the index of each row of `posts` in the store that `commit` publishes."""
        rows = self.get_builder_rows()
        return rows - np.searchsorted(self._dropped_rows, rows)

    def get_stored_hashes(self, modality: str) -> np.ndarray:
        """Return the text or image hash of every row of `old_store`."""
        if self.old_store is None:
            return np.empty(0, HASH_DTYPE)
        if modality not in self._hashes_by_modality:
            hashes = self.old_store.column(f"{modality}_hash")
            self._hashes_by_modality[modality] = np.asarray(hashes, HASH_DTYPE)
        return self._hashes_by_modality[modality]

    def resolve_group_conflict(
        self, info: GroupInfo, *, replace_other: bool = False, restart: bool = False
    ) -> None:
        """Discard a stored group that has the name of `info` and another identity, if permitted.

        Args:
            info: The new group.
            replace_other: Permit it. Otherwise a conflict raises StoreError.
            restart: Treat a stored group with the same identity as a conflict too.
        """
        stored_info = self.old_groups.get(info.name)
        if stored_info is None or (not restart and stored_info.identity == info.identity):
            return
        if not replace_other:
            differences = ", ".join(stored_info.identity.differences(info.identity))
            raise StoreError(
                f"{self.path} has a backbone {info.name!r} that differs in {differences}. Keep "
                f"both by naming the new one {format_variant_name(info.name, 'NAME')}, or pass "
                "`replace=True`."
            )
        del self.old_groups[info.name]

    def start_group(self, info: GroupInfo) -> GroupUpdate:
        """Prepare to add embeddings to a group. Call `resolve_group_conflict` first."""
        stored_info = self.old_groups.get(info.name, info)
        info = replace(stored_info, identity=info.identity, state=info.state)
        self.groups[info.name] = GroupUpdate(self.path, info, self._get_input_index(info))
        return self.groups[info.name]

    def save_checkpoints(self, *, force: bool = False) -> None:
        """Save the buffered results if `force` is set, or a time or size limit is reached."""
        buffers = [self.phash_checkpoints, *(group.checkpoints for group in self.groups.values())]
        is_full = sum(buffer.unsaved_bytes for buffer in buffers) >= CHECKPOINT_BYTES
        is_due = time.monotonic() - self._last_checkpoint_time >= CHECKPOINT_SECONDS
        if force or is_full or is_due:
            for buffer in buffers:
                buffer.save()
            self._last_checkpoint_time = time.monotonic()

    def create_builder(self, info: GroupInfo) -> GroupBuilder:
        """Return the group with each row's stored or checkpointed embedding, by its input hash."""
        rows = self.get_builder_rows()
        builder = GroupBuilder(info, self._old_row_count + len(rows) - len(self._rows))
        keys = self.posts[f"{info.modality}_hash"].to_numpy().astype(HASH_DTYPE)
        if info.name in self.old_groups:
            self._copy_stored_embeddings(builder, rows, keys)
        if group := self.groups.get(info.name):
            group.fill_builder(builder, rows, keys, self.transaction.resources)
            builder.record_errors(
                (int(rows[index]), error) for index, error in group.errors.items()
            )
        return builder

    def commit(self, *builders: GroupBuilder, excluded_ids: Sequence[str] = ()) -> FeatureStore:
        """Publish the update, unless it changes nothing, and return the current version.

        Args:
            builders: Groups from `create_builder` that the caller has modified.
            excluded_ids: Tweets in `posts` whose rows and records are omitted.
        """
        self.save_checkpoints(force=True)
        if excluded_ids:
            self.ledger = self.ledger[~self.ledger["tweet_id"].isin(excluded_ids)]
        self._derive_label_columns()
        builder_by_name = {builder.info.name: builder for builder in builders}
        infos = {} if self.old_store is None else dict(self.old_store.backbones)
        infos |= {name: group.info for name, group in (self.groups | builder_by_name).items()}
        all_builders = [
            builder_by_name.get(name) or self.create_builder(info) for name, info in infos.items()
        ]
        absent = {name: reason for name, reason in self.absent.items() if name not in infos}
        has_changes = self._has_changes(all_builders, absent)
        if has_changes:
            store = self.transaction.publish(
                self._build_contents(all_builders, absent, excluded_ids)
            )
        else:
            store = FeatureStore(self.path)
        self._release_checkpoints(store, is_published=has_changes)
        return store

    def _derive_label_columns(self) -> None:
        for name, column in resolve_labels(self.ledger, self.posts, self.targets).items():
            self.posts[name] = column
        outdated_records = find_outdated_records(self.ledger, self.posts)
        if len(outdated_records):
            logger.warning(format_outdated_message(outdated_records))

    def _get_input_index(self, info: GroupInfo) -> KeyIndex:
        """Return the index of the input hashes that have a stored embedding in the group."""
        if self.old_store is None or info.name not in self.old_groups:
            return KeyIndex(np.empty(0, HASH_DTYPE))
        if info.name not in self._input_index_by_group:
            index = KeyIndex(
                self.get_stored_hashes(info.modality), self.old_store.present(info.name)
            )
            self._input_index_by_group[info.name] = index
        return self._input_index_by_group[info.name]

    def _copy_stored_embeddings(
        self, builder: GroupBuilder, rows: np.ndarray, keys: np.ndarray
    ) -> None:
        """Copy the rows whose input is unchanged, and reuse embeddings of equal inputs."""
        info = builder.info
        file = self.transaction.open_source(self.transaction.require_old_store())
        group = file[get_group_path(info.name)]
        selected_keys = keys[: len(self._rows)]
        is_changed = selected_keys != self.get_stored_hashes(info.modality)[self._rows]
        if info.modality == "image":  # A row without a hash may have failed for its old path.
            old_paths = self.old_posts["image_path"].to_numpy()
            is_renamed = self.posts["image_path"].to_numpy()[: len(self._rows)] != old_paths
            is_changed |= is_renamed & (selected_keys == b"") & (old_paths != "")
        unchanged_rows = np.delete(np.arange(self._old_row_count), self._rows[is_changed])
        builder.copy_rows(unchanged_rows, group, unchanged_rows)
        if not builder.is_missing(rows).any():
            return
        if info.identity.preprocessing == PRECOMPUTED:  # Equal inputs may have other embeddings.
            source_rows = self._find_moved_images(info, keys)
        else:
            source_rows = self._get_input_index(info).find(keys)
        is_match = source_rows >= 0
        builder.assign_rows(rows[is_match], get_output_datasets(group), source_rows[is_match])

    def _find_moved_images(self, info: GroupInfo, keys: np.ndarray) -> np.ndarray:
        """For each row of `posts`, return another stored row of its tweet with its image, or -1."""
        store = self.transaction.require_old_store()
        source_rows = np.full(len(keys), -1)
        if info.modality != "image":
            return source_rows
        hashes = self.get_stored_hashes("image")
        rows = np.union1d(self._rows, self._dropped_rows)
        rows = rows[store.present(info.name)[rows] & (hashes[rows] != b"")]
        row_by_image = {(store.index.ids[row], hashes[row]): row for row in rows}
        for index, (tweet_id, row) in enumerate(
            zip(self.posts["tweet_id"], self.get_builder_rows(), strict=True)
        ):
            if row >= len(hashes) or hashes[row] != keys[index]:
                source_rows[index] = row_by_image.get((tweet_id, keys[index]), -1)
        return source_rows

    def _has_changes(self, builders: list[GroupBuilder], absent: dict[str, str]) -> bool:
        store = self.old_store
        if (
            store is None
            or len(self._dropped_rows)
            or not _is_same_table(self.posts, self.old_posts)
            or not _is_same_table(self.ledger, self._old_ledger)
            or not _is_same_table(self.removals, store.removals)
            or absent.keys() != store.absent.keys()
        ):
            return True
        file = self.transaction.open_source(store)
        return not all(
            builder.info.name in self.old_groups
            and asdict(builder.info.identity) == asdict(self.old_groups[builder.info.name].identity)
            and builder.has_same_status(file[get_group_path(builder.info.name)])
            for builder in builders
        )

    def _build_contents(
        self, builders: list[GroupBuilder], absent: dict[str, str], excluded_ids: Sequence[str]
    ) -> StoreContents:
        kept_indices = np.empty(0, int)
        if self.old_store is not None:
            kept_indices = np.delete(self.old_store.find_records(), self._record_indices)
        ledger = self.transaction.build_ledger_columns(self.old_store, kept_indices, self.ledger)
        contents = StoreContents(
            self._build_post_columns(), ledger, builders, absent, self.removals
        )
        excluded_rows = self.get_builder_rows()[self.posts["tweet_id"].isin(excluded_ids)]
        dropped_rows = np.union1d(self._dropped_rows, excluded_rows)
        if len(dropped_rows):
            contents.drop_rows(dropped_rows)
        return contents

    def _build_post_columns(self) -> dict[str, Column]:
        rows = self.get_builder_rows()
        source_rows = np.arange(len(rows))
        unselected_rows = np.delete(np.arange(self._old_row_count), self._rows)
        columns = {}
        for name in map(str, self.posts.columns):
            column = Column(len(unselected_rows) + len(rows))
            if (
                self.old_store is not None
                and name in self.old_store.columns
                and len(unselected_rows)
            ):
                dataset = self.transaction.open_source(self.old_store)[get_column_path(name)]
                column.assign_rows(unselected_rows, dataset, unselected_rows)
            column.assign_rows(rows, encode_series(self.posts[name]), source_rows)
            columns[name] = column
        return columns

    def _release_checkpoints(self, store: FeatureStore, *, is_published: bool) -> None:
        """Move the work that `store` now has to the journal, or delete it if it is not new."""
        recovery.release_checkpoints(store, self.phash_checkpoints, None, retain=is_published)
        for group in self.groups.values():
            recovery.release_checkpoints(store, group.checkpoints, group.info, retain=is_published)
        with suppress(OSError):  # The update itself has succeeded.
            recovery.retain_added_labels(store, self.ledger, self._old_ledger)
            if len(self._lost_labels):
                journal.discard_pending_labels(self.path, set(self._lost_labels["tweet_id"]))


@contextmanager
def open_update(store: StoreLike, *, must_be_new: bool = False) -> Iterator[StoreUpdate]:
    """Yield an update inside `open_transaction`, and checkpoint its results if the block fails."""
    with open_transaction(store, must_be_new=must_be_new) as transaction:
        update = StoreUpdate(transaction)
        try:
            yield update
        finally:
            update.save_checkpoints(force=True)


def _is_same_table(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    if list(first.columns) != list(second.columns):
        return False
    return all(first[name].tolist() == second[name].tolist() for name in first.columns)
