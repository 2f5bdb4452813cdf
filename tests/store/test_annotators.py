"""Annotator names of label files, and ties between annotators."""

import json
import shutil

import pandas as pd
import pytest
from helpers import run_mmsa

from featurestore import FeatureStore, LabelError, extract, read_posts
from mmsa_utils import add_labels, pool_labels

VOTES = {"ann": "negative", "bo": "negative", "cy": "positive"}


def write_labels(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"id": ["1"]} | columns).to_csv(path, index=False)
    return path


@pytest.fixture
def textblob_store(fake_backbones, source, tmp_path):
    posts = read_posts(source)[1:3].assign(text_label="neutral", text_label_origin="textblob")
    return extract(posts, tmp_path / "project" / "data" / "store.h5", ["letters"]).store


def write_votes(directory):
    return [
        write_labels(directory / name / "Downloads" / "labels.csv", text_label=value)
        for name, value in VOTES.items()
    ]


@pytest.mark.parametrize("is_one_call", [True, False])
def test_files_with_same_name_are_separate_annotators(is_one_call, textblob_store, tmp_path):
    files = write_votes(tmp_path)
    for call in [files] if is_one_call else [[file] for file in files]:
        store = add_labels(textblob_store.path, *call)
    assert store.raw_posts["text_label"][0] == "negative"
    assert add_labels(store, *files[:2], withdraw=True).raw_posts["text_label"][0] == "positive"


def test_annotators_keep_their_names_when_project_moves(textblob_store, tmp_path):
    expected = add_labels(textblob_store, *write_votes(tmp_path / "project")).ledger
    moved_directory = shutil.copytree(tmp_path / "project", tmp_path / "elsewhere" / "copy")
    assert add_labels(
        moved_directory / "data" / "store.h5", *write_votes(moved_directory)
    ).ledger.equals(expected)


def test_votes_under_short_name_of_earlier_release_count_once(textblob_store, tmp_path):
    old_labels = write_labels(
        tmp_path / "old.csv", text_label="positive", labeller="Downloads/labels"
    )
    add_labels(textblob_store, old_labels)
    store = add_labels(textblob_store, *write_votes(tmp_path))
    assert store.raw_posts["text_label"][0] == "negative"


def test_short_name_of_another_file_keeps_its_vote(textblob_store, tmp_path):
    first = write_labels(tmp_path / "Downloads" / "labels.csv", text_label="positive")
    store = add_labels(textblob_store, first, write_votes(tmp_path)[0])
    assert store.ties["who"].tolist() == ["Downloads/labels", "ann/Downloads/labels"]
    second = write_labels(tmp_path / "project" / "Downloads" / "labels.csv", text_label="neutral")
    with pytest.raises(LabelError, match="labeller column"):
        add_labels(store, first, second)


def test_tie_between_people_stays_blank_and_is_listed(textblob_store, tmp_path, capsys):
    ann, bo, cy = write_votes(tmp_path)
    store = add_labels(textblob_store, ann, cy)
    assert store.raw_posts["text_label"].tolist() == ["", "neutral"]
    assert "text_label is tied for 1." in capsys.readouterr().err
    ties = json.loads(run_mmsa("info", store.path, "--ties", "--json").stdout)["ties"]
    assert [(tie["tweet_id"], tie["value"]) for tie in ties] == [
        ("1", "negative"),
        ("1", "positive"),
    ]
    assert "cy/Downloads/labels" in run_mmsa("info", store.path, "--ties").stdout
    assert add_labels(store, bo).raw_posts["text_label"][0] == "negative"
    assert FeatureStore(store.path).ties.empty


def test_machine_label_does_not_decide_tied_pooled_label(textblob_store, tmp_path):
    files = [write_labels(tmp_path / f"{name}.csv", label=VOTES[name]) for name in ("ann", "cy")]
    pooled = pool_labels(add_labels(textblob_store, *files).posts)
    assert pooled["label"].fillna("").tolist() == ["", "negative"]
