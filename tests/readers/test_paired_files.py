"""Directories of images and text files with matching names."""

import pytest
from reader_helpers import CREATED_AT, get_rows, read_image_rows, write_files

from featurestore import read_posts


def test_texts_are_paired_with_images_in_sibling_directory(source):
    (source / "posts.csv").unlink()
    write_files(source, {"text/3.txt": "three é".encode("utf-16")})
    posts = read_posts(source).set_index("tweet_id")
    assert len(posts) == 20
    assert posts["text"].dropna().to_dict() == {"3": "three é"}


def test_pairs_in_subdirectories_keep_all_images(tmp_path):
    expected = [
        ("1", 0, "1.jpg"),
        ("1", 1, "1.png"),
        ("b/1", 1, "b/images/1_1.jpg"),
        ("b/1", 2, "b/images/1_2.jpg"),
        ("2", 0, "b/images/2.jpg"),
    ]
    names = [path for *_, path in expected] + ["1.txt", "b/text/1.txt", "b/text/2.txt", "b/3.mp4"]
    write_files(tmp_path, dict.fromkeys(names, "a"))
    assert read_image_rows(tmp_path) == expected
    assert "skipped (1)" in read_posts(tmp_path).attrs["problems"][0]


def test_instaloader_time_is_parsed_from_file_name(tmp_path):
    stem = "2017-05-31_14-05-00_UTC"
    suffixes = ("_1.jpg", "_2.jpg", "_profile_pic.jpg", "_location.txt", ".json")
    posts = read_posts(write_files(tmp_path, {stem + suffix: "{}" for suffix in suffixes}))
    assert get_rows(posts, "tweet_id", "created_at") == [[stem, CREATED_AT]] * 2


@pytest.mark.parametrize(
    "encoding_by_text",
    [
        {"It’s over": "gb18030", "Still rising…": "gb18030", "(笑)": "gb18030"},
        {
            "Çok üzgünüz, yardım bekliyoruz": "cp1254",
            "Ağrı": "cp1254",
            "Şükür": "utf-8",
            "é": "utf-16",
        },
    ],
)
def test_code_page_is_detected_from_all_text_files(tmp_path, encoding_by_text):
    for index, (text, encoding) in enumerate(encoding_by_text.items()):
        (tmp_path / f"{index}.txt").write_bytes(text.encode(encoding))
    assert read_posts(tmp_path)["text"].tolist() == list(encoding_by_text)


def test_label_table_is_joined_with_paired_files(tmp_path):
    write_files(tmp_path, {"labels.csv": "id,label,image_width\n1,positive,640\n"})
    write_files(tmp_path / "data", {"1.txt": "a", "1.jpg": "", "640.jpg": ""})
    assert read_image_rows(tmp_path) == [("1", 0, "data/1.jpg")]
    assert read_posts(tmp_path)["text"][0] == "a"
