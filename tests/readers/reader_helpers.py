"""Constants and functions that the reader tests share."""

import random
from pathlib import Path

import pandas as pd

from featurestore import read_posts

TWEET_ID = "869918891664977921"
CREATED_AT = "2017-05-31T14:05:00Z"


def write_files(directory, content_by_name):
    """Write each string or bytes value to its relative path, and return `directory`."""
    for name, content in content_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def read_content(directory, content, name="posts.csv", **options):
    """Write `content` to a file in `directory`, and read its posts."""
    return read_posts(write_files(directory, {name: content}) / name, **options)


def read_cells(day_first=None, columns=None, **cells):
    """Read a DataFrame that has a constant text and the columns in `cells`."""
    return read_posts(pd.DataFrame({"text": "a"} | cells), day_first=day_first, columns=columns)


def get_rows(posts, *columns):
    """Return the rows of `columns` as lists, with "-" for a missing value."""
    return posts[list(columns)].fillna("-").to_numpy().tolist()


def read_image_rows(source, root=None, **options):
    """Return the id, index and path relative to `root` of each image in `source`."""
    posts = read_posts(source, **options).dropna(subset="image_path")
    return [
        (tweet_id, index, Path(path).relative_to(root or source).as_posix())
        for tweet_id, index, path in get_rows(posts, "tweet_id", "image_index", "image_path")
    ]


def generate_twitter_ids(count):
    """Return Snowflake ids, most of which have a sequence number of 0."""
    rng = random.Random(count)
    return [str(rng.randrange(2**38, 2**39) << 22 | rng.choice([0, 0, 1])) for _ in range(count)]
