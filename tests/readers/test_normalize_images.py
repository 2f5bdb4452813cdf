"""Resolution of a table's images from URLs, paths, file names and ids."""

import json

import pandas as pd
import pytest
from reader_helpers import (
    TWEET_ID,
    get_rows,
    read_cells,
    read_content,
    read_image_rows,
    write_files,
)

from featurestore import DataError, read_posts

URL_A = "https://images.example/w_9,h_9/a.jpg"
URL_B = "https://images.example/b?format=png"
MEDIA = [
    {"type": "photo", "url": URL_A},
    {"type": "video", "url": URL_A + "v"},
    {"type": "photo", "url": URL_B},
]
URL_LIST_CELLS = [
    *(f"{URL_A}{separator}{URL_B}" for separator in (" ", ",", "; ", "|", "\n")),
    str([URL_A, URL_B]),
    json.dumps([URL_A, URL_B]),
    f"['{URL_A}'\n '{URL_B}']",
    f'c("{URL_A}", "{URL_B}")',
    json.dumps(MEDIA),
]


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        # "Bild" is recognized by its cells alone, so it is the strictest test of each format.
        *(("Bild", cell) for cell in URL_LIST_CELLS),
        *zip(
            ["image_url", "image", "images", "Photo Links", "media"] * 2,
            URL_LIST_CELLS,
            strict=True,
        ),
    ],
)
def test_url_list_is_parsed(column, cell):
    posts = read_cells(id=[1, 2], **{column: [cell, "[]"]})
    assert get_rows(posts, "image_url", "image_path") == [[f"{URL_A} {URL_B}", "-"], ["-", "-"]]


def test_rows_that_differ_only_in_url_are_merged():
    posts = read_cells(id=[1, 1, 1], image_url=[URL_A, URL_B, URL_A])
    assert posts["image_url"].tolist() == [f"{URL_A} {URL_B}"]


def test_counts_profile_images_and_page_urls_are_not_images(tmp_path):
    content = (
        "id,text,photos,profile_image_url,media_page,topic\n"
        f'7,a,2,"{URL_A}",https://news.example/1,b\n'
    )
    posts = read_posts(write_files(tmp_path, {"p.csv": content, "2.jpg": "", "b.jpg": ""}))
    assert posts["image_index"][0] == -1
    assert "image_url" not in posts
    assert posts.attrs["problems"] == ["Files that belong to no post, skipped (2): 2.jpg, b.jpg"]


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("image", '"x.jpg, y z.png"'),
        ("image", "x.jpg|y z.png"),
        ("images", "\"['x.jpg', 'photos/sub/y z.png']\""),
        ("imageId(s)", '"x,y z"'),
        ("image_1,image_2", "x.jpg,y z.png"),
    ],
)
def test_file_list_is_parsed(tmp_path, header, cell):
    write_files(tmp_path, {"photos/x.jpg": "", "photos/sub/y z.png": ""})
    write_files(tmp_path, {"p.csv": f"id,text,{header}\n1,a,{cell}\n"})
    assert read_image_rows(tmp_path) == [("1", 0, "photos/x.jpg"), ("1", 1, "photos/sub/y z.png")]


def test_tweet_has_one_row_per_image(tmp_path):
    posts = read_content(tmp_path, "id,text,image\n1,a,x.jpg\n1,,y.jpg\n2,b,\n")
    rows = get_rows(posts, "tweet_id", "image_index", "text")
    assert rows == [["1", 0, "a"], ["1", 1, "a"], ["2", -1, "b"]]
    assert "missing (2)" in posts.attrs["problems"][0]


@pytest.mark.parametrize(
    "cell", ["images/0.png", "images\\0.png", "0.png", "0", "C:\\me\\images\\0.PNG"]
)
def test_path_variant_is_resolved(tmp_path, cell):
    write_files(tmp_path, {"images/0.png": ""})
    posts = read_content(tmp_path, f"id,image\n5,{cell}\n")
    assert posts["image_path"][0] == str(tmp_path / "images" / "0.png")


def test_same_name_in_other_directory_is_not_substituted(tmp_path):
    write_files(tmp_path, {"images/0.png": ""})
    posts = read_content(tmp_path, "id,image\n5,flood/0.png\n")
    assert posts["image_path"][0] == str(tmp_path / "flood" / "0.png")
    assert "missing (1)" in posts.attrs["problems"][0]


@pytest.mark.parametrize("directory", ["", "images/", "Flood Photos/day 1/", "p/", "data/86/"])
def test_images_near_table_are_joined_by_id(tmp_path, directory):
    names = [f"{directory}{TWEET_ID}{suffix}" for suffix in (".jpg", "-1.jpg", " (2).png")]
    write_files(tmp_path, dict.fromkeys(names, "") | {"p.csv": f"id,text\n{TWEET_ID},a\n"})
    expected = [(TWEET_ID, index, name) for index, name in enumerate(names)]
    assert read_image_rows(tmp_path / "p.csv", tmp_path) == expected


def test_images_argument_is_joined_by_id(tmp_path):
    directory = write_files(tmp_path / "elsewhere" / "images", {"0.png": ""})
    posts = read_content(tmp_path, "id,text\n0,a\n1,b\n", images=directory)
    assert posts["image_index"].tolist() == [0, -1]


def test_number_in_file_name_is_image_index(tmp_path):
    write_files(tmp_path, {"55_0.png": "", "55_2.png": "", "5.png": ""})
    posts = read_posts(pd.DataFrame({"id": ["55"], "text": ["a"]}), images=tmp_path)
    assert posts["image_index"].tolist() == [0, 2]


def test_file_per_post_matches_image_by_id_or_file_name(tmp_path):
    files = {"json/1.json": '{"id": "p", "text": "a"}', "json/q.json": '{"id": "r", "text": "b"}'}
    write_files(tmp_path, files | {"images/p.jpg": "", "images/q.jpg": ""})
    assert [path for *_, path in read_image_rows(tmp_path)] == ["images/p.jpg", "images/q.jpg"]


def test_short_id_does_not_match_unrelated_directories(tmp_path):
    write_files(tmp_path, {"p.csv": "id,text\n1,a\n", "data/other/1.jpg": "", "holiday/1.jpg": ""})
    assert read_image_rows(tmp_path) == []


def test_dataframe_ignores_images_in_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"images/1.png": ""}))
    assert read_cells(id=["1"])["image_index"][0] == -1


def test_inferred_images_do_not_hide_unrecognized_text_column_or_header(tmp_path):
    content = "id,metin\n1,Köprü bu sabah yıkıldı\n"
    write_files(tmp_path, {"p.csv": content, "1.jpg": "", "2.jpg": ""})
    with pytest.raises(DataError, match='"text": NAME'):
        read_posts(tmp_path)
    assert "may contain the texts" in read_posts(tmp_path, images=tmp_path).attrs["problems"][0]
    assert read_image_rows(tmp_path, columns={"text": ""}) == [("1", 0, "1.jpg")]
    with pytest.raises(DataError, match="header line"):
        read_posts(write_files(tmp_path, {"p.csv": "1.jpg,positive\n2.jpg,negative\n"}))
