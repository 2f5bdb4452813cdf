"""Matching of a table's column names to roles, such as the id, the text and the labels."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from featurestore.posts.schema import HASH_COLUMNS, LABEL_COLUMNS, get_origin_column
from featurestore.utils.errors import ArgumentError, DataError, format_list

# The column names that are recognized for each role, in order of precedence.
ROLE_ALIASES = {
    "tweet_id": ("tweet_id", "id_str", "post_id", "status_id", "id", "text_id", "message_id"),
    "text": (
        *("full_text", "text", "tweet_text", "tweet", "caption", "content", "message", "post"),
        *("raw_content", "body", "post_text", "tweet_content", "sentence"),
    ),
    "image_path": (
        *("image_path", "image", "image_file", "image_name", "img_path", "img"),
        *("photo", "picture", "file_name"),
    ),
    "image_index": ("image_index",),
    "image_url": (
        "image_url",
        "image_urls",
        "ext_media_url",
        "media_url",
        "media_urls",
        "photo_url",
    ),
    "label": ("label", "sentiment", "sentiment_label", "multimodal_label"),
    "text_label": ("text_label", "text_sentiment"),
    "image_label": ("image_label", "image_sentiment"),
    # Unix times come first, because a second time column often holds local time.
    "created_at": (
        *("unix_timestamp", "date_unixtime", "created_utc", "created_at", "timestamp"),
        *("date_time", "date", "tweet_created", "published_at", "posted_at", "taken_at", "time"),
    ),
    "event": ("event", "event_name"),
    "labeller": ("labeller", "labeler", "annotator"),
    **{get_origin_column(name): (get_origin_column(name),) for name in LABEL_COLUMNS},
}
IMAGE_ROLES = ("image_path", "image_url")
CONTENT_ROLES = ("text", *IMAGE_ROLES)
# Temporary column with the path of each row's file, when several files are read as one table.
FILE_COLUMN = "<file>"
_RESERVED_NAMES = ("source", *HASH_COLUMNS)
_MAX_NAME_LENGTH = 1000


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return a column name without case, whitespace and punctuation, for comparison."""
    # A Turkish keyboard produces "İD" and "ıd".
    return re.sub(r"[\W_]", "", name.casefold().replace("ı", "i"))


def to_snake_case(name: str) -> str:
    """Convert a column name to lowercase words joined by underscores.

    Args:
        name: A column name, such as "Tweet ID".

    Returns:
        The converted name, such as "tweet_id".
    """
    return "_".join(name.lower().split())


def count_known_names(cells: Sequence[object], requested_columns: Mapping[str, str]) -> int:
    """Count the distinct `cells` that are the alias of a role or a requested column name."""
    known_names = [alias for aliases in ROLE_ALIASES.values() for alias in aliases]
    for path in requested_columns.values():
        known_names += [path, path.partition(".")[0]]
    cell_names = {normalize_name(str(cell)[:_MAX_NAME_LENGTH]) for cell in cells} - {""}
    return len(cell_names.intersection(map(normalize_name, known_names)))


def resolve_column_names(
    header: list[str], requested_columns: Mapping[str, str], source_name: str
) -> list[str]:
    """Return the role of each column in `header`, or a unique name if it has no role.

    Raises:
        ArgumentError: `requested_columns` has an unknown role or column.
        DataError: Two columns have the name that a role matches.
    """
    normalized_header = [normalize_name(name) for name in header]
    role_by_index = _match_requested_roles(header, requested_columns, source_name)
    for role, aliases in ROLE_ALIASES.items():
        matches = [name for name in map(normalize_name, aliases) if name in normalized_header]
        indices = map(normalized_header.index, matches)
        unassigned_indices = [index for index in indices if index not in role_by_index]
        if unassigned_indices and role not in requested_columns:
            role_by_index[unassigned_indices[0]] = role
    for index in role_by_index:
        if normalized_header.count(normalized_header[index]) > 1:
            raise DataError(f"{source_name} has two columns named {header[index]!r}. Rename one.")

    names = _assign_unique_names(header, role_by_index)
    # An origin column is renamed with its label column.
    for index, role in role_by_index.items():
        origin_name = normalize_name(get_origin_column(header[index]))
        has_origin = role in LABEL_COLUMNS and origin_name in normalized_header
        if has_origin and get_origin_column(role) not in names:
            names[normalized_header.index(origin_name)] = get_origin_column(role)
    return names


def _match_requested_roles(
    header: list[str], requested_columns: Mapping[str, str], source_name: str
) -> dict[int, str]:
    normalized_header = [normalize_name(name) for name in header]
    role_by_index = {}
    for role, name in requested_columns.items():
        if role not in ROLE_ALIASES:
            raise ArgumentError(
                f"`columns` has the unknown role {role!r}. Use {format_list(ROLE_ALIASES, 9)}."
            )
        if not name:  # The role is disabled.
            continue
        if normalize_name(name) not in normalized_header:
            available_names = [column for column in header if column != FILE_COLUMN]
            raise ArgumentError(
                f"{source_name} has no column {name!r}. In `columns`, use one of "
                f"{format_list(available_names, 20)}."
            )
        role_by_index[normalized_header.index(normalize_name(name))] = role
    return role_by_index


def _assign_unique_names(header: list[str], role_by_index: dict[int, str]) -> list[str]:
    used_names = {*ROLE_ALIASES, *_RESERVED_NAMES}
    names = []
    for index, original_name in enumerate(header):
        name = original_name.strip() or f"column_{index + 1}"
        while index not in role_by_index and name in used_names:
            name += "_in_file"
        used_names.add(name)
        names.append(role_by_index.get(index, name))
    return names
