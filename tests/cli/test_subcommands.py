"""The subcommands' output, and their exit codes and messages for invalid input."""

import json
import shutil

import pytest
from helpers import run_mmsa, spawn_mmsa

from mmsa_utils import Results


def test_check_prints_one_json_object(sample):
    summary = json.loads(run_mmsa("check", sample, "--json").stdout)
    assert (summary["rows"], summary["tweets"], summary["with_image"]) == (200, 200, 200)
    assert sum(summary["labels"]["label"].values()) == 190
    assert summary["problems"] == []
    assert run_mmsa("check", sample).stdout.startswith("Synthetic")


def test_check_applies_reading_options(tmp_path):
    path = tmp_path / "posts.csv"
    path.write_text("id,words,text_label,date\n1,a flood,up,01/02/2024\n")
    options = "--column text=words --label-map up=positive --month-first --prefix a- --json"
    summary = json.loads(run_mmsa("check", path, *options.split()).stdout)
    assert (summary["sample"]["tweet_id"], summary["sample"]["text"]) == ("a-1", "a flood")
    assert summary["labels"]["text_label"] == {"positive": 1}
    assert summary["dates"]["first"].startswith("2024-01-02")


def test_sample_is_smaller_than_2_mb(sample):
    assert sum(path.stat().st_size for path in sample.rglob("*.*")) < 2_000_000


def test_info_prints_row_counts_and_backbones(sample_store):
    summary = json.loads(run_mmsa("info", sample_store.path, "--json").stdout)
    roberta = summary["backbones"]["roberta"]
    assert (summary["rows"], summary["tweets"]) == (200, 200)
    assert (roberta["dim"], roberta["rows"]) == (768, 200)
    assert "clip_image" in run_mmsa("info", sample_store.path).stdout


def test_extract_without_new_rows_imports_no_model_library(sample, sample_store, path, monkeypatch):
    path.parent.mkdir()
    shutil.copy(sample_store.path, path)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = spawn_mmsa("extract", sample, "--store", path, "--backbones", "clip_image,roberta")
    assert "roberta: 0 embedded" in process.stdout
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "h5py" in imported_modules
    assert not imported_modules & {"torch", "transformers", "open_clip"}


def test_evaluate_prints_and_saves_same_scores(sample_store, tmp_path):
    options = ["--features", "clip_image+clip_text", "--folds", 3, "--json", "--out", tmp_path]
    [scores] = json.loads(run_mmsa("evaluate", sample_store.path, *options).stdout)["results"]
    assert scores["features"] == "clip_image+clip_text"
    assert all(0.8 < scores[metric] <= 1 for metric in ("accuracy", "f1_weighted", "f1_macro"))
    assert Results.load(tmp_path).table()["accuracy"][0] == scores["accuracy"]


def test_run_does_not_overwrite_source_table(source):
    expected_content = (source / "posts.csv").rename(source / "table.csv").read_bytes()
    assert "another output path" in run_mmsa("run", source, "--out", source).stderr
    assert (source / "table.csv").read_bytes() == expected_content


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("check missing", "does not exist"),
        ("check .", "no layout"),
        ("info missing.h5", "no store"),
        ("remove {store}", "--ids FILE"),
        ("extract {sample} --store s.h5 --backbones clip", "Choose from"),
        ("extract {sample} --store s.h5 --weights object", "NAME=VALUE"),
        ("extract {sample} --store s.h5 --backbones object --weights object=no.pt", "do not exist"),
        ("extract {sample} --store {store}/s.h5", "store.h5"),
        ("evaluate {store} --features clip_image+scene", "no backbone 'scene'"),
        ("evaluate {store} --device tpu", "--device must be"),
        ("evaluate {store} --seeds many", "--seeds must be"),
        ("run {sample} --out o --label mood", "no column 'mood'"),
        ("figures . --out o", "results.npz does not exist"),
        ("report {sample}/posts.csv --out r.html", "no 'prediction' column"),
        ("predict {store} --out p.txt", "must end in"),
    ],
)
def test_invalid_input_exits_with_message(
    command_line, expected_message, sample, sample_store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    arguments = [
        argument.format(sample=sample, store=sample_store.path) for argument in command_line.split()
    ]
    process = run_mmsa(*arguments)
    assert process.returncode != 0
    assert expected_message in process.stderr
    assert "`" not in process.stderr


def test_process_prints_error_without_traceback(tmp_path):
    process = spawn_mmsa("check", tmp_path / "missing")
    assert process.returncode == 1
    assert process.stderr.startswith("Error: ")
    assert "Traceback" not in process.stderr
