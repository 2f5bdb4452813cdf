import pandas as pd
import pytest
from helpers import run_mmsa

from featurestore import OutputConflictError, read_posts
from mmsa_utils import label

SINGLE_POST = pd.DataFrame({"id": ["1"], "text": ["What a wonderful rescue"]})


@pytest.fixture
def partly_labeled_source(source):
    posts = pd.read_csv(source / "posts.csv", dtype=str).head(5)
    posts["text"] = [
        "@aid what a wonderful rescue",
        "=terrible day",
        "terrible news",
        "İzmir'de deprem oldu, çok üzgünüz, yardım bekliyoruz",
        "A map",
    ]
    posts["text_label"] = [None, None, "positive", None, None]
    posts["image_label"] = ["neutral", "positive", "neutral", "neutral", "neutral"]
    posts.to_csv(source / "posts.csv", index=False)
    return source


def test_label_command_fills_missing_english_labels_and_pools(partly_labeled_source, tmp_path):
    output_path = tmp_path / "out.csv"
    process = run_mmsa("label", partly_labeled_source, "--text", "textblob", "--out", output_path)
    assert "1 conflict" in process.stdout
    posts = read_posts(output_path).fillna("-")
    assert posts["text_label"].tolist() == ["positive", "negative", "positive", "-", "neutral"]
    assert posts["label"].tolist() == ["positive", "-", "positive", "-", "neutral"]
    assert posts["label_origin"][:3].tolist() == ["person+textblob", "-", "person"]
    columns = ["text", "image_path"]
    assert posts[columns].to_dict() == read_posts(partly_labeled_source)[columns].to_dict()
    assert ",'=terrible" in output_path.read_text()


def test_label_keeps_existing_labels():
    posts = pd.DataFrame({"id": ["1", "2"], "text": "wonderful", "label": ["negative", None]})
    posts = posts.assign(
        text_label=["positive", "neutral"], text_label_origin=["person", "textblob"]
    )
    labels = label(posts)[["text_label", "label"]].to_numpy().tolist()
    assert labels == [["positive", "negative"], ["neutral", "neutral"]]


def test_label_keeps_a_manual_correction_in_its_output(partly_labeled_source, tmp_path):
    output_path = tmp_path / "out.csv"
    label(partly_labeled_source, output_path)
    table = pd.read_csv(output_path, dtype=str)
    table.loc[0, "text_label"] = "negative"
    table.to_csv(output_path, index=False)
    post = label(partly_labeled_source, output_path).iloc[0]
    assert (post["text_label"], post["text_label_origin"]) == ("negative", "person")
    assert post["label"] == "negative"


def test_label_keeps_corrections_in_a_file_under_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "labels.csv"
    label(SINGLE_POST, "~/labels.csv")
    path.write_bytes(path.read_bytes().replace(b"positive", b"negative"))
    label(SINGLE_POST, "~/labels.csv")
    assert read_posts(path)["text_label"].tolist() == ["negative"]


def test_label_does_not_overwrite_its_source(partly_labeled_source):
    with pytest.raises(OutputConflictError, match="is the source"):
        label(partly_labeled_source, partly_labeled_source / "posts.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n77,other\n", "not written by mmsa"),
        ("id,text,Remark\n1,What a wonderful rescue,checked\n", "not written by mmsa"),
        ("id,text,text_label,text_label_origin\n77,other,neutral,textblob\n", "the post '77'"),
    ],
    ids=["other-posts", "same-posts", "output-for-other-posts"],
)
def test_label_does_not_overwrite_an_unrelated_table(tmp_path, content, message):
    path = tmp_path / "notes.csv"
    path.write_text(content)
    with pytest.raises(OutputConflictError, match=message):
        label(SINGLE_POST, path)
    assert path.read_text() == content


def test_labels_in_a_predictions_table_get_a_model_or_assisted_origin():
    table = pd.DataFrame({"id": ["1"], "text": "a", "prediction": "positive", "confidence": 0.9})
    for posts, expected_origin in (
        (read_posts(table, columns={"label": "prediction"}), "model"),
        (read_posts(table.assign(label="positive")), "assisted"),
        (read_posts(table.assign(label="positive", label_origin="person")), "person"),
    ):
        assert posts["label_origin"].tolist() == [expected_origin]
    assert read_posts(table)["prediction_origin"].tolist() == ["model"]
