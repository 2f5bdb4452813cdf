"""Parsing of JSON and JSON Lines files that contain API payloads or plain records."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from featurestore.readers.common.columns import FILE_COLUMN
from featurestore.readers.common.options import ReadOptions
from featurestore.readers.common.report import ReadReport, merge_reports, report_problem
from featurestore.readers.formats.text import read_text
from featurestore.readers.platforms.payloads import JsonObject, PostRecord, get_collected_cells
from featurestore.readers.platforms.records import RecordFinder
from featurestore.utils.errors import DataError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
X_ARCHIVE_FILE_NAME = re.compile(r"tweets?(-part\d+)?\.js")
# The JavaScript assignment that precedes the JSON in X's account archive.
_X_ARCHIVE_PREFIX = re.compile(r"\A\s*window\.YTD\.\w+\.part\d+\s*=")
_MAX_INTEGER_DIGITS = 39


def parse_json_file(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Parse the posts in one JSON or JSON Lines file."""
    table, report = parse_json_files([path], path, options)
    return table.drop(columns=FILE_COLUMN), report


def parse_json_files(
    paths: Sequence[Path], source_path: Path, options: ReadOptions
) -> tuple[pd.DataFrame, ReadReport]:
    """Parse the posts in `paths` into one table, with each row's file in `FILE_COLUMN`.

    Raises:
        DataError: A file is not valid JSON, or no file contains a post.
    """
    finder = RecordFinder(options.columns)
    records = []
    payloads = []
    file_reports = []
    for path in paths:
        values, file_report = _load_json_values(path, options.encoding)
        file_reports.append(file_report)
        file_cell = {FILE_COLUMN: str(path)}
        for post in finder.iter_posts(values):
            if post.service:
                payloads.append((post, file_cell))
            else:
                records.append(post.cells | file_cell)
    payload_rows, payload_report = _merge_payloads(payloads, options)
    report = merge_reports(file_reports)

    # A directory may also contain JSON files with settings or a description.
    if len(paths) > 1 and (payload_rows or any(map(finder.is_post, records))):
        post_files = {record[FILE_COLUMN] for record in records if finder.is_post(record)}
        other_files = {record[FILE_COLUMN] for record in records} - post_files
        records = [record for record in records if record[FILE_COLUMN] in post_files]
        report = replace(report, used_files=report.used_files - other_files)
    skip_problems = (f"{reason}, skipped ({n:,})" for reason, n in finder.skip_counts.items())
    skip_report = payload_report + ReadReport(problems=tuple(skip_problems))
    rows = payload_rows + records
    if not rows:
        raise DataError(
            ". ".join([f"{source_path} contains no posts", *skip_report.problems]) + "."
        )
    return pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=object), report + skip_report


def _merge_payloads(
    payloads: list[tuple[PostRecord, JsonObject]], options: ReadOptions
) -> tuple[list[JsonObject], ReadReport]:
    """Return one row per post id, from pairs of a payload and its file cell."""
    row_by_id: dict[str, JsonObject] = {}
    ids_by_problem = defaultdict(list)
    export_name = ""
    for post, file_cell in payloads:
        tweet_id = post.cells["tweet_id"]
        cells = post.cells
        if options.is_collecting:
            if post.skip_reason:
                ids_by_problem[f"{post.skip_reason}, skipped"].append(tweet_id)
                continue
            cells = get_collected_cells(post, options.keep_authors)
        export_name = f"{post.service} payloads"
        if row := row_by_id.get(tweet_id):
            # Overlapping downloads repeat posts, sometimes with a truncated text.
            row["text"] = max(row["text"], cells["text"], key=len)
            row["image_url"] = row["image_url"] or cells["image_url"]
            ids_by_problem["Duplicate posts, read once"].append(tweet_id)
        else:
            row_by_id[tweet_id] = cells | file_cell
    reports = [report_problem(problem, ids) for problem, ids in ids_by_problem.items()]
    return list(row_by_id.values()), merge_reports([ReadReport(export_name=export_name), *reports])


def _load_json_values(path: Path, encoding: str | None) -> tuple[list[Any], ReadReport]:
    """Return the file's one JSON value, or else the value on each of its lines."""
    text, report = read_text(path, encoding)
    text = _X_ARCHIVE_PREFIX.sub("", text, count=1)
    try:
        return [json.loads(text, strict=False, parse_int=_parse_integer)], report
    except json.JSONDecodeError as error:
        document_error = error
    except RecursionError:
        raise DataError(
            f"{path} is nested too deeply to parse. Save it as a list of posts."
        ) from None
    values, invalid_numbers = _parse_json_lines(text)
    is_invalid_array = invalid_numbers and text.lstrip().startswith(("[\n", "[\r", "[{"))
    if is_invalid_array or len(invalid_numbers) > len(values):
        raise DataError(
            f"{path}, line {document_error.lineno}: not valid JSON ({document_error.msg})."
        )
    problem = f"Lines of {path.name} that are not JSON, skipped"
    return values, report + report_problem(problem, invalid_numbers)


def _parse_json_lines(text: str) -> tuple[list[Any], list[int]]:
    """Return the objects and arrays on the valid lines, and the numbers of the other lines."""
    values = []
    invalid_numbers = []
    decoder = json.JSONDecoder(strict=False, parse_int=_parse_integer)
    # str.splitlines would also split at Unicode separators inside a post.
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.strip():
            continue
        try:
            value = decoder.decode(line.rstrip().removesuffix(","))
        except (json.JSONDecodeError, RecursionError):
            value = None
        if isinstance(value, dict | list):
            values.append(value)
        else:
            invalid_numbers.append(number)
    return values, invalid_numbers


def _parse_integer(digits: str) -> int | str:
    """Keep a long number as a string: `int` rejects thousands of digits, and pandas hundreds."""
    return int(digits) if len(digits) <= _MAX_INTEGER_DIGITS else digits
