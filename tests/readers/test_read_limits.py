"""Oversized values are rejected with little memory and a short message."""

import json
import tracemalloc

import pytest
from reader_helpers import read_content, write_files

from featurestore import DataError, LabelError, clean_text, read_posts


@pytest.mark.parametrize("name", ["posts.csv", "posts.txt", "posts.json"])
def test_oversized_text_is_rejected_with_few_copies(tmp_path, name):
    text = "flood water " * 400_000
    contents = {
        "posts.csv": f"id,text\n1,{text}",
        "posts.txt": text,
        "posts.json": json.dumps([{"text": text}]),
    }
    write_files(tmp_path, {name: contents[name] + "\n"})
    read_content(tmp_path, "text\na flood\n", "warmup.csv")  # Keeps imports out of the peak.
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="limit of 100,000 characters"):
            read_posts(tmp_path / name)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5 * len(text)


def test_text_one_character_over_limit_is_rejected(tmp_path):
    with pytest.raises(DataError, match="limit of 100,000 characters"):
        read_content(tmp_path, f"id,text\n1,{'a' * 100_001}\n")


def test_error_message_truncates_long_value(tmp_path):
    long_value = "so bad " * 1000
    with pytest.raises(LabelError, match=r"'so bad so bad .{40,60}…', over the limit of 1,000"):
        read_content(tmp_path, f"id,text,label\n1,a flood,{long_value}")
    message = str(DataError(f"posts.csv has {long_value}. Shorten it."))
    assert len(message) < 1100
    assert message.startswith("posts.csv") and message.endswith("Shorten it.")


def test_number_with_thousands_of_digits_is_read_as_string(tmp_path):
    digits = "9" * 5000
    content = f'[{{"id": 1, "text": "a &#{digits}; b", "likes": {digits}}}]'
    posts = read_content(tmp_path, content, "posts.json")
    assert posts["likes"][0] == digits
    assert clean_text(posts["text"][0]) == "a \ufffd b"
    assert clean_text(f"a &amp;#{digits}; b").endswith(" b")
