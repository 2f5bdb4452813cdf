"""One run of a search: paging through the queries, within a budget of posts read."""

import math
from collections import Counter, deque

from featurestore.collection.directory import CollectionDirectory
from featurestore.collection.rows import Row, anonymize_text, build_image_rows, get_image_urls
from featurestore.collection.search_clients import (
    MIN_X_PAGE_SIZE,
    Page,
    RangeRejectedError,
    SearchClient,
)
from featurestore.collection.search_state import QueryState
from featurestore.readers.platforms.payloads import PostRecord, get_collected_cells
from featurestore.readers.platforms.records import NON_POST_REASON, RecordFinder
from featurestore.utils.errors import ServiceError, format_list
from featurestore.utils.log import create_progress_bar, logger

REMOVED_REASON = "Posts that were removed"
_MAX_EMPTY_PAGES = 20
_MAX_CONSECUTIVE_FAILURES = 50
_READS_PER_POST = 2
_MIN_READ_BUDGET = 100


class SearchRun:
    """Adds the results of some queries to a collection directory.

    Args:
        client: The service's client.
        service: "x" or "bluesky".
        directory: Destination of the posts and of the queries' progress.
        keep_authors: Keep each post's author and image URLs.
        contacts: Keep the contact details and URLs in the texts.

    Attributes:
        stored_ids: The ids of all posts in `directory`.
    """

    def __init__(
        self,
        client: SearchClient,
        service: str,
        directory: CollectionDirectory,
        *,
        keep_authors: bool,
        contacts: bool,
    ) -> None:
        self.stored_ids = directory.read_ids()
        self._client = client
        self._service = service
        self._directory = directory
        self._keep_authors = keep_authors
        self._keep_contacts = keep_authors or contacts
        self._handled_ids = set(self.stored_ids)
        self._finder = RecordFinder({})
        self._read_count = 0
        self._consecutive_failures = 0

    def run_queries(self, queries: list[str], limit: int) -> list[str]:
        """Read a page of each query in turn until the directory has `limit` posts.

        Returns:
            Notes on what was read and what was skipped.

        Raises:
            ServiceError: The service rejected a request, or the image downloads keep failing.
        """
        initial_count = len(self.stored_ids)
        if initial_count >= limit:
            return [f"No posts were read. For newer posts, raise `limit` above {initial_count}."]
        budget = None
        if self._service == "x":
            budget = max(_READS_PER_POST * (limit - initial_count), _MIN_READ_BUDGET)
            logger.info(
                f"X bills for each post that is read. This run reads at most {budget:,} posts."
            )
        states = {query: self._directory.load_query(self._service, query) for query in queries}
        for state in states.values():
            state.start_run()
        is_budget_exhausted = self._read_pages(states, limit, budget)
        for state in states.values():
            state.is_running = False
        if len(self.stored_ids) > initial_count or not self._consecutive_failures:
            self._directory.save_queries(self._service, states)

        notes = []
        if budget is not None:
            notes.append(f"Read {self._read_count:,} posts from X, of at most {budget:,}.")
        if is_budget_exhausted:
            notes.append("The run stopped at its read limit. Run again to continue.")
        for reason, count in self._finder.skip_counts.items():
            if reason != NON_POST_REASON:  # In a search, those are only empty pages.
                notes.append(f"{reason}, skipped ({count:,})")
        return notes

    def _read_pages(self, states: dict[str, QueryState], limit: int, budget: int | None) -> bool:
        """Read the queries' pages round-robin, and return whether `budget` ended the run."""
        pending_queries = deque(states)
        empty_page_counts = Counter[str]()
        with create_progress_bar("posts", limit, "posts") as bar:
            bar.update(len(self.stored_ids))
            while pending_queries and len(self.stored_ids) < limit:
                missing_count = limit - len(self.stored_ids)
                page_size = math.ceil(missing_count / len(pending_queries))
                if budget is not None:
                    if budget - self._read_count < MIN_X_PAGE_SIZE:
                        return True
                    page_size = min(page_size, budget - self._read_count)
                query = pending_queries.popleft()
                added_count = self._read_page(query, states[query], page_size, missing_count)
                bar.update(added_count)
                # A page may be empty and still have a next one, but not indefinitely.
                empty_page_counts[query] = 0 if added_count else empty_page_counts[query] + 1
                if states[query].unread and empty_page_counts[query] < _MAX_EMPTY_PAGES:
                    pending_queries.append(query)
        return False

    def _read_page(self, query: str, state: QueryState, page_size: int, max_count: int) -> int:
        """Store up to `max_count` posts of the next page, and return their number."""
        try:
            page = self._client.fetch_page(query, state.unread[0], page_size)
        except RangeRejectedError:
            if not state.unread[0].drop_expired_constraint():
                logger.warning(f"{self._service} returns no further pages for {query!r}.")
                del state.unread[0]
            return 0
        self._read_count += page.post_count
        new_posts = self._select_new_posts(page)
        posts = new_posts[:max_count]
        rows = self._download_rows(posts, query)
        self._directory.append_rows(rows)
        added_ids = {row["tweet_id"] for row in rows}
        self.stored_ids |= added_ids
        self._handled_ids.update(post.cells["tweet_id"] for post in posts)
        self._consecutive_failures = 0 if rows else self._consecutive_failures + len(posts)
        if self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES:
            raise ServiceError(
                f"The search stopped after reading {self._read_count:,} posts, because no image of "
                f"the last {self._consecutive_failures:,} could be downloaded: "
                f"{format_list(dict.fromkeys(self._directory.failures.values()), 3)}. "
                "The collected posts are saved. Fix the cause, and run again."
            )
        if len(new_posts) <= max_count:  # Otherwise the next run reads the rest of this page.
            state.record_page(page.next_cursor, page.newest, page.oldest)
        # Pages whose downloads all failed are read again if no later download succeeds.
        if not self._consecutive_failures:
            self._directory.save_queries(self._service, {query: state})
        return len(added_ids)

    def _select_new_posts(self, page: Page) -> list[PostRecord]:
        posts = self._finder.iter_posts(page.payload)
        post_by_id = {post.cells["tweet_id"]: post for post in posts if post.service}
        new_posts = []
        for tweet_id, post in post_by_id.items():
            if tweet_id in self._handled_ids:
                continue
            if reason := self._get_skip_reason(post):
                self._finder.skip_counts[reason] += 1
                self._handled_ids.add(tweet_id)
            else:
                new_posts.append(post)
        return new_posts

    def _get_skip_reason(self, post: PostRecord) -> str:
        if self._directory.is_removed(post.cells["tweet_id"]):
            return REMOVED_REASON
        if not (post.cells["text"].strip() and post.cells["image_url"]):
            return "Posts without both a text and an image"
        return post.skip_reason

    def _download_rows(self, posts: list[PostRecord], query: str) -> list[Row]:
        urls = [url for post in posts for url in get_image_urls(post.cells)]
        path_by_url = self._directory.download_images(urls)
        # A Bluesky image's URL contains its author's id.
        dropped_columns = () if self._keep_authors else ("author", "image_url")
        rows = []
        for post in posts:
            cells = get_collected_cells(post, self._keep_contacts) | {"query": query}
            if not self._keep_contacts:
                cells["text"] = anonymize_text(cells["text"])
            rows += build_image_rows(cells, path_by_url)
        return [
            {name: value for name, value in row.items() if name not in dropped_columns}
            for row in rows
        ]
