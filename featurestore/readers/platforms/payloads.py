"""Parsers for one post from Twitter's APIs and web client, or from Bluesky's API and Jetstream."""

from dataclasses import dataclass
from typing import Any

from featurestore.readers.common.json_paths import get_first_value, get_values

JsonObject = dict[str, Any]
# X's newer responses use "post" wherever the older ones use "tweet".
_V2_KEYS = {
    *("public_metrics", "__twarc", "note_tweet", "note_post"),
    *("edit_history_tweet_ids", "edit_history_post_ids", "referenced_tweets", "referenced_posts"),
}
_SKIP_REASON_BY_LABEL = {
    **dict.fromkeys(("porn", "sexual", "nudity"), "Posts labelled as adult content"),
    **dict.fromkeys(("!hide", "!takedown"), "Posts that moderators have hidden"),
    "!no-unauthenticated": "Posts whose authors ask not to be shown to signed-out readers",
}
_SENSITIVE_LABELS = {"graphic-media", "gore", "!warn"}
_BLUESKY_IMAGE_URL = "https://cdn.bsky.app/img/feed_fullsize/plain/{did}/{cid}@jpeg"


@dataclass(frozen=True)
class PostRecord:
    """One post from a JSON value.

    Attributes:
        cells: The post's row, by column name.
        service: The platform whose payload was parsed, or "" for a plain record.
        author: The author's handle. It is not in `cells`, so that it is stored only on request.
        masked_text: The text without the mentions and URLs that the service marks, if it does.
        skip_reason: Why the post must not be collected, or "".
    """

    cells: JsonObject
    service: str = ""
    author: str = ""
    masked_text: str | None = None
    skip_reason: str = ""


def get_collected_cells(post: PostRecord, keep_authors: bool) -> JsonObject:
    """Return the row that `collect` stores: with the author, or else with the masked text."""
    if keep_authors:
        return post.cells | {"author": post.author}
    if post.masked_text is None:
        return dict(post.cells)
    return post.cells | {"text": post.masked_text}


def parse_payload(value: JsonObject) -> PostRecord | None:
    """Parse `value` if it is a known service's payload for one post. Otherwise return None."""
    if "record" in value and "cid" in value:
        return _parse_bluesky(value)
    if "commit" in value and get_first_value(value, "commit.record.$type") == "app.bsky.feed.post":
        return _parse_bluesky(value["commit"], value["did"])
    if "id_str" in value and ("entities" in value or isinstance(value.get("user"), dict)):
        is_twscrape_record = "rawContent" in value  # It has an id_str too.
        return None if is_twscrape_record else _parse_twitter_v1(value)
    if "rest_id" in value and get_first_value(value, "legacy.id_str"):
        return _parse_twitter_web(value)
    if "text" in value and "id" in value and not _V2_KEYS.isdisjoint(value):
        return parse_twitter_v2(value, {})
    return None


def _parse_twitter_v1(tweet: JsonObject) -> PostRecord:
    # A retweet's text is truncated to 140 characters, and its images may be missing.
    original = tweet.get("retweeted_status") or tweet
    extended = original.get("extended_tweet") or original
    entities = extended.get("extended_entities") or extended.get("entities") or {}
    images = [item for item in entities.get("media") or [] if item["type"] == "photo"]
    cells = _build_cells(
        tweet["id_str"],
        extended.get("full_text") or extended.get("text"),
        tweet.get("created_at"),
        [image.get("media_url_https") or image["media_url"] for image in images],
        original.get("possibly_sensitive"),
    )
    return PostRecord(cells, "Twitter", (tweet.get("user") or {}).get("screen_name", ""))


def _parse_twitter_web(tweet: JsonObject) -> PostRecord:
    """Parse what X's web client loads and Zeeschuimer saves: a v1.1 tweet under `legacy`."""
    retweet_path = "legacy.retweeted_status_result.result"
    original = get_first_value(tweet, f"{retweet_path}.tweet", retweet_path) or tweet
    cells = _parse_twitter_v1(tweet["legacy"] | {"retweeted_status": original.get("legacy")}).cells
    long_text = get_first_value(original, "note_tweet.note_tweet_results.result.text")
    user = get_first_value(tweet, "core.user_results.result")
    author = get_first_value(user, "core.screen_name", "legacy.screen_name")
    return PostRecord(cells | {"text": long_text or cells["text"]}, "Twitter", author)


def parse_twitter_v2(tweet: JsonObject, includes: JsonObject) -> PostRecord:
    """Parse a v2 tweet, whose referenced objects are in `includes` or, from twarc, inline."""
    original = _find_original_tweet(tweet, includes)
    media_by_key = {item["media_key"]: item for item in includes.get("media", [])}
    urls = _get_v2_image_urls(original, media_by_key) or _get_v2_image_urls(tweet, media_by_key)
    cells = _build_cells(
        tweet["id"],
        (original.get("note_tweet") or original.get("note_post") or original)["text"],
        tweet.get("created_at"),
        urls,
        original.get("possibly_sensitive"),
    )
    authors = (user for user in includes.get("users", []) if user["id"] == tweet.get("author_id"))
    author = next(authors, tweet.get("author") or {})
    return PostRecord(cells, "Twitter", author.get("username", ""))


def _find_original_tweet(tweet: JsonObject, includes: JsonObject) -> JsonObject:
    """Return the tweet that `tweet` reposts, or `tweet` if the response does not have one."""
    original = tweet
    for reference in tweet.get("referenced_tweets") or tweet.get("referenced_posts") or []:
        if reference["type"] in ("retweeted", "reposted"):
            candidates = [reference, *includes.get("tweets", []), *includes.get("posts", [])]
            matches = (t for t in candidates if "text" in t and t["id"] == reference["id"])
            original = next(matches, tweet)
    return original


def _get_v2_image_urls(tweet: JsonObject, media_by_key: dict[str, JsonObject]) -> list[str]:
    attachments = tweet.get("attachments") or {}
    media = attachments.get("media") or [
        media_by_key.get(key, {}) for key in attachments.get("media_keys", [])
    ]
    return [item["url"] for item in media if item.get("type") == "photo" and "url" in item]


def _parse_bluesky(post: JsonObject, did: str = "") -> PostRecord:
    """Parse an API view of a post, or a Jetstream commit by the author with the id `did`."""
    record = post["record"]
    author = post.get("author") or {}
    self_labels = get_values(record["labels"], "values") if "labels" in record else []
    label_lists = (post.get("labels") or [], author.get("labels") or [], *self_labels)
    labels = {label.get("val") for items in label_lists for label in items if not label.get("neg")}
    # The id is the CID, because the post's URI identifies its author.
    cells = _build_cells(
        post["cid"],
        record.get("text"),
        record.get("createdAt"),
        _get_bluesky_image_urls(record if did else post, did),
        labels & _SENSITIVE_LABELS,
    )
    reasons = (reason for label, reason in _SKIP_REASON_BY_LABEL.items() if label in labels)
    return PostRecord(
        cells, "Bluesky", author.get("handle", did), _mask_facets(record), next(reasons, "")
    )


def _get_bluesky_image_urls(post: JsonObject, did: str) -> list[str]:
    """Return the URLs in a view, or build them from the blob ids in a Jetstream record."""
    embed = post.get("embed") or {}
    embed = embed.get("media") or embed  # A post that quotes another nests its media.
    image_lists = [embed[key] for key in ("images", "items") if key in embed]  # A gallery: items.
    urls = [url for images in image_lists for url in get_values(images, "fullsize")]
    if urls or not did:
        return urls
    blob_ids = [cid for images in image_lists for cid in get_values(images, "image.ref.$link")]
    return [_BLUESKY_IMAGE_URL.format(did=did, cid=cid) for cid in blob_ids]


def _mask_facets(record: JsonObject) -> str | None:
    """Mask mentions and remove URLs. Both look like domain names, so only facets identify them."""
    if not record.get("facets"):
        return None
    text = record["text"].encode(errors="replace")  # Facet offsets count UTF-8 bytes.
    spans: list[tuple[int, int, bytes]] = []
    for facet in record["facets"]:
        feature_types = " ".join(get_values(facet, "features.$type"))
        start = get_first_value(facet, "index.byteStart")
        end = get_first_value(facet, "index.byteEnd")
        is_mention = "mention" in feature_types
        if (is_mention or "link" in feature_types) and type(start) is type(end) is int:
            spans.append((start, end, b"@user" if is_mention else b""))
    segments = []
    offset = 0
    for start, end, replacement in sorted(spans):
        segments += [text[offset:start], replacement]
        offset = max(offset, end)
    return b"".join([*segments, text[offset:]]).decode(errors="ignore")


def _build_cells(
    tweet_id: str, text: str | None, created_at: Any, image_urls: list[str], is_sensitive: Any
) -> JsonObject:
    cells = {
        "tweet_id": tweet_id,
        "text": text or "",
        "created_at": created_at or "",
        "image_url": " ".join(image_urls),
    }
    if is_sensitive:
        cells["sensitive"] = "yes"
    return cells
