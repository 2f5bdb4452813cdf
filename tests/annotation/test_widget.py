"""The widget's replies to messages, without a browser."""

import pandas as pd
import pytest
from notebook_runner import send_widget_message

from featurestore import ArgumentError, read_labels
from mmsa_utils import labeller


@pytest.fixture
def widget(source, tmp_path):
    return labeller(source, tmp_path / "labels", modalities="text", again=True)


def test_each_annotator_writes_to_a_separate_file(widget, tmp_path):
    assert send_widget_message(widget, "first", "negative")["ask_name"]
    for window_id, annotator in (("first", "Ann"), ("second", "বসু"), ("third", " ANN ")):
        send_widget_message(widget, window_id, "show", annotator=annotator)
        send_widget_message(widget, window_id, "negative")
    labels = {
        path.name: read_labels(path)["text_label"].tolist()
        for path in tmp_path.glob("labels/*.csv")
    }
    assert labels == {"ann.csv": ["negative", "negative"], "বসু.csv": ["negative"]}


@pytest.mark.parametrize("annotator", ["", "../ann", ".ann", "a" * 51])
def test_invalid_annotator_name_is_requested_again(annotator, widget):
    view = send_widget_message(widget, "window", "show", annotator=annotator)
    assert view["ask_name"]
    assert "is invalid" in view["status"]


def test_unknown_modality_is_rejected(source, tmp_path):
    with pytest.raises(ArgumentError, match=r"`modalities`.*'video'"):
        labeller(source, tmp_path / "ann.csv", modalities="video")


def test_contact_details_are_redacted_in_the_view_but_not_in_the_file(tmp_path):
    text = "Trapped, call +94 77 123 4567"
    widget = labeller(pd.DataFrame({"id": [1], "text": [text]}), tmp_path / "ann.csv")
    assert send_widget_message(widget, "window", "show")["text"] == "Trapped, call [phone]"
    send_widget_message(widget, "window", "negative")
    assert read_labels(tmp_path / "ann.csv")["text"].tolist() == [text]
