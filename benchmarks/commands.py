"""Time every command and notebook from a cold start: on few posts, on many, on 12 megapixels.

    python benchmarks/commands.py MVSA_SINGLE [--sizes 100 10000 12mp] [--only STEP ...]
                                  [--face DIR] [--work DIR]

A STEP is a name as it is printed, or `commands` or `notebooks`. A step's dependency runs first,
untimed. With --work, the posts and the outputs are kept for the next run.
The posts are distinct crops of MVSA's full-size images, with distinct texts.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import nbformat
import numpy as np
from PIL import Image

from featurestore import read_posts

BACKBONES = "object,clip_image,clip_text,roberta"
NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
HIGH_RESOLUTION = "12mp"


class Step(NamedTuple):
    command_line: str
    output: str = ""
    """The path that the step writes or modifies, which is deleted before it runs."""
    dependency: str = ""
    """The step whose output it reads."""


EXTRACT = f"extract posts --store s.h5 --backbones {BACKBONES}"
PREDICT = "predict posts --out predictions.csv --store p.h5"
PAIR = "--features clip_image+roberta"
STEPS = {
    "doctor": Step("doctor"),
    "demo": Step("demo --out demo", "demo"),
    "check": Step("check posts"),
    "extract": Step(EXTRACT, "s.h5"),
    "extract-again": Step(EXTRACT, dependency="extract"),
    "extract-face": Step(
        "extract posts --store f.h5 --backbones face --weights face={face}", "f.h5"
    ),
    "run": Step("run posts --out run", "run"),
    "label": Step("label posts --out labelled.csv", "labelled.csv"),
    "info": Step("info s.h5", dependency="extract"),
    "evaluate": Step(f"evaluate s.h5 {PAIR} --out results", "results", "extract"),
    **{
        option: Step(f"evaluate s.h5 {PAIR} --{option} {value} --out more", "more", "extract")
        for option, value in (("seeds", 3), ("ablate", ""), ("tune", ""), ("learning-curve", ""))
    },
    "figures": Step("figures results --out figures", "figures", "evaluate"),
    "train": Step(f"train s.h5 {PAIR} --out model", "model", "extract"),
    "predict": Step("predict posts --out once.csv", "once.csv"),
    "predict-to-store": Step(PREDICT, "p.h5"),
    "predict-again": Step(PREDICT, dependency="predict-to-store"),
    "report": Step("report predictions.csv --out report.html", "report.html", "predict-to-store"),
    "search": Step("search s.h5 flood", dependency="extract"),
    "subset": Step("subset s.h5 --ids ids.txt --out part.h5", "part.h5", "extract"),
    "merge": Step("merge s.h5 part.h5 --out merged.h5", "merged.h5", "subset"),
    "export": Step("export s.h5 --out shared.h5", "shared.h5", "extract"),
    "add-labels": Step("add-labels merged.h5 labels.csv", "merged.h5", "merge"),
    "drop": Step("drop merged.h5 object", "merged.h5", "merge"),
    "remove": Step("remove merged.h5 --ids ids.txt", "merged.h5", "merge"),
    "restore": Step("restore merged.h5 --ids ids.txt", "merged.h5", "remove"),
    "finetune": Step("finetune emotions --out affect.pt --epochs 1", "affect.pt"),
}
SIZE_INDEPENDENT_STEPS = ("doctor", "demo")
IMAGE_DECODING_STEPS = ("check", "extract", "predict", "notebook-2")


def write_posts(mvsa, directory, count, size=None):
    posts = (
        read_posts(mvsa)
        .head(900)
        .sample(count, replace=True, random_state=0)
        .reset_index(drop=True)
    )
    (directory / "images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for index, path in enumerate(posts["image_path"]):
        image = Image.open(path).convert("RGB")
        image = image.crop(
            (*(rng.random(2) * image.size * 0.2), *((1 - rng.random(2) * 0.2) * image.size))
        )
        (image.resize(size) if size else image).save(
            directory / "images" / f"{index}.jpg", quality=85
        )
    ids = posts.index.astype(str)
    table = posts[["text_label", "image_label"]].assign(id=ids, text=posts["text"] + " " + ids)
    table["created_at"] = np.datetime64("2024-05-01T00:00") + 7 * posts.index.to_numpy()
    table.to_csv(directory / "posts.csv", index=False)
    table["id"][::10].to_csv(directory.parent / "ids.txt", index=False, header=False)
    table[["id"]].assign(text_label="neutral")[::10].to_csv(
        directory.parent / "labels.csv", index=False
    )
    for name, label in table[["id", "image_label"]].to_numpy():
        class_directory = directory.parent / "emotions" / label
        class_directory.mkdir(parents=True, exist_ok=True)
        (class_directory / f"{name}.jpg").hardlink_to(directory / "images" / f"{name}.jpg")


def get_notebook_step(path):
    return f"notebook-{path.stem.partition('_')[0]}"


def time_notebook(path, directory):
    """Run a notebook with only its source changed. Later notebooks read notebook 2's store."""
    notebook = nbformat.read(path, 4)
    notebook.cells[2].source += f"\nSOURCE, BACKBONES = 'posts', {BACKBONES.split(',')}"
    nbformat.write(notebook, directory / path.name)
    return time_command(f"execute {path.name}", directory, "jupyter")


def time_step(name, directory, face):
    step = STEPS[name]
    if step.output:
        output_path = directory / step.output
        if output_path.is_dir():
            shutil.rmtree(output_path)
        else:
            output_path.unlink(missing_ok=True)
    if step.dependency and not (directory / STEPS[step.dependency].output).exists():
        time_step(step.dependency, directory, face)
    return time_command(step.command_line.format(face=face), directory)


def time_command(command_line, directory, module="mmsa_utils"):
    start_time = time.perf_counter()
    log_path = directory / "log.txt"
    with log_path.open("w") as file:
        command = [sys.executable, "-m", module, *command_line.split()]
        process = subprocess.Popen(command, cwd=directory, stdout=file, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command_line} failed:\n{log_path.read_text()[-2000:]}")
    return (
        f"{time.perf_counter() - start_time:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} "
        f"core-seconds, {usage.ru_maxrss / 2**20:.1f} GiB"
    )


def main():
    notebooks = {get_notebook_step(path): path for path in NOTEBOOKS}
    step_groups = {"commands": list(STEPS), "notebooks": list(notebooks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mvsa", type=Path)
    parser.add_argument("--sizes", nargs="+", default=["100", "10000", HIGH_RESOLUTION])
    parser.add_argument(
        "--only", nargs="+", choices=[*step_groups, *STEPS, *notebooks], default=[*step_groups]
    )
    parser.add_argument("--face", type=Path, help="a directory with YuNet and ESR-9")
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    names = [name for group in arguments.only for name in step_groups.get(group, [group])]
    names = [name for name in names if arguments.face or name != "extract-face"]
    with tempfile.TemporaryDirectory() as temp_directory:
        for size in arguments.sizes:
            directory = (arguments.work or Path(temp_directory)).resolve() / size
            is_high_resolution = size == HIGH_RESOLUTION
            if not (directory / "emotions").exists():
                count, pixels = (100, (4000, 3000)) if is_high_resolution else (int(size), None)
                write_posts(arguments.mvsa, directory / "posts", count, pixels)
            print("100 posts of 12 megapixels" if is_high_resolution else f"{int(size):,} posts")
            for name in names:
                if is_high_resolution and not name.startswith(IMAGE_DECODING_STEPS):
                    continue
                if name in notebooks:
                    timing = time_notebook(notebooks[name], directory)
                else:
                    timing = time_step(name, directory, arguments.face and arguments.face.resolve())
                print(f"  {name}: {timing}", flush=True)
            names = [name for name in names if name not in SIZE_INDEPENDENT_STEPS]


if __name__ == "__main__":
    main()
