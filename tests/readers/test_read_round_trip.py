"""Random posts are unchanged by writing them in a supported format and reading them."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pandas as pd
import pytest
from reader_helpers import get_rows, write_files

from featurestore import read_posts

SENTENCES = (
    *("Le pont est fermé après la tempête", "Évacuation prévue à côté de l'école", "NA", "007"),
    *('Stay "safe", all; now | later', "one\ttab", "two\nlines", "=1+1", "[photo]", "<3 & more"),
)
COLUMN_ALIASES = {
    "tweet_id": ("tweet_id", "id", "post id", "id_str"),
    "text": ("text", "full_text", "caption", "body"),
    "created_at": ("created_at", "date", "timestamp"),
    "label": ("label", "sentiment"),
    "images": ("image", "images", "photos", "media"),
}
INDIA_TIME_ZONE = timezone(timedelta(minutes=330))
TIME_FORMATTERS = (
    lambda t: t.isoformat(),
    lambda t: t.astimezone(INDIA_TIME_ZONE).isoformat(" "),
    lambda t: f"{t.astimezone(INDIA_TIME_ZONE):%a %b %d %Y %H:%M:%S GMT%z} (India Standard Time)",
    lambda t: t.strftime("%a %b %d %H:%M:%S %z %Y"),
    lambda t: t.strftime("%d.%m.%Y %H:%M:%S"),
    lambda t: t.strftime("%m/%d/%y %I:%M:%S %p"),
    lambda t: t.strftime("%B %d, %Y %I:%M:%S %p"),
    lambda t: str(int(t.timestamp() * 1000)),
    lambda t: f"{t.timestamp() / 86400 + 25569:.8f}",
)
LIST_FORMATTERS = (str, json.dumps, ",".join, " | ".join, " ".join)
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


def generate_posts(rng):
    latest_time = datetime(2024, 3, 25, tzinfo=UTC)  # A day above 12 fixes the date order.
    offsets = [0, *(rng.randrange(10**8) for _ in range(11))]
    posts = []
    for offset in offsets:
        tweet_id = str(rng.randrange(10**17, 2 * 10**18))
        posts.append(
            {
                "tweet_id": tweet_id,
                "text": " ".join(rng.sample(SENTENCES, rng.randint(1, 3))),
                "created_at": latest_time - timedelta(seconds=offset),
                "label": rng.choice(["negative", "neutral", "positive"]),
                "images": [f"{tweet_id}_{index}.jpg" for index in range(rng.randint(0, 3))],
            }
        )
    return posts


def write_delimited(table, path, rng):
    table.to_csv(
        path,
        sep=rng.choice(",;\t|"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        encoding=rng.choice(ENCODINGS),
        index=rng.random() < 0.5,
    )


def write_json(table, path, rng):
    rows = table.to_dict("records")
    documents = [rows, {"posts": rows}, [{"data": row} for row in rows], table.to_dict("list")]
    path.write_text(json.dumps(rng.choice(documents), ensure_ascii=False), rng.choice(ENCODINGS))


def write_json_per_post(table, path, rng):
    for index, row in enumerate(table.to_dict("records")):
        path.with_stem(str(index)).write_text(json.dumps(row))


WRITERS = {
    "p.csv": write_delimited,
    "p.txt": write_delimited,
    "p.json": write_json,
    "each.json": write_json_per_post,
    "p.jsonl": lambda table, path, _: table.to_json(path, orient="records", lines=True),
    "p.parquet": lambda table, path, _: table.to_parquet(path),
    "p.xlsx": lambda table, path, _: table.to_excel(path, index=False),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", WRITERS)
def test_table_round_trip(tmp_path, name, seed):
    rng = random.Random(f"{name} {seed}")
    posts = generate_posts(rng)
    if name == "p.xlsx":  # The writer would store a leading "=" as a formula.
        posts = [post | {"text": f"a {post['text']}"} for post in posts]
    image_directory = tmp_path / rng.choice(["", "images", "media/2024"])
    write_files(image_directory, {image: "" for post in posts for image in post["images"]})
    convert_case = rng.choice([str.lower, str.upper, str.title])
    table = pd.DataFrame(posts, columns=rng.sample(list(COLUMN_ALIASES), len(COLUMN_ALIASES)))
    table["created_at"] = table["created_at"].map(rng.choice(TIME_FORMATTERS))
    table["images"] = table["images"].map(rng.choice(LIST_FORMATTERS))
    table["label"] = table["label"].map(convert_case)
    if seed % 3 == 0:  # Without the column, the images are joined by id.
        table = table.drop(columns="images")
    table = table.rename(columns=lambda role: convert_case(rng.choice(COLUMN_ALIASES[role])))
    WRITERS[name](table, tmp_path / name, rng)

    expected = [
        [
            post["tweet_id"],
            post["text"],
            f"{post['created_at']:%Y-%m-%dT%H:%M:%SZ}",
            post["label"],
            path,
        ]
        for post in posts
        for path in [str(image_directory / image) for image in post["images"]] or ["-"]
    ]
    result = read_posts(tmp_path)
    actual = get_rows(result, "tweet_id", "text", "created_at", "label", "image_path")
    assert sorted(actual) == sorted(expected)
    assert result.attrs["problems"] == []


@pytest.mark.parametrize(("seed", "encoding"), list(enumerate(ENCODINGS)))
def test_paired_files_round_trip(tmp_path, seed, encoding):
    rng = random.Random(seed)
    posts = generate_posts(rng)
    for post in posts:
        directory = tmp_path / rng.choice(["", "day 2", "day 2/late"])
        text_name = post["tweet_id"] + rng.choice([".txt", ".TXT"])
        write_files(directory, {text_name: post["text"].encode(encoding)})
        write_files(directory, dict.fromkeys(post["images"] or [f"{post['tweet_id']}.PNG"], ""))
    image_counts = read_posts(tmp_path).groupby(["tweet_id", "text"])["image_path"].nunique()
    expected = {(post["tweet_id"], post["text"]): len(post["images"]) or 1 for post in posts}
    assert image_counts.to_dict() == expected
