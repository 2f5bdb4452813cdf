"""The notebooks' installation cell and the workspace, with a stub of google.colab."""

import subprocess
import sys
from importlib import metadata, util
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from helpers import write_posts
from notebook_runner import NOTEBOOK_PATHS, NotebookRunner

from featurestore import ArgumentError
from mmsa_utils import Workspace
from mmsa_utils.notebook import directories


@pytest.fixture
def colab(monkeypatch, tmp_path):
    """A stub of google.colab. Its Drive is outside the working directory."""
    drive = tmp_path / "drive"
    calls = []
    stub = SimpleNamespace(
        calls=calls,
        home=drive / "MyDrive",
        files=SimpleNamespace(upload=lambda: calls.append("upload") or {"package.whl": b"wheel"}),
        drive=SimpleNamespace(
            mount=lambda _: (drive / "MyDrive").mkdir(parents=True, exist_ok=True),
            flush_and_unmount=lambda: calls.append("flush"),
        ),
    )
    monkeypatch.setitem(sys.modules, "google.colab", stub)
    monkeypatch.setitem(sys.modules, "google.colab.drive", stub.drive)
    monkeypatch.setattr(directories, "DRIVE_MOUNT_POINT", drive)
    (tmp_path / "machine").mkdir()
    monkeypatch.chdir(tmp_path / "machine")
    return stub


def prepare_install_cell(colab, monkeypatch, commands, return_codes):
    def run_pip(command, check=False, **options):
        commands.append(command)
        process = subprocess.CompletedProcess(command, return_codes.pop(0), "", "No space left")
        if check:
            process.check_returncode()
        return process

    monkeypatch.setattr(util, "find_spec", lambda name: None)
    monkeypatch.setattr("subprocess.run", run_pip)
    monkeypatch.setattr(sys, "modules", dict(sys.modules))
    source = nbformat.read(NOTEBOOK_PATHS[0], 4).cells[1].source
    return source.replace("/content/drive", str(colab.home.parent))


@pytest.mark.parametrize("suffix", [" (1)", "(2)", " (1) (1)"])
def test_colab_install_can_be_retried_with_a_renamed_upload(suffix, colab, monkeypatch):
    stem = "disaster_mmsa-0.2.0-py3-none-any"
    commands = []
    uploads = [{f"{stem}.whl": b"truncated"}, {f"{stem}{suffix}.whl": b"complete"}]
    colab.files.upload = lambda: uploads.pop(0)
    source = prepare_install_cell(colab, monkeypatch, commands, return_codes=[1, 0])
    with pytest.raises(RuntimeError, match="No space left"):
        exec(source, {})
    exec(source, {})
    wheel_path = colab.home / "mmsa-package" / f"{stem}.whl"
    assert commands[1][5] == f"disaster-mmsa[collect] @ {wheel_path.as_uri()}"
    assert wheel_path.read_bytes() == b"complete"


@pytest.mark.parametrize(
    ("package", "expected_url"), [("", "package.whl"), ("file:///x", "git+file:///x")]
)
def test_colab_install_saves_the_package_url_and_pins_torch(
    package, expected_url, colab, monkeypatch
):
    commands = []
    source = prepare_install_cell(colab, monkeypatch, commands, return_codes=[0, 0])
    exec(source.replace('PACKAGE = ""', f"PACKAGE = {package!r}"), {})
    exec(source, {})
    assert commands[0] == commands[1]
    assert colab.calls == ([] if package else ["upload"])
    assert f"torch=={metadata.version('torch')}" in commands[0]
    assert commands[0][5].startswith("disaster-mmsa[collect] @ ")
    assert expected_url in commands[0][5]
    assert "chardet" not in sys.modules


def test_collect_writes_to_drive_in_colab(colab, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("featurestore.collect", lambda service, out, **options: write_posts(out, 5))
    NotebookRunner(7, SERVICE="bluesky", SOURCE="flood").run_cells()
    assert "There is no store yet" in capsys.readouterr().out
    assert colab.calls == ["flush"]
    assert not list(Path.cwd().iterdir())
    assert Workspace.open("mmsa-work").source == colab.home / "flood"
    with pytest.raises(ArgumentError, match="must be on your Drive"):
        Workspace.place(tmp_path / "machine" / "flood")
