"""A writer's checkpoints and added labels, kept until a later open finds them in the store.

Where machines see one another's files late, two can both get the lock, and the later rename
discards the earlier update. So each store lists the revisions that it descends from, and a writer
leaves its work in `STORE.parts/` under the revision that it published.
"""

import json
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil

from featurestore.posts.ledger import RECORD_FIELDS, create_empty_ledger
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.log import logger

MAX_LINEAGE_LENGTH = 256
SYNC_TIMEOUT_SECONDS = 600
"""On a network mount, how long another machine's rename may take to become visible."""

_LOCAL_FILE_SYSTEMS = {
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"),
    *("apfs", "hfs", "ntfs", "refs"),
}
_ENTRY_NAME = re.compile(r"(.+)\.([0-9a-f]+)-([0-9a-f]*)-(\d+)\.published")
_LABEL_PREFIX = "labels-"


@dataclass(frozen=True)
class _Entry:
    path: Path
    original_name: str
    revision: str
    parent_revision: str
    publish_time: int


def get_journal_path(path: Path, lineage: Sequence[str]) -> Path:
    """Return the path that keeps the file `path` for the revision just published, `lineage[0]`."""
    revision, parent_revision, *_ = *lineage, ""
    suffix = f"{revision}-{parent_revision}-{int(time.time())}.published"
    return path.with_name(f"{path.name}.{suffix}")


def get_checkpoint_directory(store_path: Path) -> Path:
    """Return the directory of a store's checkpoints, which need not exist."""
    return store_path.with_name(f"{store_path.name}.parts")


def retain_labels(store_path: Path, records: pd.DataFrame, lineage: Sequence[str]) -> None:
    """Keep the ledger `records` that the revision `lineage[0]` added."""
    if len(records):
        content = _serialize_records(records)
        path = get_checkpoint_directory(store_path) / _get_label_file_name(content)
        _write_file(get_journal_path(path, lineage), content)


def confirm_entries(store_path: Path, lineage: Sequence[str]) -> None:
    """Delete the entries of the revisions in `lineage`, and report labels that were lost."""
    with suppress(OSError):  # A reader may lack write access.
        entries = _list_entries(store_path)
        for entry in entries:
            if entry.revision in lineage and _is_sync_complete(entry):
                entry.path.unlink(missing_ok=True)
        if any(
            entry.original_name.startswith(_LABEL_PREFIX) and _is_lost(entry, lineage)
            for entry in entries
        ):
            logger.warning(
                f"Another job overwrote labels that were added to {store_path}. They are saved, "
                "and the next extract, add-labels or merge restores them."
            )
        if entries:
            get_checkpoint_directory(store_path).rmdir()


def restore_lost_entries(store_path: Path, lineage: Sequence[str]) -> bool:
    """Turn the entries of overwritten revisions into pending work. The caller holds the lock.

    Args:
        store_path: The store's file.
        lineage: The store's revisions, newest first. Empty if there is no store.

    Returns:
        Whether any entry was restored.
    """
    is_restored = False
    for entry in _list_entries(store_path):
        if _is_lost(entry, lineage):
            entry.path.replace(entry.path.with_name(entry.original_name))
            is_restored = True
        elif _is_sync_complete(
            entry
        ):  # Confirmed, or the user deleted the store or restored a backup.
            entry.path.unlink(missing_ok=True)
    return is_restored


def read_pending_labels(store_path: Path) -> pd.DataFrame:
    """Return the ledger records that `restore_lost_entries` found."""
    paths = sorted(get_checkpoint_directory(store_path).glob(f"{_LABEL_PREFIX}*.json"))
    return pd.concat([create_empty_ledger(), *map(_read_records, paths)], ignore_index=True)


def discard_pending_labels(store_path: Path, tweet_ids: Collection[str]) -> None:
    """Delete the pending records of `tweet_ids`, once the store has them."""
    _filter_label_files(store_path, f"{_LABEL_PREFIX}*.json", tweet_ids)


def erase_entries(store_path: Path, tweet_ids: Collection[str]) -> None:
    """Delete every retained embedding, and the retained or pending labels of `tweet_ids`."""
    for entry in _list_entries(store_path):
        if not entry.original_name.startswith(_LABEL_PREFIX):
            entry.path.unlink(missing_ok=True)
    _filter_label_files(store_path, f"{_LABEL_PREFIX}*", tweet_ids)


def _list_entries(store_path: Path) -> list[_Entry]:
    entries = []
    for path in sorted(get_checkpoint_directory(store_path).glob("[!.]*.published")):
        if match := _ENTRY_NAME.fullmatch(path.name):
            entries.append(_Entry(path, match[1], match[2], match[3], int(match[4])))
    return entries


def _is_lost(entry: _Entry, lineage: Sequence[str]) -> bool:
    return bool(lineage) and entry.revision not in lineage and entry.parent_revision != lineage[0]


def _is_sync_complete(entry: _Entry) -> bool:
    """Return whether this machine would by now see a rename that raced with the entry's."""
    return time.time() - entry.publish_time > SYNC_TIMEOUT_SECONDS or _is_local(entry.path)


def _is_local(path: Path) -> bool:
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)
    ]
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    return bool(mounts) and mounts[-1].fstype.lower() in _LOCAL_FILE_SYSTEMS


def _filter_label_files(store_path: Path, pattern: str, tweet_ids: Collection[str]) -> None:
    """Rewrite the label files that match `pattern` without the records of `tweet_ids`."""
    directory = get_checkpoint_directory(store_path)
    for path in sorted(directory.glob(pattern)):
        records = _read_records(path)
        kept_records = records[~records["tweet_id"].isin(tweet_ids)]
        if 0 < len(kept_records) < len(records):
            content = _serialize_records(kept_records)
            name = _get_label_file_name(content) + path.name.partition(".json")[2]
            _write_file(directory / name, content)
        if kept_records.empty or len(kept_records) < len(records):
            path.unlink(missing_ok=True)
    with suppress(OSError):
        directory.rmdir()


def _serialize_records(records: pd.DataFrame) -> bytes:
    return json.dumps(records[RECORD_FIELDS].to_dict("list")).encode()


def _get_label_file_name(content: bytes) -> str:
    return f"{_LABEL_PREFIX}{hash_bytes(content)}.json"


def _write_file(path: Path, content: bytes) -> None:
    with atomic_write(path) as temp_path:
        temp_path.write_bytes(content)


def _read_records(path: Path) -> pd.DataFrame:
    content = path.read_bytes()
    if not path.name.startswith(_get_label_file_name(content)):
        logger.warning(
            f"{path} does not match its checksum, so its labels are not restored. Add them again."
        )
        return create_empty_ledger()
    return pd.DataFrame(json.loads(content), dtype=object).astype({"image_index": "int64"})
