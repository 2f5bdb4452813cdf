"""Permanent removal of posts from a store or a collection directory, and its reversal."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from featurestore.collection.directory import CollectionDirectory, is_collection_directory
from featurestore.posts.ledger import create_empty_ledger
from featurestore.posts.schema import normalize_ids
from featurestore.store.feature_store import StoreLike, get_store_path
from featurestore.store.index import Ids, get_unique_tweet_ids
from featurestore.store.removals import (
    REMOVED,
    RESTORED,
    add_removal_entries,
    create_empty_removals,
    is_removed,
)
from featurestore.store.write.checkpoints import erase_results, has_checkpoint_directory
from featurestore.store.write.columns import encode_table
from featurestore.store.write.post_merge import create_empty_posts
from featurestore.store.write.recovery import erase_checkpoints
from featurestore.store.write.stream_writer import StoreContents
from featurestore.store.write.transaction import Transaction, open_transaction
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import StoreError, format_list


@dataclass(frozen=True, repr=False)
class RemovalResult:
    """The outcome of `remove_posts`.

    Attributes:
        removed: The ids that were erased.
        unknown: The ids that were not present. They are blocked from now on too.
        collected: The collection directories that the erased posts came from, and still contain.
    """

    removed: list[str]
    unknown: list[str]
    collected: list[Path] = field(default_factory=list)

    def __repr__(self) -> str:
        sentences = [f"Posts removed: {len(self.removed):,}."]
        if self.unknown:
            sentences.append(
                f"Not in the store, and blocked from now on: {format_list(self.unknown)}."
            )
        for directory in self.collected:
            sentences.append(f"Run mmsa remove on {directory} too: it is their source.")
        return " ".join(sentences)


@validate_types
def remove_posts(store: StoreLike, ids: Ids) -> RemovalResult:
    """Erase posts, and block their ids until `restore_posts` is called for them.

    Args:
        store: A store, its path, or a directory that `collect` wrote. A store's checkpoints are
            erased too.
        ids: Tweet ids or a table of posts. Ids that are not present yet are blocked too.

    Returns:
        The erased ids as `removed`, and the others as `unknown`.

    Raises:
        StoreError: The store does not exist, or another job is writing it.
        InputError: An id has lost digits by conversion to a float.
    """
    tweet_ids = normalize_ids(get_unique_tweet_ids(ids), "The ids to remove")
    path = get_store_path(store)
    sources: set[str] = set()
    if is_collection_directory(path):
        erased_ids = CollectionDirectory(path).remove_posts(tweet_ids)
    else:
        with open_transaction(store) as transaction:
            if transaction.old_store is None and has_checkpoint_directory(path):
                erased_ids = _remove_from_unpublished_store(transaction, tweet_ids)
            else:
                erased_ids, sources = _remove_from_store(transaction, tweet_ids)
    return RemovalResult(
        removed=[tweet_id for tweet_id in tweet_ids if tweet_id in erased_ids],
        unknown=[tweet_id for tweet_id in tweet_ids if tweet_id not in erased_ids],
        collected=sorted(filter(is_collection_directory, map(_get_source_directory, sources))),
    )


@validate_types
def restore_posts(store: StoreLike, ids: Ids) -> list[str]:
    """Unblock removed posts, so that the next `extract`, `merge_stores` or `collect` adds them.

    Args:
        store: A store, its path, or a directory that `collect` wrote.
        ids: Tweet ids or a table of posts.

    Returns:
        The unblocked tweet ids.

    Raises:
        StoreError: An id was not removed, the store does not exist, or another job is writing it.
        InputError: An id has lost digits by conversion to a float.
    """
    tweet_ids = normalize_ids(get_unique_tweet_ids(ids), "The ids to restore")
    path = get_store_path(store)
    if is_collection_directory(path):
        directory = CollectionDirectory(path)
        _validate_removed(path, tweet_ids, map(directory.is_removed, tweet_ids))
        directory.restore_posts(tweet_ids)
        return tweet_ids
    with open_transaction(store) as transaction:
        old_store = transaction.require_old_store()
        _validate_removed(path, tweet_ids, is_removed(old_store.removals, tweet_ids))
        rows = np.arange(len(old_store))
        contents = transaction.copy_contents(old_store, rows, list(old_store.backbones))
        contents.removals = add_removal_entries(old_store.removals, RESTORED, tweet_ids)
        transaction.publish(contents)
    return tweet_ids


def _remove_from_unpublished_store(transaction: Transaction, tweet_ids: list[str]) -> set[str]:
    """Erase the checkpoints of an unfinished first job, and log the removal in an empty store."""
    erased_ids = erase_results(transaction.path, set(tweet_ids), set())
    contents = StoreContents(
        posts=encode_table(create_empty_posts()),
        ledger=encode_table(create_empty_ledger()),
        groups=[],
        absent={},
        removals=add_removal_entries(create_empty_removals(), REMOVED, tweet_ids),
    )
    transaction.publish(contents)
    return erased_ids


def _remove_from_store(transaction: Transaction, tweet_ids: list[str]) -> tuple[set[str], set[str]]:
    """Return those of `tweet_ids` that were present, and their sources."""
    store = transaction.require_old_store()
    removed_rows = store.index.find_tweet_rows(tweet_ids)
    removed_posts = store.posts_at(removed_rows, ["tweet_id", "text", "image_path", "source"])
    # The checkpoints come first: their input hashes are looked up in the rows being removed.
    erased_ids = erase_checkpoints(store, tweet_ids) | set(removed_posts["tweet_id"])
    is_logged = is_removed(store.removals, tweet_ids)
    new_ids = [tweet_ids[index] for index in np.flatnonzero(~is_logged)]
    if new_ids or len(removed_rows):
        kept_rows = np.delete(np.arange(len(store)), removed_rows)
        contents = transaction.copy_contents(store, kept_rows, list(store.backbones))
        contents.removals = add_removal_entries(store.removals, REMOVED, new_ids, removed_posts)
        transaction.publish(contents)
    return erased_ids, set(removed_posts["source"])


def _get_source_directory(source: str) -> Path:
    return Path(source).parent if source.endswith("posts.jsonl") else Path(source)


def _validate_removed(path: Path, tweet_ids: list[str], removed_flags: Iterable[bool]) -> None:
    unknown_ids = [
        tweet_id
        for tweet_id, was_removed in zip(tweet_ids, removed_flags, strict=True)
        if not was_removed
    ]
    if unknown_ids:
        raise StoreError(
            f"{path} has no record that {format_list(unknown_ids)} was removed. Check the ids."
        )
