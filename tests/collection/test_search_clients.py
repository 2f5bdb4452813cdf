"""Searches through the real client libraries, against loopback mocks of X and Bluesky."""

import base64
import io
import json
import time
from types import SimpleNamespace

import pytest
from helpers import run_mmsa
from PIL import Image
from servers import Response

from featurestore import (
    OutputConflictError,
    ServiceError,
    collect,
    read_posts,
    remove_posts,
    restore_posts,
)
from featurestore.collection import search_clients

SECRET = "s3cret-value"
LOOPBACK = ["127.0.0.1"]
TIMESTAMP = "2024-03-01T10:00:00.000Z"
ID_WITHOUT_IMAGE = 2
ID_WITH_BROKEN_URL = 4
PAGE_BY_CURSOR = {None: ([1, 2, 3], "b"), "b": ([], "c"), "c": ([3, 4, 5, 6], None)}


def build_x_page(server, ids, next_cursor):
    page = {"meta": {"result_count": len(ids)}}
    if next_cursor:
        page["meta"]["next_token"] = next_cursor
    if not ids:
        return page
    page["data"] = [
        {
            "id": str(post_id),
            "text": f"@friend post {post_id}",
            "author_id": "5",
            "edit_history_tweet_ids": [str(post_id)],
            "created_at": TIMESTAMP,
            "attachments": {"media_keys": [f"3_{post_id}"]},
        }
        for post_id in ids
    ]
    media = [
        {"media_key": f"3_{post_id}", "type": "photo", "url": f"{server.url}/{post_id}.jpg"}
        for post_id in ids
        if post_id != ID_WITHOUT_IMAGE
    ]
    users = [{"id": "5", "name": "A", "username": "the_author"}]
    return page | {"includes": {"media": media, "users": users}}


def build_bluesky_page(server, ids, next_cursor):
    page = {"posts": []}
    if next_cursor:
        page["cursor"] = next_cursor
    for post_id in ids:
        text = f"@friend post {post_id}"
        post = {
            "uri": f"at://did:plc:the_author/app.bsky.feed.post/{post_id}",
            "cid": str(post_id),
            "indexedAt": TIMESTAMP,
            "author": {"did": "did:plc:the_author", "handle": "the_author"},
            "record": {"$type": "app.bsky.feed.post", "text": text, "createdAt": TIMESTAMP},
        }
        if post_id != ID_WITHOUT_IMAGE:
            image = {"alt": "", "thumb": "unused", "fullsize": f"{server.url}/{post_id}.jpg"}
            post["embed"] = {"$type": "app.bsky.embed.images#view", "images": [image]}
        page["posts"].append(post)
    return page


def build_moderated_bluesky_page(server):
    page = build_bluesky_page(server, [1, 3, 5, 6, 7, 8], None)
    faceted, adult, private, graphic, gallery, malformed = page["posts"]
    text = "🌊 @Ann.Example look bsky.app/profile/ann... #flood"
    spans = {"mention": b"@Ann.Example", "link": b"bsky.app/profile/ann...", "tag": b"#flood"}
    faceted["record"] |= {"text": text, "facets": []}
    for facet_type, span in spans.items():
        start = text.encode().index(span)
        faceted["record"]["facets"].append(
            {
                "index": {"byteStart": start, "byteEnd": start + len(span)},
                "features": [{"$type": f"app.bsky.richtext.facet#{facet_type}"}],
            }
        )
    adult["record"]["labels"] = {"values": [{"val": "porn"}]}
    private["author"]["labels"] = [{"val": "!no-unauthenticated"}]
    graphic["labels"] = [{"val": "graphic-media"}]
    gallery["embed"] = {"$type": "app.bsky.embed.gallery#view", "items": gallery["embed"]["images"]}
    del gallery["indexedAt"]  # The client's models require this field.
    malformed["record"] = None
    return page


def build_bluesky_session():
    claims = json.dumps({"exp": int(time.time()) + 9999}).encode()
    token = f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"
    return {"accessJwt": token, "refreshJwt": token, "handle": "me.test", "did": "did:plc:me"}


class MockService:
    """Serves `PAGE_BY_CURSOR`. An entry of `overrides` replaces its cursor's response once."""

    def __init__(self, name, server, output_directory):
        self.name = name
        self.server = server
        self.output_directory = output_directory
        self.overrides = {}
        self.requested_cursors = []
        image_file = io.BytesIO()
        Image.new("RGB", (9, 9)).save(image_file, "JPEG")
        for post_id in set(range(1, 9)) - {ID_WITH_BROKEN_URL}:
            server.routes[f"/{post_id}.jpg"] = Response(image_file.getvalue())
        server.routes["/xrpc/com.atproto.server.createSession"] = Response(build_bluesky_session())
        server.routes["/xrpc/app.bsky.feed.searchPosts"] = self.handle_search
        server.routes["/2/tweets/search/recent"] = self.handle_search

    def handle_search(self, query):
        cursor = query.get("next_token") or query.get("cursor")
        self.requested_cursors.append(cursor)
        if cursor in self.overrides:
            return self.overrides.pop(cursor)
        build_page = build_x_page if self.name == "x" else build_bluesky_page
        return Response(build_page(self.server, *PAGE_BY_CURSOR[cursor]))

    def collect_posts(self, **options):
        defaults = {"queries": ["#flood"], "api_url": self.server.url, "allow_hosts": LOOPBACK}
        return collect(self.name, self.output_directory, **defaults | options)

    def read_ids(self):
        return read_posts(self.output_directory)["tweet_id"].tolist()


@pytest.fixture(params=["x", "bluesky"])
def service(request, server, monkeypatch, tmp_path):
    for variable_name in ("X_BEARER_TOKEN", "BLUESKY_HANDLE", "BLUESKY_APP_PASSWORD"):
        monkeypatch.setenv(variable_name, SECRET)
    return MockService(request.param, server, tmp_path / "out")


def replace_sleep(monkeypatch, sleep):
    monkeypatch.setattr(search_clients, "time", SimpleNamespace(sleep=sleep, time=time.time))


def test_search_reads_all_pages_and_keeps_posts_with_image_and_text(service, server):
    summary = service.collect_posts()
    assert service.read_ids() == ["1", "3", "5", "6"]
    assert summary.failures == {f"{server.url}/4.jpg": "HTTP 404"}
    posts = read_posts(service.output_directory)
    assert posts["text"][0] == "@user post 1"
    assert posts.attrs["problems"] == []

    paths = [path for path in service.output_directory.rglob("*") if path.is_file()]
    stored_bytes = b"".join(path.read_bytes() for path in paths)
    assert not any(word.encode() in stored_bytes for word in (SECRET, "the_author", "friend"))
    image_requests = [request for request in server.requests if request.path.endswith(".jpg")]
    assert not any("Authorization" in request.headers for request in image_requests)


def test_keep_authors_stores_author(service):
    service.collect_posts(keep_authors=True)
    assert set(read_posts(service.output_directory)["author"]) == {"the_author"}


def test_rate_limited_request_is_retried_after_reset_time(service, monkeypatch):
    delays = []
    replace_sleep(monkeypatch, delays.append)
    header_name = "x-rate-limit-reset" if service.name == "x" else "RateLimit-Reset"
    headers = {header_name: int(time.time()) + 600}
    service.overrides["b"] = Response({"error": "RateLimitExceeded"}, 429, headers)
    assert service.collect_posts().post_count == 4
    assert delays == [pytest.approx(600, abs=30)]


def test_rejected_credentials_are_not_printed(service, server):
    service.overrides[None] = Response({"error": "AuthRequired", "detail": f"bad {SECRET}"}, 401)
    result = run_mmsa(
        "collect", service.name, "--out", service.output_directory, "--api-url", server.url
    )
    assert result.returncode == 1
    assert "HTTP 401" in result.stderr
    assert SECRET not in result.stdout + result.stderr


def test_missing_credential_is_named(tmp_path, monkeypatch, server):
    monkeypatch.delenv("X_BEARER_TOKEN", raising=False)
    with pytest.raises(ServiceError, match="X_BEARER_TOKEN"):
        collect("x", tmp_path, api_url=server.url)


def test_interrupted_search_resumes_from_saved_cursor(service, monkeypatch):
    def raise_interrupt(seconds):
        raise KeyboardInterrupt

    replace_sleep(monkeypatch, raise_interrupt)
    service.overrides["c"] = Response({"error": "Busy"}, 503)
    with pytest.raises(KeyboardInterrupt):
        service.collect_posts()
    with (service.output_directory / "posts.jsonl").open("a") as file:
        file.write('{"tweet_id": "5", "te')
    service.collect_posts()
    assert service.requested_cursors == [None, "b", "c", "c"]
    assert service.read_ids() == ["1", "3", "5", "6"]


def test_limit_inside_page_skips_no_post(service):
    assert [service.collect_posts(limit=limit).post_count for limit in (1, 3, 9)] == [1, 3, 4]


@pytest.mark.parametrize("service", ["bluesky"], indirect=True)
@pytest.mark.parametrize("from_file", [False, True])
def test_bluesky_moderation_labels_and_facets_are_applied(service, server, tmp_path, from_file):
    page = build_moderated_bluesky_page(server)
    if from_file:
        (tmp_path / "page.json").write_text(json.dumps(page))
        summary = collect(tmp_path / "page.json", service.output_directory, allow_hosts=LOOPBACK)
    else:
        service.overrides[None] = Response(page)
        summary = service.collect_posts()
    posts = read_posts(service.output_directory).fillna("")
    assert posts["tweet_id"].tolist() == ["1", "6", "7"]
    assert posts["sensitive"].tolist() == ["", "yes", ""]
    assert posts["text"][0].split() == ["🌊", "@user", "look", "#flood"]
    for reason in ("adult content", "signed-out readers", "invalid field"):
        assert f"{reason}, skipped (1)" in repr(summary)


@pytest.mark.parametrize("service", ["x"], indirect=True)
@pytest.mark.parametrize("keep_authors", [False, True])
def test_x_authors_are_requested_only_with_keep_authors(service, server, keep_authors):
    service.collect_posts(keep_authors=keep_authors)
    assert ("author_id" in server.requests[0].query["expansions"]) == keep_authors


@pytest.mark.parametrize("service", ["x"], indirect=True)
def test_depleted_credits_raise_and_keep_collected_posts(service):
    service.overrides["b"] = Response({"title": "CreditsDepleted"}, 402)
    with pytest.raises(ServiceError, match="no credits left"):
        service.collect_posts()
    assert service.read_ids() == ["1", "3"]


def test_directory_with_other_posts_is_rejected(service, source):
    service.output_directory = source
    with pytest.raises(OutputConflictError, match="another directory"):
        service.collect_posts()


def test_removed_post_is_skipped_until_restored(service):
    service.collect_posts()
    assert remove_posts(service.output_directory, ["3"]).removed == ["3"]
    assert len(list(service.output_directory.glob("images/*"))) == 3
    assert "Posts that were removed, skipped (1)" in service.collect_posts().notes
    assert service.read_ids() == ["1", "5", "6"]
    restore_posts(service.output_directory, ["3"])
    assert service.collect_posts().post_count == 4
