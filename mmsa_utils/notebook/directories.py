"""Resolving a workspace's paths: Google Drive in Colab, and one directory per data set."""

import json
import re
import sys
from importlib import import_module
from pathlib import Path

from featurestore import is_store, read_posts
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.errors import ArgumentError
from featurestore.utils.hashing import hash_bytes

DRIVE_MOUNT_POINT = Path("/content/drive")
_RECORDED_POST_COUNT = 50


def is_colab() -> bool:
    """Return whether this process is a Google Colab kernel."""
    return "google.colab" in sys.modules


def is_ephemeral(path: Path) -> bool:
    """Return whether `path` is on a Colab machine's local disk, which is deleted with it."""
    return is_colab() and not path.is_relative_to(DRIVE_MOUNT_POINT.resolve())


def resolve_persistent_path(path: Path) -> Path:
    """Make `path` absolute. In Colab, it is relative to Google Drive, which is mounted first."""
    if not is_colab():
        return path.resolve()
    drive_directory = DRIVE_MOUNT_POINT / "MyDrive"
    if not drive_directory.is_dir():
        import_module("google.colab.drive").mount(str(DRIVE_MOUNT_POINT))
    return (drive_directory / path).resolve()


def resolve_existing_path(path: Path, description: str) -> Path:
    """Find `path` in the working directory or on Google Drive. `description` is for the error."""
    candidates = dict.fromkeys((path.resolve(), resolve_persistent_path(path)))
    for candidate in candidates:
        if candidate.exists():
            return candidate
    raise ArgumentError(
        f"{description} is {str(path)!r}, but there is no file or directory at "
        f"{' or '.join(map(str, candidates))}."
    )


def flush_drive() -> None:
    """Block until Colab's background uploads, which a shutdown would lose, are complete."""
    drive = import_module("google.colab.drive")
    drive.flush_and_unmount()
    drive.mount(str(DRIVE_MOUNT_POINT))


def read_recorded_path(directory: Path, kind: str) -> Path | None:
    """Return the "source" or "store" path that a data set's `directory` was created for."""
    record_path = directory / f"{kind}.json"
    if not record_path.exists():
        return None
    return Path(json.loads(record_path.read_bytes())["path"])


def register_dataset(root: Path, path: Path) -> str:
    """Return the name of the directory in `root` for the source or store `path`, and record it.

    A data set that was moved is recognized by its posts, and keeps its directory.
    """
    kind = "store" if is_store(path) else "source"
    if kind == "store" and path.parent.parent == root and path.name == "store.h5":
        return path.parent.name
    records = {
        record_path.parent.name: json.loads(record_path.read_bytes())
        for record_path in root.glob(f"*/{kind}.json")
    }
    for name, record in records.items():
        if record["path"] == str(path):
            return name
    post_hashes = _hash_posts(path)
    name = _find_moved_dataset(records, post_hashes) or _generate_directory_name(path, records)
    record = {"path": str(path), "posts": sorted(post_hashes)[:_RECORDED_POST_COUNT]}
    with atomic_write(root / name / f"{kind}.json") as temp_path:
        temp_path.write_text(json.dumps(record))
    return name


def _hash_posts(path: Path) -> set[str]:
    rows = read_posts(path)[["tweet_id", "text"]].itertuples(index=False, name=None)
    return {hash_bytes(repr(row).encode())[:12] for row in rows}


def _find_moved_dataset(records: dict[str, dict], post_hashes: set[str]) -> str | None:
    """Find a record whose path no longer exists, with over half of its posts in `post_hashes`."""
    for name, record in reversed(records.items()):
        match_count = len(post_hashes.intersection(record["posts"]))
        if 2 * match_count > len(record["posts"]) and not Path(record["path"]).exists():
            return name
    return None


def _generate_directory_name(path: Path, records: dict[str, dict]) -> str:
    # The hash separates data sets with the same stem, such as "data" or "posts".
    name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', path.stem)}-{hash_bytes(bytes(path))[:6]}"
    while name in records:  # In use by a data set that was previously at `path`.
        name += "_"
    return name
