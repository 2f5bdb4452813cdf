"""Merging incoming posts into a store's posts. No row is deleted, and no value is erased."""

from contextlib import suppress

import numpy as np
import pandas as pd

from featurestore.posts.images import ImageError, read_image_bytes
from featurestore.posts.ledger import LABEL_ADDED_COLUMN
from featurestore.posts.schema import (
    CORE_COLUMNS,
    FINGERPRINT_COLUMN,
    HASH_COLUMNS,
    NO_IMAGE,
    get_origin_column,
    get_row_keys,
    get_strings,
)
from featurestore.utils.errors import StoreError, format_list
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.log import logger

EXPORT_SOURCE_PREFIX = "export "
"""The prefix of the random name that replaces a source in an export."""

# Any other column is an annotation: it may describe the text or the image.
_NON_ANNOTATION_COLUMNS = {
    *CORE_COLUMNS,
    *HASH_COLUMNS,
    LABEL_ADDED_COLUMN,
    "created_at",
    "event",
    "image_url",
    "query",
}
_ID_CONFLICT_HINT = (
    'Keep both with `prefix="NAME-"`. If this is that source, moved and edited, set '
    "`source_name` to '{source}'."
)


def create_empty_posts() -> pd.DataFrame:
    posts = pd.DataFrame(columns=[*CORE_COLUMNS, *HASH_COLUMNS], dtype=object)
    return posts.astype({"image_index": "int64"})


def merge_posts(
    stored: pd.DataFrame, incoming: pd.DataFrame, hint: str = _ID_CONFLICT_HINT
) -> tuple[pd.DataFrame, np.ndarray]:
    """Update and extend `stored` with `incoming`.

    The caller hashes the image files, and derives the label columns from the ledger.

    Args:
        stored: The store's rows of the incoming tweets.
        incoming: The new posts, with "" for missing values.
        hint: Ends the error message. "{source}" is replaced by the stored post's source.

    Returns:
        The merged posts, and the index in them of each row of `incoming`.

    Raises:
        StoreError: `stored` has an incoming id from another source, with other content.
    """
    rows = _match_rows(stored, incoming)
    _validate_shared_ids(stored, incoming, rows, hint)
    is_new = rows < 0
    rows[is_new] = len(stored) + np.arange(is_new.sum())
    columns = list(dict.fromkeys([*CORE_COLUMNS, *stored.columns, *incoming.columns]))
    columns.sort(key=lambda name: name in HASH_COLUMNS)
    posts = stored.astype(object).reindex(range(len(stored) + is_new.sum()), fill_value="")
    posts = posts.reindex(columns=columns, fill_value="").astype(object)
    posts.loc[rows[is_new], "image_index"] = NO_IMAGE
    keeps_source = _should_keep_source(posts, incoming, rows)
    _merge_values(posts, incoming.assign(source=incoming["source"].mask(keeps_source, "")), rows)
    _propagate_texts(posts, stored, incoming)
    return posts.astype({"image_index": "int64"}), rows


def clear_stale_annotations(
    posts: pd.DataFrame,
    old_posts: pd.DataFrame,
    incoming: pd.DataFrame,
    rows: np.ndarray,
    targets: list[str],
) -> None:
    """Blank the values that described a post's previous content, since any column can be a target.

    Args:
        posts: The result of `merge_posts`, which is modified.
        old_posts: The posts before the merge.
        incoming: The merged posts. Their values are kept.
        rows: The index in `posts` of each row of `incoming`.
        targets: The label columns, which follow the ledger instead.
    """
    is_stored = rows < len(old_posts)
    rows = rows[is_stored]
    old_rows, new_rows = old_posts.iloc[rows], posts.iloc[rows]
    changes_by_modality = {}
    for modality in ("text", "image"):
        old_hashes = get_strings(old_rows, f"{modality}_hash")
        new_hashes = get_strings(new_rows, f"{modality}_hash")
        changes_by_modality[modality] = (old_hashes != "") & (old_hashes != new_hashes)
    has_any_change = changes_by_modality["text"] | changes_by_modality["image"]
    skipped_columns = {*_NON_ANNOTATION_COLUMNS, *targets, *map(get_origin_column, targets)}
    for name in old_posts.columns:
        if name in skipped_columns:
            continue
        is_changed = changes_by_modality.get(name.partition("_")[0], has_any_change)
        has_no_new_value = get_strings(incoming, name)[is_stored] == ""
        is_stale = is_changed & has_no_new_value & (get_strings(new_rows, name) != "")
        if is_stale.any():
            posts.loc[rows[is_stale], name] = ""
            logger.warning(
                f"Cleared the column {name!r} for {is_stale.sum():,} posts whose content changed "
                "and whose source has no new value."
            )


def _should_keep_source(
    posts: pd.DataFrame, incoming: pd.DataFrame, rows: np.ndarray
) -> np.ndarray:
    """Return a mask of `incoming`: where the stored row keeps the source that it records.

    A row's source may erase its values in a rerun. So another source replaces it only if it has a
    value wherever the row has one, as a moved source does. An export never does.
    """
    old_sources = get_strings(posts, "source")[rows]
    new_sources = get_strings(incoming, "source")
    is_other_source = (old_sources != "") & (old_sources != new_sources)
    if not is_other_source.any():
        return is_other_source
    has_fewer_values = np.zeros(len(rows), bool)
    derived_columns = [*HASH_COLUMNS, FINGERPRINT_COLUMN, LABEL_ADDED_COLUMN, "image_index"]
    for name in posts.columns.difference(derived_columns):
        has_stored_value = get_strings(posts, name)[rows] != ""
        has_fewer_values |= has_stored_value & (get_strings(incoming, name) == "")
    return is_other_source & (
        _is_export(new_sources) | (has_fewer_values & ~_is_export(old_sources))
    )


def _is_export(sources: np.ndarray) -> np.ndarray:
    pattern = f"{EXPORT_SOURCE_PREFIX}[0-9a-f]{{8}}"
    return pd.Series(sources, dtype=object).str.fullmatch(pattern).to_numpy(bool)


def _merge_values(posts: pd.DataFrame, incoming: pd.DataFrame, rows: np.ndarray) -> None:
    """Write `incoming` over `rows`. A missing value replaces nothing."""
    masks = {
        name: (column != (NO_IMAGE if name == "image_index" else "")).to_numpy(bool)
        for name, column in incoming.items()
    }
    if "image_hash" in masks:  # A corrupt image must not keep the previous image's phash.
        masks["image_phash"] = masks["image_hash"]
    for name, has_value in masks.items():
        posts.loc[rows[has_value], str(name)] = incoming[name].to_numpy()[has_value]


def _propagate_texts(posts: pd.DataFrame, stored: pd.DataFrame, incoming: pd.DataFrame) -> None:
    """Give all rows of a tweet its latest text and hash, including rows that `incoming` lacks."""
    texts = pd.concat(
        [table.loc[table["text"] != "", ["tweet_id", "text"]] for table in (stored, incoming)]
    )
    text_by_id = dict(zip(texts["tweet_id"], texts["text"], strict=True))
    posts["text"] = list(map(text_by_id.get, posts["tweet_id"], posts["text"]))
    # An export has the hash of a text without the text.
    posts["text_hash"] = [
        hash_bytes(text.encode()) if text else stored_hash
        for text, stored_hash in zip(posts["text"], posts["text_hash"], strict=True)
    ]


def _match_rows(stored: pd.DataFrame, incoming: pd.DataFrame) -> np.ndarray:
    """Return the index in `stored` of each row of `incoming`, or -1."""
    row_by_key = {key: row for row, key in enumerate(get_row_keys(stored))}
    first_row_by_id = {tweet_id: row for (tweet_id, _), row in reversed(row_by_key.items())}
    incoming_keys = get_row_keys(incoming)
    rows = [row_by_key.get(key, -1) for key in incoming_keys]
    matched_rows = set(rows)
    for index, (tweet_id, image_index) in enumerate(incoming_keys):
        if rows[index] >= 0:
            continue
        # A post that gained or lost its image is still the same row.
        fallback_row = first_row_by_id.get(tweet_id) if image_index == NO_IMAGE else None
        row = row_by_key.get((tweet_id, NO_IMAGE), fallback_row)
        if row is not None and row not in matched_rows:
            rows[index] = row
            matched_rows.add(row)
    return np.array(rows, dtype=np.int64)


def _validate_shared_ids(
    stored: pd.DataFrame, incoming: pd.DataFrame, rows: np.ndarray, hint: str
) -> None:
    """Accept an id from a second source only if some content matches and none differs."""
    first_rows = stored.drop_duplicates("tweet_id")
    source_by_id = dict(zip(first_rows["tweet_id"], first_rows["source"], strict=True))
    text_hash_by_id = dict(zip(first_rows["tweet_id"], first_rows["text_hash"], strict=True))
    stored_image_hashes = stored["image_hash"].tolist()
    stored_image_paths = stored["image_path"].tolist()
    matches_by_id: dict[str, list[bool]] = {}
    # Only posts from another store have the hash columns.
    names = ["tweet_id", "source", "text", "text_hash", "image_path", "image_hash"]
    columns = (incoming.get(name, [""] * len(incoming)) for name in names)
    for tweet_id, source, text, text_hash, image_path, image_hash, row in zip(
        *columns, rows, strict=True
    ):
        if source_by_id.get(tweet_id, source) == source:
            continue
        matches = matches_by_id.setdefault(tweet_id, [])
        stored_text_hash = text_hash_by_id[tweet_id]
        if (text or text_hash) and stored_text_hash:
            matches.append((text_hash or hash_bytes(text.encode())) == stored_text_hash)
        if row < 0:
            continue
        has_content = any([text, text_hash, image_hash, stored_text_hash, stored_image_hashes[row]])
        if not has_content and image_path in ("", stored_image_paths[row]):
            matches.append(True)  # Without content, nothing can be mixed up.
        if (image_path or image_hash) and stored_image_hashes[row]:
            with suppress(ImageError):
                image_hash = image_hash or hash_bytes(read_image_bytes(image_path))
                matches.append(image_hash == stored_image_hashes[row])
    conflicting_ids = [
        tweet_id for tweet_id, matches in matches_by_id.items() if not (matches and all(matches))
    ]
    if conflicting_ids:
        stored_source = source_by_id[conflicting_ids[0]]
        raise StoreError(
            f"The store already has other posts with these ids, from {stored_source}: "
            f"{format_list(conflicting_ids)}. {hint.format(source=stored_source)}"
        )
