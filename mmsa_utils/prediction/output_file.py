"""Recognizing a predictions file that has no manifest entry, such as one from version 0.2.0."""

import codecs
import csv
import io
import re
from itertools import islice
from pathlib import Path

from featurestore.utils.outputs import OutputKind

_FIRST_COLUMNS = ["tweet_id", "image_index", "prediction", "confidence"]
_PREDICT_COLUMN = re.compile(
    r"tweet_id|image_index|confidence|conflict|(text_|image_)?(prediction|relevance|p_.+)"
    r"|disaster_type|language|category|needs|urgency|places|created_at|event|text|image_path"
    r"|image_phash|sensitive|unread|synthetic|trained_on|model",
    re.DOTALL,
)
_SAMPLE_ROW_COUNT = 1000


def _is_predictions_file(path: Path) -> bool:
    """Whether `path` has only the columns of `predict`, serialized as `write_table` does."""
    if path.suffix.lower() == ".parquet":
        from pyarrow import ArrowException, parquet

        try:
            return _has_predict_columns(parquet.read_schema(path).names)
        except (ArrowException, OSError, ValueError):
            return False
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(islice(csv.reader(file, delimiter=delimiter), _SAMPLE_ROW_COUNT))
    except (csv.Error, UnicodeError):
        return False
    if not rows or not _has_predict_columns(rows[0]):
        return False
    # A program that saves the table again changes the encoding, quoting, line ends or booleans.
    serialized = io.StringIO()
    csv.writer(serialized, delimiter=delimiter).writerows(rows)
    expected_prefix = codecs.BOM_UTF8 + serialized.getvalue().encode()
    with path.open("rb") as binary_file:
        if binary_file.read(len(expected_prefix)) != expected_prefix:
            return False
    index = rows[0].index("conflict")
    return all(len(row) == len(rows[0]) and row[index] in ("True", "False") for row in rows[1:])


def _has_predict_columns(columns: list[str]) -> bool:
    return (
        columns[: len(_FIRST_COLUMNS)] == _FIRST_COLUMNS
        and "conflict" in columns
        and all(map(_PREDICT_COLUMN.fullmatch, columns))
    )


PREDICTIONS_OUTPUT = OutputKind("predictions", _is_predictions_file)
