"""CrisisMMD: `annotations/*.tsv`, `data_image/` and the official split files."""

import re
from pathlib import Path

import pandas as pd

from featurestore.posts.images import IMAGE_SUFFIXES
from featurestore.posts.schema import CRISISMMD_TARGETS, PERSON, get_origin_column
from featurestore.readers.common.columns import to_snake_case
from featurestore.readers.common.options import ReadOptions
from featurestore.readers.common.report import ReadReport, merge_reports, report_problem
from featurestore.readers.formats.delimited import parse_delimited_text
from featurestore.readers.formats.text import read_text
from featurestore.utils.errors import DataError, format_list

_ANNOTATION_SUFFIX = "_final_data.tsv"
_SPLIT_FILE_NAME = re.compile(
    r"task_(?P<task>[a-z]+)_text_img_(?P<agreed>agreed_lab_)?(?P<split>train|dev|test)\.tsv"
)
_TASK_ABBREVIATIONS = {"informative": "info", "humanitarian": "human", "damage": "damage"}
_COLUMN_RENAMES = {"tweet_text": "text", "image": "image_path", "event_name": "event"}
# The published agreed-label subset merges three rare classes into two others.
_MERGED_CLASSES = {
    "injured_or_dead_people": "affected_individuals",
    "missing_or_found_people": "affected_individuals",
    "vehicle_damage": "infrastructure_and_utility_damage",
}


def find_crisismmd_files(path: Path) -> list[Path]:
    """List the annotation or split files at `path`. The list is empty for another data set."""
    if path.is_file():
        candidates = [path]
    else:
        candidates = sorted(path.glob("annotations/*.tsv")) or sorted(path.glob("*.tsv"))
    return [
        file
        for file in candidates
        if not file.name.startswith(".")
        and (file.name.endswith(_ANNOTATION_SUFFIX) or _SPLIT_FILE_NAME.fullmatch(file.name))
    ]


def parse_crisismmd(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Parse CrisisMMD's root directory, a directory of split files, or one of its files.

    Raises:
        DataError: A file lacks a required column or value.
    """
    files = find_crisismmd_files(path)
    roots = (parent for parent in files[0].parents[:3] if (parent / "data_image").is_dir())
    root = next(roots, files[0].parent)
    tables, file_reports = zip(*(_parse_file(file, options) for file in files), strict=True)
    table = pd.concat(tables, ignore_index=True)
    is_duplicate = table.duplicated(["image_id", *table.filter(like="split_").columns])
    report = merge_reports(file_reports) + report_problem(
        "Duplicate rows, of which the first is used", table["image_id"][is_duplicate]
    )
    # Each task's split file has some of a row's columns.
    posts = table.groupby("image_id", sort=False).first().reset_index()
    posts["text"] = posts.groupby("tweet_id")["text"].transform("first")
    posts["image_index"] = _compute_image_indices(posts)
    image_directory = options.image_directory or root / "data_image"
    posts["image_path"] = [
        str(image_directory / name.removeprefix("data_image/")) for name in posts["image_path"]
    ]
    posts = _add_agreed_labels(posts)
    for column in posts.columns.intersection(list(CRISISMMD_TARGETS)):
        posts[get_origin_column(column)] = posts[column].notna().map({True: PERSON, False: ""})
    if path == root:
        posts, split_report = _add_split_columns(posts, root, options)
        report += split_report + _report_unlisted_images(posts, image_directory)
    return posts.drop(columns="image_id"), report


def _parse_file(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    text, decode_report = read_text(path, options.encoding)
    if "\n" in text:  # The files quote nothing, not even a carriage return inside a tweet.
        text = re.sub(r"\r(?!\n)", " ", text)
    table, parse_report = parse_delimited_text(text, path, options)
    table = table.rename(columns=to_snake_case)
    table = table.mask(table.isin(["nan", ""])).dropna(how="all").rename(columns=_COLUMN_RENAMES)
    is_incomplete = table.reindex(columns=["tweet_id", "image_id", "image_path"]).isna().any(axis=1)
    if table.empty or "text" not in table or is_incomplete.any():
        line_numbers = format_list(table.index[is_incomplete]) or "1"
        raise DataError(
            f"{path}, line {line_numbers}: CrisisMMD needs a tweet_id, image_id, text and image "
            "path on each line. Download the file again."
        )
    if match := _SPLIT_FILE_NAME.fullmatch(path.name):
        table = _convert_split_table(table, match)
    else:
        table = table.assign(event=path.name.removesuffix(_ANNOTATION_SUFFIX))
    return table, decode_report + parse_report


def _convert_split_table(table: pd.DataFrame, name_match: re.Match[str]) -> pd.DataFrame:
    """Rename the label columns after the file's task, and append its split column."""
    task = _TASK_ABBREVIATIONS.get(name_match["task"], name_match["task"])
    renames = {
        "label_text": f"text_{task}",
        "label_image": f"image_{task}",
        "label": "image_damage" if task == "damage" else f"either_{task}",
    }
    # label_text_image is "Positive" where the two labels agree. It is not a sentiment.
    table = table.drop(columns="label_text_image", errors="ignore").rename(columns=renames)
    split_column = f"split_agreed_{task}" if name_match["agreed"] else f"split_{task}"
    return table.assign(**{split_column: name_match["split"]})


def _compute_image_indices(posts: pd.DataFrame) -> pd.Series:
    """Parse TWEET_INDEX image ids. On a collision, an image named after another tweet goes last."""
    id_parts = posts["image_id"].str.rpartition("_")
    indices = pd.to_numeric(id_parts[2], errors="coerce")
    is_from_other_tweet = id_parts[0] != posts["tweet_id"]
    row_order = is_from_other_tweet.sort_values(kind="stable").index
    keys = pd.DataFrame({"tweet_id": posts["tweet_id"], "index": indices})
    is_collision = keys.loc[row_order].duplicated().sort_index()
    max_indices = indices.groupby(posts["tweet_id"]).transform("max")
    next_indices = max_indices + is_collision.groupby(posts["tweet_id"]).cumsum()
    return indices.mask(is_collision, next_indices).astype("Int64")


def _add_agreed_labels(posts: pd.DataFrame) -> pd.DataFrame:
    for task in ("info", "human"):
        if f"text_{task}" not in posts or f"image_{task}" not in posts:
            continue
        text_labels = posts[f"text_{task}"]
        agreed_labels = text_labels.where(text_labels == posts[f"image_{task}"])
        if f"split_agreed_{task}" in posts:  # In that split, two merged classes also agree.
            is_in_split = posts[f"split_agreed_{task}"].notna()
            split_labels = posts.get(f"either_{task}", text_labels).where(is_in_split)
            agreed_labels = agreed_labels.fillna(split_labels)
        posts = posts.assign(**{f"agreed_{task}": agreed_labels.replace(_MERGED_CLASSES)})
    return posts


def _add_split_columns(
    posts: pd.DataFrame, root: Path, options: ReadOptions
) -> tuple[pd.DataFrame, ReadReport]:
    reports = []
    for path in sorted(root.glob("**/task_*.tsv")):
        if _SPLIT_FILE_NAME.fullmatch(path.name):
            table, report = _parse_file(path, options)
            reports.append(report)
            column = table.columns[-1]
            splits = posts["image_id"].map(dict(zip(table["image_id"], table[column], strict=True)))
            posts = posts.assign(**{column: splits.where(splits.notna(), posts.get(column))})
    return posts, merge_reports(reports)


def _report_unlisted_images(posts: pd.DataFrame, image_directory: Path) -> ReadReport:
    image_paths = {
        str(path)
        for path in image_directory.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    }
    unlisted_paths = sorted(image_paths - set(posts["image_path"]))
    return report_problem("Images that have no row, skipped", unlisted_paths)
