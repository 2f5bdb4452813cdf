"""Stage 2 of a read: parsing of a detected source into one table."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from featurestore.posts.schema import CORE_COLUMNS, HASH_COLUMNS
from featurestore.readers.common.columns import FILE_COLUMN
from featurestore.readers.common.options import TABLE_LAYOUT, ParsedSource, ReadOptions
from featurestore.readers.common.report import ReadReport
from featurestore.readers.datasets.crisismmd import parse_crisismmd
from featurestore.readers.datasets.mvsa import parse_mvsa
from featurestore.readers.datasets.semlnn import parse_semlnn
from featurestore.readers.datasets.tweeteval import parse_tweeteval
from featurestore.readers.detection import Candidate, DetectedSource, Layout
from featurestore.readers.formats.json_files import parse_json_files
from featurestore.readers.formats.tables import (
    add_split_column,
    parse_table_file,
    parse_table_files,
)
from featurestore.readers.formats.text import read_lines
from featurestore.store.feature_store import FeatureStore
from featurestore.utils.errors import DataError

DATAFRAME_LAYOUT = "DataFrame"
# The layouts whose column names are the user's, and whose roles are yet to be assigned.
_RAW_LAYOUTS = (Layout.TABLE_FILE, Layout.TABLE_FILES, Layout.JSON_FILES, Layout.TEXT_LINES)
_DATASET_PARSERS: dict[Layout, Callable[[Path, ReadOptions], tuple[pd.DataFrame, ReadReport]]] = {
    Layout.MVSA: parse_mvsa,
    Layout.SEMLNN: parse_semlnn,
    Layout.CRISISMMD: parse_crisismmd,
    Layout.TWEETEVAL: parse_tweeteval,
}
_CRISISLEX_INFIX = "-tweets_labeled."  # In a CrisisLex file name, it follows the event.


def parse_source(detected: DetectedSource, options: ReadOptions) -> ParsedSource:
    """Parse the first of `detected.candidates` that contains posts.

    Raises:
        DataError: A file is malformed, or no candidate contains posts.
    """
    if detected.dataframe is not None:
        return _parse_dataframe(detected.dataframe, detected.name)
    report = ReadReport()
    for candidate in detected.candidates:
        table, candidate_report = _parse_candidate(candidate, options)
        report += candidate_report
        if table is None:
            continue
        is_raw = candidate.layout in _RAW_LAYOUTS
        if is_raw:
            table = _add_file_name_columns(table, candidate.path)
        elif candidate.layout is not Layout.STORE:
            table = table.assign(source=str(candidate.path))
        return ParsedSource(
            table,
            report,
            layout=TABLE_LAYOUT if is_raw else candidate.layout.value,
            name=detected.name,
            path=candidate.path,
            is_raw=is_raw,
            listing=detected.listing,
            archive=detected.archive,
        )
    raise DataError(
        f"{detected.candidates[-1].path} matches no layout that is supported. Add a posts.csv "
        "with the columns tweet_id, text and image_path."
    )


def _parse_dataframe(dataframe: pd.DataFrame, name: str) -> ParsedSource:
    # A table from `read_posts` or a store has its roles, even if it was filtered or edited since.
    is_raw = not set(CORE_COLUMNS) <= set(dataframe.columns)
    if is_raw:
        table = dataframe.reset_index(drop=dataframe.index.name in (None, *dataframe.columns))
    else:
        table = dataframe.drop(columns=HASH_COLUMNS, errors="ignore")
    return ParsedSource(table, ReadReport(), DATAFRAME_LAYOUT, name, is_raw=is_raw)


def _parse_candidate(
    candidate: Candidate, options: ReadOptions
) -> tuple[pd.DataFrame | None, ReadReport]:
    """Return None in place of the table if the files' content rules out the layout."""
    path = candidate.path
    match candidate.layout:
        case Layout.STORE:
            return FeatureStore(path).raw_posts.drop(columns=HASH_COLUMNS), ReadReport()
        case Layout.TABLE_FILE:
            return parse_table_file(path, options)
        case Layout.TABLE_FILES:
            return parse_table_files(candidate.files, path, options)
        case Layout.JSON_FILES:
            return parse_json_files(candidate.files, path, options)
        case Layout.TEXT_LINES:
            if len(read_lines(path)) > 1:  # A single line is the text of one post.
                return parse_table_file(path, options)
        case Layout.PAIRED_FILES:
            if candidate.paired_files and candidate.paired_files.has_files():
                return candidate.paired_files.build_posts(options.encoding)
        case _:
            return _DATASET_PARSERS[candidate.layout](path, options)
    return None, ReadReport()


def _add_file_name_columns(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Add `split` and `event` columns where the names of all the files state them."""
    if FILE_COLUMN in table:
        table = add_split_column(table, path)
        files = table[FILE_COLUMN].tolist()
    else:
        files = [str(path)] * len(table)
    names = {file: Path(file).name for file in set(files)}
    if names and "event" not in table and all(_CRISISLEX_INFIX in n for n in names.values()):
        return table.assign(event=[names[file].partition(_CRISISLEX_INFIX)[0] for file in files])
    return table
