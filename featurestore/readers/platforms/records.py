"""Traversal of a JSON value to find its posts, in any wrapper."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from featurestore.readers.common.columns import CONTENT_ROLES, ROLE_ALIASES, normalize_name
from featurestore.readers.platforms.payloads import (
    JsonObject,
    PostRecord,
    parse_payload,
    parse_twitter_v2,
)

WRAPPER_KEYS = (
    *("data", "statuses", "posts", "feed", "tweets", "items", "results", "records"),
    *("messages", "children", "post", "tweet", "node"),
)
NON_POST_REASON = "Entries that are not posts"
_INVALID_PAYLOAD_REASON = "API payloads with a missing or invalid field"
# The roles of the fields that users add to a service's payload.
_ANNOTATION_ROLES = ("label", "text_label", "image_label", "event", "image_path")
# A post takes at most one field from each of these groups.
_ALIAS_GROUPS = [
    set(map(normalize_name, ROLE_ALIASES[role]))
    for role in ("tweet_id", "created_at", *CONTENT_ROLES)
]
# The keys of empty result pages and of a stream's control messages.
_CONTROL_KEYS = {"meta", "errors", "delete", "limit", "time_us"}


class RecordFinder:
    """Finds the posts in JSON values, and counts the entries that it skips.

    Args:
        requested_columns: Column name or JSON path for each role, as `read_posts` takes them.

    Attributes:
        skip_counts: Number of skipped entries for each reason.
    """

    def __init__(self, requested_columns: Mapping[str, str]) -> None:
        self.skip_counts: Counter[str] = Counter()
        self._content_keys = _get_role_keys(CONTENT_ROLES, requested_columns)
        self._id_keys = _get_role_keys(["tweet_id"], requested_columns)
        self._requested_keys = _get_path_keys(requested_columns.values())
        self._annotation_keys = _get_role_keys(_ANNOTATION_ROLES, {}) | self._requested_keys

    def iter_posts(self, value: Any) -> Iterator[PostRecord]:
        """Yield the posts in `value`. An invalid one is counted in `skip_counts`."""
        if isinstance(value, list):
            for item in value:
                yield from self.iter_posts({"text": item} if isinstance(item, str | int) else item)
        elif isinstance(value, dict) and value:
            try:
                yield from self._iter_object_posts(value)
            except (KeyError, TypeError, AttributeError, ValueError):
                self.skip_counts[_INVALID_PAYLOAD_REASON] += 1
        else:
            self.skip_counts[NON_POST_REASON] += 1

    def is_post(self, record: JsonObject) -> bool:
        """Return whether `record` has an id, a text or an image field."""
        has_content = any(normalize_name(key) in self._content_keys for key in record)
        return has_content or self._has_id(record)

    def _iter_object_posts(self, value: JsonObject) -> Iterator[PostRecord]:
        if post := parse_payload(value):
            yield self._add_sibling_fields(post, value)
            return
        has_id = self._has_id(value)
        has_content = self._has_content(value)
        wrapper_keys = []
        if not (has_content and has_id):
            wrapper_keys = [key for key in WRAPPER_KEYS if _is_container(value.get(key))]

        if "data" in wrapper_keys and _is_v2_page(value):
            yield from self._iter_v2_posts(value)
        elif wrapper_keys and (not has_content or self._contains_posts(value[wrapper_keys[0]])):
            yield from self._unwrap_posts(value, wrapper_keys[0])
        elif has_content:
            rows = _transpose_columns(value)
            yield from self.iter_posts(rows) if rows else [PostRecord(value)]
        elif not has_id and any(map(self._contains_posts, value.values())):
            yield from self._iter_nested_posts(value)
        elif has_id or _CONTROL_KEYS.isdisjoint(value):
            yield PostRecord(value)
        else:
            self.skip_counts[NON_POST_REASON] += 1

    def _iter_v2_posts(self, page: JsonObject) -> Iterator[PostRecord]:
        tweets = page["data"] if isinstance(page["data"], list) else [page["data"]]
        for tweet in tweets:
            yield self._add_sibling_fields(parse_twitter_v2(tweet, page.get("includes", {})), tweet)

    def _unwrap_posts(self, parent: JsonObject, wrapper_key: str) -> list[PostRecord]:
        posts = list(self.iter_posts(parent[wrapper_key]))
        if isinstance(parent[wrapper_key], dict) and len(posts) == 1:
            return [self._add_sibling_fields(posts[0], parent, wrapper_key)]
        return posts

    def _iter_nested_posts(self, parent: JsonObject) -> Iterator[PostRecord]:
        """Yield the posts under unknown keys. If every value is a post, the keys are their ids."""
        children = {key: child for key, child in parent.items() if self._contains_posts(child)}
        is_keyed_by_id = len(children) == len(parent) > 1
        for key, child in children.items():
            for post in self.iter_posts(child):
                if is_keyed_by_id and isinstance(child, dict) and not self._has_id(post.cells):
                    yield replace(post, cells={"id": key} | post.cells)
                else:
                    yield post

    def _has_id(self, value: JsonObject) -> bool:
        return not self._id_keys.isdisjoint(map(normalize_name, value))

    def _has_content(self, value: JsonObject) -> bool:
        # "post" and "tweet" are aliases of the text, but also wrappers.
        return any(
            normalize_name(key) in self._content_keys
            and not (key in WRAPPER_KEYS and _is_container(child))
            for key, child in value.items()
        )

    def _contains_posts(self, value: Any) -> bool:
        first_item = value[0] if isinstance(value, list) and value else value
        return isinstance(first_item, dict) and any(
            normalize_name(key) in self._content_keys
            or (key in (*WRAPPER_KEYS, "list") and self._contains_posts(child))
            for key, child in first_item.items()
        )

    def _add_sibling_fields(
        self, post: PostRecord, parent: JsonObject, wrapper_key: str = ""
    ) -> PostRecord:
        """Copy the fields of `parent` to `post`. A service's payload gets only annotations."""
        keys = [key for key in parent if key != wrapper_key]
        if post.service:
            keys = [key for key in keys if normalize_name(key) in self._annotation_keys]
        if not keys:
            return post
        used_names = {normalize_name(name) for name in post.cells}
        for aliases in _ALIAS_GROUPS:
            # The id and time of a Label Studio task are not those of its post.
            if not aliases.isdisjoint(used_names) or "annotations" in parent:
                used_names |= aliases - self._requested_keys
        fields = {key: parent[key] for key in keys if normalize_name(key) not in used_names}
        return replace(post, cells=post.cells | fields)


def _get_path_keys(paths: Iterable[str]) -> set[str]:
    """Return each path and each of its keys, normalized, except the wrapper keys."""
    keys = {key for path in paths for key in (path, *path.split("."))}
    return set(map(normalize_name, keys.difference(WRAPPER_KEYS)))


def _get_role_keys(roles: Iterable[str], requested_columns: Mapping[str, str]) -> set[str]:
    keys: set[str] = set()
    for role in roles:
        keys.update(map(normalize_name, ROLE_ALIASES[role]))
        if role in requested_columns:
            keys |= _get_path_keys([requested_columns[role]])
    return keys


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list)


def _is_v2_page(value: JsonObject) -> bool:
    has_page_keys = "includes" in value or "result_count" in (value.get("meta") or {})
    # Label Studio's tasks have `data` and `meta` too.
    return has_page_keys and "annotations" not in value


def _transpose_columns(value: JsonObject) -> list[JsonObject]:
    """Return the rows of a column-oriented table, as pandas writes by default, or else []."""
    columns = [dict(enumerate(v)) if isinstance(v, list) else v for v in value.values()]
    for column in columns:
        if not isinstance(column, dict) or column.keys() != columns[0].keys():
            return []
    return [
        {name: column[row_key] for name, column in zip(value, columns, strict=True)}
        for row_key in columns[0]
        if str(row_key).isdecimal()
    ]
