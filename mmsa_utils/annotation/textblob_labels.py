"""Text labels by the paper's method: the sign of TextBlob's polarity."""

from pathlib import Path

import numpy as np
import pandas as pd

from featurestore import Source, clean_text, read_posts, read_table
from featurestore.posts.languages import detect_language, is_non_english
from featurestore.posts.schema import (
    CORE_COLUMNS,
    LABEL_COLUMNS,
    PERSON,
    fill_missing,
    get_origin_column,
    get_row_keys,
    get_strings,
    mask_missing,
)
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, OutputConflictError
from featurestore.utils.log import logger
from featurestore.utils.outputs import OutputKind, check_output
from featurestore.utils.paths import to_path
from featurestore.utils.table_files import write_table
from mmsa_utils.annotation.annotation_file import validate_not_source
from mmsa_utils.labels.pooling import get_human_mask, get_label_origins, pool_labels

TEXTBLOB = "textblob"


@validate_types
def label(source: Source, out: str | Path | None = None, *, text: str = TEXTBLOB) -> pd.DataFrame:
    """Label the English texts that have no label, and pool them with the image labels.

    Args:
        source: The posts, in any form that `read_posts` accepts.
        out: A .csv, .tsv or .parquet file to write, which `read_posts` can read. If it is an
            earlier output for the same posts, the corrections made in it are kept.
        text: The labeling method for texts. Only "textblob" is supported.

    Returns:
        The posts, with `text_label`, the pooled `label`, their origins and a `conflict` flag.
        Existing labels are unchanged.

    Raises:
        ArgumentError: `text` or the suffix of `out` is unsupported.
        OutputConflictError: `out` is the source, another kind of file, or has other posts.
    """
    if text != TEXTBLOB:
        raise ArgumentError(f"`text` must be {TEXTBLOB!r}, got {text!r}.")
    posts = read_posts(source)
    output_path = None if out is None else to_path(out)
    if output_path and output_path.is_file() and output_path.stat().st_size:
        validate_not_source(output_path, posts)
        check_output(output_path, _LABELS_OUTPUT)
        posts = _merge_previous_output(posts, output_path)
    # "file" pooling fills only the missing pooled labels.
    posts = pool_labels(_fill_text_labels(posts), "file")
    if output_path:
        write_table(posts.drop(columns=["source", "conflict"]), output_path, _LABELS_OUTPUT)
    return posts


def classify_with_textblob(text: str) -> str:
    """Return the sentiment of `text`, or "" if it is empty or not in English."""
    from textblob import TextBlob  # A slow import, because it loads nltk.

    if not text or is_non_english(detect_language(text)):
        return ""
    polarity = TextBlob(clean_text(text, "paper")).sentiment.polarity
    if polarity == 0:
        return "neutral"
    return "positive" if polarity > 0 else "negative"


def _fill_text_labels(posts: pd.DataFrame) -> pd.DataFrame:
    texts = get_strings(posts, "text")
    labels = get_strings(posts, "text_label").copy()
    label_origins = get_label_origins(posts, "text_label")
    existing_count = np.count_nonzero(labels != "")
    rows = np.flatnonzero((labels == "") & (texts != ""))
    label_by_text = {text: classify_with_textblob(text) for text in set(texts[rows])}
    labels[rows] = [label_by_text[text] for text in texts[rows]]
    label_origins[rows] = np.where(labels[rows] == "", "", TEXTBLOB)
    skipped_count = np.count_nonzero(labels[rows] == "")
    logger.info(
        f"TextBlob labeled {len(rows) - skipped_count:,} texts and skipped {skipped_count:,} that "
        f"are not in English. {existing_count:,} existing labels are unchanged."
    )
    return mask_missing(posts.assign(text_label=labels, text_label_origin=label_origins))


def _merge_previous_output(posts: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Return `posts` with the labels and additional columns of the earlier output `path`."""
    previous = fill_missing(read_posts(path))
    merged = fill_missing(posts)
    rows = _locate_rows(previous, merged, path)
    previous = _mark_corrections(previous, get_strings(merged, "label")[rows])
    excluded_columns = [*CORE_COLUMNS, *map(get_origin_column, LABEL_COLUMNS)]
    for column in previous.columns.difference(excluded_columns):
        should_copy = get_strings(previous, column) != ""
        names = [column]
        if column in LABEL_COLUMNS:  # Only a person's label replaces one from the source.
            is_unlabeled = get_strings(merged, column)[rows] == ""
            should_copy &= is_unlabeled | get_human_mask(get_label_origins(previous, column))
            names.append(get_origin_column(column))
        for name in names:
            merged[name] = get_strings(merged, name)
            merged.loc[rows[should_copy], name] = previous[name].to_numpy()[should_copy]
    return mask_missing(merged)


def _locate_rows(previous: pd.DataFrame, posts: pd.DataFrame, path: Path) -> np.ndarray:
    """Return the index in `posts` of each row of `previous`, which must have the same text."""
    row_by_key = {key: row for row, key in enumerate(get_row_keys(posts))}
    rows = np.array([row_by_key.get(key, -1) for key in get_row_keys(previous)])
    is_mismatch = (rows < 0) | (previous["text"].to_numpy() != posts["text"].to_numpy()[rows])
    if is_mismatch.any():
        raise OutputConflictError(
            f"{path} has the post {previous['tweet_id'][is_mismatch].iloc[0]!r}, which the source "
            "lacks or has with another text. Set `out` to another file."
        )
    return rows


def _mark_corrections(previous: pd.DataFrame, source_labels: np.ndarray) -> pd.DataFrame:
    """Attribute edited labels to a person, and clear the pooled labels that were not edited."""
    current_labels = get_strings(previous, "text_label")
    original_labels = current_labels.copy()
    is_automatic = get_label_origins(previous, "text_label") == TEXTBLOB
    original_labels[is_automatic] = list(
        map(classify_with_textblob, previous["text"][is_automatic])
    )
    previous = previous.copy()
    previous.loc[original_labels != current_labels, "text_label_origin"] = PERSON

    # A pooled label was edited if it follows from neither version of the file, nor from the source.
    unpooled = previous.drop(columns=["label", "label_origin"], errors="ignore")
    unedited = previous.assign(text_label=original_labels, label="")
    pooled_labels = get_strings(previous, "label")
    is_edited = (
        (pooled_labels != get_strings(pool_labels(unedited), "label"))
        & (pooled_labels != get_strings(pool_labels(unpooled), "label"))
        & (pooled_labels != source_labels)
    )
    return unpooled.assign(label=np.where(is_edited, pooled_labels, ""), label_origin=PERSON)


def _is_label_output(path: Path) -> bool:
    return "text_label_origin" in read_table(path)


# An edited file may be replaced, because its edits are merged first. So no manifest is kept.
_LABELS_OUTPUT = OutputKind("labels", _is_label_output, has_checksum=True)
