"""API payloads, exports of scrapers and apps, and generic JSON. Every input is synthetic."""

import json

import pandas as pd
import pytest
from reader_helpers import CREATED_AT, TWEET_ID, get_rows, read_content, write_files

from featurestore import ArgumentError, DataError, read_posts

TEXT = "Dam & weir"
URL_A = "https://images.example/a.jpg"
URL_B = "https://images.example/b.png"
URLS = [URL_A, URL_B]
COLUMNS = ("tweet_id", "text", "created_at", "image_url")
EXPECTED_ROWS = [[TWEET_ID, TEXT, CREATED_AT, f"{URL_A} {URL_B}"]]
RECORD = {"id": TWEET_ID, "text": TEXT, "date": CREATED_AT, "image_urls": URLS}
V1_TWEET = {
    "id_str": TWEET_ID,
    "created_at": "Wed May 31 14:05:00 +0000 2017",
    "full_text": TEXT,
    "entities": {"media": [{"type": "photo", "media_url_https": url} for url in URLS]},
}
MASTODON_STATUS = {
    "id": TWEET_ID,
    "created_at": CREATED_AT,
    "content": '<p>Dam &amp; <a href="https://social.example/tags/weir">weir</a></p>',
    "media_attachments": [
        {"type": "image", "url": URL_A},
        {"type": "gifv", "url": "https://v.example/1"},
        {"type": "image", "url": URL_B},
    ],
}
REDDIT_POST = {
    "id": TWEET_ID,
    "title": TEXT,
    "selftext": "[removed]",
    "created_utc": 1496239500.0,
    "gallery_data": {"items": [{"media_id": "p"}, {"media_id": "q"}]},
    "media_metadata": {"q": {"s": {"u": URL_B}}, "p": {"s": {"u": URL_A}}},
}
DOCUMENTS = {
    "Mastodon": [MASTODON_STATUS],
    "Mastodon boost": [
        MASTODON_STATUS | {"content": "", "media_attachments": [], "reblog": MASTODON_STATUS}
    ],
    "snscrape": [
        {
            "id": int(TWEET_ID),
            "date": CREATED_AT,
            "rawContent": TEXT,
            "user": {"profileImageUrl": URL_A},
            "media": [{"previewUrl": "https://p.example/s.jpg", "fullUrl": url} for url in URLS],
        }
    ],
    "Reddit listing": {"data": {"children": [{"kind": "t3", "data": REDDIT_POST}]}},
    "Zeeschuimer": [
        {
            "item_id": TWEET_ID,
            "data": {
                "rest_id": TWEET_ID,
                "id": TWEET_ID,
                "legacy": V1_TWEET | {"full_text": "Da…"},
                "note_tweet": {"note_tweet_results": {"result": {"text": TEXT}}},
            },
        }
    ],
    "X note_post": {
        "data": [
            {
                "id": TWEET_ID,
                "created_at": CREATED_AT,
                "text": "Da…",
                "note_post": {"text": TEXT},
                "attachments": {"media_keys": URLS},
            }
        ],
        "includes": {"media": [{"media_key": url, "type": "photo", "url": url} for url in URLS]},
    },
    "Bluesky gallery": [
        {
            "cid": TWEET_ID,
            "record": {"text": TEXT, "createdAt": CREATED_AT},
            "embed": {"media": {"items": [{"fullsize": url} for url in URLS]}},
        }
    ],
    "response with status message": {"message": "ok", "data": [RECORD]},
    "id and time outside wrapper": [
        {"id": TWEET_ID, "date": CREATED_AT, "data": {"body": TEXT, "photos": URLS}}
    ],
    "text segments": [RECORD | {"text": [{"type": "bold", "text": "Dam"}, " & weir"]}],
    "media in entities": [
        {"id": TWEET_ID, "date": CREATED_AT, "text": TEXT, "entities": V1_TWEET["entities"]}
    ],
    "unknown wrapper": {"count": 1, "hits": [RECORD]},
    "record with wrapper keys": [RECORD | {"meta": {"by": "me"}, "items": [{"text": "no"}]}],
    "nested caption": [
        {"id": TWEET_ID, "taken_at": 1496239500, "caption": {"text": TEXT}, "photos": URLS}
    ],
    "column-oriented": {name: {"0": cell} for name, cell in RECORD.items()},
}


def read_json(directory, value, **options):
    return read_content(directory, json.dumps(value), "p.json", **options)


@pytest.mark.parametrize("name", DOCUMENTS)
def test_json_document_yields_expected_post(tmp_path, name):
    assert get_rows(read_json(tmp_path, DOCUMENTS[name]), *COLUMNS) == EXPECTED_ROWS


@pytest.mark.parametrize("name", ["Mastodon", "snscrape"])
def test_export_saved_as_csv_yields_expected_post(tmp_path, name):
    pd.DataFrame(DOCUMENTS[name]).to_csv(tmp_path / "p.csv")
    assert get_rows(read_posts(tmp_path / "p.csv"), *COLUMNS) == EXPECTED_ROWS


def test_object_keys_are_used_as_ids(tmp_path):
    document = {"7": {"tweet_text": "a", "img_url": URL_A}, "9": {"tweet_text": "b"}}
    rows = get_rows(read_json(tmp_path, document), "tweet_id", "text", "image_url")
    assert rows == [["7", "a", URL_A], ["9", "b", "-"]]


@pytest.mark.parametrize("wrapper", ["data", "payload"])
def test_columns_argument_accepts_json_paths(tmp_path, wrapper):
    record = {"words": "a", "key": 5, "shots": [{"big": url} for url in URLS]}
    paths = {"text": "words", "tweet_id": "key", "image_url": "shots.big"}
    columns = {role: f"{wrapper}.{path}" for role, path in paths.items()}
    posts = read_json(tmp_path, [{wrapper: record, "label": "Positive"}], columns=columns)
    assert get_rows(posts, *paths, "label") == [["a", "5", f"{URL_A} {URL_B}", "positive"]]


@pytest.mark.parametrize(
    ("columns", "error_class"), [({}, DataError), ({"text": "payload.word"}, ArgumentError)]
)
def test_error_lists_available_json_paths(tmp_path, columns, error_class):
    with pytest.raises(error_class, match=r"payload\.words"):
        read_json(tmp_path, [{"id": 1, "payload": {"words": "a"}}], columns=columns)


def test_payload_keeps_added_label_and_invalid_payload_is_reported(tmp_path):
    invalid_tweet = V1_TWEET | {"id_str": "2", "entities": {"media": [{}]}}
    labeled_tweet = V1_TWEET | {"label": "negative", "lang": "en"}
    posts = read_json(tmp_path, [labeled_tweet, invalid_tweet, V1_TWEET])
    assert posts["label"].tolist() == ["negative"]
    assert "lang" not in posts
    assert posts.attrs["problems"][:2] == [
        f"Duplicate posts, read once (1): {TWEET_ID}",
        "API payloads with a missing or invalid field, skipped (1)",
    ]


def test_retweets_have_full_text_and_invalid_line_is_reported(tmp_path):
    media = [{"type": "photo", "media_url_https": URL_A}]
    v1_retweet = {
        "id_str": "1",
        "user": {},
        "created_at": V1_TWEET["created_at"],
        "text": "RT @a: wh…",
        "retweeted_status": {
            "extended_tweet": {"full_text": "whole", "extended_entities": {"media": media}}
        },
    }
    references = [{"type": "retweeted", "id": "9"}]
    v2_page = {
        "data": [{"id": "2", "text": "RT @a: wh…", "referenced_tweets": references}],
        "includes": {"tweets": [{"id": "9", "text": "wh…", "note_tweet": {"text": "whole"}}]},
    }
    empty_page = {"meta": {"result_count": 0}}
    lines = [*map(json.dumps, [v1_retweet, v2_page, empty_page]), '{"truncated']
    posts = read_content(tmp_path, "\n".join(lines), "p.jsonl")
    assert get_rows(posts, *COLUMNS) == [
        ["1", "whole", CREATED_AT, URL_A],
        ["2", "whole", "-", "-"],
    ]
    assert posts.attrs["problems"][0].endswith("(1): 4")


def build_label_studio_task(tweet_id, *choices):
    """Return a task with one annotation per choice. A fourth annotation is cancelled."""
    annotations = [
        {
            "result": [{"from_name": "sentiment", "value": {"choices": [choice]}}],
            "was_cancelled": index > 2,
        }
        for index, choice in enumerate(choices)
    ]
    return {
        "id": 99 + tweet_id,
        "created_at": CREATED_AT,
        "meta": {},
        "project": 1,
        "annotations": annotations,
        "data": {"tweet_id": tweet_id, "text": "a", "image": "/data/local-files/?d=a%20b.jpg"},
    }


def test_label_studio_uses_majority_vote_and_ignores_task_id_and_time(tmp_path):
    tasks = [
        build_label_studio_task(1, "Neutral", "Positive", "Positive", "Neutral"),
        build_label_studio_task(2, "Neutral", "Positive"),
        build_label_studio_task(3),
    ]
    posts = read_json(tmp_path, tasks)
    assert get_rows(posts, "tweet_id", "label") == [["1", "positive"], ["2", "-"], ["3", "-"]]
    assert "created_at" not in posts
    assert posts["image_path"][0] == str(tmp_path / "a b.jpg")


def test_telegram_uses_unix_time_and_joins_text_segments(tmp_path):
    segments = [{"type": "bold", "text": "Dam"}, {"type": "plain", "text": " gone"}]
    message = {
        "type": "message",
        "date": "2017-05-31T17:05:00",
        "date_unixtime": "1496239500",
        "id": 2,
        "text": segments,
        "text_entities": segments,
        "photo": "(File not included.)",
    }
    service_message = message | {"id": 1, "type": "service"}
    posts = read_json(tmp_path, {"id": 1, "messages": [service_message, message]})
    assert get_rows(posts, "text", "created_at", "image_index") == [["Dam gone", CREATED_AT, -1]]
    assert posts.attrs["problems"] == ["Telegram entries that are not posts, skipped (1): 1"]


def test_jetstream_builds_blob_urls_and_reports_other_events(tmp_path):
    record = {
        "$type": "app.bsky.feed.post",
        "text": "a",
        "createdAt": CREATED_AT,
        "embed": {"images": [{"image": {"ref": {"$link": "blob1"}}}]},
    }
    commits = [
        {"cid": "c1", "record": record},
        {"cid": "c2", "record": {"$type": "app.bsky.feed.like"}},
        {},
    ]
    events = [{"did": "did:plc:x", "time_us": 1, "commit": commit} for commit in commits]
    posts = read_json(tmp_path, events)
    expected_url = "https://cdn.bsky.app/img/feed_fullsize/plain/did:plc:x/blob1@jpeg"
    assert get_rows(posts, *COLUMNS) == [["c1", "a", CREATED_AT, expected_url]]
    assert "not posts, skipped (2)" in posts.attrs["problems"][0]


@pytest.mark.parametrize("source_path", ["", "data", "data/tweets.js"])
def test_x_account_archive_joins_media_files(tmp_path, source_path):
    image_names = [f"data/tweets_media/{TWEET_ID}-{name}" for name in ("aX-1.jpg", "b_Y.png")]
    files = {
        "Your archive.html": "",
        "data/like.js": 'window.YTD.like.part0 = [{"text": "no"}]',
        "data/tweets.js": f"window.YTD.tweets.part0 = {json.dumps([{'tweet': V1_TWEET}])}",
    }
    write_files(tmp_path, files | dict.fromkeys(image_names, ""))
    posts = read_posts(tmp_path / source_path)
    assert posts["image_path"].tolist() == [str(tmp_path / name) for name in image_names]


@pytest.mark.parametrize(
    "header",
    [
        "index\t#1 Label\t#2 ImageID\t#3 String\t#3 String",
        "index\t#1 ImageID\t#2 String\t#2 String",
    ],
)
def test_twitter_2015_has_one_row_per_target(tmp_path, header):
    body = '\n1\t0\t5.jpg\t" $T$ thanks Ann\tBo\n2\t2\t5.jpg\t" Bo thanks $T$\tAnn\n'
    write_files(tmp_path, {"set/test.tsv": header + body, "set_images/5.jpg": ""})
    posts = read_posts(tmp_path / "set")
    assert get_rows(posts, "text", "label", "target") == [
        ['" Bo thanks Ann', "negative", "Bo"],
        ['" Bo thanks Ann', "positive", "Ann"],
    ]
    assert set(posts["image_path"]) == {str(tmp_path / "set_images" / "5.jpg")}
