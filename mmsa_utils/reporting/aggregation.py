"""Aggregating predictions from one row per image to one row per post."""

from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from featurestore import read_table, to_snake_case
from featurestore.posts.categories import SEPARATOR, unify_spellings
from featurestore.posts.duplicates import NO_GROUP, group_images, group_texts
from featurestore.posts.schema import MISSING_VALUE_STRINGS, fill_missing, normalize_ids
from featurestore.posts.timestamps import get_post_times, parse_times
from featurestore.utils.errors import DataError
from featurestore.utils.paths import to_path
from mmsa_utils.labels.colors import sort_classes
from mmsa_utils.prediction.relevance import is_on_topic

Predictions: TypeAlias = pd.DataFrame | str | Path
_REQUIRED_COLUMNS = ["tweet_id", "prediction"]
_CATEGORY_COLUMNS = ["event", "disaster_type", "category"]
_STRING_COLUMNS = [
    *_CATEGORY_COLUMNS,
    "text",
    "image_path",
    "image_phash",
    "text_prediction",
    "image_prediction",
    "language",
    "needs",
    "places",
    "unread",
    "model",
]
_SCORE_COLUMNS = ["relevance", "urgency"]
_FLAG_COLUMNS = ["conflict", "synthetic", "trained_on", "sensitive"]
# True for a post if true for any of its rows.
_ANY_ROW_COLUMNS = ["trained_on", "sensitive", "unread_text", "unread_image"]


def aggregate_predictions(
    predictions: Predictions, day_first: bool | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Return one row per post, and the class names in display order.

    A post's probabilities are the mean over its rows. Its `prediction` is "" if the model could
    not read it. Posts with an equal `repost` value are reposts of each other.
    """
    if isinstance(predictions, pd.DataFrame):
        source_name = "The table of predictions"
        table = predictions
    else:
        source_name = str(predictions)
        table = read_table(to_path(predictions))
    rows = _normalize_table(table, source_name)
    classes = _infer_classes(rows)
    rows = _parse_columns(rows, classes, source_name)
    rows["time"] = parse_times(pd.Series(get_post_times(rows)), day_first)
    posts = _aggregate_rows(rows, classes)
    posts["image_group"] = group_images(posts)
    posts["repost"] = _group_reposts(group_texts(posts), posts["image_group"].to_numpy())
    return posts, classes


def _normalize_table(table: pd.DataFrame, source_name: str) -> pd.DataFrame:
    """Return the rows that have an id, as strings, after validating the required columns."""
    rows = fill_missing(table.rename(columns=_normalize_column_name))
    if missing_columns := [name for name in _REQUIRED_COLUMNS if name not in rows]:
        raise DataError(
            f"{source_name} has no {' or '.join(map(repr, missing_columns))} column. "
            "Pass the output of predict."
        )
    rows["tweet_id"] = normalize_ids(rows["tweet_id"].tolist(), source_name)
    rows = rows[rows["tweet_id"] != ""].reset_index(drop=True)
    rows["prediction"] = rows["prediction"].str.strip()
    if (rows["prediction"] == "").all():
        raise DataError(
            f"{source_name} has no value in the 'prediction' column: the model could read none "
            "of its posts."
        )
    multilabel_values = rows["prediction"][rows["prediction"].str.contains(SEPARATOR)]
    if len(multilabel_values):
        raise DataError(
            f"{source_name} has the multilabel prediction {multilabel_values.iloc[0]!r}, expected "
            "one class per row. Predict with a single-label model."
        )
    return rows


def _normalize_column_name(name: str) -> str:
    name = name.strip()
    return name if name.startswith("p_") else to_snake_case(name)  # Class names are case-sensitive.


def _infer_classes(rows: pd.DataFrame) -> list[str]:
    names = {name.removeprefix("p_") for name in rows.columns if name.startswith("p_")}
    return sort_classes(list(names.union(rows["prediction"]) - {""}))


def _parse_columns(rows: pd.DataFrame, classes: list[str], source_name: str) -> pd.DataFrame:
    """Add the missing optional columns, convert all to their types, and derive the flags."""
    numeric_columns = [*(f"p_{name}" for name in classes), *_SCORE_COLUMNS]
    columns = rows.columns.union([*_STRING_COLUMNS, *numeric_columns, *_FLAG_COLUMNS])
    rows = rows.reindex(columns=columns, fill_value="")
    rows["has_prediction"] = rows["prediction"] != ""
    for column in numeric_columns:
        rows[column] = _parse_probabilities(rows[column], source_name)
    for name in classes:
        one_hot = (rows["prediction"] == name).astype(float)
        rows[f"p_{name}"] = rows[f"p_{name}"].fillna(one_hot).where(rows["has_prediction"])
    for column in _FLAG_COLUMNS:
        rows[column] = rows[column].astype(str).str.lower().isin(["true", "1", "yes"])
    for column in _CATEGORY_COLUMNS:
        rows[column] = unify_spellings(rows[column].to_numpy())
    # In a file without an `unread` column, a blank image prediction marks an unread image.
    is_image_prediction_missing = (
        (rows["image_path"] != "")
        & (rows["image_prediction"] == "")
        & rows["image_prediction"].any()
    )
    rows["unread_text"] = rows["unread"].str.contains("text")
    rows["unread_image"] = rows["unread"].str.contains("image") | is_image_prediction_missing
    rows["on_topic"] = is_on_topic(rows)
    return rows


def _parse_probabilities(cells: pd.Series, source_name: str) -> pd.Series:
    strings = cells.astype(str).str.strip().str.replace(",", ".")
    values = pd.to_numeric(strings, errors="coerce")
    invalid_cells = cells[~values.between(0, 1) & ~strings.str.lower().isin(MISSING_VALUE_STRINGS)]
    if len(invalid_cells):
        raise DataError(
            f"{source_name}: {cells.name} is {invalid_cells.iloc[0]!r}, expected a number from 0 "
            "to 1."
        )
    return values


def _aggregate_rows(rows: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    groups = rows.groupby("tweet_id", sort=False)
    # A post takes its remaining columns from its first row in this order.
    priority = ["has_prediction", "on_topic", "conflict", "relevance"]
    sorted_rows = rows.sort_values(priority, ascending=False, kind="stable")
    posts = sorted_rows.drop_duplicates("tweet_id").set_index("tweet_id").loc[list(groups.groups)]
    probability_columns = [f"p_{name}" for name in classes]
    posts[probability_columns] = groups[probability_columns].mean()
    class_indices = posts[probability_columns].fillna(0).to_numpy().argmax(axis=1)
    is_unanimous = groups["prediction"].nunique() == 1
    posts["prediction"] = posts["prediction"].where(
        is_unanimous, np.array(classes, dtype=object)[class_indices]
    )
    posts[_ANY_ROW_COLUMNS] = groups[_ANY_ROW_COLUMNS].any()
    return posts.reset_index()


def _group_reposts(text_groups: np.ndarray, image_groups: np.ndarray) -> np.ndarray:
    """Group by text, and by image only without a text: many different posts show one logo."""
    post_count = len(text_groups)
    keys = np.select(
        [text_groups != NO_GROUP, image_groups != NO_GROUP],
        [text_groups, post_count + image_groups],
        2 * post_count + np.arange(post_count),
    )
    return pd.factorize(keys)[0]
