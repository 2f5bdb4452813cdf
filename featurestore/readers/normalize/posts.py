"""The normalization and validation that apply to the posts of every source."""

import os
import re
import unicodedata
from collections.abc import Mapping

import pandas as pd

from featurestore.posts.categories import NONE_CLASS
from featurestore.posts.schema import (
    CORE_COLUMNS,
    LABEL_COLUMNS,
    MAX_LABEL_LENGTH,
    MISSING_VALUE_STRINGS,
    NO_IMAGE,
    PERSON,
    fill_missing,
    get_label_columns,
    get_origin_column,
    get_strings,
    normalize_ids,
    validate_rows,
)
from featurestore.readers.common.image_cells import is_url
from featurestore.readers.common.report import ReadReport, report_problem
from featurestore.utils.errors import DataError, LabelError, format_list, truncate_value

_CARRIAGE_RETURN = re.compile(r"\r\n?")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_SENTIMENTS = {"negative", "neutral", "positive"}
_MAX_IMAGE_INDEX = 2**31 - 1


def normalize_posts(
    table: pd.DataFrame, source_name: str, label_map: Mapping[str, str]
) -> tuple[pd.DataFrame, ReadReport]:
    """Normalize the ids, texts and labels, drop duplicate rows, and index the images.

    Args:
        table: Posts with the schema's column names. It is not modified.
        source_name: Name of the source in error messages.
        label_map: Replacement for each label value.

    Returns:
        The posts, with `CORE_COLUMNS` first and "" for missing values, and the report.

    Raises:
        DataError: An id, text or image index is invalid, or two rows conflict.
        LabelError: A label is too long, or is a number that `label_map` does not translate.
    """
    posts = fill_missing(table)
    posts["tweet_id"] = normalize_ids(posts["tweet_id"].tolist(), source_name)
    for column in ("text", "image_path"):
        # Saving a file with another system's line endings must not change a text.
        posts[column] = [
            _CARRIAGE_RETURN.sub("\n", cell.strip()) if "\r" in cell else cell.strip()
            for cell in get_strings(posts, column)
        ]
    for column in LABEL_COLUMNS:
        if column in posts:
            labels = _normalize_labels(posts[column].tolist(), column, source_name, label_map)
            posts[column] = labels
            posts[get_origin_column(column)] = _normalize_origins(posts, column, labels)
    has_repeated_ids = not posts["tweet_id"].is_unique
    report = ReadReport()
    if has_repeated_ids:
        posts, report = _drop_duplicate_rows(posts)
    posts["image_index"] = _compute_image_indices(posts, source_name, has_repeated_ids)
    validate_rows(posts, source_name)
    if has_repeated_ids:  # Many exports have the text only on a tweet's first row.
        text_by_id = dict(posts.loc[posts["text"] != "", ["tweet_id", "text"]].to_numpy(object))
        posts["text"] = [text_by_id.get(tweet_id, "") for tweet_id in posts["tweet_id"].tolist()]

    report += ReadReport(missing_columns={"text", "image_path"}.difference(table.columns))
    other_columns = [name for name in posts.columns if name not in CORE_COLUMNS]
    return posts[[*CORE_COLUMNS, *other_columns]], report + _report_missing_content(posts)


def is_normalized_label(label: str) -> bool:
    """Return whether a further normalization without a label map would accept and keep `label`."""
    return not _NUMBER.fullmatch(label) and _normalize_label(label) == label


def _normalize_labels(
    cells: list[str], column: str, source_name: str, label_map: Mapping[str, str]
) -> list[str]:
    replacements = {_normalize_label(old): _normalize_label(new) for old, new in label_map.items()}
    longest_cell = max(cells, key=len, default="")
    if len(longest_cell) > MAX_LABEL_LENGTH:
        raise LabelError(
            f"{source_name}: {column} contains {truncate_value(longest_cell)!r}, over the limit of "
            f"{MAX_LABEL_LENGTH:,} characters. Select the label column with "
            f'`columns={{"{column}": NAME}}`.'
        )
    value_by_cell = {cell: _normalize_label(cell) for cell in set(cells)}
    numbers = sorted(set(filter(_NUMBER.fullmatch, value_by_cell.values())) - replacements.keys())
    if numbers:
        raise LabelError(
            f"{source_name}: {column} contains numbers ({format_list(numbers)}), whose meaning "
            "differs between data sets. Translate them, as in "
            '`label_map={"0": "neutral", "1": "positive", "-1": "negative"}`.'
        )
    label_by_cell = {cell: replacements.get(value, value) for cell, value in value_by_cell.items()}
    missing_labels = set(MISSING_VALUE_STRINGS)
    # Among sentiments, "none" is Python's missing value. In a scale such as damage, it is a class.
    if not set(label_by_cell.values()) <= missing_labels | _SENTIMENTS:
        missing_labels.remove(NONE_CLASS)
    return ["" if label_by_cell[cell] in missing_labels else label_by_cell[cell] for cell in cells]


def _normalize_origins(posts: pd.DataFrame, column: str, labels: list[str]) -> list[str]:
    """Return the origin of each label, which defaults to a person."""
    origins = get_strings(posts, get_origin_column(column))
    return [
        (origin.strip().lower() or PERSON) if label else ""
        for label, origin in zip(labels, origins, strict=True)
    ]


def _normalize_label(cell: object) -> str:
    label = unicodedata.normalize("NFKC", str(cell)).strip().removesuffix(".")
    label = label.replace("İ", "i").replace("−", "-").lower()
    return re.sub(r"^\+|[.,]0+$", "", label) if _NUMBER.fullmatch(label) else label


def _drop_duplicate_rows(posts: pd.DataFrame) -> tuple[pd.DataFrame, ReadReport]:
    """Keep the first of equal rows. Rows that differ only in `image_url` are merged."""
    key_columns = ["tweet_id", "image_index", "text", "image_path", *get_label_columns(posts)]
    key_columns = [column for column in key_columns if column in posts]
    is_duplicate = posts.duplicated(key_columns)
    is_exact_duplicate = is_duplicate
    if "image_url" in posts:
        is_exact_duplicate = posts.duplicated([*key_columns, "image_url"])
        posts = _merge_image_urls(posts, posts["tweet_id"][is_duplicate & ~is_exact_duplicate])
    report = report_problem("Duplicate rows, read once", posts["tweet_id"][is_exact_duplicate])
    return posts[~is_duplicate].reset_index(drop=True), report


def _merge_image_urls(posts: pd.DataFrame, tweet_ids: pd.Series) -> pd.DataFrame:
    """Give every row of each of `tweet_ids` all the URLs of that tweet."""
    is_selected = posts["tweet_id"].isin(tweet_ids)
    urls_by_id: dict[str, dict[str, None]] = {}
    for tweet_id, cell in posts.loc[is_selected, ["tweet_id", "image_url"]].to_numpy():
        urls_by_id.setdefault(tweet_id, {}).update(dict.fromkeys(cell.split()))
    merged_cells = [" ".join(urls_by_id[tweet_id]) for tweet_id in posts["tweet_id"][is_selected]]
    posts = posts.copy()
    posts.loc[is_selected, "image_url"] = merged_cells
    return posts


def _compute_image_indices(
    posts: pd.DataFrame, source_name: str, has_repeated_ids: bool
) -> pd.Series:
    """Return the source's indices, or else number each tweet's distinct images in order."""
    has_image = posts["image_path"] != ""
    if "image_index" in posts:
        indices = pd.to_numeric(posts["image_index"], errors="coerce")
        is_invalid = has_image & ~(indices.between(0, _MAX_IMAGE_INDEX) & (indices % 1 == 0))
        if is_invalid.any():
            raise DataError(
                f"{source_name}: image_index must be a non-negative integer in a row with an "
                f"image. Correct it for the ids {format_list(posts['tweet_id'][is_invalid])}."
            )
    elif not has_repeated_ids:
        indices = pd.Series(0, posts.index)
    else:
        is_new_image = has_image & ~posts.duplicated(["tweet_id", "image_path"])
        counters = is_new_image.groupby(posts["tweet_id"]).cumsum() - 1
        indices = counters.groupby([posts["tweet_id"], posts["image_path"]]).transform("first")
    return indices.where(has_image, NO_IMAGE).astype("int64")


def _report_missing_content(posts: pd.DataFrame) -> ReadReport:
    has_path = posts["image_path"] != ""
    paths = posts["image_path"][has_path].tolist()
    missing_paths = [p for p in paths if not (is_url(p) or os.path.isfile(p))]  # noqa: PTH113
    has_url_only = (get_strings(posts, "image_url") != "") & ~has_path
    is_empty = (posts["text"] == "") & ~has_path & ~has_url_only
    url_problem = "Posts whose images are only URLs, which collect downloads"
    return (
        report_problem("Image files that are missing", missing_paths)
        + report_problem(url_problem, posts["tweet_id"][has_url_only])
        + report_problem("Posts with neither text nor image", posts["tweet_id"][is_empty])
    )
