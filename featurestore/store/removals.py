"""The removal log, which keeps removed posts out of a store. It has only hashes and times."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from featurestore.posts.ledger import format_timestamp
from featurestore.utils.errors import format_list
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.log import logger
from featurestore.utils.paths import get_stem

REMOVAL_FIELDS = ("post", "alias", "source", "action", "time")
REMOVED = "removed"
RESTORED = "restored"
# A content hash, an id in a spreadsheet's ="...", or an id whose last digits were rounded.
GENERATED_ID_PATTERN = re.compile(r'(?<![0-9a-f])[0-9a-f]{16}$|=".*"$|\d{15}00$')
_CONTENT_COLUMNS = ["tweet_id", "text", "image_path"]


def hash_identifier(identifier: str) -> str:
    """Return the hash under which the log stores a tweet id, an alias or a source."""
    return hash_bytes(f"removed {identifier}".encode())


def create_empty_removals() -> pd.DataFrame:
    return pd.DataFrame(columns=list(REMOVAL_FIELDS), dtype=object)


def add_removal_entries(
    removals: pd.DataFrame, action: str, tweet_ids: Sequence[str], posts: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return `removals` with a new entry for each of `tweet_ids`.

    Args:
        removals: The current log.
        action: `REMOVED` or `RESTORED`.
        tweet_ids: The tweets to log.
        posts: Their stored rows, if any, from which the alias and source hashes are computed.
    """
    hashes_by_id = {}
    if posts is not None:
        for tweet_id, text, image_path, source in posts[[*_CONTENT_COLUMNS, "source"]].to_numpy():
            alias = _hash_alias(text, image_path) if GENERATED_ID_PATTERN.search(tweet_id) else ""
            hashes_by_id[tweet_id] = (alias, hash_identifier(source))
    # Later than every entry, even one from a machine whose clock is ahead.
    latest_time = pd.Timestamp(removals["time"].max() if len(removals) else 0, tz="UTC")
    time = max(pd.Timestamp.now("UTC"), latest_time + pd.Timedelta(milliseconds=1))
    timestamp = format_timestamp(time)
    entries = [
        (hash_identifier(tweet_id), *hashes_by_id.get(tweet_id, ("", "")), action, timestamp)
        for tweet_id in tweet_ids
    ]
    new_entries = pd.DataFrame(entries, columns=list(REMOVAL_FIELDS), dtype=object)
    return merge_removals([removals, new_entries])


def merge_removals(logs: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Return the latest entry for each post in `logs`. At equal times, a removal wins."""
    entries = pd.concat(logs).sort_values(["time", "action"], ascending=[True, False])
    return entries.drop_duplicates("post", keep="last").sort_values("post", ignore_index=True)


def select_removed(removals: pd.DataFrame) -> pd.DataFrame:
    """Return the entries of the posts that were removed and not restored."""
    return removals[removals["action"] == REMOVED]


def is_removed(removals: pd.DataFrame, tweet_ids: Sequence[str]) -> np.ndarray:
    """Return a mask of the `tweet_ids` that were removed and not restored."""
    id_hashes = set(select_removed(removals)["post"])
    if not id_hashes:
        return np.zeros(len(tweet_ids), bool)
    return np.array([hash_identifier(tweet_id) in id_hashes for tweet_id in tweet_ids], bool)


def is_removed_by_alias(removals: pd.DataFrame, posts: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `posts` that were removed under an id that their source has replaced."""
    entries = select_removed(removals)
    id_hashes = set(entries["post"]) - {""}
    alias_hashes = set(entries["alias"]) - {""}
    mask = np.zeros(len(posts), bool)
    if not id_hashes:
        return mask
    for row, (tweet_id, text, image_path) in enumerate(posts[_CONTENT_COLUMNS].to_numpy()):
        stem = get_stem(image_path)
        matches_stem = has_id_prefix(tweet_id, stem) and hash_identifier(stem) in id_hashes
        matches_content = bool(alias_hashes) and _hash_alias(text, image_path) in alias_hashes
        mask[row] = matches_stem or matches_content
    return mask


def has_id_prefix(tweet_id: str, stem: str) -> bool:
    """Return whether a file is named after the post, as ID_1.jpg is, and so is not shared."""
    return stem.startswith(tweet_id) and bool(re.match(r"[\W_]", stem[len(tweet_id) :]))


def log_excluded_ids(tweet_ids: list[str]) -> None:
    """Warn that the removed posts `tweet_ids` were skipped."""
    if tweet_ids:
        logger.warning(
            f"Skipped posts that were removed ({len(tweet_ids):,}): {format_list(tweet_ids)}. "
            "Run restore to allow them again, or set `prefix` if these are other posts with the "
            "same ids."
        )


def _hash_alias(text: str, image_path: str) -> str:
    return hash_identifier(f"{text}\n{get_stem(image_path)}") if text or image_path else ""
