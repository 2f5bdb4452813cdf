"""Access to the values in nested JSON by a dotted path, such as `user.location`."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np


def get_values(value: Any, path: str) -> list[Any]:
    """Return the non-empty values at `path`. A key applies to every item of a list."""
    nodes = [value]
    for key in filter(None, path.split(".")):
        nodes = [child for node in nodes for child in _get_children(parse_container(node), key)]
    return [node for node in nodes if has_value(node)]


def get_first_value(value: Any, *paths: str) -> Any:
    """Return the first non-empty value at any of `paths`, or ""."""
    return next((node for path in paths for node in get_values(value, path)), "")


def iter_string_paths(value: Any, prefix: str, max_depth: int = 4) -> Iterator[str]:
    """Yield the path of each string in `value`, starting with `prefix`."""
    if isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, dict) and max_depth:
        for key, child in value.items():
            yield from iter_string_paths(child, f"{prefix}.{key}", max_depth - 1)
    elif isinstance(value, str):
        yield prefix


def parse_container(cell: Any) -> Any:
    """Convert an array, a JSON string or a Python literal to a list or dict. Keep other cells."""
    if isinstance(cell, np.ndarray | tuple):
        return list(cell)
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        cell = re.sub(r"'\s+'", "', '", cell)  # NumPy prints a list without commas.
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
    return cell


def has_value(value: Any) -> bool:
    """Return whether `value` is neither None, NaN nor an empty string or container."""
    if isinstance(value, str | list | dict):
        return bool(value)
    return value is not None and not (isinstance(value, float) and np.isnan(value))


def _get_children(node: Any, key: str) -> list[Any]:
    if isinstance(node, list):
        if key.isdecimal():
            return node[int(key) : int(key) + 1]
        return [child for item in node for child in _get_children(item, key)]
    if isinstance(node, dict) and key in node:
        return [node[key]]
    return []
