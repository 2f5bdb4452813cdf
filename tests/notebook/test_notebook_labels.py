"""Labels from notebook 7 reach every other notebook, and only while their files exist."""

import shutil

import pandas as pd
import pytest
from notebook_runner import NotebookRunner, send_widget_message, write_distinct_posts

from featurestore import FeatureStore, LabelError, extract, read_labels, read_posts
from mmsa_utils import Workspace, add_labels, label, train
from mmsa_utils.annotation.session import LabelSession

FAST_TRAINING = {"FEATURES": "letters", "FOLDS": 3, "RECIPE": "paper(epochs=1)"}


@pytest.fixture
def work(fake_backbones, tmp_path, monkeypatch):
    """A workspace without a store. Post 0 is neutral in the source, and post 1 positive."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Workspace, "keep", lambda self, item, name: None)
    return Workspace.open("mmsa-work", write_distinct_posts(tmp_path / "posts", 20))


def extract_source(work):
    return extract(work.source, work.store_path, ["colour", "letters"]).store


def write_labels(path, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame({"id": list(labels), "text_label": list(labels.values())})
    table.to_csv(path, index=False)
    return path


def get_text_labels(posts):
    return posts.set_index("tweet_id")["text_label"][["0", "1"]].tolist()


def get_stored_labels(work):
    return get_text_labels(FeatureStore(work.store_path).posts)


def count_labels(path):
    return int((read_labels(path)[["text_label", "image_label"]] != "").sum(axis=None))


def test_store_cell_reads_label_files_created_after_run_all(work):
    extract_source(work)
    notebook = NotebookRunner(7)
    notebook.run_cells()
    write_labels(work.labels / "ann.csv", {0: "negative"})
    notebook.rerun_cell("work.writing")
    assert get_stored_labels(work) == ["negative", "positive"]


def test_extraction_stores_labels_from_existing_files(work, monkeypatch):
    monkeypatch.setattr("mmsa_utils.doctor", lambda *arguments, **options: "")
    write_labels(work.labels / "ann.csv", {0: "negative"})
    NotebookRunner(2, BACKBONES="letters").run_cells()
    assert get_stored_labels(work) == ["negative", "positive"]


def test_data_notebook_counts_label_files_before_extraction(work):
    session = LabelSession(read_posts(work.source), work.labels / "ann.csv", again=True)
    while session.current_task:
        session.submit_label("negative")
    posts = NotebookRunner(1).run_cells(until="plots.sentiment")["posts"]
    assert set(posts["text_label"]) | set(posts["image_label"]) == {"negative"}
    assert not work.store_path.exists()


@pytest.mark.parametrize(("number", "plot_name"), [(1, "sentiment"), (5, "gallery")])
def test_notebook_plots_labels_from_the_store_and_from_files(number, plot_name, work, monkeypatch):
    add_labels(extract_source(work), write_labels(work.folder / "external.csv", {0: "negative"}))
    write_labels(work.labels / "ann.csv", {1: "neutral"})
    plotted_posts = []
    monkeypatch.setattr(f"mmsa_utils.plots.{plot_name}", lambda posts: plotted_posts.append(posts))
    notebook = NotebookRunner(number, **FAST_TRAINING)
    notebook.run_cells(until="Workspace.open")
    notebook.rerun_cell(f"plots.{plot_name}")
    assert get_text_labels(plotted_posts[0]) == ["negative", "neutral"]


def test_deleted_label_file_stops_voting_until_it_is_restored(work):
    add_labels(extract_source(work), write_labels(work.folder / "external.csv", {1: "neutral"}))
    trial_path = work.labels / "trial.csv"
    session = LabelSession(read_posts(work.source)[:1], trial_path, modalities="text", again=True)
    session.submit_label("negative")
    NotebookRunner(7).run_cells()
    assert get_stored_labels(work) == ["negative", "neutral"]
    backup_path = shutil.move(trial_path, work.folder / "backup.csv")
    NotebookRunner(7).run_cells()
    assert get_stored_labels(work) == ["neutral", "neutral"]
    shutil.move(backup_path, trial_path)
    NotebookRunner(7).run_cells()
    assert get_stored_labels(work) == ["negative", "neutral"]


def test_replaced_label_file_loses_its_earlier_rows(work):
    extract_source(work)
    for labels in ({0: "negative"}, {1: "negative"}):
        write_labels(work.labels / "ann.csv", labels)
        NotebookRunner(7).run_cells()
    assert get_stored_labels(work) == ["neutral", "negative"]


def test_reextracting_a_store_does_not_make_added_labels_permanent(work):
    store_path = extract(work.source, "server.h5", ["letters"]).store.path
    work = Workspace.open("mmsa-work", store=store_path)
    trial_path = write_labels(work.labels / "trial.csv", {0: "negative"})
    NotebookRunner(7).run_cells()
    NotebookRunner(2, BACKBONES="letters").run_cells()
    trial_path.unlink()
    NotebookRunner(7).run_cells()
    assert get_stored_labels(work) == ["neutral", "positive"]


def test_sync_defers_unextracted_posts_and_skips_an_unchanged_store(work, monkeypatch):
    extract(work.source, work.store_path, ["letters"], limit=1)
    write_labels(work.labels / "ann.csv", {1: "negative"})
    work.sync_labels()
    extract_source(work)
    work.sync_labels()
    assert get_stored_labels(work) == ["neutral", "negative"]
    calls = []
    monkeypatch.setattr("mmsa_utils.annotation.label_directory.record_labels", calls.append)
    work.sync_labels()
    assert not calls


def test_invalid_label_file_stops_the_notebook_and_withdraws_nothing(work):
    extract_source(work)
    write_labels(work.labels / "ann.csv", {0: "negative"})
    work.sync_labels()
    write_labels(work.labels / "ann.csv", {1: "negatve"})
    with pytest.raises(LabelError, match="negatve"):
        NotebookRunner(3, **FAST_TRAINING).run_cells()
    assert get_stored_labels(work) == ["negative", "positive"]


def test_held_out_sample_is_not_stored(work):
    record_count = len(extract_source(work).ledger)
    notebook = NotebookRunner(7, HELD_OUT=True)
    widget = notebook.run_cells(until="labeller(")["widget"]
    send_widget_message(widget, "window", "show", annotator="ann")
    send_widget_message(widget, "window", "negative")
    notebook.run_cells()
    assert count_labels(work.find_label_file("held-out/ann.csv")) > 0
    assert len(FeatureStore(work.store_path).ledger) == record_count


def test_custom_model_does_not_train_on_the_held_out_sample(work):
    def train_fast_model(store, out, head, **options):
        return train(store, out, recipe="paper(epochs=1)", score=False, **options)

    sample_path = write_labels(work.labels / "sample.csv", dict.fromkeys(range(5), "negative"))
    notebook = NotebookRunner(8, OWN_MODEL=True, SAMPLE_LABELS=str(sample_path))
    variables = notebook.run_cells(until="Workspace.open")
    variables |= {"train": train_fast_model, "extract": lambda *arguments: extract_source(work)}
    model = notebook.run_cells(until="if OWN_MODEL")["model"]
    assert sum(model.card["rows"].values()) == 15


@pytest.mark.parametrize("is_extracted", [False, True])
def test_tie_between_annotators_is_listed_and_stays_blank(is_extracted, work):
    write_labels(work.labels / "ann.csv", {0: "negative", 1: "negative"})
    write_labels(work.labels / "bo.csv", {0: "positive", 1: "negative"})
    pd.read_csv(work.source / "posts.csv").drop(columns="text_label").to_csv(
        work.source / "posts.csv", index=False
    )
    if is_extracted:
        extract(label(work.source), work.store_path, ["letters"])
    ties = NotebookRunner(7).run_cells()["ties"]
    assert ties[["tweet_id", "value"]].to_numpy().tolist() == [["0", "negative"], ["0", "positive"]]
    posts = NotebookRunner(1).run_cells(until="plots.sentiment")["posts"]
    assert get_text_labels(posts.fillna("")) == ["", "negative"]
