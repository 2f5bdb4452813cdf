"""The output directory of `collect`: `posts.jsonl`, `images/`, and a state file."""

import json
import os
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from featurestore.collection.image_download import download_image
from featurestore.collection.rows import Row
from featurestore.collection.search_state import QueryState, ResultRange
from featurestore.posts.images import ImageError, decode_image
from featurestore.store.removals import hash_identifier
from featurestore.utils.atomic_write import atomic_write, atomic_write_files, wrap_os_errors
from featurestore.utils.errors import CorruptFileError, OutputConflictError
from featurestore.utils.hashing import hash_bytes

_DOWNLOAD_THREAD_COUNT = 8
_POSTS_FILE_NAME = "posts.jsonl"
_STATE_FILE_NAME = ".collect.json"
_IMAGE_PATH_FIELD = re.compile(rb'"image_path": "(images/[0-9a-f]{32}\.[a-z]+)"')
_TWEET_ID_FIELD = re.compile(rb'"tweet_id": ("(?:[^"\\]|\\.)+")')
_IMAGE_FORMAT_IN_URL = re.compile(r"(?:\.|@|format=)(png|webp|gif)\b")


def is_collection_directory(path: Path) -> bool:
    """Return whether `collect` created `path`."""
    # Path.is_file raises an exception for a name that is too long.
    return os.path.isfile(path / _STATE_FILE_NAME)  # noqa: PTH113


class CollectionDirectory:
    """The posts and images of a collection, its queries' progress and its removed ids.

    Args:
        path: The directory, which is created if necessary.
        source_name: "search", or the name of an export. "" accepts any existing collection.
        allow_hosts: Hosts that image URLs may point to although their address is private.

    Attributes:
        failures: The error message for each image URL that could not be downloaded.

    Raises:
        CorruptFileError: The state file is invalid.
        OutputConflictError: `path` contains posts from another source.
    """

    def __init__(
        self, path: Path, source_name: str = "", allow_hosts: Collection[str] = ()
    ) -> None:
        self.path = path
        self.failures: dict[str, str] = {}
        self._allow_hosts = allow_hosts
        self._posts_path = path / _POSTS_FILE_NAME
        self._state_path = path / _STATE_FILE_NAME
        is_new = not is_collection_directory(path)
        self._state: dict[str, Any] = {"kind": source_name, "cursors": {}}
        if not is_new:
            self._state = self._read_state()
        self._removed_hashes = set(self._state.get("removed", []))
        has_other_posts = is_new and any(path.glob("posts.*"))
        if has_other_posts or source_name not in ("", self._state["kind"]):
            raise OutputConflictError(
                f"{path} already contains other posts. Pass another directory as `out`."
            )
        if is_new:
            self._write_state(self._state_path)

    def load_query(self, service: str, query: str) -> QueryState:
        """Return the saved progress of a query, which is empty for a new one."""
        key = f"{service} {query}"
        if key in self._state.get("queries", {}):
            try:
                return QueryState.from_dict(self._state["queries"][key])
            except (KeyError, TypeError):
                raise CorruptFileError(
                    f"{self._state_path} has an invalid entry for {key!r}. Restore a backup, or "
                    "collect into another directory."
                ) from None
        if key not in self._state["cursors"]:
            return QueryState()
        # Earlier releases saved only the next page's cursor, or None after the last page.
        cursor = self._state["cursors"][key]
        newest_id = self._find_newest_id(query) if service == "x" else None
        return QueryState(newest_id, [ResultRange(cursor=cursor)] if cursor else [])

    def save_queries(self, service: str, states: dict[str, QueryState]) -> None:
        """Save the progress of each query in `states`."""
        for query, state in states.items():
            self._state.setdefault("queries", {})[f"{service} {query}"] = state.to_dict()
        self._write_state(self._state_path)

    def is_removed(self, tweet_id: str) -> bool:
        """Return whether `tweet_id` was removed and not restored."""
        return hash_identifier(tweet_id) in self._removed_hashes

    def remove_posts(self, ids: list[str]) -> set[str]:
        """Delete posts and their images, block their ids, and return the ids that were stored."""
        deleted_ids = self.read_ids().intersection(ids)
        self._removed_hashes.update(map(hash_identifier, ids))
        content = self._read_posts_file()
        lines = content.splitlines(keepends=True)
        remaining = b"".join(line for line in lines if deleted_ids.isdisjoint(_parse_ids(line)))
        unused_images = _parse_image_paths(content) - _parse_image_paths(remaining)
        with atomic_write_files(self.path, stale_patterns=list(unused_images)) as temp_directory:
            self._write_state(temp_directory / _STATE_FILE_NAME)
            if deleted_ids:
                with atomic_write(temp_directory / _POSTS_FILE_NAME) as temp_path:
                    temp_path.write_bytes(remaining)
        return deleted_ids

    def restore_posts(self, ids: list[str]) -> None:
        """Unblock `ids`, so that the next run collects them again."""
        if any(map(self.is_removed, ids)):
            # Only a search from the start returns the restored posts.
            self._state |= {"cursors": {}, "queries": {}}
        self._removed_hashes.difference_update(map(hash_identifier, ids))
        self._write_state(self._state_path)

    def read_ids(self) -> set[str]:
        """Return the stored ids, after repairing a last line that a crash truncated."""
        content = self._read_posts_file()
        if not content.endswith(b"\n"):
            if content.endswith(b"}"):
                content += b"\n"
            else:
                content = (content.rpartition(b"\n")[0] + b"\n").lstrip()
            with atomic_write(self._posts_path) as temp_path:
                temp_path.write_bytes(content)
        return _parse_ids(content)

    def append_rows(self, rows: list[Row]) -> None:
        """Append `rows` to the posts file. After an exception, the file is unchanged."""
        with wrap_os_errors("write", self._posts_path):
            original_size = self._posts_path.stat().st_size if self._posts_path.exists() else 0
            try:
                with self._posts_path.open("a", encoding="utf-8") as file:
                    file.write(_format_json_lines(rows))
            except BaseException:
                with suppress(OSError):
                    os.truncate(self._posts_path, original_size)
                raise

    def write_rows(self, rows: list[Row]) -> None:
        """Replace the posts file with `rows`."""
        with atomic_write(self._posts_path) as temp_path:
            temp_path.write_text(_format_json_lines(rows), encoding="utf-8")

    def download_images(self, urls: list[str]) -> dict[str, str]:
        """Return the relative path of each URL's image. A failed URL is added to `failures`."""
        unique_urls = list(dict.fromkeys(urls))
        with ThreadPoolExecutor(_DOWNLOAD_THREAD_COUNT) as pool:
            paths = list(pool.map(self._save_image, unique_urls))
        return {url: path for url, path in zip(unique_urls, paths, strict=True) if path}

    def _save_image(self, url: str) -> str:
        """Return the image's relative path, or "" if the download failed."""
        format_match = _IMAGE_FORMAT_IN_URL.search(url)
        extension = format_match[1] if format_match else "jpg"
        # The file name is a hash, so that untrusted data cannot choose the path.
        relative_path = f"images/{hash_bytes(url.encode())}.{extension}"
        if not (self.path / relative_path).exists():
            try:
                content = download_image(url, self._allow_hosts)
                decode_image(content)
            except ImageError as error:
                self.failures[url] = str(error)
                return ""
            with atomic_write(self.path / relative_path) as temp_path:
                temp_path.write_bytes(content)
        return relative_path

    def _read_posts_file(self) -> bytes:
        return self._posts_path.read_bytes() if self._posts_path.exists() else b""

    def _find_newest_id(self, query: str) -> str | None:
        query_field = f'"query": {json.dumps(query)}'.encode()
        lines = self._read_posts_file().splitlines()
        ids = _parse_ids(b"".join(line for line in lines if query_field in line))
        return max(filter(str.isdecimal, ids), key=int, default=None)

    def _read_state(self) -> dict[str, Any]:
        with wrap_os_errors("read", self._state_path), suppress(ValueError, AttributeError):
            state = json.loads(self._state_path.read_bytes())
            if state.keys() >= {"kind", "cursors"}:
                return state
        raise CorruptFileError(
            f"{self._state_path} is corrupt. Restore a backup, or collect into another directory."
        )

    def _write_state(self, path: Path) -> None:
        with atomic_write(path) as temp_path:
            state = self._state | {"removed": sorted(self._removed_hashes)}
            temp_path.write_text(json.dumps(state))


def _parse_ids(json_lines: bytes) -> set[str]:
    return set(map(json.loads, _TWEET_ID_FIELD.findall(json_lines)))


def _parse_image_paths(json_lines: bytes) -> set[str]:
    return {path.decode() for path in _IMAGE_PATH_FIELD.findall(json_lines)}


def _format_json_lines(rows: list[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
