"""`read_posts`: conversion of any source to one table of posts."""

import gc
import marshal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from featurestore.posts.coverage import Coverage, get_coverage, join_ids
from featurestore.posts.schema import LABEL_COLUMNS, MAX_ID_LENGTH, fill_missing, mask_missing
from featurestore.readers.common.options import ParsedSource, ReadOptions, Source
from featurestore.readers.common.report import ReadReport
from featurestore.readers.detection import Layout, detect_source
from featurestore.readers.normalize.posts import is_normalized_label, normalize_posts
from featurestore.readers.normalize.source import convert_source, get_layout_name, normalize_source
from featurestore.readers.parsing import parse_source
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, DataError
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.paths import to_path

_DIGEST_ATTRIBUTE = "digest"
_MARSHAL_VERSION = 2  # Later versions encode object identity, so equal lists could differ.


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Skip cycle detection, which is slow while a read allocates an acyclic list for each row."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@validate_types
@_pause_garbage_collection()
def read_posts(
    source: Source,
    *,
    images: str | Path | None = None,
    encoding: str | None = None,
    columns: Mapping[str, str] | None = None,
    label_map: Mapping[str, str] | None = None,
    day_first: bool | None = None,
    prefix: str = "",
    source_name: str | Path | None = None,
) -> pd.DataFrame:
    """Read a source into a table with one row per tweet and image.

    Args:
        source: A directory, table file, archive, store or DataFrame. An unedited result of this
            function is copied without being normalized again.
        images: Directory of the images. By default they are looked up near the source.
        encoding: Encoding of the text files. By default it is detected.
        columns: Column name or JSON path for each role that is not recognized, such as
            `{"text": "data.body"}`. An empty name disables the role.
        label_map: Replacement for each label value, such as `{"-1": "negative"}`.
        day_first: Whether 01/02/2024 is 1 February. By default the column's dates decide.
        prefix: Text to prepend to every id.
        source_name: Value of the `source` column. The default is the source's path.

    Returns:
        The posts, with NaN for missing values. `attrs` has the `layout`, the `encoding`, the
        source's column for each of the `roles`, a list of `problems`, the `coverage`, with which
        `extract` distinguishes blank from unknown values, and a `digest` that detects edits.

    Raises:
        ArgumentError: A path does not exist, or `encoding` or an entry of `columns` is invalid.
        DataError: The source is malformed, empty, ambiguous or over a size limit.
        LabelError: A label is too long, or is a number that `label_map` does not translate.
    """
    options = ReadOptions(
        _resolve_image_directory(images), encoding, columns or {}, label_map or {}, day_first
    )
    changes_values = bool(label_map or prefix or source_name)
    if isinstance(source, pd.DataFrame) and not changes_values and _is_unedited(source):
        return source.copy()

    detected = detect_source(source, options)
    parsed = parse_source(detected, options)
    posts, report = normalize_source(parsed, options)

    posts["tweet_id"] = prefix + posts["tweet_id"]
    if source_name:
        posts["source"] = str(source_name)
    posts = mask_missing(posts)
    digest = _compute_digest(posts) if _is_fully_normalized(posts) else ""
    coverage = _build_coverage(source, parsed, report, len(posts), prefix)
    posts.attrs = {
        **_build_attrs(source, parsed, report),
        **coverage.to_attrs(),
        _DIGEST_ATTRIBUTE: digest,
    }
    return posts


def read_linked_posts(source: Source, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Read an export for `collect`. A post without an image file has its URLs as `image_path`.

    Returns:
        The posts, with "" for missing values, and the report.

    Raises:
        DataError: The source has no image URL column, or is invalid as for `read_posts`.
    """
    parsed = parse_source(detect_source(source, options), options)
    table, conversion_report = convert_source(parsed, options)
    table = fill_missing(table)
    if "image_url" not in table:
        raise DataError(
            f'{parsed.name} has no image URL column. Pass `columns={{"image_url": NAME}}`.'
        )
    has_url_only = (table["image_path"] == "") & (table["image_url"] != "")
    if has_url_only.any():
        table = table.drop(columns="image_index", errors="ignore")
        table["image_path"] = table["image_path"].mask(has_url_only, table["image_url"])
    posts, posts_report = normalize_posts(table, parsed.name, options.label_map)
    return posts, conversion_report + posts_report


def _resolve_image_directory(images: str | Path | None) -> Path | None:
    if images is None:
        return None
    directory = to_path(images)
    if not directory.is_dir():
        raise ArgumentError(f"`images` must be a directory, but {images} does not exist as one.")
    return directory.resolve()


def _build_attrs(source: Source, parsed: ParsedSource, report: ReadReport) -> dict[Any, Any]:
    attrs = {
        "layout": get_layout_name(parsed, report),
        "path": parsed.name,
        "encoding": ", ".join(sorted(report.encodings - {"ascii"} or report.encodings)),
        "roles": dict(report.roles),
        "problems": list(report.problems),
    }
    if isinstance(source, pd.DataFrame) and "problems" in source.attrs:
        # The table was read before. Only that read had access to the files.
        problems = list(dict.fromkeys([*source.attrs["problems"], *report.problems]))
        return {**attrs, **source.attrs, "problems": problems}
    return attrs


def _build_coverage(
    source: Source, parsed: ParsedSource, report: ReadReport, row_count: int, prefix: str
) -> Coverage:
    if parsed.layout == Layout.STORE.value:
        coverage = replace(get_coverage(parsed.table), is_from_store=True)
    elif isinstance(source, pd.DataFrame) and not parsed.is_raw:
        coverage = get_coverage(source)
    else:
        missing_columns = sorted(report.missing_columns)
        coverage = Coverage(row_count, missing_columns, join_ids(report.missing_text_ids))
    missing_text_ids = sorted(coverage.missing_text_ids.split("\n"))
    return replace(coverage, missing_text_ids=join_ids(missing_text_ids, prefix))


def _is_fully_normalized(posts: pd.DataFrame) -> bool:
    """Return False if `prefix` or `label_map` made values that a next read changes or rejects."""
    label_columns = [name for name in LABEL_COLUMNS if name in posts]
    labels = {label for name in label_columns for label in posts[name].dropna().unique()}
    max_id_length = posts["tweet_id"].fillna("").astype(str).str.len().max()
    return all(map(is_normalized_label, labels)) and max_id_length <= MAX_ID_LENGTH


def _is_unedited(posts: pd.DataFrame) -> bool:
    """Return whether `posts` has the content that `read_posts` returned."""
    expected_digest = posts.attrs.get(_DIGEST_ATTRIBUTE)
    if not expected_digest or "problems" not in posts.attrs:
        return False
    try:
        return bool(_compute_digest(posts) == expected_digest)
    except ValueError:  # A cell has a type that `read_posts` never returns.
        return False


def _compute_digest(posts: pd.DataFrame) -> str:
    """Hash the column names, dtypes, index and cells. `marshal` is the fastest encoder for them."""
    arrays = [posts.columns, posts.dtypes.astype(str), posts.index]
    arrays += [column for _, column in posts.items()]
    hashes = (hash_bytes(marshal.dumps(array.tolist(), _MARSHAL_VERSION)) for array in arrays)
    return hash_bytes("".join(hashes).encode())
