"""Conversion of path arguments, and the cache directory."""

import os
from pathlib import Path

import platformdirs


def to_path(value: str | os.PathLike[str]) -> Path:
    """Convert a path argument to a `Path`, and expand a leading `~`."""
    return Path(value).expanduser()


def get_stem(path: str) -> str:
    """Return a file name without its suffix. Faster than `Path.stem` on millions of paths."""
    return path.rpartition(os.sep)[2].rpartition(".")[0]


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of the user's cache directory, and create it if necessary."""
    directory = platformdirs.user_cache_path("disaster-mmsa") / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory
