"""Notebook 8 on posts without times, images or image files."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from notebook_runner import NotebookRunner

from featurestore import extract, subset_store


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mmsa_utils.plots.save", lambda figure, path: None)


def test_brief_is_written_without_times_or_images():
    Path("posts.csv").write_text("id,text\n1,The bridge in Galle is gone\n2,We need water\n")
    work = NotebookRunner(8, SOURCE="posts.csv").run_cells()["work"]
    assert (work.folder / "brief.html").exists()


@pytest.mark.parametrize("settings", [{}, {"SOURCE": "local/posts.csv"}], ids=["store", "both"])
def test_brief_uses_stored_embeddings_when_image_files_are_missing(settings, sample, sample_store):
    posts = pd.read_csv(sample / "posts.csv").head(3)
    server_directory = shutil.copytree(sample, "server")
    Path("local").mkdir()
    for directory in (server_directory, "local"):
        posts.to_csv(Path(directory) / "posts.csv", index=False)
    subset_store(sample_store, "server.h5", ids=posts["tweet_id"], backbones=["clip_image"])
    # This only updates the image paths, because the embeddings exist.
    store_path = extract(server_directory, "server.h5", ["clip_image"]).store.path
    shutil.rmtree(server_directory)
    store_content = store_path.read_bytes()
    variables = NotebookRunner(8, STORE="server.h5", **settings).run_cells()
    assert variables["predictions"]["image_prediction"].count() == 3
    assert (variables["work"].folder / "brief.html").exists()
    assert store_path.read_bytes() == store_content
