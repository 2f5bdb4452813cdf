"""Rendering and writing the brief's HTML file, whose last line is a checksum that reveals edits."""

import base64
import gzip
import hashlib
import json
import re
from pathlib import Path
from typing import Any

import jinja2

from featurestore.utils.hashing import hash_bytes
from featurestore.utils.outputs import OutputKind, write_output

_WEB_DIRECTORY = Path(__file__).with_name("web")
# Concatenated in this order into one JavaScript module, so each may use the earlier ones' names.
_SCRIPT_NAMES = (
    "data",
    "format",
    "dom",
    "selection",
    "statistics",
    "charts",
    "post_list",
    "overview",
    "sections",
    "controls",
    "main",
)
_MAX_DATA_BYTES = 19_000_000
_TEXT_LENGTH_LIMITS = (2000, 280, 140, 70)
_UNTRUNCATED_POST_COUNT = 2000

_CHECKSUM_PREFIX = b"<!-- disaster-mmsa checksum: "
_MAX_BRIEF_BYTES = 2**28
_DATA_ELEMENT = re.compile(rb'(<script type="application/json" id="data">)[^<]*')
# The hash of each released page that has no checksum, with an empty data element.
_RELEASED_TEMPLATE_HASHES = {"714146f83b88771444d2112da20bce85", "42c4d8c651b2f3de28dd4b2aa78ca1bc"}


def write_page(data: dict[str, Any], path: Path) -> None:
    """Write a self-contained page that displays `data`, followed by its checksum.

    Raises:
        OutputConflictError: `path` exists and is not an unedited brief.
        FileError: The write failed.
    """
    content = _append_checksum(_render_page(data).encode())
    with write_output(path, BRIEF_OUTPUT) as temp_path:
        temp_path.write_bytes(content)


def _render_page(data: dict[str, Any]) -> str:
    scripts = [(_WEB_DIRECTORY / f"{name}.js").read_text("utf-8") for name in _SCRIPT_NAMES]
    script = "\n".join(scripts)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_WEB_DIRECTORY),
        autoescape=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("page.html").render(
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data_json=_serialize_within_limit(data),
    )


def _serialize_within_limit(data: dict[str, Any]) -> str:
    """Serialize `data`, truncating the least urgent texts until it fits in `_MAX_DATA_BYTES`."""
    for max_length in _TEXT_LENGTH_LIMITS:
        if data["posts"]:
            data = data | {"posts": _truncate_texts(data["posts"], max_length)}
        serialized = _serialize_data(data)
        if len(serialized) <= _MAX_DATA_BYTES:
            break
    return serialized


def _truncate_texts(posts: dict[str, Any], max_length: int) -> dict[str, Any]:
    head = posts["text"][:_UNTRUNCATED_POST_COUNT]
    tail = posts["text"][_UNTRUNCATED_POST_COUNT:]
    is_truncated = any(len(text) > max_length for text in tail)
    tail = [text if len(text) <= max_length else f"{text[:max_length]}…" for text in tail]
    return posts | {"text": head + tail, "cut": max_length if is_truncated else None}


def _serialize_data(data: dict[str, Any]) -> str:
    """Return JSON for a script element: an object, or if it is large, a base64 gzip string."""
    # Without a literal "<", a user's text cannot close the element.
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")
    encoded = text.encode()
    if len(encoded) <= _MAX_DATA_BYTES / 4:
        return text
    return json.dumps(base64.b64encode(gzip.compress(encoded, 5, mtime=0)).decode())


def _append_checksum(page: bytes) -> bytes:
    return page + _CHECKSUM_PREFIX + hash_bytes(page).encode() + b" -->\n"


def _is_unedited_brief(path: Path) -> bool:
    if path.stat().st_size > _MAX_BRIEF_BYTES:
        return False
    content = path.read_bytes()
    page, separator, _ = content.rpartition(_CHECKSUM_PREFIX)
    if separator:
        return content == _append_checksum(page)
    return hash_bytes(_DATA_ELEMENT.sub(rb"\1", content, count=1)) in _RELEASED_TEMPLATE_HASHES


BRIEF_OUTPUT = OutputKind("brief", _is_unedited_brief, has_checksum=True)
