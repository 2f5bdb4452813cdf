"""No command replaces a file that it did not write, or that was edited since."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import generate_predictions
from matplotlib.figure import Figure

from featurestore import OutputConflictError
from featurestore.utils.outputs import MANIFEST_NAME, OutputKind, write_output
from mmsa_utils import (
    Model,
    Results,
    compare,
    evaluate,
    plots,
    predict,
    report,
    tables,
    train,
    write_figures,
    write_sample,
)

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def append_text(path, text="% my edit\n"):
    """Edit `path` as if one minute after it was written."""
    modified_time = path.stat().st_mtime + 60
    with path.open("a") as file:
        file.write(text)
    os.utime(path, (modified_time, modified_time))


@pytest.fixture
def run_predict(make_synthetic_store):
    store = make_synthetic_store(60)
    model = train(store, features="letters", recipe="linear", score=False)
    return lambda path: predict(store, path, model=model)


@pytest.fixture
def run_figures(make_synthetic_store):
    store = make_synthetic_store(90)
    results = compare(store, "text", recipe="linear", folds=3)
    store.path.unlink()  # Without the store, the slow figures are skipped.
    return lambda out: write_figures(results, out, formats=[])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("has_manifest", [True, False])
def test_predict_keeps_added_label_column(run_predict, tmp_path, suffix, has_manifest):
    path = tmp_path / "daily" / f"p.{suffix}"
    run_predict(path)
    run_predict(path)
    assert set(read_files(path.parent)) <= {path.name, MANIFEST_NAME}
    if suffix == "csv":
        table = pd.read_csv(path, dtype=str).assign(label="negative")
        table.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n")
    else:
        pd.read_parquet(path).assign(label="negative").to_parquet(path)
    if not has_manifest:
        (path.parent / MANIFEST_NAME).unlink(missing_ok=True)
    expected_files = read_files(path.parent)
    with pytest.raises(OutputConflictError, match=rf"p\.{suffix}: .*edited"):
        run_predict(path)
    assert read_files(path.parent) == expected_files


def test_predict_detects_edited_cell_in_copied_directory(run_predict, tmp_path):
    for name in ("edited.csv", "unedited.csv"):
        run_predict(tmp_path / "first" / name)
    path = tmp_path / "first" / "edited.csv"
    path.write_bytes(path.read_bytes().replace(b",post 7,", b",post 8,"))
    copy = shutil.copytree(path.parent, tmp_path / "copy", copy_function=shutil.copy)
    shutil.rmtree(path.parent)
    with pytest.raises(OutputConflictError, match="edited after mmsa wrote it"):
        run_predict(copy / "edited.csv")
    run_predict(copy / "unedited.csv")
    assert set(read_files(copy)) == {"edited.csv", "unedited.csv", MANIFEST_NAME}


def test_predict_replaces_released_output_and_keeps_backup(run_predict, tmp_path):
    path = tmp_path / "daily" / "p.csv"
    path.parent.mkdir()
    shutil.copy(FORMATS_DIRECTORY / "predictions-1.csv", path)
    released_content = path.read_bytes()
    run_predict(path)
    run_predict(path)
    assert len(pd.read_csv(path)) == 60
    [backup_path] = path.parent.glob("earlier-files-*/p.csv")
    assert backup_path.read_bytes() == released_content


def test_edit_during_write_keeps_both_versions(tmp_path):
    path = tmp_path / "p.csv"
    kind = OutputKind("predictions")
    with write_output(path, kind) as temp_path:
        temp_path.write_text("first\n")
    with (
        pytest.raises(OutputConflictError, match="new output is in"),
        write_output(path, kind) as temp_path,
    ):
        temp_path.write_text("second\n")
        append_text(path, "edit\n")
    assert sorted(path.read_text() for path in tmp_path.glob("*.csv")) == [
        "first\nedit\n",
        "second\n",
    ]


def test_output_of_another_kind_is_not_replaced(run_predict, tmp_path):
    tables.save(pd.DataFrame({"a": ["1"]}), tmp_path / "scores")
    with pytest.raises(OutputConflictError, match="not written by mmsa as 'predictions'"):
        run_predict(tmp_path / "scores.csv")


@pytest.mark.parametrize("name", ["methods.tex", "table_scores.csv"])
@pytest.mark.parametrize("has_manifest", [True, False])
def test_figures_keeps_edited_file(run_figures, tmp_path, name, has_manifest):
    out = tmp_path / "paper"
    run_figures(out)
    append_text(out / name)
    if not has_manifest:
        (out / MANIFEST_NAME).unlink(missing_ok=True)
    expected_files = read_files(out)
    with pytest.raises(OutputConflictError, match=f"{name}: .*edited"):
        run_figures(out)
    assert read_files(out) == expected_files


def test_evaluate_replaces_unedited_results_and_keeps_edited_ones(make_synthetic_store, tmp_path):
    store = make_synthetic_store(90)
    out = tmp_path / "results"
    options = {"recipe": "linear", "folds": 3, "out": out}
    evaluate(store, "text", by="event", **options)
    (out / MANIFEST_NAME).unlink(missing_ok=True)  # As version 0.2.0 left the directory.
    append_text(out / "groups.csv")
    evaluate(store, "image", **options)
    assert pd.read_csv(out / "table.csv")["features"].tolist() == ["image"]
    assert (out / "groups.csv").read_text("utf-8").endswith("% my edit\n")
    assert not [*out.glob("by_group.*"), *out.glob("table_by_group.*")]
    append_text(out / "table.csv")
    with pytest.raises(OutputConflictError, match=r"table\.csv: edited"):
        evaluate(store, "text", **options)


def test_report_replaces_moved_brief_and_keeps_edited_one(tmp_path):
    predictions = generate_predictions(20)
    path = tmp_path / "moved.html"
    report(predictions, tmp_path / "first" / "brief.html", title="First title").rename(path)
    report(predictions, path, title="Second title")
    edited_content = path.read_bytes().replace(b"Second title", b"Edited title")
    assert b"First title" not in edited_content
    path.write_bytes(edited_content)
    with pytest.raises(OutputConflictError, match=r"moved\.html: .*edited"):
        report(predictions, path)
    assert path.read_bytes() == edited_content


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.png", lambda out: plots.save(Figure((1, 1)), out / "x")),
        ("x.tex", lambda out: tables.save(pd.DataFrame({"a": ["1"]}), out / "x")),
        ("posts.csv", write_sample),
        ("brief.html", lambda out: report(generate_predictions(20), out / "brief.html")),
        ("model.safetensors", lambda out: Model.load().save(out / "model.safetensors")),
        (
            "r.npz",
            lambda out: Results.load(FORMATS_DIRECTORY / "results-1.npz").save(out / "r.npz"),
        ),
    ],
)
def test_foreign_file_is_not_replaced(tmp_path, name, write):
    (tmp_path / name).write_text("user file")
    with pytest.raises(OutputConflictError, match=name):
        write(tmp_path)
    assert read_files(tmp_path) == {name: b"user file"}
