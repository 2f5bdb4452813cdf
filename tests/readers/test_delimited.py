"""Parsing of CSV, TSV and plain text files."""

import pytest
from reader_helpers import TWEET_ID, get_rows, read_content, write_files

from featurestore import ArgumentError, DataError, read_posts

CLEAN_CSV = f'tweet_id,text,label\n{TWEET_ID},"Café flooded, “help”",negative\n007,NA,positive\n'
CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "cp1252": CLEAN_CSV.encode("cp1252"),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "blank rows": CLEAN_CSV.replace("\n", "\n,,\n\n"),
    "title": "Flood posts, 2017\n\n" + CLEAN_CSV,
    "aliases": CLEAN_CSV.replace("tweet_id,text,label", "ID, Full Text ,Sentiment"),
    "label case": CLEAN_CSV.replace("negative", "Negative "),
    "trailing delimiter": CLEAN_CSV.replace("\n", ",\n"),
    "concatenated": CLEAN_CSV + CLEAN_CSV,
    "formula id": CLEAN_CSV.replace(TWEET_ID, f'="{TWEET_ID}"'),
    "shuffled": "".join(CLEAN_CSV.splitlines(keepends=True)[index] for index in (1, 0, 2)),
    "sep=": f"sep=;\nid;text;label\n{TWEET_ID};Café flooded, “help”;negative\n007;NA;positive\n",
    "tabs": f"id\ttext\tlabel\n{TWEET_ID}\tCafé flooded, “help”\tnegative\n007\tNA\tpositive\n",
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_matches_clean_file(tmp_path, variant):
    assert get_rows(read_content(tmp_path, CSV_VARIANTS[variant]), "tweet_id", "text", "label") == [
        [TWEET_ID, "Café flooded, “help”", "negative"],
        ["007", "NA", "positive"],
    ]


def test_code_page_is_detected_or_specified(tmp_path):
    text = "İzmir'de deprem, çok üzgünüz, yardım bekliyoruz"
    data = f"id;text\n1;{text}\n".encode("cp1254")
    assert read_content(tmp_path, data)["text"][0] == text
    assert read_content(tmp_path, data, encoding="cp1254").attrs["encoding"] == "cp1254"
    with pytest.raises(DataError, match="not valid utf-8"):
        read_content(tmp_path, data, encoding="utf-8")
    with pytest.raises(ArgumentError, match="`encoding`"):
        read_content(tmp_path, data, encoding="turkish")


def test_unquoted_tsv_keeps_quotes_in_text(tmp_path):
    content = 'id\ttext\n1\t"Run" they said\n2\t"never closed\n3\tend"\n'
    posts = read_content(tmp_path, content, "p.tsv")
    assert posts["text"].tolist() == ['"Run" they said', '"never closed', 'end"']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,a,b\n", "line 2 has 3 cells"),
        ('id,text\n1,"a\n2,b\n', "line 2"),
        ("version https://git-lfs.github.com/spec/v1\nsize 9\n", "git lfs pull"),
        ("", "is empty"),
    ],
)
def test_malformed_file_is_rejected(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_content(tmp_path, content)


def test_text_file_has_one_post_per_line(tmp_path):
    texts = ['Road shut, "again', "Share this, photo, please"]
    write_files(tmp_path, {"tweets.txt": "\n\n".join(texts) + "\n"})
    for source in (tmp_path, tmp_path / "tweets.txt"):
        assert read_posts(source)["text"].tolist() == texts
    with pytest.raises(DataError, match="list of tweet ids"):
        read_content(tmp_path, f"{TWEET_ID}\n", "tweets.txt")


def test_title_above_header_is_reported(tmp_path):
    problems = read_content(tmp_path, "Exported,2017\n" + CLEAN_CSV).attrs["problems"]
    assert problems == ["Lines of posts.csv above its header, skipped (1): 1"]
