"""Conversions for the exports and data sets whose roles cannot be matched by column name alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import pandas as pd

from featurestore.posts.cleaning import unescape_html
from featurestore.readers.common.columns import normalize_name, to_snake_case
from featurestore.readers.common.image_cells import is_image_reference
from featurestore.readers.common.json_paths import (
    get_first_value,
    get_values,
    has_value,
    parse_container,
)
from featurestore.readers.common.report import ReadReport, report_problem
from featurestore.utils.errors import DataError

Row = dict[str, Any]
# Label Studio serves a project's local files under this URL prefix.
_LOCAL_FILE_PREFIX = "/data/local-files/?d="
_TWITTER_2015_LABELS = {"0": "negative", "1": "neutral", "2": "positive"}
_TWITTER_2015_COLUMNS = ["index", "label", "image", "masked_text", "target"]
# Twitter-2015's headers repeat a name, and the header of its test file lacks one.
HEADER_CORRECTIONS = {
    normalize_name("index #1 Label #2 ImageID #3 String #3 String"): _TWITTER_2015_COLUMNS,
    normalize_name("index #1 ImageID #2 String #2 String"): _TWITTER_2015_COLUMNS,
}


@dataclass(frozen=True)
class ExportFormat:
    """A tool's table format.

    Attributes:
        name: Name of the format in reports.
        required_columns: The columns that together identify the format.
        convert_row: Returns the cells to replace or add, or None if the row is not a post.
        roles: Defaults for the `columns` argument of `read_posts`.
    """

    name: str
    required_columns: tuple[str, ...]
    convert_row: Callable[[Row], Row | None] = lambda row: {}
    roles: Mapping[str, str] = field(default_factory=dict)


def _format_flag(value: Any) -> str:
    return "yes" if str(value).lower() == "true" else ""


def _convert_mastodon_row(row: Row) -> Row:
    status = parse_container(get_first_value(row, "reblog")) or row
    markup = re.sub(r"<br ?/?>|</p>", "\n", get_first_value(status, "content"))
    text = unescape_html(re.sub(r"<[^>]*>", "", markup))
    return {
        "content": f"{get_first_value(status, 'spoiler_text')}\n{text}",
        "media_attachments": get_first_value(status, "media_attachments"),
        "sensitive": _format_flag(status.get("sensitive")),
    }


def _convert_reddit_row(row: Row) -> Row:
    body = get_first_value(row, "selftext", "body")
    if body in ("[removed]", "[deleted]"):
        body = ""
    image_urls = [
        get_first_value(row, f"media_metadata.{media_id}.s.u")
        for media_id in get_values(row, "gallery_data.items.media_id")
    ]
    url = get_first_value(row, "url")
    if (row.get("post_hint") == "image" or is_image_reference(url)) and not image_urls:
        image_urls = [url]
    return {
        "text": f"{get_first_value(row, 'title')}\n{body}",
        "image_url": [unescape_html(image_url) for image_url in image_urls],
        "sensitive": _format_flag(row.get("over_18")),
    }


def _convert_telegram_row(row: Row) -> Row | None:
    if row["type"] != "message":
        return None
    image_keys = ["photo"]
    if str(row.get("mime_type")).startswith("image/") and not get_first_value(row, "media_type"):
        image_keys.append("file")
    image_path = get_first_value(row, *image_keys)
    return {
        "text": "".join(get_values(row, "text_entities.text")),
        # For an image that was not exported, Telegram writes a sentence in parentheses.
        "photo": "" if image_path.startswith("(") else image_path,
    }


def _convert_label_studio_row(row: Row) -> Row:
    """Resolve local file URLs, and add a column with the majority vote for each question."""
    votes_by_question = defaultdict(list)
    for annotation in parse_container(get_first_value(row, "annotations")):
        if get_first_value(annotation, "was_cancelled"):
            continue
        for result in get_first_value(annotation, "result"):
            if choices := get_first_value(result, "value.choices"):
                votes_by_question[result["from_name"]].append(";".join(sorted(choices)))
    cells = {
        name: unquote(cell.removeprefix(_LOCAL_FILE_PREFIX))
        for name, cell in row.items()
        if str(cell).startswith(_LOCAL_FILE_PREFIX)
    }
    return cells | {name: get_majority_vote(votes) for name, votes in votes_by_question.items()}


def get_majority_vote(votes: list[str]) -> str:
    """Return the value that has more than half of `votes`, or ""."""
    [(value, count)] = Counter(votes).most_common(1)
    return value if 2 * count > len(votes) else ""


def _convert_twitter_2015_row(row: Row) -> Row:
    """Restore the target, which the text masks as $T$, and decode its sentiment."""
    return {
        "masked_text": row["masked_text"].replace("$T$", row["target"]),
        "label": _TWITTER_2015_LABELS.get(row["label"], row["label"]),
    }


EXPORT_FORMATS = (
    ExportFormat("Mastodon", ("content", "media_attachments"), _convert_mastodon_row),
    ExportFormat("Reddit", ("title", "selftext"), _convert_reddit_row),
    ExportFormat("Telegram", ("type", "text_entities"), _convert_telegram_row),
    ExportFormat("Label Studio", ("annotations", "project"), _convert_label_studio_row),
    # In a flat export, created_at is the time of the annotation.
    ExportFormat("Label Studio", ("annotation_id", "lead_time"), roles={"created_at": ""}),
    ExportFormat(
        "Twitter-2015",
        ("index", "label", "masked_text", "target"),
        _convert_twitter_2015_row,
        {"text": "masked_text"},
    ),
)


def find_export_format(table: pd.DataFrame) -> ExportFormat | None:
    """Return the first format whose required columns `table` has, or None."""
    if not table.columns.is_unique:
        return None
    names = {to_snake_case(str(name)) for name in table.columns}
    return next((f for f in EXPORT_FORMATS if names.issuperset(f.required_columns)), None)


def convert_export(
    table: pd.DataFrame, export_format: ExportFormat, source_name: str
) -> tuple[pd.DataFrame, ReadReport]:
    """Apply `export_format.convert_row` to `table`, and drop the rows that are not posts.

    Raises:
        DataError: A row lacks a field of the format, or has one of another type.
    """
    original_names = {to_snake_case(str(name)): name for name in table.columns}
    rows = zip(*(table[name].tolist() for name in original_names.values()), strict=True)
    try:
        updates = [
            export_format.convert_row(dict(zip(original_names, row, strict=True))) for row in rows
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(
            f"{source_name} has the columns of a {export_format.name} export, but a field is "
            f"missing or has the wrong type ({error}). Export it again."
        ) from error
    is_post = pd.Series([cells is not None for cells in updates], dtype=bool).to_numpy()
    posts = table[is_post].copy()
    updated_columns = pd.DataFrame([cells for cells in updates if cells is not None], dtype=object)
    for name, column in updated_columns.items():
        if name in original_names or any(map(has_value, column)):
            posts[original_names.get(str(name), name)] = column.to_numpy()
    report = ReadReport(export_name=export_format.name) + report_problem(
        f"{export_format.name} entries that are not posts, skipped", table.index[~is_post]
    )
    return posts, report
