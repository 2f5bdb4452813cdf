"""Assignment of roles, and normalization of texts and labels."""

import pandas as pd
import pytest
from reader_helpers import TWEET_ID, get_rows, read_content

from featurestore import ArgumentError, DataError, LabelError, read_posts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,a\n1,b\n", "two different texts"),
        ("id,text,label\n1,a,positive\n1,a,negative\n", "different labels"),
        ("id,text\n1,a\n,b\n", "row 3"),
        ("id,words\n1,a\n", '"text": NAME'),
        ("id,text,Text\n1,a,b\n", "two columns"),
        ("id,text\n", "no posts"),
        (f"{TWEET_ID}\n{TWEET_ID}\n", "list of tweet ids"),
        (f"id,label\n{TWEET_ID},positive\n", "list of tweet ids"),
        (f"{TWEET_ID},The weir is under water\n{TWEET_ID},So is the road to it\n", "header line"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_content(tmp_path, content)


@pytest.mark.parametrize(
    ("columns", "message"), [({"txt": "text"}, "unknown role"), ({"text": "body"}, "no column")]
)
def test_invalid_columns_argument_is_rejected(tmp_path, columns, message):
    with pytest.raises(ArgumentError, match=message):
        read_content(tmp_path, "id,text\n1,a\n", columns=columns)


def test_numeric_labels_require_label_map(tmp_path):
    with pytest.raises(LabelError, match="`label_map="):
        read_content(tmp_path, "id,text,label\n1,a,1\n2,b,0\n")


def test_columns_and_label_map_are_applied(tmp_path):
    posts = read_content(
        tmp_path,
        "id,body,label,source\n1,a,-1,web\n2,b,1.0,app\n3,c,,app\n",
        columns={"text": "body"},
        label_map={"-1": "negative", "1": "positive"},
    )
    rows = get_rows(posts, "label", "source_in_file")
    assert rows == [["negative", "web"], ["positive", "app"], ["-", "app"]]


def test_escaped_newline_is_decoded_unless_file_has_real_newlines(tmp_path):
    content = "id,text\n1,a\\nb\n2,see C:\\news\\now.txt\n"
    assert read_content(tmp_path, content)["text"].tolist() == ["a\nb", "see C:\\news\\now.txt"]
    assert read_content(tmp_path, content + '3,"c\nd"\n')["text"][0] == "a\\nb"
    assert read_content(tmp_path, "id,text,picture_hash\n1,a\\nb,\n")["text"][0] == "a\\nb"


@pytest.mark.parametrize(
    ("cells", "label_map", "expected"),
    [
        (["None", "mild", "NA"], None, ["none", "mild", ""]),
        (["0", "1", ""], {"0": "none", "1": "mild"}, ["none", "mild", ""]),
        (["None", "positive", "NA"], None, ["", "positive", ""]),
    ],
)
def test_none_is_a_class_except_among_sentiments(cells, label_map, expected):
    table = pd.DataFrame({"id": [1, 2, 3], "text": ["a", "b", "c"], "label": cells})
    posts = read_posts(table, label_map=label_map)
    assert posts["label"].fillna("").tolist() == expected
    assert read_posts(posts.assign(event="flood"))["label"].fillna("").tolist() == expected
