"""`read_labels`: an annotator's labels, from the widget's file or any table of ids and labels."""

from pathlib import Path

import pandas as pd

from featurestore.posts.images import ImageError, read_image_bytes
from featurestore.posts.ledger import format_timestamp, get_short_annotator_name
from featurestore.posts.schema import get_label_columns, get_strings
from featurestore.readers.common.options import ReadOptions, Source
from featurestore.readers.detection import detect_source
from featurestore.readers.normalize.source import normalize_source
from featurestore.readers.parsing import parse_source
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import DataError
from featurestore.utils.hashing import hash_bytes


@validate_types
def read_labels(source: Source) -> pd.DataFrame:
    """Read a table of labels, which needs neither texts nor images.

    Args:
        source: The labelling widget's file, or any source with an id column and label columns.

    Returns:
        The labels, with "" for missing values. `labeller` is the annotator, and defaults to the
        file's name. `text_hash` and `image_hash` identify the content that was annotated.

    Raises:
        ArgumentError: The path does not exist.
        DataError: The table is malformed, or the time of a label is not in ISO 8601.
        LabelError: A label is too long, or is a number.
    """
    options = ReadOptions(labels_only=True)
    detected = detect_source(source, options)
    parsed = parse_source(detected, options)
    table, _ = normalize_source(parsed, options)

    default_name = get_short_annotator_name(Path(table["source"][0]))
    table["labeller"] = [name.strip() or default_name for name in get_strings(table, "labeller")]
    table["text_hash"] = [text and hash_bytes(text.encode()) for text in table["text"]]
    images = zip(get_strings(table, "picture_hash"), table["image_path"], strict=True)
    table["image_hash"] = [stored_hash or _hash_image_file(path) for stored_hash, path in images]
    for column in table.columns.intersection([f"{name}_time" for name in get_label_columns(table)]):
        table[column] = _normalize_timestamps(table[column], parsed.name)
    return table


def _hash_image_file(path: str) -> str:
    """Return the hash of an image file, or "" if there is none or it cannot be read."""
    try:
        return hash_bytes(read_image_bytes(path)) if path else ""
    except ImageError:
        return ""


def _normalize_timestamps(cells: pd.Series, source_name: str) -> list[str]:
    times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    invalid_cells = cells[times.isna() & (cells.str.strip() != "")]
    if len(invalid_cells):
        raise DataError(
            f"{source_name}: {cells.name} is {invalid_cells.iloc[0][:40]!r}, expected an ISO 8601 "
            "time such as 2024-03-01T09:30:00Z."
        )
    return ["" if pd.isna(time) else format_timestamp(time) for time in times]
