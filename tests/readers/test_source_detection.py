"""The choice of the files to read in a directory, and the summary of that choice."""

import pytest
from reader_helpers import get_rows, read_image_rows, write_files

from featurestore import ArgumentError, DataError, read_posts
from mmsa_utils import check, describe


def test_tables_with_same_roles_are_concatenated(tmp_path):
    files = {"a.csv": "id,text\n1,a\n", "b.tsv": "Tweet ID\tText\n2\tb\n", "c.csv": "id,score\n1,3"}
    posts = read_posts(write_files(tmp_path, files))
    assert get_rows(posts, "tweet_id", "text") == [["1", "a"], ["2", "b"]]
    assert posts.attrs["problems"] == ["Files that belong to no post, skipped (1): c.csv"]
    with pytest.raises(DataError, match="several tables"):
        read_posts(write_files(tmp_path, {"d.csv": "id,text,prediction\n1,a,b\n"}))


def test_nested_table_without_content_falls_back_to_json(tmp_path):
    files = {"stats/scores.csv": "id,score\n1,3\n", "raw/1.json": '{"id": 1, "text": "a"}'}
    assert read_posts(write_files(tmp_path, files))["text"].tolist() == ["a"]


def test_settings_file_is_skipped(tmp_path):
    files = {"p.json": '[{"id": 1, "text": "a"}]', "settings.json": '{"query": "flood"}'}
    posts = read_posts(write_files(tmp_path, files))
    assert len(posts) == 1
    assert posts.attrs["problems"][0].endswith("(1): settings.json")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "file_name,text\n1.jpg,a\n"),
        ("metadata.jsonl", '{"file_name": "1.jpg", "text": "a"}'),
    ],
)
def test_split_directories_resolve_images_separately(tmp_path, name, content):
    for split in ("test", "train"):
        write_files(tmp_path / split, {name: content, "1.jpg": ""})
    posts = read_posts(tmp_path)
    assert [path for *_, path in read_image_rows(tmp_path)] == ["test/1.jpg", "train/1.jpg"]
    assert posts["split"].tolist() == ["test", "train"]
    assert posts["tweet_id"].nunique() == 2


def test_missing_path_and_unknown_layout_are_rejected(tmp_path):
    with pytest.raises(ArgumentError, match="does not exist"):
        read_posts(tmp_path / "missing")
    with pytest.raises(ArgumentError, match="`images`"):
        read_posts(tmp_path, images=tmp_path / "missing")
    with pytest.raises(DataError, match="no layout"):
        read_posts(tmp_path)


def test_check_describes_roles_sample_images_and_dates(tmp_path):
    content = (
        "ID,body,Date,photo\n1,a,,missing.jpg\n2,b\x1b,31/05/2017,2.jpg\n"
        "3,c,1/6/2017,https://images.example/a.jpg\n"
    )
    lines = describe(check(write_files(tmp_path, {"p.csv": content, "2.jpg": ""}))).splitlines()
    assert lines[2:10] == [
        "columns: tweet_id = ID, text = body, created_at = Date, images = photo",
        "sample row:",
        "  tweet_id     2",
        "  text         b ",
        "  image_path   2.jpg",
        "  created_at   2017-05-31T00:00:00Z",
        "images: 1 found, 1 missing, 1 only linked",
        "dates: 2017-05-31T00:00:00Z to 2017-06-01T00:00:00Z, for 2 tweets",
    ]
