"""Parsing of CSV, TSV and plain text files into a table of strings."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from featurestore.posts.schema import MAX_TEXT_LENGTH
from featurestore.readers.common.columns import count_known_names, normalize_name
from featurestore.readers.common.options import ReadOptions
from featurestore.readers.common.report import ReadReport, report_problem
from featurestore.readers.formats.text import read_text
from featurestore.readers.platforms.exports import HEADER_CORRECTIONS
from featurestore.utils.errors import DataError

NumberedRow = tuple[int, list[str]]
HEADER_SEARCH_LINES = 30
MAX_CELL_LENGTH = 1_000_000
_DELIMITERS = ",;\t|"
_LINE = re.compile(r".*\n|.+")
# The apostrophe with which this package's exports prevent a cell's evaluation as a formula.
_FORMULA_ESCAPE = re.compile(r"^'(?='*\s*[=+@-])")
_ESCAPED_FORMULA = re.compile(r"'\s*[=+@-]")


def parse_delimited_file(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Decode and parse a delimited file. The table's index holds the line numbers."""
    text, decode_report = read_text(path, options.encoding)
    table, parse_report = parse_delimited_text(text, path, options)
    return table, decode_report + parse_report


def parse_delimited_text(
    text: str, path: Path, options: ReadOptions
) -> tuple[pd.DataFrame, ReadReport]:
    """Parse `text`, the content of `path`. A .txt file without a header has a post per line.

    Raises:
        DataError: `text` is empty, or has an unclosed quote, an oversized cell or an extra cell.
    """
    if not text or text.isspace():
        raise DataError(f"{path} is empty.")
    lines = _LINE.findall(text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text)
    may_be_plain_text = path.suffix.lower() == ".txt" and any("\t" not in x for x in lines[:5])
    header_index = _find_header_line(lines, options, may_be_plain_text)
    if header_index is None and may_be_plain_text:
        texts = {number: line.strip() for number, line in enumerate(lines, start=1) if line.strip()}
        return pd.DataFrame({"text": pd.Series(texts, dtype=object)}), ReadReport()
    if header_index is None:
        header_index = next(index for index, line in enumerate(lines) if line.strip())

    create_reader = partial(csv.reader, **_detect_dialect(lines, header_index))
    has_embedded_images = "data:image/" in text or "'bytes': b" in text
    previous_limit = csv.field_size_limit(2**31 - 1 if has_embedded_images else MAX_CELL_LENGTH)
    try:
        rows = list(_iter_rows(create_reader(lines[:header_index]), 0, path))
        header_row_index = len(rows)
        rows += _iter_rows(create_reader(lines[header_index:], strict=True), header_index, path)
    finally:
        csv.field_size_limit(previous_limit)
    if _ESCAPED_FORMULA.search(text):
        rows = [(number, [_FORMULA_ESCAPE.sub("", c) for c in cells]) for number, cells in rows]
    return build_table(rows, header_row_index, path)


def _find_header_line(
    lines: list[str], options: ReadOptions, may_be_plain_text: bool
) -> int | None:
    """Return the index of the line with the most known column names, or None."""
    for index, line in enumerate(lines[:HEADER_SEARCH_LINES]):
        if normalize_name(line[:MAX_TEXT_LENGTH]) in HEADER_CORRECTIONS:
            return index
    # A post can contain one known name between two commas, so an unlikely line needs two.
    if may_be_plain_text:
        searches = [(HEADER_SEARCH_LINES, 2), (1, 1)]
    else:  # The header of a shuffled file can be on any line.
        searches = [(HEADER_SEARCH_LINES, 1), (len(lines), 2)]
    for line_count, min_score in searches:
        rows = (re.split(f"[{_DELIMITERS}]", line[:MAX_TEXT_LENGTH]) for line in lines[:line_count])
        scores = [count_known_names(cells, options.columns) for cells in rows]
        if max(scores) >= min_score:
            return scores.index(max(scores))
    return None


def _detect_dialect(lines: list[str], header_index: int) -> dict[str, Any]:
    """Return the keyword arguments of `csv.reader` for `lines`."""
    header = lines[header_index]
    try:
        # Tweets contain many commas and quotes, so only the header is a reliable sample.
        sample = header[:MAX_TEXT_LENGTH].replace('"', "")
        delimiter = csv.Sniffer().sniff(sample, _DELIMITERS).delimiter
    except csv.Error:  # A header with one column has no delimiter.
        delimiter = ","
    quoting: int = csv.QUOTE_MINIMAL
    if delimiter == "\t":
        is_header_invalid = normalize_name(header) in HEADER_CORRECTIONS
        if _is_unquoted_tsv(lines[header_index + 1 if is_header_invalid else header_index :]):
            quoting = csv.QUOTE_NONE
    return {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": True}


def _is_unquoted_tsv(lines: list[str]) -> bool:
    """Return whether the cells were joined without quoting, so that quotes are part of the text."""
    rows = [line.rstrip("\n").split("\t") for line in lines if line.strip()]
    is_rectangular = len({len(row) for row in rows}) == 1
    quoted_cells = (cell for row in rows for cell in row if cell.startswith('"'))
    return is_rectangular and not all(re.fullmatch(r'"([^"]|"")*"', cell) for cell in quoted_cells)


def _iter_rows(reader: Any, line_offset: int, path: Path) -> Iterator[NumberedRow]:
    """Yield each row of `reader` with the 1-based number of its first line in the file."""
    line_number = line_offset + 1
    try:
        for cells in reader:
            yield line_number, cells
            line_number = line_offset + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise DataError(
                f"{path}, line {line_number}: a cell is over the limit of {MAX_TEXT_LENGTH:,} "
                f"characters for a text, or {MAX_CELL_LENGTH:,} for another column. Shorten it, or "
                "close its quote."
            ) from None
        raise DataError(
            f"{path}, line {line_number}: {error}. Close the quote, or escape a quote in a text "
            'as "".'
        ) from None


def build_table(
    rows: list[NumberedRow], header_index: int, path: Path
) -> tuple[pd.DataFrame, ReadReport]:
    """Build a table, indexed by line number, whose column names are `rows[header_index]`."""
    _, original_header = rows[header_index]
    header = HEADER_CORRECTIONS.get(normalize_name(" ".join(original_header)), original_header)
    leading_posts, title_numbers = _classify_leading_rows(rows, header_index)
    cells_by_number = {}
    for number, cells in leading_posts + rows[header_index + 1 :]:
        if len(cells) != len(header):
            if any(cell.strip() for cell in cells[len(header) :]):
                raise DataError(
                    f"{path}, line {number} has {len(cells)} cells, expected {len(header)} as in "
                    "the header. Put quotes around a text that contains the delimiter."
                )
            is_code_fence = cells == ["```"]  # A pasted file may end in one.
            cells = ([] if is_code_fence else cells) + [""] * len(header)
        if cells != original_header:  # Concatenated files repeat the header.
            cells_by_number[number] = cells[: len(header)]
    table = pd.DataFrame(
        list(cells_by_number.values()), index=list(cells_by_number), columns=header, dtype=object
    )
    return table, report_problem(f"Lines of {path.name} above its header, skipped", title_numbers)


def _classify_leading_rows(
    rows: list[NumberedRow], header_index: int
) -> tuple[list[NumberedRow], list[int]]:
    """Split the rows above the header into posts, as in a shuffled file, and title line numbers."""
    body_sample = rows[header_index + 1 : header_index + HEADER_SEARCH_LINES]
    body_signatures = {_get_row_signature(cells) for _, cells in body_sample}
    posts = []
    title_numbers = []
    for number, cells in rows[:header_index]:
        signature = _get_row_signature(cells)
        if signature in body_signatures and "9" in signature:
            posts.append((number, cells))
        elif signature.strip() and not cells[0].startswith("sep="):
            title_numbers.append(number)
    return posts, title_numbers


def _get_row_signature(cells: list[str]) -> str:
    """Encode each cell as "9" if it starts with a digit, " " if it is blank, and otherwise "a"."""
    signature = ""
    for cell in cells:
        if cell[:1].isdigit():
            signature += "9"
        else:
            signature += "a" if cell.strip() else " "
    return signature
