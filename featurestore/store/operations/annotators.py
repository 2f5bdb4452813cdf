"""The default annotator name of a label file that has no `labeller` column."""

from collections.abc import Mapping
from glob import escape
from pathlib import Path

import pandas as pd

from featurestore.posts.ledger import get_short_annotator_name
from featurestore.utils.errors import LabelError


def resolve_annotators(
    tables: Mapping[str, pd.DataFrame], store_path: Path
) -> dict[str, pd.DataFrame]:
    """Return `tables` with the annotator names that the store at `store_path` records.

    The default name is the file's path below the directory that it shares with the store. It
    distinguishes files of one name, and stays the same when that directory moves. A second call on
    the result changes nothing.

    Args:
        tables: Tables from `read_labels`.
        store_path: The store's absolute path.

    Returns:
        The tables under the same keys, with the names in the `labeller` column.

    Raises:
        LabelError: Files in two directories would get the same name.
    """
    resolved_tables = dict(tables)
    directory_by_name: dict[str, Path] = {}
    for key, table in tables.items():
        if (path := _get_file_path(table)) is None:
            continue
        name = _get_annotator_name(path, store_path)
        is_unnamed = table["labeller"] == get_short_annotator_name(path)
        if is_unnamed.any() and directory_by_name.setdefault(name, path.parent) != path.parent:
            raise LabelError(
                f"{path} and the file of the same name in {directory_by_name[name]} would both be "
                f"annotator {name!r}. Rename one, or add a labeller column to each."
            )
        resolved_tables[key] = table.assign(labeller=table["labeller"].mask(is_unnamed, name))
    return resolved_tables


def find_former_names(table: pd.DataFrame, store_path: Path) -> dict[str, str]:
    """Map the default annotator of `table` to the short name that earlier releases recorded.

    The result is empty if the name is unchanged, or if the short name is another file's today.
    """
    if (path := _get_file_path(table)) is None:
        return {}
    short_name = get_short_annotator_name(path)
    if any(any(parent.glob(f"{escape(short_name)}.*")) for parent in store_path.parents):
        return {}
    name = _get_annotator_name(path, store_path)
    return {} if name == short_name else {name: short_name}


def _get_file_path(table: pd.DataFrame) -> Path | None:
    path = Path(table["source"].iloc[0]) if "source" in table and len(table) else Path()
    return path if path.is_absolute() else None


def _get_annotator_name(path: Path, store_path: Path) -> str:
    # On Windows, paths on two drives share no directory.
    shared_directory = next(filter(path.is_relative_to, store_path.parents), path.anchor)
    directories = path.relative_to(shared_directory).parts[:-1]
    return "/".join([*directories, path.stem]) if directories else get_short_annotator_name(path)
