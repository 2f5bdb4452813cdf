"""The table of posts that every reader returns and the store keeps.

A row is a tweet and one of its images. Every column but `image_index` holds strings. Inside the
package a missing value is ""; users get NaN.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from featurestore.utils.errors import DataError, format_list

KEY_COLUMNS = ["tweet_id", "image_index"]
CORE_COLUMNS = [*KEY_COLUMNS, "text", "image_path", "source"]
HASH_COLUMNS = ["text_hash", "image_hash", "image_phash"]
FINGERPRINT_COLUMN = "text_fingerprint"  # Replaces the text in an exported store.
LABEL_COLUMNS = ("text_label", "image_label", "label")
CRISISMMD_TARGETS = (
    "text_info",
    "image_info",
    "text_human",
    "image_human",
    "image_damage",
    "agreed_info",
    "agreed_human",
)
NO_IMAGE = -1  # The `image_index` of a post without an image.

# Values of a label's origin column.
PERSON = "person"
ASSISTED = "assisted"  # A person who saw a model's suggestion.
MODEL = "model"
SYNTHETIC = "synthetic"  # Generated, as in the bundled sample. Also the prefix of its ids.

PLACE_TAGS_PREFIX = "places-"  # Names a group that holds the place tagger's output, not features.
MISSING_VALUE_STRINGS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
MAX_TEXT_LENGTH = 100_000
MAX_ID_LENGTH = 255
MAX_LABEL_LENGTH = 1000
ROUNDED_ID_HINT = "Export the ids again from the original, with the column formatted as text."

_FLOAT_DIGITS = 15  # The significant decimal digits that a float64 or a spreadsheet cell keeps.
_SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+[eE]\+?|[eE]\+)\d+")
_INTEGRAL_FLOAT = re.compile(r"(\d+)\.0+")
_TEXT_FORMULA = re.compile(r'="(.*)"')  # Keeps a spreadsheet from rounding an id.
_INVALID_IN_HDF5 = re.compile("[\x00\ud800-\udfff]")  # NUL and unpaired surrogates.


def get_origin_column(label_column: str) -> str:
    """Return the name of the column with each label's origin: a person, TextBlob or a model."""
    return f"{label_column}_origin"


def get_label_columns(columns: Collection[str]) -> list[str]:
    """Return those of `columns`, a table or a list of names, that have an origin column."""
    return [column for column in columns if get_origin_column(column) in columns]


def is_synthetic(posts: pd.DataFrame) -> bool:
    """Return whether any row is from the bundled synthetic sample."""
    return bool(posts["tweet_id"].str.startswith(f"{SYNTHETIC}-").any())


def get_row_keys(posts: pd.DataFrame) -> list[tuple[str, int]]:
    """Return each row's `tweet_id` and `image_index`."""
    return list(zip(posts["tweet_id"].tolist(), posts["image_index"].tolist(), strict=True))


def get_strings(posts: pd.DataFrame, column: str) -> np.ndarray:
    """Return `column` with "" for each missing value, or only "" if `posts` lacks the column."""
    if column not in posts:
        return np.full(len(posts), "", dtype=object)
    return posts[column].astype(object).where(posts[column].notna(), "").to_numpy(object)


def fill_missing(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy in which every column but `image_index` holds strings, with "" for missing."""
    columns = {
        name: column.to_numpy() if name == "image_index" else _convert_to_strings(column)
        for name, column in table.items()
    }
    return pd.DataFrame(columns)


def mask_missing(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy with NaN for each "", as users expect of pandas."""
    return table.mask(table == "")


def to_string(value: object) -> str:
    """Convert a cell to a string that HDF5 can store."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 10**_FLOAT_DIGITS:
        return str(int(value))  # pandas converts an integer column with missing values to floats.
    text = str(value)
    if text.isascii() and "\x00" not in text:
        return text
    return _INVALID_IN_HDF5.sub("", text)


def normalize_ids(ids: list[str], source_name: str, hint: str = ROUNDED_ID_HINT) -> list[str]:
    """Strip whitespace and spreadsheet formatting from tweet ids.

    Args:
        ids: The ids as they were read.
        source_name: The file or argument that they are from, for the error message.
        hint: The last sentence of the error message.

    Raises:
        DataError: The ids lost digits in a conversion to floating point.
    """
    normalized_ids = []
    for raw_id in ids:
        tweet_id = raw_id.strip().removeprefix("'")
        if tweet_id.isdecimal():
            normalized_ids.append(tweet_id)
            continue
        tweet_id = _TEXT_FORMULA.sub(r"\1", tweet_id)
        match = _INTEGRAL_FLOAT.fullmatch(tweet_id)
        if _SCIENTIFIC_NOTATION.fullmatch(tweet_id) or (match and len(match[1]) > _FLOAT_DIGITS):
            raise DataError(
                f"{source_name}: the id {tweet_id!r} was converted to a float by a spreadsheet or "
                f"pandas, and has lost its last digits. {hint}"
            )
        normalized_ids.append(match[1] if match else tweet_id)
    long_ids = {value for value in normalized_ids if len(value) >= 18 and value.isdigit()}
    if len(long_ids) >= 3 and not any(value[_FLOAT_DIGITS:].strip("0") for value in long_ids):
        raise DataError(
            f"{source_name}: every long id ends in zeros ({format_list(sorted(long_ids), 2)}), "
            f"because a spreadsheet keeps only {_FLOAT_DIGITS} digits. {hint}"
        )
    return normalized_ids


def validate_rows(posts: pd.DataFrame, source_name: str) -> None:
    """Raise `DataError` if `posts` is empty, has an oversized value, or has conflicting rows."""
    if posts.empty:
        raise DataError(f"{source_name} holds no posts; expected at least one row.")
    long_text_ids = posts["tweet_id"][posts["text"].str.len() > MAX_TEXT_LENGTH]
    if len(long_text_ids):
        raise build_text_length_error(source_name, long_text_ids)
    id_length = max(map(len, posts["tweet_id"]))
    if id_length > MAX_ID_LENGTH:
        raise DataError(
            f"{source_name}: an id has {id_length:,} characters, over the limit of "
            f'{MAX_ID_LENGTH}. Select the id column with `columns={{"tweet_id": NAME}}`.'
        )
    texts = posts.loc[posts["text"] != "", ["tweet_id", "text"]].drop_duplicates()
    conflicting_ids = texts["tweet_id"][texts.duplicated("tweet_id")]
    if len(conflicting_ids):
        raise DataError(
            f"{source_name}: one tweet_id has two different texts "
            f"({format_list(conflicting_ids.unique())}). Give each post a unique id, or keep one "
            "of the texts."
        )
    duplicate_ids = posts["tweet_id"][posts.duplicated(KEY_COLUMNS)]
    if len(duplicate_ids):
        raise DataError(
            f"{source_name}: rows with the same tweet_id and image_index have different labels or "
            f"files ({format_list(duplicate_ids.unique())}). Keep one row for each key."
        )


def build_text_length_error(source_name: str, post_ids: Iterable[object]) -> DataError:
    """Return the error for posts whose text is longer than `MAX_TEXT_LENGTH`."""
    return DataError(
        f"{source_name}: the text of {format_list(post_ids)} is over the limit of "
        f"{MAX_TEXT_LENGTH:,} characters. Shorten it, or check the file for an unclosed quote."
    )


def _convert_to_strings(column: pd.Series) -> pd.Series:
    cells = column.tolist()
    with suppress(TypeError, UnicodeError):  # Fast path: most columns hold valid strings already.
        if b"\0" not in "".join(cells).encode():
            return pd.Series(cells, dtype=object)
    strings = [
        "" if is_missing else to_string(cell)
        for cell, is_missing in zip(cells, column.isna().tolist(), strict=True)
    ]
    return pd.Series(strings, dtype=object)
