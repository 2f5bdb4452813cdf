"""Every public function that takes a path expands `~`."""

import pandas as pd
import pytest
from helpers import generate_predictions, write_posts
from matplotlib.figure import Figure

import featurestore
import mmsa_utils


@pytest.fixture
def home(fake_backbones, tmp_path, monkeypatch):
    """The home directory, with posts and a store. The working directory must stay empty."""
    home = tmp_path / "home"
    working_directory = tmp_path / "working"
    featurestore.extract(write_posts(home / "posts", 6), home / "store.h5", fake_backbones.names)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    yield home
    assert not list(working_directory.iterdir())


def test_store_functions_expand_home(home):
    (home / "labels.csv").write_text("id,text_label\n1,negative\n")
    weights = {"letters": "~/local.weights"}
    (home / "local.weights").write_text("toy")
    posts = featurestore.read_posts("~/posts/posts.csv", images="~/posts/images")
    featurestore.extract(posts, "~/new.h5", ["letters"], weights=weights)
    featurestore.subset_store(
        "~/store.h5", "~/subset.h5", ids=featurestore.read_ids("~/labels.csv")
    )
    featurestore.export_store("~/store.h5", "~/export.h5")
    featurestore.merge_stores("~/store.h5", "~/new.h5", out="~/merged.h5")
    assert len(featurestore.FeatureStore("~/subset.h5")) == 1
    featurestore.add_vectors("~/store.h5", "custom", ["1"], [[1.0]], modality="text")
    featurestore.drop_backbone("~/store.h5", "custom")
    featurestore.remove_posts("~/store.h5", ["2"])
    featurestore.restore_posts("~/store.h5", ["2"])
    featurestore.verify_store("~/store.h5")
    mmsa_utils.add_labels("~/store.h5", "~/labels.csv")
    assert mmsa_utils.check("~/store.h5")["rows"] == 5
    assert featurestore.embed("colour", ["~/posts/images/3.png"]).tolist() == [[3, 7, 9]]


def test_figure_and_table_paths_expand_home(home):
    mmsa_utils.plots.save(Figure((1, 1)), "~/figure", ["png"])
    mmsa_utils.tables.save(pd.DataFrame({"a": ["1"]}), "~/table")
    assert (home / "figure.png").exists() and (home / "table.tex").exists()


def test_report_and_timeline_expand_home(home):
    generate_predictions(50).to_csv(home / "p.csv", index=False)
    assert mmsa_utils.report("~/p.csv", "~/brief.html") == home / "brief.html"
    expected = mmsa_utils.timeline(home / "p.csv")
    pd.testing.assert_frame_equal(mmsa_utils.timeline("~/p.csv"), expected)


def test_label_keeps_corrections_in_home_file(home):
    posts = featurestore.read_posts("~/posts").drop(columns=["text_label", "image_label"])
    mmsa_utils.label(posts, "~/labels.csv")
    table = pd.read_csv(home / "labels.csv", dtype=str)
    table.loc[0, "text_label"] = "negative"
    table.to_csv(home / "labels.csv", index=False)
    assert mmsa_utils.label(posts, "~/labels.csv")["text_label"][0] == "negative"


def test_model_and_results_paths_expand_home(home, make_synthetic_store):
    make_synthetic_store(60).path.rename(home / "labelled.h5")
    options = {"features": "letters", "recipe": "linear"}
    mmsa_utils.train("~/labelled.h5", "~/model.safetensors", score=False, **options)
    mmsa_utils.predict("~/labelled.h5", "~/p.csv", model="~/model.safetensors")
    mmsa_utils.compare("~/labelled.h5", folds=3, cache="~/cache", **options).save("~/r.npz")
    assert len(mmsa_utils.Results.load("~/r.npz").folds) == 3
    assert len(pd.read_csv(home / "p.csv")) == 60
