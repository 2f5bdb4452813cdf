"""Conversion of a post to the rows that a collection stores: one per image, without its author."""

from collections.abc import Collection
from typing import Any

from featurestore.posts.cleaning import remove_urls
from featurestore.posts.redaction import redact_text
from featurestore.posts.schema import get_label_columns, get_origin_column
from featurestore.readers.common.image_cells import is_url, parse_image_cell
from featurestore.utils.errors import ArgumentError, format_list

Row = dict[str, Any]

# An allowlist, because no blocklist could name the author columns of every export.
_ALLOWED_COLUMNS = (
    "tweet_id",
    "image_index",
    "text",
    "image_path",
    "created_at",
    "event",
    "query",
    "split",
    "sensitive",
)


def get_image_urls(post: Row) -> list[str]:
    """Return the URLs in a post's `image_url` cell."""
    return list(filter(is_url, parse_image_cell(post["image_url"])))


def build_image_rows(post: Row, path_by_url: dict[str, str], first_index: int = 0) -> list[Row]:
    """Return a row for each of the post's URLs that is in `path_by_url`."""
    return [
        post | {"image_index": index, "image_path": path_by_url[url], "image_url": url}
        for index, url in enumerate(get_image_urls(post), start=first_index)
        if url in path_by_url
    ]


def select_allowed_columns(columns: Collection[str], keep_columns: Collection[str]) -> list[str]:
    """Return the `columns` that have a role, hold labels or are in `keep_columns`.

    Raises:
        ArgumentError: A name in `keep_columns` is not in `columns`.
    """
    if unknown_columns := set(keep_columns) - set(columns):
        raise ArgumentError(
            f"`keep_columns` names {min(unknown_columns)!r}, but the export has no such column. "
            f"Choose from {format_list(columns, 20)}."
        )
    label_columns = get_label_columns(columns)
    origin_columns = map(get_origin_column, label_columns)
    allowed_columns = {*_ALLOWED_COLUMNS, *keep_columns, *label_columns, *origin_columns}
    return [name for name in columns if name in allowed_columns]


def anonymize_text(text: str) -> str:
    """Remove the URLs from `text`, and redact its handles, e-mail addresses and phone numbers."""
    return redact_text(remove_urls(text)).strip()
