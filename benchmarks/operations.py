"""Time `reposts`, `check`, `predict` on texts, and repeated single queries.

    python benchmarks/operations.py DATA --work DIR [--only reposts check texts repeats]

DATA contains MVSA_Single and CrisisLexT26. The stores are kept in DIR.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image
from timing import time_call, time_interleaved

import mmsa_utils
from featurestore import FeatureStore, extract, read_posts, subset_store
from featurestore.backbones.registry import REGISTRY
from featurestore.backbones.spec import Encoder
from mmsa_utils.fusion.prompts import l2_normalize
from mmsa_utils.retrieval.neighbors import iter_all_pairs, iter_near_pairs

SMALL_ROW_COUNT = 10_000
LARGE_ROW_COUNT = 100_000


def generate_embeddings(real_embeddings, count):
    """Sample embeddings around real ones. A tenth are near duplicates, at cosines of 0.95 to 1."""
    rng = np.random.default_rng(0)
    mean = real_embeddings.mean(axis=0)
    deviations = real_embeddings - mean

    def sample_noise():
        """Return noise with the covariance of the real embeddings."""
        row_samples = rng.integers(len(real_embeddings), size=(4, count))
        return sum(deviations[rows] for rows in row_samples) / 2

    embeddings = l2_normalize(mean + 0.7 * rng.choice(deviations, count) + 0.7 * sample_noise())
    originals = embeddings[1::10]
    noise = sample_noise()[::10]
    orthogonal = l2_normalize(noise - np.vecdot(noise, originals)[:, None] * originals)
    cosines = rng.uniform(0.95, 1, (len(orthogonal), 1))
    embeddings[::10] = cosines * originals + np.sqrt(1 - cosines**2) * orthogonal
    return embeddings


def create_image_stores(arguments, directory):
    """Return a small and a large store of distinct images, with generated CLIP embeddings."""
    small_path = arguments.work / f"images-{SMALL_ROW_COUNT}.h5"
    large_path = arguments.work / f"images-{LARGE_ROW_COUNT}.h5"
    if small_path.exists():
        return small_path, large_path
    mvsa_path = arguments.work / "MVSA_Single.h5"
    mvsa = extract(arguments.data / "MVSA_Single", mvsa_path, ["clip_image"]).store
    embeddings = generate_embeddings(l2_normalize(mvsa.load("clip_image")), LARGE_ROW_COUNT)

    # Each image's first pixel encodes the index of its embedding.
    rng = np.random.default_rng(0)
    image_paths = [str(directory / f"{index}.bmp") for index in range(LARGE_ROW_COUNT)]
    for index, image_path in enumerate(image_paths):
        pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
        pixels[0, 0] = list(index.to_bytes(3))
        Image.fromarray(pixels).save(image_path)
    encoder = Encoder(
        lambda image: int.from_bytes(image.getpixel((0, 0))),
        lambda indices: {"vectors": embeddings[indices]},
    )
    posts = pd.DataFrame({"id": range(LARGE_ROW_COUNT), "image": image_paths})
    with patch.dict(REGISTRY, clip_image=replace(REGISTRY["clip_image"], load=lambda *_: encoder)):
        extract(posts, large_path, ["clip_image"])
    subset_store(large_path, small_path, ids=map(str, range(SMALL_ROW_COUNT)))
    return small_path, large_path


def collect_pairs(find_pairs, embeddings):
    """Return the unordered pairs of rows that `find_pairs` yields at a cosine of 0.95."""
    return {
        frozenset(pair)
        for first_rows, second_rows in find_pairs(embeddings, 0.95)
        for pair in zip(first_rows, second_rows, strict=True)
        if pair[0] != pair[1]
    }


def benchmark_reposts(arguments, directory):
    paths = create_image_stores(arguments, directory)
    durations = time_interleaved({path: partial(mmsa_utils.reposts, path) for path in paths})
    for path in paths:
        embeddings = l2_normalize(FeatureStore(path).load("clip_image"))
        baseline, exact_pairs = time_call(collect_pairs, iter_all_pairs, embeddings)
        recall = len(collect_pairs(iter_near_pairs, embeddings) & exact_pairs) / len(exact_pairs)
        yield (
            f"reposts among {len(embeddings):,}: {durations[path].cpu:.2f} core-seconds, with "
            f"{recall:.2%} of {len(exact_pairs):,} pairs; exhaustive search {baseline.cpu:.1f}"
        )


def benchmark_check(arguments, directory):
    """Time `mmsa check` on real tweets, each made distinct by a numeric suffix."""
    files = sorted(arguments.data.glob("CrisisLexT26/*/*-tweets_labeled.csv"))
    texts = pd.concat(read_posts(file)["text"] for file in files)
    texts = texts.sample(100_000, replace=True, random_state=0).reset_index(drop=True)
    posts = pd.DataFrame({"id": texts.index, "text": texts + " " + texts.index.astype(str)})
    posts["label"] = np.resize(["positive", "neutral", "negative"], len(posts))
    cases = {
        "distinct texts": posts["text"],
        "half of them one text": posts["text"].mask(posts.index % 2 == 0, texts[0]),
    }
    for title, case_texts in cases.items():
        posts.assign(text=case_texts).to_csv(directory / "posts.csv", index=False)
        yield f"check on 100,000 posts, {title}: {time_command('check', directory / 'posts.csv')}"


def benchmark_text_prediction(arguments, directory):
    [file] = arguments.data.glob("CrisisLexT26/*Colorado_floods/*-tweets_labeled.csv")
    timing = time_command("predict", file, "--out", directory / "predictions.csv")
    yield f"predict on 1,000 texts: {timing}"


def time_command(*arguments):
    command = [sys.executable, "-m", "mmsa_utils", *arguments]
    duration, _ = time_call(subprocess.run, command, check=True, capture_output=True)
    return f"{duration.cpu:.1f} core-seconds"


def benchmark_repeated_queries(arguments, directory):
    """Time calls that each have a new text, after a warm-up call that loads the models."""
    texts = (f"Families in Galle need drinking water after flood {n}" for n in itertools.count())
    image_path = arguments.data / "MVSA_Single" / "data" / "1.jpg"
    small_path, large_path = create_image_stores(arguments, directory)
    queries = {
        f"search of {SMALL_ROW_COUNT:,} images": lambda: mmsa_utils.search(small_path, next(texts)),
        f"search of {LARGE_ROW_COUNT:,} images": lambda: mmsa_utils.search(large_path, next(texts)),
        "predict_one of a text": lambda: mmsa_utils.predict_one(next(texts)),
        "predict_one with an image": lambda: mmsa_utils.predict_one(next(texts), image_path),
    }
    time_interleaved(queries, repeat_count=1)
    for name, duration in time_interleaved(queries, repeat_count=9).items():
        yield f"{name}: {duration.wall:.3f} s wall time, {duration.cpu:.3f} core-seconds"


BENCHMARKS = {
    "reposts": benchmark_reposts,
    "check": benchmark_check,
    "texts": benchmark_text_prediction,
    "repeats": benchmark_repeated_queries,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as temp_directory:
            for line in BENCHMARKS[name](arguments, Path(temp_directory)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
