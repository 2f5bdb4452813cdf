"""Requesting pages of search results from X and Bluesky, through their client libraries."""

import os
import time
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from featurestore.collection.search_state import ResultRange
from featurestore.utils.errors import ServiceError
from featurestore.utils.log import logger

MIN_X_PAGE_SIZE = 10
_MAX_PAGE_SIZE = 100
# X's OpenAPI description has the second spelling, and its guides and tweepy the first.
_X_FIELD_SPELLINGS = (("tweet.fields", "note_tweet"), ("post.fields", "note_post"))
_X_API_URL = "https://api.twitter.com"
_X_TIMEOUT_SECONDS = 60
_MAX_ATTEMPTS = 6
_MAX_RETRY_DELAY_SECONDS = 3600
_RESUME_HINT = "The collected posts are saved: run again to continue."


class RangeRejectedError(ServiceError):
    """The service no longer accepts a cursor or a bound that an earlier run saved."""


class _RequestError(Exception):
    """A failed request. It replaces the client's exception, which may contain the credentials."""

    def __init__(self, status: int | None, headers: Mapping[str, Any], detail: str = "") -> None:
        self.status = status
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.detail = detail


class Page(NamedTuple):
    """One response. `newest` and `oldest` are its posts' extremes, as `ResultRange` bounds."""

    payload: dict[str, Any]
    next_cursor: str | None
    post_count: int
    newest: str | None
    oldest: str | None


class SearchClient(Protocol):
    """A connection to one service."""

    def fetch_page(self, query: str, result_range: ResultRange, page_size: int) -> Page:
        """Return the next page of `result_range`, retrying after transient errors.

        Raises:
            RangeRejectedError: A cursor or bound of `result_range` is no longer valid.
            ServiceError: The request failed permanently.
        """


class XClient:
    """Searches the last seven days of X, or of the gateway at `api_url`."""

    def __init__(self, api_url: str | None, keep_authors: bool) -> None:
        self._tweepy = _import_client_library("tweepy")
        self._token = _read_credential("X_BEARER_TOKEN")
        self._client = self._tweepy.Client(self._token, return_type=dict)
        self._client.session.mount(_X_API_URL, _create_x_adapter(api_url))
        self._field_spellings = list(_X_FIELD_SPELLINGS)
        self._expansions = ["attachments.media_keys"]
        if keep_authors:  # X bills for each author that it expands.
            self._expansions.append("author_id")

    def fetch_page(self, query: str, result_range: ResultRange, page_size: int) -> Page:
        parameters = {
            "query": f"({query}) has:images -is:retweet",
            "next_token": result_range.cursor,
            "since_id": result_range.since,
            "until_id": result_range.until,
            "max_results": min(max(page_size, MIN_X_PAGE_SIZE), _MAX_PAGE_SIZE),
            "expansions": ",".join(self._expansions),
            "media.fields": "type,url",
        }
        payload = _retry_with_backoff(
            lambda: self._send_request(parameters), "X", "X_BEARER_TOKEN", result_range
        )
        ids = sorted(filter(str.isdecimal, _get_post_values(payload, "data", "id")), key=int)
        return _build_page(payload, payload.get("meta", {}).get("next_token"), ids)

    def _send_request(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Request one page, and switch to the next spelling of the fields if X rejects this one."""
        import requests

        spelling = self._field_spellings[0]
        fields_parameter, long_text_field = spelling
        fields = {fields_parameter: f"created_at,{long_text_field},possibly_sensitive"}
        try:
            response = self._client.request("GET", "/2/tweets/search/recent", parameters | fields)
            return response.json()
        except self._tweepy.HTTPException as error:
            response = error.response
        except requests.RequestException as error:
            raise _RequestError(None, {}, type(error).__name__) from None
        is_spelling_error = response.status_code == 400 and any(
            name in response.text for name in spelling
        )
        if is_spelling_error and len(self._field_spellings) > 1:
            del self._field_spellings[0]
            return self._send_request(parameters)
        detail = response.text.replace(self._token, "***")[:300]
        raise _RequestError(response.status_code, response.headers, detail)


class BlueskyClient:
    """Searches Bluesky, or the server at `api_url`. Its results always include the authors."""

    def __init__(self, api_url: str | None, keep_authors: bool) -> None:
        self._atproto = _import_client_library("atproto")
        self._exceptions = _import_client_library("atproto.exceptions")
        handle = _read_credential("BLUESKY_HANDLE")
        password = _read_credential("BLUESKY_APP_PASSWORD")
        self._client = self._atproto.Client(api_url)
        # Without a session, Bluesky rejects every page after the first.
        self._send_request(lambda: self._client.login(handle, password, fetch_bsky_profile=False))

    def fetch_page(self, query: str, result_range: ResultRange, page_size: int) -> Page:
        # Reads are free and most posts have no image, so `page_size` is ignored.
        parameters = self._atproto.models.AppBskyFeedSearchPosts.Params(
            q=query,
            cursor=result_range.cursor,
            since=result_range.since,
            limit=_MAX_PAGE_SIZE,
            sort="latest",
        )
        # This returns raw JSON. The client's models reject a whole page if one post is invalid.
        payload = self._send_request(
            lambda: self._client.invoke_query("app.bsky.feed.searchPosts", parameters), result_range
        ).content
        if not isinstance(payload, dict):
            raise ServiceError("Bluesky's response is not JSON. Check `api_url`, and run again.")
        timestamps = sorted(_get_post_values(payload, "posts", "indexedAt"))
        # Without `oldest`, a rejected cursor ends its range: Bluesky limits the depth of a search.
        return _build_page(payload, payload.get("cursor"), timestamps)._replace(oldest=None)

    def _send_request(
        self, request: Callable[[], Any], result_range: ResultRange | None = None
    ) -> Any:
        def attempt_request() -> Any:
            try:
                return request()
            except self._exceptions.AtProtocolError as error:
                response = getattr(error, "response", None)
                if response is None:
                    raise _RequestError(None, {}, type(error).__name__) from None
                detail = getattr(response.content, "error", "")
                raise _RequestError(response.status_code, response.headers, detail) from None

        credential_names = "BLUESKY_HANDLE and BLUESKY_APP_PASSWORD"
        return _retry_with_backoff(attempt_request, "Bluesky", credential_names, result_range)


SEARCH_CLIENTS: dict[str, Callable[[str | None, bool], SearchClient]] = {
    "x": XClient,
    "bluesky": BlueskyClient,
}


def _create_x_adapter(api_url: str | None) -> Any:
    """Return a transport adapter that adds what tweepy lacks: a timeout and another base URL."""
    import requests

    base_url = (api_url or _X_API_URL).rstrip("/")

    class XAdapter(requests.adapters.HTTPAdapter):
        def send(self, request: Any, *_: Any, **options: Any) -> Any:
            request.url = base_url + request.url.removeprefix(_X_API_URL)
            if api_url:  # The session selected its proxy for the original URL.
                options["proxies"] = requests.utils.get_environ_proxies(request.url)
            options["timeout"] = _X_TIMEOUT_SECONDS
            return super().send(request, **options)

    return XAdapter()


def _get_post_values(payload: dict[str, Any], list_key: str, field: str) -> list[str]:
    posts = payload.get(list_key) or []
    return [str(post[field]) for post in posts if isinstance(post, dict) and post.get(field)]


def _build_page(payload: dict[str, Any], next_cursor: str | None, bounds: list[str]) -> Page:
    """Build a page from `bounds`, which has one value for each post, in ascending order."""
    newest, oldest = (bounds[-1], bounds[0]) if bounds else (None, None)
    return Page(payload, next_cursor or None, len(bounds), newest, oldest)


def _retry_with_backoff(
    request: Callable[[], Any],
    service: str,
    credential_names: str,
    result_range: ResultRange | None,
) -> Any:
    """Call `request`, and retry after a rate limit, a server error or a connection error."""
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        try:
            return request()
        except _RequestError as error:
            status = error.status
            delay = _compute_retry_delay(error, attempt)
            outcome = f"returned HTTP {status}" if status else "did not respond:"
            cause = f"{service} {outcome} {error.detail}".strip()
        if status in (401, 403):
            raise ServiceError(
                f"{cause}. Check {credential_names}, and that the account may search."
            )
        if status == 402:
            raise ServiceError(
                f"{cause}. {service} bills for each post that is read, and the account has no "
                f"credits left. Buy credits in its developer console. {_RESUME_HINT}"
            )
        if status == 400 and result_range and result_range.has_constraints:
            raise RangeRejectedError(cause)
        is_transient = (
            status is None or status == 429 or status >= 500
        ) and "UsageCap" not in cause
        if not is_transient or delay > _MAX_RETRY_DELAY_SECONDS or attempt == _MAX_ATTEMPTS:
            break
        logger.warning(f"{cause}. Retrying in {delay:.0f} s.")
        time.sleep(delay)
    raise ServiceError(f"{cause}. {_RESUME_HINT}")


def _compute_retry_delay(error: _RequestError, attempt: int) -> float:
    reset_time = error.headers.get("x-rate-limit-reset") or error.headers.get("ratelimit-reset")
    if error.status == 429 and reset_time:
        return max(float(reset_time) - time.time(), 0) + 1
    return 2**attempt


def _read_credential(variable_name: str) -> str:
    value = os.environ.get(variable_name, "").strip()
    if not (value and value.isascii() and value.isprintable()):
        raise ServiceError(
            f"The environment variable {variable_name} is missing or invalid. "
            "Set it to one line of printable ASCII."
        )
    return value


def _import_client_library(module_name: str) -> Any:
    try:
        return import_module(module_name)
    except ModuleNotFoundError:
        raise ServiceError(
            f"Searching requires the package {module_name}. In the project's directory, run: "
            'pip install ".[collect]"'
        ) from None
