"""`collect`: saving search results, or an export with image URLs, as a directory of posts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from featurestore.collection.directory import CollectionDirectory
from featurestore.collection.rows import (
    Row,
    anonymize_text,
    build_image_rows,
    get_image_urls,
    select_allowed_columns,
)
from featurestore.collection.search import REMOVED_REASON, SearchRun
from featurestore.collection.search_clients import SEARCH_CLIENTS
from featurestore.readers.common.options import ReadOptions
from featurestore.readers.common.report import report_problem
from featurestore.readers.read_posts import Source, read_linked_posts
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import format_list
from featurestore.utils.log import create_progress_bar
from featurestore.utils.paths import to_path

PAPER_HASHTAGS = (
    "#earthquake",
    "#landslide",
    "#drought",
    "#famine",
    "#poverty",
    "#hurricane",
    "#flood",
    "#wildfire",
)
_DOWNLOAD_BATCH_SIZE = 64


@dataclass(frozen=True, repr=False)
class CollectionSummary:
    """The result of `collect`.

    Attributes:
        directory: The directory that contains the posts.
        post_count: The number of posts in it, including those of earlier runs.
        failures: The error message for each image URL that could not be downloaded.
        notes: Messages about what was read and what was skipped.
    """

    directory: Path
    post_count: int
    failures: dict[str, str]
    notes: list[str]

    def __repr__(self) -> str:
        lines = [f"{self.directory} contains {self.post_count:,} posts.", *self.notes]
        if self.failures:
            details = format_list(f"{url} ({reason})" for url, reason in self.failures.items())
            lines.append(f"{len(self.failures):,} image URLs failed: {details}")
        return "\n".join(lines)


@validate_types
def collect(
    source: Source,
    out: str | Path,
    *,
    queries: Sequence[str] | None = None,
    limit: int = 1000,
    contacts: bool = False,
    keep_authors: bool = False,
    keep_columns: Collection[str] = (),
    columns: Mapping[str, str] | None = None,
    day_first: bool | None = None,
    api_url: str | None = None,
    allow_hosts: Collection[str] = (),
) -> CollectionSummary:
    """Search "x" or "bluesky" until `out` has `limit` posts, or download an export's images.

    Args:
        source: "x", "bluesky", or an export with image URLs.
        out: The output directory. A rerun adds newer posts first, and then older ones.
        queries: The search queries. The default is the paper's hashtags.
        limit: The number of posts in `out` at which a search stops. A run reads from X, which
            bills for each post, at most twice the number that is missing, or 100 if that is more.
        contacts: Keep the handles, phone numbers, e-mail addresses and URLs in the texts.
        keep_authors: As `contacts`, and also keep each post's author and every column.
        keep_columns: Columns of an export to keep although they have no role.
        columns: The export's column for each role, as in `read_posts`.
        day_first: Whether the export's dates start with the day, as in `read_posts`.
        api_url: The URL of another Bluesky server, or of an X gateway.
        allow_hosts: Hosts that image URLs may point to although their address is private.

    Returns:
        A summary with the `directory`, its `post_count`, the `failures` by image URL, and `notes`
        on what was skipped.

    Raises:
        ArgumentError: `keep_columns` names a column that the export does not have.
        DataError: The export cannot be read, or has no image URLs.
        OutputConflictError: `out` contains posts from another source.
        ServiceError: The credentials are missing, the service rejected a request, or the images of
            50 consecutive search results could not be downloaded.
    """
    path = to_path(out)
    hosts = _to_list(allow_hosts)
    if isinstance(source, str) and source in SEARCH_CLIENTS:
        client = SEARCH_CLIENTS[source](api_url, keep_authors)
        directory = CollectionDirectory(path, "search", hosts)
        search = SearchRun(client, source, directory, keep_authors=keep_authors, contacts=contacts)
        notes = search.run_queries(_to_list(queries or PAPER_HASHTAGS), limit)
        return CollectionSummary(path, len(search.stored_ids), directory.failures, notes)
    options = ReadOptions(
        columns=columns or {},
        day_first=day_first,
        is_collecting=True,
        keep_authors=keep_authors or contacts,
    )
    extra_columns = None if keep_authors else _to_list(keep_columns)
    return _collect_export(source, options, path, extra_columns, hosts)


def _to_list(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _collect_export(
    source: Source,
    options: ReadOptions,
    path: Path,
    extra_columns: list[str] | None,
    allow_hosts: list[str],
) -> CollectionSummary:
    """Save every post of an export. With `extra_columns=None`, every column is kept."""
    posts, report = read_linked_posts(source, options)
    source_name = posts.pop("source")[0]
    if not options.keep_authors:
        posts["text"] = [anonymize_text(text) for text in posts["text"]]
    columns = list(posts.columns)
    if extra_columns is not None:
        columns = select_allowed_columns(columns, extra_columns)
        dropped_columns = [name for name in posts.columns if name not in (*columns, "image_url")]
        report += report_problem("Columns that are not in `keep_columns`, dropped", dropped_columns)
    directory = CollectionDirectory(path, source_name, allow_hosts)
    is_removed = posts["tweet_id"].map(directory.is_removed)
    report += report_problem(f"{REMOVED_REASON}, skipped", posts["tweet_id"][is_removed].unique())

    records = posts[~is_removed].to_dict("records")
    rows = _build_export_rows(records, _download_export_images(records, directory))
    stored_columns = {*columns, "image_index", "image_path"}
    directory.write_rows(
        [{name: value for name, value in row.items() if name in stored_columns} for row in rows]
    )
    post_count = len({row["tweet_id"] for row in rows})
    return CollectionSummary(path, post_count, directory.failures, list(report.problems))


def _download_export_images(posts: list[Row], directory: CollectionDirectory) -> dict[str, str]:
    urls = [url for post in posts if not _has_image_file(post) for url in get_image_urls(post)]
    path_by_url: dict[str, str] = {}
    with create_progress_bar("images", len(urls), "URLs") as bar:
        for start in range(0, len(urls), _DOWNLOAD_BATCH_SIZE):
            batch = urls[start : start + _DOWNLOAD_BATCH_SIZE]
            path_by_url |= directory.download_images(batch)
            bar.update(len(batch))
    return path_by_url


def _build_export_rows(posts: list[Row], path_by_url: dict[str, str]) -> list[Row]:
    """Return a row for each image, followed by a row for each post that has no image."""
    rows: list[Row] = []
    next_index_by_id: dict[str, int] = {}
    text_row_by_id: dict[str, Row] = {}
    for post in posts:
        tweet_id = post["tweet_id"]
        first_index = max(post["image_index"], next_index_by_id.get(tweet_id, 0))
        next_index_by_id[tweet_id] = first_index + max(len(get_image_urls(post)), 1)
        if _has_image_file(post):
            rows.append(post)
        else:
            rows += build_image_rows(post, path_by_url, first_index)
        text_row_by_id.setdefault(tweet_id, post | {"image_index": -1, "image_path": ""})
    ids_with_image = {row["tweet_id"] for row in rows}
    return rows + [row for row in text_row_by_id.values() if row["tweet_id"] not in ids_with_image]


def _has_image_file(post: Row) -> bool:
    return bool(post["image_path"]) and Path(post["image_path"]).is_file()
