"""The options of a read, and the values that pass between its stages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from featurestore.readers.common.report import ReadReport

Source: TypeAlias = str | Path | pd.DataFrame
TABLE_LAYOUT = "table"


@dataclass(frozen=True)
class ReadOptions:
    """The caller's settings for one read.

    Attributes:
        image_directory: Directory of the images, in place of the directories near the source.
        encoding: Text encoding, or None to detect it.
        columns: Column name or JSON path for each role. An empty name disables the role.
        label_map: Replacement for each label value.
        day_first: Order of day and month in numeric dates, or None to infer it.
        labels_only: The source is a label file, which needs neither texts nor images.
        is_collecting: Skip the posts that a service's moderation labels exclude from collection.
        keep_authors: When collecting, keep each post's author and its unmasked text.
    """

    image_directory: Path | None = None
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    label_map: Mapping[str, str] = field(default_factory=dict)
    day_first: bool | None = None
    labels_only: bool = False
    is_collecting: bool = False
    keep_authors: bool = False


@dataclass(frozen=True)
class DirectoryListing:
    """A source directory, and the paths of the files below it that may belong to posts."""

    path: Path
    files: list[str]


@dataclass(frozen=True)
class UnpackedArchive:
    """An archive, and the cache directory that contains its members."""

    path: Path
    directory: Path


@dataclass(frozen=True)
class ParsedSource:
    """The output of the parse stage and the input of the normalize stage.

    Attributes:
        table: The parsed rows.
        report: What parsing found out about the files.
        layout: Name of the layout that was parsed.
        name: Name of the source in error messages.
        path: The file or directory that was parsed, or None for a DataFrame.
        is_raw: `table` has the source's column names, and not those of the posts schema.
        listing: The enclosing directory, unless it has the layout of a published data set.
        archive: The enclosing archive, if any.
    """

    table: pd.DataFrame
    report: ReadReport
    layout: str
    name: str
    path: Path | None = None
    is_raw: bool = False
    listing: DirectoryListing | None = None
    archive: UnpackedArchive | None = None
