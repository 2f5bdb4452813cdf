"""Measure a store's time and memory up to a million rows, with each step in a new process.

    python benchmarks/scale.py [--rows 100000 300000 1000000] [--work DIR]

Two backbones generate random vectors of 512 and 768 values. Every text is distinct. The rows share
1,000 images, and each row still stores a vector. It needs 15 GB of disk.
"""

import argparse
import csv
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import mmsa_utils
from featurestore import FeatureStore, extract, register_backbone, remove_posts, verify_store

IMAGE_COUNT = 1000
TEXT = "Water is still rising along the river and {} families have moved to the school, said {}"


def register_random_backbone(name, modality, dim):
    rng = np.random.default_rng(0)
    register_backbone(
        name, modality, lambda batch: rng.random((len(batch), dim), np.float32), version="1"
    )
    return name


def format_tweet_id(index):
    return str(869918891664977921 + 7919 * int(index))


def write_table(path, indices):
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "text", "image", "text_label", "image_label"])
        for index in indices:
            labels = [("neutral", "positive", "negative")[index % 3]] * 2
            table.writerow(
                [
                    format_tweet_id(index),
                    TEXT.format(index % 97, index),
                    f"{index % IMAGE_COUNT}.png",
                    *labels,
                ]
            )


def extract_table(table):
    backbones = [
        register_random_backbone("random_image", "image", 512),
        register_random_backbone("random_text", "text", 768),
    ]
    extract(table, "store.h5", backbones, device="cpu")


def load_random_rows(row_count):
    store = FeatureStore("store.h5")
    indices = np.random.default_rng(0).choice(row_count, 1000, False)
    return [store.load(name, map(format_tweet_id, indices)) for name in store.backbones]


def copy_store():
    with Path("store.h5").open("rb") as source, Path("copy.h5").open("wb") as target:
        shutil.copyfileobj(source, target, 2**22)
        os.fsync(target.fileno())


STEPS = {
    "write": lambda row_count: extract_table("posts.csv"),
    "write again, with nothing new": lambda row_count: extract_table("posts.csv"),
    "open": lambda row_count: FeatureStore("store.h5"),
    "open and load 1,000 by id": load_random_rows,
    "train on 2,000": lambda row_count: mmsa_utils.train(
        "store.h5", "model", ids=map(format_tweet_id, range(2000)), score=False
    ),
    "predict": lambda row_count: mmsa_utils.predict("store.h5", "predictions.csv", model="model"),
    "verify": lambda row_count: verify_store("store.h5"),
    "a plain copy": lambda row_count: copy_store(),
    "add 1,000": lambda row_count: extract_table("more.csv"),
    "a plain copy, again": lambda row_count: copy_store(),
    "remove 10": lambda row_count: remove_posts("store.h5", map(format_tweet_id, range(10))),
}


def run_step(title, row_count):
    if title.startswith(("write", "add", "train", "predict")):
        import torch  # noqa: F401 (excludes the two-second import from the timing)
    start_time = time.perf_counter()
    STEPS[title](row_count)
    seconds = time.perf_counter() - start_time
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(
        f"  {title}: {seconds:.2f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB of memory, "
        f"{usage.ru_oublock * 512 / 1e9:.2f} GB written",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    parser.add_argument("--work", type=Path, help="a directory on the disk to measure")
    parser.add_argument("--step", choices=STEPS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        return run_step(arguments.step, *arguments.rows)
    for row_count in arguments.rows:
        with tempfile.TemporaryDirectory(dir=arguments.work) as temp_directory:
            directory = Path(temp_directory)
            for index in range(IMAGE_COUNT):
                noise = np.random.default_rng(index).integers(256, size=(32, 32, 3), dtype="u1")
                Image.fromarray(noise).save(directory / f"{index}.png")
            write_table(directory / "posts.csv", range(row_count))
            write_table(directory / "more.csv", range(row_count, row_count + 1000))
            print(f"{row_count:,} rows", flush=True)
            for title in STEPS:
                step = [Path(__file__).resolve(), "--step", title, "--rows", str(row_count)]
                subprocess.run([sys.executable, *step], cwd=directory, check=True)
                (directory / "copy.h5").unlink(missing_ok=True)
            print(f"  the store: {(directory / 'store.h5').stat().st_size / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
