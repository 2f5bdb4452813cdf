"""Parsing of Excel and OpenDocument workbooks, with a limit on the size of their sheets."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.parsers import expat

import pandas as pd

from featurestore.posts.schema import to_string
from featurestore.readers.common.columns import count_known_names
from featurestore.readers.common.options import ReadOptions
from featurestore.readers.common.report import ReadReport, report_problem
from featurestore.readers.formats.archives import validate_zip_size
from featurestore.readers.formats.delimited import HEADER_SEARCH_LINES, build_table
from featurestore.utils.errors import DataError

MAX_CELL_COUNT = 100_000_000
MAX_CELLS_PER_VALUE = 50
_RATIO_EXEMPT_CELL_COUNT = 2_000_000
_CELL_ADDRESS = re.compile(r"([A-Za-z]{1,3})(\d{1,10})")


def parse_spreadsheet(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Parse the sheet whose header has the most known column names, which skips a cover sheet.

    Raises:
        DataError: The workbook is corrupt or empty, or has a sheet over the size limit.
    """
    sheets = _load_sheets(path)
    header_scores = {
        (name, index): count_known_names(cells, options.columns)
        for name, rows in sheets.items()
        for index, cells in enumerate(rows[:HEADER_SEARCH_LINES])
    }
    if not header_scores:
        raise DataError(f"{path} is empty.")
    sheet_name, header_index = max(header_scores, key=header_scores.__getitem__)
    other_names = {name for (name, _), score in header_scores.items() if score > 1} - {sheet_name}
    sheet_report = report_problem(
        f"Sheets other than {sheet_name} that have post columns, skipped", sorted(other_names)
    )
    # A sheet stores every number as a float. Formatted as one, a rounded id is rejected later.
    rows = [
        [to_string(float(cell) if type(cell) is int else cell) for cell in cells]
        for cells in sheets[sheet_name]
    ]
    table, table_report = build_table(list(enumerate(rows, start=1)), header_index, path)
    return table, sheet_report + table_report


def _load_sheets(path: Path) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = {}
    try:
        is_zip = zipfile.is_zipfile(path)
        if is_zip:
            validate_zip_size(path)
            _validate_xml_sheets(path)
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.end and not is_zip:  # An .xls sheet has at most 65,536 rows.
                    value_count = sum(len(row) - row.count("") for row in sheet.iter_rows())
                    _validate_sheet_size(path, sheet.end[0] + 1, sheet.end[1] + 1, value_count)
                sheets[name] = sheet.to_python(skip_empty_area=False)
    except DataError:
        raise
    except (CalamineError, expat.ExpatError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx or .csv."
        ) from error
    return sheets


def _validate_sheet_size(path: Path, row_count: int, column_count: int, value_count: int) -> None:
    limit = min(max(_RATIO_EXEMPT_CELL_COUNT, MAX_CELLS_PER_VALUE * value_count), MAX_CELL_COUNT)
    if row_count * column_count > limit:
        raise DataError(
            f"{path} has a sheet that extends to row {row_count:,} and column {column_count:,}, "
            f"over the limit of {MAX_CELL_COUNT:,} cells or {MAX_CELLS_PER_VALUE} per value. "
            "Delete the cells outside the table (Ctrl+End selects the last), or save it as .csv."
        )


def _validate_xml_sheets(path: Path) -> None:
    """Measure .xlsx and .ods sheets before loading, which allocates each as a dense array."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name == "content.xml" or re.search(r"sheets/[^/]+\.xml$", name):
                validator = _SheetSizeValidator(path)
                parser = expat.ParserCreate()
                parser.StartElementHandler = validator.handle_start_tag
                with archive.open(name) as file:
                    parser.ParseFile(file)
                validator.finish_sheet()


class _SheetSizeValidator:
    """Tracks the extent of the cells with values. Cells with only a format are ignored."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._address = ""
        self._row = self._column = 0
        self._max_row = self._max_column = self._value_count = 0

    def handle_start_tag(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if tag == "c":
            self._address = attributes.get("r", "")
            self._column += 1
        elif tag in ("v", "is"):
            self._move_to_address()
            self._count_value()
        elif tag == "row":
            self._row = int(attributes.get("r", self._row + 1))
            self._column = 0
        elif tag == "table-row":
            self._row += int(attributes.get("table:number-rows-repeated", 1))
            self._column = 0
        elif tag in ("table-cell", "covered-table-cell"):
            self._column += int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes:
                self._count_value()
        elif tag == "table":
            self.finish_sheet()

    def finish_sheet(self) -> None:
        _validate_sheet_size(self._path, self._max_row, self._max_column, self._value_count)
        self._row = self._column = 0
        self._max_row = self._max_column = self._value_count = 0

    def _move_to_address(self) -> None:
        if match := _CELL_ADDRESS.fullmatch(self._address):
            self._row = int(match[2])
            self._column = 0
            for letter in match[1].upper():
                self._column = 26 * self._column + ord(letter) - ord("A") + 1

    def _count_value(self) -> None:
        self._max_row = max(self._max_row, self._row)
        self._max_column = max(self._max_column, self._column)
        self._value_count += 1
