"""Stage 3 of a read: conversion of a parsed source to validated posts."""

from pathlib import Path

import pandas as pd

from featurestore.readers.common.options import (
    TABLE_LAYOUT,
    DirectoryListing,
    ParsedSource,
    ReadOptions,
    UnpackedArchive,
)
from featurestore.readers.common.report import ReadReport, report_problem
from featurestore.readers.datasets.paired_files import PairedFiles
from featurestore.readers.normalize.images import get_embedded_image_directory
from featurestore.readers.normalize.posts import normalize_posts
from featurestore.readers.normalize.table import convert_table
from featurestore.utils.hashing import hash_bytes


def normalize_source(parsed: ParsedSource, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Return the posts, with "" for missing values, and the report of all stages."""
    table, conversion_report = convert_source(parsed, options)
    posts, posts_report = normalize_posts(table, parsed.name, options.label_map)
    return posts, conversion_report + posts_report


def convert_source(parsed: ParsedSource, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Return the input of `normalize_posts`, and the report of all steps before it."""
    posts = parsed.table
    report = parsed.report
    if parsed.is_raw:
        table_name = str(parsed.path or parsed.name)
        posts, table_report = convert_table(posts, parsed.path, table_name, options)
        posts = posts.assign(source=str(parsed.path or _generate_dataframe_name(posts)))
        report += table_report
    if parsed.listing:
        # A table of labels, for example, can describe pairs of image and text files.
        if "text" not in posts and get_layout_name(parsed, report) == TABLE_LAYOUT:
            paired_files = PairedFiles(parsed.listing, options.image_directory)
            posts, text_report = paired_files.add_texts(posts, options.encoding)
            report += text_report
        report += _report_unused_files(parsed.listing, {*report.used_files, *posts["image_path"]})
    if parsed.archive:
        posts, archive_report = _drop_external_images(posts, parsed.archive, options)
        posts = posts.assign(source=str(parsed.archive.path))
        report += archive_report
    return posts, report


def get_layout_name(parsed: ParsedSource, report: ReadReport) -> str:
    """Return the export's name for a table in a known export format, or else the layout."""
    if parsed.layout == TABLE_LAYOUT and report.export_name:
        return report.export_name
    return parsed.layout


def _generate_dataframe_name(posts: pd.DataFrame) -> str:
    """Name a DataFrame after its content, so that unrelated DataFrames are distinct sources."""
    content = repr(posts.filter(["tweet_id", "text", "image_path"]).to_numpy().tolist())
    return f"DataFrame {hash_bytes(content.encode())[:8]}"


def _report_unused_files(listing: DirectoryListing, used_files: set[str]) -> ReadReport:
    unused_files = (path for path in listing.files if path not in used_files)
    relative_paths = (Path(path).relative_to(listing.path) for path in unused_files)
    return report_problem("Files that belong to no post, skipped", relative_paths)


def _drop_external_images(
    posts: pd.DataFrame, archive: UnpackedArchive, options: ReadOptions
) -> tuple[pd.DataFrame, ReadReport]:
    """Keep an untrusted archive from copying this machine's images into a store or a report."""
    directories = [archive.directory, get_embedded_image_directory(), options.image_directory]
    allowed_directories = [directory.resolve() for directory in directories if directory]
    is_external = [
        bool(path) and not any(map(Path(path).resolve().is_relative_to, allowed_directories))
        for path in posts["image_path"]
    ]
    report = report_problem("Images outside the archive, skipped", posts["image_path"][is_external])
    return posts.assign(image_path=posts["image_path"].mask(is_external, "")), report
