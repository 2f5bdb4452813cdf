"""The notebooks on data that is unlabeled, corrupt or of one modality, and on invalid settings."""

import pandas as pd
import pytest
from notebook_runner import NotebookRunner

from featurestore import ArgumentError, CorruptFileError, LabelError, extract
from mmsa_utils import Workspace, data_checks


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("number", [3, 4, 5, 6, 9])
def test_unlabeled_store_stops_notebook_in_first_cell(number, fake_backbones):
    extract(pd.DataFrame({"id": [1, 2], "text": ["a", "b"]}), "unlabeled.h5", ["letters"])
    notebook = NotebookRunner(number, STORE="unlabeled.h5", FEATURES="letters")
    with pytest.raises(LabelError, match="No post has a label"):
        notebook.run_cells()
    assert notebook.completed_count == 0


@pytest.mark.parametrize("number", [3, 4, 5, 6, 9])
def test_corrupt_store_stops_notebook_in_first_cell(number, fake_backbones, source):
    store_path = Workspace.open("mmsa-work", source).store_path
    extract(source, store_path, fake_backbones.names)
    store_path.write_bytes(store_path.read_bytes()[:5000])
    notebook = NotebookRunner(number, FEATURES="letters")
    with pytest.raises(CorruptFileError, match=r"store\.h5"):
        notebook.run_cells()
    assert notebook.completed_count == 0


@pytest.mark.parametrize(
    "settings", [{"TIME_ZONE": "Asia/Manilla"}, {"SAMPLE_LABELS": "missing.csv"}], ids=str
)
def test_invalid_brief_setting_stops_notebook_in_first_cell(settings, source):
    notebook = NotebookRunner(8, SOURCE=str(source), **settings)
    with pytest.raises(ArgumentError, match=next(iter(settings.values()))):
        notebook.run_cells(until="Workspace.open")


def test_any_column_can_be_the_target(make_synthetic_store, working_directory, monkeypatch):
    monkeypatch.setattr("mmsa_utils.plots.save", lambda figure, path: None)
    store = make_synthetic_store(60)
    NotebookRunner(
        3, STORE=str(store.path), LABEL="event", FOLDS=3, RECIPE="paper(epochs=1)"
    ).run_cells()
    table_path = next(working_directory.glob("mmsa-work/store-*/figures/table_3_pooled.tex"))
    assert "``event'' labels" in table_path.read_text()


@pytest.mark.parametrize(
    ("number", "expected_names"),
    [
        (1, {"sentiment"}),
        (3, {"table_3_pooled", "unimodal"}),
        (4, {"multimodal"}),
        (5, {"architecture", "training_curves", "confusion", "class_scores", "embedding_map"}),
    ],
)
def test_text_only_posts_with_one_label_column_run_to_the_end(
    number, expected_names, fake_backbones, monkeypatch
):
    saved_names = set()
    monkeypatch.setattr(Workspace, "keep", lambda self, item, name: saved_names.add(name))
    labels = ["negative", "neutral", "positive"] * 12
    texts = [f"{label} report {'a' * index}" for index, label in enumerate(labels)]
    pd.DataFrame({"text": texts, "label": labels}).to_csv("posts.csv", index_label="id")
    extract("posts.csv", Workspace.open("mmsa-work", "posts.csv").store_path, ["letters"])
    settings = {"FEATURES": "colour+letters", "FOLDS": 3, "RECIPE": "paper(epochs=2)"}
    NotebookRunner(number, TEXTBLOB=False, **settings).run_cells()
    assert saved_names == expected_names


def test_select_features_keeps_a_misspelled_or_unextracted_backbone(fake_backbones, source, path):
    store = extract(source, path, ["letters"]).store
    assert data_checks.select_features(store, "colour+letters") == "colour+letters"
    assert data_checks.select_features(store, "color+letters") == "color+letters"


def test_can_embed_texts_is_false_for_user_supplied_embeddings(make_synthetic_store):
    store = make_synthetic_store(30)
    assert data_checks.can_embed_texts(store, ["image", "letters"])
    assert not data_checks.can_embed_texts(store, ["image", "text"])


def test_data_notebook_redacts_contact_details():
    posts = pd.DataFrame({"id": [1], "text": ["Trapped, call +94 77 123 4567"]})
    posts.to_csv("posts.csv", index=False)
    texts = NotebookRunner(1, SOURCE="posts.csv").run_cells(until="clean_text(text")["texts"]
    assert texts["text"].tolist() == ["Trapped, call [phone]"]
