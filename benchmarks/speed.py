"""Time extraction, training, loading and startup against their baselines, in one run.

    python benchmarks/speed.py MVSA_SINGLE --work DIR [--only extraction folds loading start]

It uses the GPU if there is one.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import baselines
import h5py
import joblib
import numpy as np
import pandas as pd
from scale import format_tweet_id, register_random_backbone
from timing import time_call, time_median

from featurestore import FeatureStore, clean_text, extract, read_posts
from featurestore.extraction.model_runner import get_min_cosine
from featurestore.utils.device import choose_runtime
from featurestore.utils.hashing import hash_file
from mmsa_utils import compare

BACKBONES = ("object", "clip_image", "clip_text", "roberta")
PAIR = ("clip_image", "roberta")
RANDOM_BACKBONE_DIMS = {"random_512": 512, "random_768": 768}


def select_distinct_posts(mvsa, count):
    """Return posts with distinct texts and images, from those that are always at full size."""
    posts = read_posts(mvsa)
    posts = posts[posts["tweet_id"].astype(int) <= 1000]
    posts = posts.assign(
        text=posts["text"].map(clean_text), file=posts["image_path"].map(Path).map(hash_file)
    )
    return posts[posts["text"] != ""].drop_duplicates("text").drop_duplicates("file").head(count)


def benchmark_extraction(arguments, runtime, directory):
    """Time files to a complete store, including model loading and excluding imports."""
    posts = select_distinct_posts(arguments.mvsa, arguments.posts)
    device = runtime.device.type
    worker_count = joblib.cpu_count() if device == "cuda" else 0
    baseline_seconds = dict.fromkeys((128,) if device == "cuda" else (32, 8), 0.0)
    run_extract = partial(extract, precision=runtime.precision)
    run_baseline = partial(baselines.extract_with_library, device=device, worker_count=worker_count)

    def format_baseline(batch_size, seconds, extract_seconds):
        rate = len(posts) / seconds
        return f"baseline at batch size {batch_size}: {rate:.1f}, {seconds / extract_seconds:.1f}x"

    run_extract(posts.head(8), directory / "warm-up.h5", BACKBONES)
    for name in BACKBONES:
        duration, job = time_call(run_extract, posts, directory / f"{name}.h5", [name])
        fields = [f"{name}: {len(posts) / duration.wall:.0f} posts/s"]
        for batch_size in baseline_seconds:
            baseline, expected = time_call(
                run_baseline, name, posts, directory / "baseline.h5", batch_size
            )
            baseline_seconds[batch_size] += baseline.wall
            fields.append(format_baseline(batch_size, baseline.wall, duration.wall))
        fields.append(f"lowest cosine {get_min_cosine(job.store.load(name), expected):.5f}")
        yield "; ".join(fields)

    duration, _ = time_call(run_extract, posts, directory / "all.h5", BACKBONES)
    fields = [f"all four, {len(posts)} posts: {len(posts) / duration.wall:.1f} posts/s"]
    fields += [format_baseline(*item, duration.wall) for item in baseline_seconds.items()]
    yield "; ".join(fields)


def benchmark_folds(arguments, runtime, directory):
    """Time a store to its score table. The baseline is timed with and without early stopping."""
    store_path = arguments.work / "MVSA_Single.h5"
    if not store_path.exists():
        extract(arguments.mvsa, store_path, PAIR)
    store = FeatureStore(store_path)
    features = "+".join(PAIR)
    compare(store, features, recipe="paper(epochs=1)")  # Warms up the imports and CUDA.
    duration, results = time_call(compare, store, features, recipe="paper")

    matrices = [store.load(name, results.rows) for name in PAIR]
    baseline_folds = results.folds[: arguments.baseline_folds]
    baseline, (baseline_accuracy, skippable_seconds) = time_call(
        baselines.train_sequentially, matrices, results.y_true, baseline_folds, runtime.device
    )
    scale = len(results.folds) / len(baseline_folds)
    full_seconds = scale * baseline.wall
    stopped_seconds = scale * (baseline.wall - skippable_seconds)
    yield (
        f"ten folds of paper on {features}: {duration.wall:.1f} s; TensorDataset loop "
        f"{full_seconds:.1f} s (from {len(baseline_folds)} folds), "
        f"{full_seconds / duration.wall:.1f}x; with early stopping {stopped_seconds:.1f} s, "
        f"{stopped_seconds / duration.wall:.1f}x; "
        f"accuracy {results.table()['accuracy'].iloc[-1]:.3f} and {baseline_accuracy:.3f}"
    )


def create_large_store(directory):
    """Return the path of a store of 100,000 random rows, and its ids in stored order."""
    path = directory / "large.h5"
    ids = [format_tweet_id(index) for index in range(100_000)]
    if not path.exists():
        posts = pd.DataFrame({"id": ids, "text": [f"post {tweet_id}" for tweet_id in ids]})
        for name, dim in RANDOM_BACKBONE_DIMS.items():
            register_random_backbone(name, "text", dim)
        extract(posts, path, list(RANDOM_BACKBONE_DIMS))
    return path, ids


def benchmark_loading(arguments, runtime, directory):
    """Time loading by id, including opening the store and looking up the ids."""
    path, stored_ids = create_large_store(directory)
    permutation = np.random.default_rng(0).permutation(len(stored_ids))
    shuffled_ids = [stored_ids[index] for index in permutation]

    def load_by_id(ids):
        store = FeatureStore(path)
        return [store.load(name, ids) for name in RANDOM_BACKBONE_DIMS]

    def load_with_h5py(rows=slice(None)):
        with h5py.File(path) as file:
            return [file[f"backbones/{name}/vectors"][()][rows] for name in RANDOM_BACKBONE_DIMS]

    baseline = time_median(load_with_h5py, 9)
    for order, ids in (("stored", stored_ids), ("shuffled", shuffled_ids)):
        seconds = time_median(partial(load_by_id, ids), 9)
        yield f"100,000 ids, {order}: {seconds:.3f} s; h5py {baseline:.3f} s"
    baseline = time_median(partial(load_with_h5py, permutation), 9)
    yield f"h5py and then a NumPy shuffle: {baseline:.3f} s"


def benchmark_startup(arguments, runtime, directory):
    store_path, _ = create_large_store(directory)
    for command_arguments in (["--help"], ["info", store_path]):
        command = [sys.executable, "-m", "mmsa_utils", *command_arguments]
        seconds = time_median(partial(subprocess.run, command, check=True, capture_output=True), 5)
        yield f"mmsa {command_arguments[0]}: {seconds:.2f} s"


BENCHMARKS = {
    "extraction": benchmark_extraction,
    "folds": benchmark_folds,
    "loading": benchmark_loading,
    "start": benchmark_startup,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mvsa", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="the directory of the store")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--posts", type=int, default=600, help="the number of posts to extract")
    parser.add_argument("--precision", help="fp32 selects the path of a CPU without bf16")
    parser.add_argument(
        "--baseline-folds", type=int, default=10, help="time the baseline on fewer, and scale it"
    )
    arguments = parser.parse_args()
    runtime = choose_runtime(precision=arguments.precision)
    print(f"On {runtime}, with {joblib.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as temp_directory:
        for name in arguments.only:
            for line in BENCHMARKS[name](arguments, runtime, Path(temp_directory)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
