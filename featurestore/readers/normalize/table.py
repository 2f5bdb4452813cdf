"""Conversion of a table with arbitrary column names to the columns of the posts schema."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.posts.schema import (
    ASSISTED,
    LABEL_COLUMNS,
    MAX_TEXT_LENGTH,
    MODEL,
    build_text_length_error,
    fill_missing,
    get_origin_column,
    get_strings,
    normalize_ids,
)
from featurestore.readers.common.columns import (
    CONTENT_ROLES,
    IMAGE_ROLES,
    ROLE_ALIASES,
    to_snake_case,
)
from featurestore.readers.common.image_cells import is_url
from featurestore.readers.common.options import ReadOptions
from featurestore.readers.common.report import ReadReport, report_problem
from featurestore.readers.normalize.ids import generate_hash_ids, repair_ids
from featurestore.readers.normalize.images import TableImages, attach_images, extract_images
from featurestore.readers.normalize.roles import (
    assign_roles,
    build_no_content_error,
    find_sentence_columns,
    is_id_list,
)
from featurestore.readers.normalize.times import normalize_times
from featurestore.utils.errors import DataError, format_list

# Two of these columns identify a table that `predict` wrote.
_PREDICTION_MARKERS = {"prediction", "confidence", "text_prediction", "conflict"}
_PREDICTED_COLUMNS = (
    *("prediction", "text_prediction", "image_prediction"),
    *("disaster_type", "category", "needs"),
)
_ESCAPED_NEWLINE = re.compile(r"(?:\\r)?\\n")
_LITERAL_BACKSLASH = re.compile(r"\\[^nrt'\"]|\b[A-Za-z]:\\n\w+[\\.]")  # As in a Windows path.


def convert_table(
    table: pd.DataFrame, path: Path | None, source_name: str, options: ReadOptions
) -> tuple[pd.DataFrame, ReadReport]:
    """Assign the roles, drop blank rows, and resolve the times, ids and images.

    Args:
        table: The parsed table. Error messages identify a row by its index.
        path: The file or directory that `table` was read from, or None for a DataFrame.
        source_name: Name of the table in error messages.
        options: The options of the read.

    Raises:
        DataError: The table has no posts, no text or image column, or an invalid id or time.
    """
    posts, original_names, report = assign_roles(table, options.columns, source_name)
    _validate_text_lengths(posts, source_name)
    posts, images = extract_images(posts, path, options)
    unnamed_columns = [name for name in posts.columns if not original_names[name].strip()]
    posts, images = _drop_blank_rows_and_columns(posts, images, unnamed_columns)
    has_header = not original_names.keys().isdisjoint(ROLE_ALIASES)
    if posts.empty and has_header:
        raise DataError(f"{source_name} contains no posts.")
    if posts.empty:
        raise build_no_content_error(table, source_name)

    posts = _add_prediction_origins(posts, original_names)
    if "created_at" in posts and not options.labels_only:
        time_column = original_names["created_at"]
        posts, time_report = normalize_times(posts, time_column, source_name, options.day_first)
        report += time_report
    posts, id_report = _assign_ids(posts, images, unnamed_columns, source_name, options)
    posts, newline_report = _unescape_newlines(posts, images.table_paths[0])
    report += id_report + newline_report
    if options.labels_only and "image_index" in posts and "image_path" not in posts:
        # The index serves as a placeholder path, without which the row would have no image.
        indices = posts["image_index"]
        return posts.assign(image_path=indices.where(indices.str.isdecimal(), "")), report

    has_content_role = any(role in posts for role in CONTENT_ROLES)
    has_text_role = "text" in posts or "text" in options.columns
    sentence_columns = [] if has_text_role else find_sentence_columns(posts)
    posts, image_report = _resolve_images(posts, images, original_names)
    # Inferred images must not hide that the text column or the header was not recognized.
    may_be_image_only = options.image_directory or (has_header and not sentence_columns)
    has_content = has_content_role or (may_be_image_only and "images" in image_report.roles)
    if not options.labels_only and (not has_content or is_id_list(get_strings(posts, "text"))):
        raise build_no_content_error(table, source_name)
    hint = 'Columns that may contain the texts, which `columns={"text": NAME}` selects'
    return posts, report + image_report + report_problem(hint, sentence_columns)


def _validate_text_lengths(table: pd.DataFrame, source_name: str) -> None:
    """Reject an oversized text before later steps copy it."""
    if "text" not in table:
        return
    for index, text in enumerate(table["text"].tolist()):
        if isinstance(text, str) and len(text.strip()) > MAX_TEXT_LENGTH:
            has_ids = "tweet_id" in table
            post_name = table["tweet_id"].iloc[index] if has_ids else f"row {table.index[index]}"
            raise build_text_length_error(source_name, [post_name])


def _drop_blank_rows_and_columns(
    table: pd.DataFrame, images: TableImages, unnamed_columns: list[str]
) -> tuple[pd.DataFrame, TableImages]:
    """Convert the cells to strings, and drop the blank rows and the blank `unnamed_columns`."""
    # The reindex restores the rows of a table whose only columns were image columns.
    posts = fill_missing(table).reindex(range(len(table))).set_axis(table.index)
    has_value = np.array(list(map(bool, images.references)), dtype=bool)
    for name in posts.columns:
        cells = posts[name].to_numpy()[~has_value]
        has_value[~has_value] = [bool(str(cell).strip()) for cell in cells]
    blank_columns = [name for name in unnamed_columns if not "".join(posts[name]).strip()]
    return posts[has_value].drop(columns=blank_columns), images.select_rows(has_value)


def _add_prediction_origins(posts: pd.DataFrame, original_names: dict[str, str]) -> pd.DataFrame:
    """In the output of `predict`, mark predictions as a model's and added labels as assisted."""
    names = {column: to_snake_case(original_names[column]) for column in posts.columns}
    if len(_PREDICTION_MARKERS.intersection(names.values())) < 2:
        return posts
    posts = posts.copy()
    for column, name in names.items():
        if name in _PREDICTED_COLUMNS or column in LABEL_COLUMNS:
            has_prediction = column.replace("label", "prediction") in posts
            default = ASSISTED if has_prediction and name not in _PREDICTED_COLUMNS else MODEL
            origins = get_strings(posts, get_origin_column(column))
            posts[get_origin_column(column)] = [origin or default for origin in origins]
    return posts


def _assign_ids(
    posts: pd.DataFrame,
    images: TableImages,
    unnamed_columns: list[str],
    source_name: str,
    options: ReadOptions,
) -> tuple[pd.DataFrame, ReadReport]:
    if "tweet_id" not in posts:
        key_columns = [name for name in posts.columns if name not in unnamed_columns]
        tweet_ids = generate_hash_ids(posts, images.references, key_columns)
        report = ReadReport(problems=("There is no id column, so each id is a hash of the post.",))
    elif options.labels_only:  # The ids must match the store's, even if those were rounded.
        tweet_ids = normalize_ids(posts["tweet_id"].tolist(), source_name)
        report = ReadReport()
    else:
        tweet_ids, report = repair_ids(posts, source_name)
    posts = posts.assign(tweet_id=tweet_ids)
    blank_rows = posts.index[posts["tweet_id"] == ""]
    if len(blank_rows):
        raise DataError(
            f"{source_name}, row {format_list(blank_rows)}: the id is blank. Give each row an id."
        )
    return posts, report


def _unescape_newlines(posts: pd.DataFrame, table_path: str) -> tuple[pd.DataFrame, ReadReport]:
    """Decode the escaped newlines of a delimited file in which no text has a real newline."""
    is_delimited = table_path.lower().endswith((".csv", ".tsv", ".txt"))
    is_widget_file = "picture_hash" in posts  # It contains each text exactly as it was displayed.
    if "text" not in posts or not is_delimited or is_widget_file:
        return posts, ReadReport()
    texts = posts["text"].tolist()
    all_text = "".join(texts)
    if "\\n" not in all_text or "\n" in all_text:
        return posts, ReadReport()
    texts = [t if _LITERAL_BACKSLASH.search(t) else _ESCAPED_NEWLINE.sub("\n", t) for t in texts]
    changed_ids = posts["tweet_id"][posts["text"] != texts]
    report = report_problem(r"Texts in which \n was read as a line break", changed_ids)
    return posts.assign(text=texts), report


def _resolve_images(
    posts: pd.DataFrame, images: TableImages, original_names: dict[str, str]
) -> tuple[pd.DataFrame, ReadReport]:
    """Fill `image_path`. The report has the role "images" if the table has any."""
    has_references = any(images.references)
    report = ReadReport()
    if "image_path" in posts and not has_references:  # The table states that there are no images.
        posts = posts.assign(**{role: "" for role in IMAGE_ROLES if role in posts})
    else:
        references = (reference for row in images.references for reference in row)
        if "image_path" not in posts and all(map(is_url, references)):
            report = ReadReport(missing_columns={"image_path"})
        posts = attach_images(posts, images)
    image_sources = [original_names[name] for name in images.columns]
    if not has_references and (posts["image_path"] != "").any():
        image_sources.append("files named after the ids")
    if image_sources:
        report += ReadReport(roles={"images": ", ".join(image_sources)})
    return posts, report
