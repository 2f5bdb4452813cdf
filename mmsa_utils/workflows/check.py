"""`check`: summarize a source without loading a model."""

import os
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from featurestore import Source, read_posts
from featurestore.posts.languages import detect_language
from featurestore.posts.schema import SYNTHETIC, get_label_columns, get_strings
from featurestore.posts.timestamps import format_iso_times, get_post_times, parse_times
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import InputError, format_list
from mmsa_utils.labels.pooling import format_rule_violations, get_label_origins, pool_labels

# Language detection is much slower than reading, so a larger source is sampled.
_MAX_UNSAMPLED_TEXTS = 5000
_LANGUAGE_SAMPLE_SIZE = 2000
_MAX_CELL_LENGTH = 80
_SAMPLE_COLUMNS = ("tweet_id", "text", "image_path", "image_url", "created_at", "event")


@validate_types
def check(source: Source, *, pooling: str = "rule") -> dict[str, Any]:
    """Read a source, and report its layout, its counts and its problems.

    Args:
        source: A directory, a file or a DataFrame of posts.
        pooling: "rule" derives the pooled label from both modalities. "file" keeps the source's.

    Returns:
        The object that `mmsa check --json` prints. Its keys include `rows`, `tweets`,
        `with_text`, `with_image`, `labels`, `languages`, `dates` and `problems`.

    Raises:
        DataError: `source` cannot be read as posts.
    """
    posts = read_posts(source)
    metadata = dict(posts.attrs)
    problems = list(metadata["problems"])
    posts = pool_labels(posts, pooling)
    if violation_count := posts.attrs["rule_breaks"]:
        problems.append(format_rule_violations(violation_count, pooling))
    label_columns = [column for column in get_label_columns(posts) if posts[column].notna().any()]
    label_origins = {
        column: _count_values(get_label_origins(posts, column)) for column in label_columns
    }
    tweets = posts.drop_duplicates("tweet_id")
    try:
        dates = _summarize_dates(tweets)
    except InputError as error:  # A store may hold unparsed times from its source.
        dates = {}
        problems.append(str(error))
    has_image = _get_image_file_mask(posts)
    return {
        "layout": metadata["layout"],
        "encoding": metadata["encoding"],
        "roles": metadata.get("roles", {}),
        "sample": _select_sample_row(posts, has_image),
        "dates": dates,
        "synthetic": any(SYNTHETIC in counts for counts in label_origins.values()),
        "rows": len(posts),
        "tweets": posts["tweet_id"].nunique(),
        "with_text": int(posts["text"].notna().sum()),
        "with_image": int(has_image.sum()),
        "images": _count_images(posts, has_image),
        "labels": {column: _count_values(get_strings(posts, column)) for column in label_columns},
        "label_origins": label_origins,
        **_count_languages(tweets["text"].dropna()),
        "conflicts": int(posts["conflict"].sum()),
        "problems": problems,
    }


@validate_types
def describe(found: dict[str, Any]) -> str:
    """Format the result of `check` as the text that `mmsa check` prints.

    Args:
        found: The result of `check`.

    Returns:
        Several lines of plain text.
    """
    summary = found
    lines = [
        _format_layout(summary),
        f"{summary['rows']:,} rows, {summary['tweets']:,} tweets; {summary['with_text']:,} rows "
        f"with text, {summary['with_image']:,} with an image",
    ]
    if roles := summary["roles"]:
        lines.append("columns: " + ", ".join(f"{role} = {name}" for role, name in roles.items()))
    lines.append("sample row:")
    lines += [f"  {role:<12} {_format_cell(cell)}" for role, cell in summary["sample"].items()]
    image_template = "images: {found:,} found, {missing:,} missing, {links:,} only linked"
    lines.append(image_template.format(**summary["images"]))
    lines.append(_format_dates(summary["dates"]))
    if summary["languages"]:
        lines.append(_format_languages(summary["languages"], summary["languages_sampled"]))
    for column, counts in summary["labels"].items():
        label_origins = ", ".join(summary["label_origins"][column])
        lines.append(f"{column} (by {label_origins}): {', '.join(_format_counts(counts))}")
    if summary["conflicts"]:
        lines.append(f"{summary['conflicts']:,} conflicts between text and image labels")
    lines += [f"Problem: {problem}" for problem in summary["problems"]]
    return "\n".join(lines)


def _get_image_file_mask(posts: pd.DataFrame) -> pd.Series:
    paths = get_strings(posts, "image_path")
    # Creating a `Path` per row is slow on millions of rows.
    is_file = [path != "" and os.path.isfile(path) for path in paths]  # noqa: PTH113
    return pd.Series(is_file, posts.index, bool)


def _count_images(posts: pd.DataFrame, has_image: pd.Series) -> dict[str, int]:
    paths = get_strings(posts, "image_path")
    urls = {url for cell in get_strings(posts, "image_url")[~has_image] for url in cell.split()}
    return {
        "found": len(set(paths[has_image])),
        "missing": len(set(paths[~has_image]) - {""}),
        "links": len(urls),
    }


def _select_sample_row(posts: pd.DataFrame, has_image: pd.Series) -> dict[str, str]:
    """Return the first row with the fewest missing values."""
    table = posts.filter([*_SAMPLE_COLUMNS, *get_label_columns(posts)])
    row = table.iloc[(table.notna().sum(axis=1) + has_image).argmax()].dropna().to_dict()
    if "image_path" in row:
        row["image_path"] = Path(row["image_path"]).name
    return row


def _count_languages(texts: pd.Series) -> dict[str, Any]:
    is_sampled = texts.nunique() > _MAX_UNSAMPLED_TEXTS
    sample = texts.sample(_LANGUAGE_SAMPLE_SIZE, random_state=0) if is_sampled else texts
    counts = Counter(map(cache(detect_language), sample)).most_common()
    return {
        "languages": {name: round(count * len(texts) / len(sample)) for name, count in counts},
        "languages_sampled": len(sample) if is_sampled else 0,
    }


def _summarize_dates(tweets: pd.DataFrame) -> dict[str, Any]:
    time_strings = pd.Series(get_post_times(tweets), dtype=object)
    times = parse_times(time_strings).dropna()
    if times.empty:
        return {}
    first, last = format_iso_times(times.agg(["min", "max"]))
    id_time_count = int((time_strings != get_strings(tweets, "created_at")).sum())
    return {"first": first, "last": last, "tweets": len(times), "from_ids": id_time_count}


def _count_values(values: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(value for value in values if value).items()))


def _format_layout(summary: dict[str, Any]) -> str:
    line = f"{summary['layout']} layout"
    if summary["synthetic"]:
        line = f"Synthetic sample, {line}"
    if summary["encoding"]:
        line += f", encoding {summary['encoding']}"
    return line


def _format_dates(dates: dict[str, Any]) -> str:
    if not dates:
        return "dates: none"
    line = f"dates: {dates['first']} to {dates['last']}, for {dates['tweets']:,} tweets"
    if dates["from_ids"]:
        line += f" ({dates['from_ids']:,} read from Twitter ids)"
    return line


def _format_languages(counts: dict[str, int], sample_size: int) -> str:
    title = f"languages, estimated from {sample_size:,} tweets" if sample_size else "languages"
    return f"{title} (und is too short to tell): {format_list(_format_counts(counts), 8)}"


def _format_counts(counts: dict[str, int]) -> list[str]:
    return [f"{count:,} {name}" for name, count in counts.items()]


def _format_cell(cell: str) -> str:
    """Truncate `cell` to one line, and remove terminal control characters."""
    line = " ".join(cell.split())
    if len(line) > _MAX_CELL_LENGTH:
        line = f"{line[:_MAX_CELL_LENGTH]}…"
    return "".join(character if character.isprintable() else " " for character in line)
