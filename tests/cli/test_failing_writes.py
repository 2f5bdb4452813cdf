"""Fault injection: a command whose write fails leaves its previous output unchanged.

With EVERY_STEP=1, each command fails at each file operation in turn, and then at 8 file size
limits. Otherwise the slow commands are skipped, and the others get one fault of each kind.
"""

import errno
import os
import random
import resource
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import generate_predictions, write_posts
from PIL import Image
from servers import Response

from featurestore import FileError, extract, read_checkpoint, remove_posts
from mmsa_utils.cli import app
from mmsa_utils.finetuning import finetune as finetuning

EVERY_STEP = bool(os.environ.get("EVERY_STEP"))
COLLECT = "collect links.csv --allow-host 127.0.0.1 --out out/collected"
EVALUATE = "evaluate out/store.h5 --recipe linear --folds 3 --out out/results --features"
RUN = "run posts --recipe linear --folds 3 --backbones colour,letters --out out/run --features"
TRAIN = "train out/store.h5 --recipe linear --out out/model.safetensors --features"
# The last command line fails. Those before it write the previous output.
COMMANDS = {
    "extract": ["extract more --store out/store.h5 --backbones colour,letters"],
    "merge": ["merge out/store.h5 other.h5 --out out/store.h5"],
    "subset": ["subset out/store.h5 --out out/part.h5"],
    "export": ["export out/store.h5 --out out/shared.h5"],
    "drop": ["drop out/store.h5 colour"],
    "remove": ["remove out/store.h5 3"],
    "restore": ["restore out/store.h5 99"],
    "add-labels": ["add-labels out/store.h5 ann.csv"],
    "collect": [COLLECT, f"{COLLECT} --keep-authors"],
    "remove from a directory": [COLLECT, "remove out/collected 1"],
    "label": ["label ann.csv --out out/labels.csv", "label posts --out out/labels.parquet"],
    "report": ["report p.csv --out out/brief.html", "report p.csv --out out/brief.html --title B"],
    "evaluate": [f"{EVALUATE} colour", f"{EVALUATE} letters"],
}
SLOW_COMMANDS = {
    "train": [f"{TRAIN} colour", f"{TRAIN} letters"],
    "predict": [
        f"{TRAIN} letters",
        "predict other.h5 --model out/model.safetensors --out out/p.csv",
        "predict out/store.h5 --model out/model.safetensors --out out/p.csv",
    ],
    "run": [f"{RUN} colour", f"{RUN} letters"],
    "figures": [
        f"{EVALUATE} colour",
        "figures out/results --out out/figures --no-posts --formats svg",
        f"{EVALUATE} letters",
        "figures out/results --out out/figures --no-posts --formats svg",
    ],
}


class FaultInjector:
    """Counts the writes, renames, links and syncs in the directory "out", and fails one of them."""

    def __init__(self):
        self.directory = None
        self.step_count = 0
        self.failing_step = None
        sys.addaudithook(self.handle_audit_event)

    def handle_audit_event(self, event, arguments):
        if self.directory and event in ("open", "os.rename", "os.link", "os.mkdir", "os.chmod"):
            path = os.path.abspath(str(arguments[0]))  # noqa: PTH100
            is_write = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if is_write and path.startswith(self.directory):
                self.count_step()

    def count_step(self, *_):
        self.step_count += 1
        if self.step_count == self.failing_step:
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    @contextmanager
    def inject_fault(self, failing_step):
        self.directory = str(Path("out").resolve())
        self.step_count = 0
        self.failing_step = failing_step
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(os, "fsync", self.count_step)
                yield
        finally:
            self.directory = None


@pytest.fixture(scope="module")
def injector():
    return FaultInjector()


@contextmanager
def limit_file_size(max_bytes):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def run_command(command_line):
    assert not app(command_line.split(), standalone_mode=False)


def read_outputs():
    """Return the content of each file in "out", except checkpoints and caches."""
    return {
        str(path): path.read_bytes()
        for path in Path("out").rglob("*")
        if path.is_file() and not path.parent.name.endswith((".parts", "cache"))
    }


@pytest.fixture
def working_directory(fake_backbones, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_posts(Path("posts"), 30)
    # Solid-color images have equal perceptual hashes, and would all be one duplicate group.
    noise_images = np.random.default_rng(0).integers(256, size=(30, 8, 8, 3), dtype="u1")
    for index, pixels in enumerate(noise_images):
        Image.fromarray(pixels).save(f"posts/images/{index}.png")
    remove_posts(extract("posts", "out/store.h5", fake_backbones.names).store, ["99"])
    extract(write_posts(Path("more"), 3, first=30), "other.h5", fake_backbones.names)
    Path("ann.csv").write_text("id,text,image_label\n1,aa,negative\n")
    generate_predictions(50).to_csv("p.csv", index=False)
    server.routes["/1.png"] = Response(Path("posts/images/1.png").read_bytes())
    Path("links.csv").write_text(f"id,text,image_url\n1,@ann,{server.url}/1.png\n2,a flood,\n")


@pytest.mark.parametrize("name", COMMANDS | SLOW_COMMANDS if EVERY_STEP else COMMANDS)
def test_failed_write_keeps_previous_output(working_directory, injector, capsys, name):
    *setup_commands, command_line = (COMMANDS | SLOW_COMMANDS)[name]
    for setup_command in setup_commands:
        run_command(setup_command)
    previous_outputs = read_outputs()
    shutil.copytree("out", "backup")
    with injector.inject_fault(None):
        run_command(command_line)
    max_size = max(
        len(content)
        for path, content in read_outputs().items()
        if previous_outputs.get(path) != content
    )
    io_faults = [injector.inject_fault(step + 1) for step in range(injector.step_count)]
    size_faults = [limit_file_size(max_size * eighths // 8) for eighths in range(8)]
    if not EVERY_STEP:
        io_faults = random.Random(0).sample(io_faults, 1)
        size_faults = size_faults[4:5]
    failure_count = 0
    for fault in io_faults + size_faults:
        shutil.rmtree("out")
        shutil.copytree("backup", "out")
        try:
            with fault:
                run_command(command_line)
        except FileError as error:
            failure_count += 1
            assert "out" in str(error) and "-new" not in str(error)
            assert "Input/output error" in str(error) or "File too large" in str(error)
            assert read_outputs() == previous_outputs, error
        else:  # The failing operation was optional, such as a hard link.
            assert read_outputs() != previous_outputs
    assert failure_count >= len(size_faults)
    if EVERY_STEP:
        with capsys.disabled():
            print(f"{name}: {failure_count} failures of {len(io_faults + size_faults)}")


def test_full_disk_keeps_previous_finetuning_checkpoint(tmp_path):
    path = tmp_path / "affect.pt"
    finetuning._save_checkpoint(path, {"epoch": 1})
    with pytest.raises(FileError, match=r"affect\.pt: File too large"), limit_file_size(100_000):
        finetuning._save_checkpoint(path, {"weights": torch.zeros(10**6)})
    assert read_checkpoint(path) == {"epoch": 1}
    assert list(tmp_path.iterdir()) == [path]
