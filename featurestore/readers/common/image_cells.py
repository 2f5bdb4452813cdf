"""Parsing of the image references in a cell: paths, file names, URLs, bytes or lists of them."""

import base64
import binascii
import re
from contextlib import suppress
from typing import Any

from featurestore.posts.images import IMAGE_SUFFIXES
from featurestore.posts.schema import MISSING_VALUE_STRINGS, to_string
from featurestore.readers.common.json_paths import has_value, parse_container

_EXTENSIONS = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)
_IMAGE_NAME = re.compile(
    rf"[.@]({_EXTENSIONS})($|[?:#])|format=({_EXTENSIONS})|twimg\.com/media/", re.I
)
_VIDEO_NAME = re.compile(r"\.(mp4|m3u8|mov|webm)($|\?)", re.I)
_URL_SCHEME = re.compile(r"https?://", re.I)
_URL_SEPARATOR = re.compile(r"[\s,;|]+(?=https?://)", re.I)
_FILE_SEPARATOR = re.compile(
    rf"(\.(?:{_EXTENSIONS}))(?:\s*[,;|]\s*|\s+)(?=.*\.(?:{_EXTENSIONS})$)", re.I
)
_MISSING_VALUES = frozenset((*MISSING_VALUE_STRINGS, "<na>"))
# The keys under which a mapping stores its image, with the highest resolution first.
_IMAGE_KEYS = (
    *("bytes", "fullUrl", "fullsize", "media_url_https", "media_url", "image_url"),
    *("url", "src", "path", "file", "file_name", "photos", "images", "media"),
)


def is_url(reference: str | bytes) -> bool:
    """Return whether `reference` is an HTTP or HTTPS URL."""
    return isinstance(reference, str) and bool(_URL_SCHEME.match(reference))


def is_image_reference(reference: str | bytes) -> bool:
    """Return whether `reference` is bytes, or a path or URL that indicates an image format."""
    return isinstance(reference, bytes) or bool(_IMAGE_NAME.search(reference))


def parse_image_cell(cell: Any) -> list[Any]:
    """Return each image in `cell` as bytes, or as a path or URL string. Videos are skipped."""
    if not isinstance(cell, str) or cell.startswith(("[", "{")):
        cell = parse_container(cell)
    if isinstance(cell, str):
        return _parse_string(cell.strip())
    if isinstance(cell, list):
        return [reference for item in cell for reference in parse_image_cell(item)]
    if isinstance(cell, dict):
        return _parse_mapping(cell)
    if isinstance(cell, bytes):
        return [cell] if cell else []
    return _parse_string(to_string(cell)) if has_value(cell) else []


def _parse_mapping(cell: dict[str, Any]) -> list[Any]:
    media_type = str(cell.get("type", "photo")).lower().partition("/")[0]
    if media_type not in ("photo", "image"):
        return []
    return next((parse_image_cell(cell[k]) for k in _IMAGE_KEYS if has_value(cell.get(k))), [])


def _parse_string(cell: str) -> list[Any]:
    if cell.lower() in _MISSING_VALUES:
        return []
    if cell.startswith("data:image/"):
        with suppress(binascii.Error):
            return [base64.b64decode(cell.partition(",")[2])]
    if "://" in cell and _URL_SCHEME.search(cell):
        return _parse_urls(cell)
    if _VIDEO_NAME.search(cell):
        return []
    return _FILE_SEPARATOR.sub("\\1\n", cell).split("\n") if cell.count(".") > 1 else [cell]


def _parse_urls(cell: str) -> list[str]:
    if not _URL_SCHEME.match(cell):  # A list as R, NumPy or an object's repr prints it.
        all_urls = re.findall(r"https?://[^\s'\"\])]+", cell)
        cell = " ".join(re.findall(r"fullUrl='([^']+)", cell) or all_urls)
    urls = [url.strip(" ,;|").replace(" ", "%20") for url in _URL_SEPARATOR.split(cell)]
    return [url for url in urls if not _VIDEO_NAME.search(url)]
