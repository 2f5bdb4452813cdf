"""Searches against a loopback mock of X that applies the bounds and counts the posts billed."""

import io
import json

import pytest
from PIL import Image
from servers import Response

from featurestore import ServiceError, collect, read_posts, remove_posts, restore_posts

TEXT = "ask @ann, ann@example.org or +63 916 555 0112"


class MockX:
    def __init__(self, server, output_directory):
        self.server = server
        self.output_directory = output_directory
        self.ids = list(range(1001, 1031))
        self.billed_ids = []
        self.fields = ("tweet.fields", "note_tweet")
        self.min_since_id = 0
        self.cursors_expired = False
        self.has_image = lambda post_id: True
        image = io.BytesIO()
        Image.new("RGB", (9, 9)).save(image, "JPEG")
        self.image_response = Response(image.getvalue())
        server.routes["/image.jpg"] = lambda query: self.image_response
        server.routes["/2/tweets/search/recent"] = self.handle_search

    def handle_search(self, query):
        for name in {"tweet.fields", "post.fields"}.intersection(query) - {self.fields[0]}:
            return Response({"errors": [{"message": f"The parameter [{name}] is unknown"}]}, 400)
        since_id = int(query.get("since_id", 0))
        if 0 < since_id < self.min_since_id or (self.cursors_expired and "next_token" in query):
            self.cursors_expired = False
            return Response({"errors": [{"message": "Invalid Request"}]}, 400)
        until_id = int(query.get("next_token") or query.get("until_id") or 10**9)
        matches = [post_id for post_id in reversed(self.ids) if since_id < post_id < until_id]
        ids = matches[: int(query["max_results"])]
        self.billed_ids += ids
        meta = {"next_token": str(ids[-1])} if len(matches) > len(ids) else {}
        if not ids:
            return Response({"meta": {"result_count": 0}})
        posts = [
            {"id": str(post_id), "text": "truncated", "edit_history_tweet_ids": []}
            | {"attachments": {"media_keys": [f"3_{post_id}"] if self.has_image(post_id) else []}}
            for post_id in ids
        ]
        if self.fields[1] in query[self.fields[0]]:
            posts = [post | {self.fields[1]: {"text": TEXT}} for post in posts]
        media = [
            {
                "media_key": f"3_{post_id}",
                "type": "photo",
                "url": f"{self.server.url}/image.jpg?{post_id}",
            }
            for post_id in ids
        ]
        return Response({"data": posts, "includes": {"media": media}, "meta": meta})

    def collect_posts(self, **options):
        self.billed_ids = []
        defaults = {"queries": ["#flood"], "api_url": self.server.url, "allow_hosts": "127.0.0.1"}
        return collect("x", self.output_directory, **defaults | options)

    def read_ids(self):
        return sorted(map(int, read_posts(self.output_directory)["tweet_id"]))


@pytest.fixture
def mock_x(server, tmp_path, monkeypatch):
    monkeypatch.setenv("X_BEARER_TOKEN", "test-token")
    return MockX(server, tmp_path / "out")


def test_search_stops_after_one_page_when_downloads_fail(mock_x):
    mock_x.ids = list(range(1, 3000))
    mock_x.image_response = Response(status=503)
    with pytest.raises(ServiceError, match=r"after reading 100 posts.*HTTP 503"):
        mock_x.collect_posts(queries=None)
    assert len(mock_x.billed_ids) == 100


def test_posts_are_collected_once_downloads_work_again(mock_x):
    image_response = mock_x.image_response
    mock_x.image_response = Response(status=503)
    assert mock_x.collect_posts().post_count == 0
    mock_x.image_response = image_response
    assert mock_x.collect_posts().post_count == 30


def test_run_reads_no_more_than_its_stated_maximum(mock_x, capsys):
    mock_x.ids = list(range(1, 3001))
    mock_x.has_image = lambda post_id: post_id % 50 == 0
    notes = mock_x.collect_posts(limit=100).notes
    assert "This run reads at most 200 posts" in capsys.readouterr().err
    assert 190 < len(mock_x.billed_ids) <= 200
    assert notes[0] == f"Read {len(mock_x.billed_ids)} posts from X, of at most 200."


def test_rerun_of_an_exhausted_query_reads_only_newer_posts(mock_x):
    mock_x.collect_posts()
    mock_x.collect_posts()
    assert mock_x.billed_ids == []
    mock_x.ids += [1031, 1032]
    assert mock_x.collect_posts().post_count == 32
    assert mock_x.billed_ids == [1032, 1031]


def test_reruns_read_newer_posts_first_and_every_post_once(mock_x):
    mock_x.collect_posts(limit=10)
    mock_x.ids += range(1031, 1051)
    mock_x.collect_posts(limit=20)
    assert mock_x.read_ids() == [*range(1021, 1031), *range(1041, 1051)]
    mock_x.ids.append(1051)
    mock_x.collect_posts()
    assert mock_x.billed_ids == [1051, *range(1040, 1030, -1), *range(1020, 1000, -1)]
    assert mock_x.read_ids() == mock_x.ids


def test_expired_since_id_is_dropped(mock_x):
    mock_x.collect_posts()
    mock_x.ids = [2001, 2002]
    mock_x.min_since_id = 2000
    assert mock_x.collect_posts().post_count == 32


def test_expired_cursor_resumes_at_the_oldest_post_read(mock_x):
    mock_x.collect_posts(limit=10)
    mock_x.cursors_expired = True
    assert mock_x.collect_posts().post_count == 30
    assert mock_x.billed_ids == list(range(1020, 1000, -1))


def test_state_of_the_previous_release_continues_with_newer_posts(mock_x):
    mock_x.collect_posts(limit=10)
    old_state = {"kind": "search", "cursors": {"x #flood": "1021"}, "removed": []}
    (mock_x.output_directory / ".collect.json").write_text(json.dumps(old_state))
    mock_x.ids.append(1031)
    mock_x.collect_posts()
    assert mock_x.billed_ids == [1031, *range(1020, 1000, -1)]


def test_restored_post_is_collected_again(mock_x):
    mock_x.collect_posts()
    remove_posts(mock_x.output_directory, ["1005"])
    restore_posts(mock_x.output_directory, ["1005"])
    assert mock_x.collect_posts().post_count == 30


@pytest.mark.parametrize("fields", [("tweet.fields", "note_tweet"), ("post.fields", "note_post")])
def test_search_redacts_the_long_text_under_either_field_name(mock_x, fields):
    mock_x.fields = fields
    mock_x.collect_posts()
    assert set(read_posts(mock_x.output_directory)["text"]) == {"ask @user, [e-mail] or [phone]"}


def test_search_with_contacts_keeps_the_text_but_not_the_author(mock_x):
    mock_x.collect_posts(contacts=True)
    posts = read_posts(mock_x.output_directory)
    assert set(posts["text"]) == {TEXT} and "author" not in posts
