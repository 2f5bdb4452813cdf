import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mmsa_utils.cli import main

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
MVSA = SHARED / "MVSA_Single"


def write_posts(directory, count, first=0, word="a"):
    """Write a source in which post n has an image of red level n and a text of n + 1 letters."""
    (directory / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for n in range(first, first + count):
        Image.new("RGB", (40, 30), (n, 7, 9)).save(directory / "images" / f"{n}.png")
        label = ("neutral", "positive", "negative")[n % 3]
        rows.append([str(n), word * (n + 1), f"images/{n}.png", label, label])
    columns = ["tweet_id", "text", "image_path", "text_label", "image_label"]
    pd.DataFrame(rows, columns=columns).to_csv(directory / "posts.csv", index=False)
    return directory


def run_mmsa(*arguments):
    """Run the command in this process, and return what `spawn_mmsa` would."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as exit_info:
        main([str(argument) for argument in arguments])
    exit_code = exit_info.value.code or 0
    if isinstance(exit_code, str):
        stderr.write(f"{exit_code}\n")
        exit_code = 1
    return subprocess.CompletedProcess(arguments, exit_code, stdout.getvalue(), stderr.getvalue())


def spawn_mmsa(*arguments, **options):
    """Run the command in a new process, for tests of signals, limits, imports or environment."""
    command = [sys.executable, "-m", "mmsa_utils", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def compute_cosines(actual, expected):
    return (
        (actual * expected).sum(1)
        / np.linalg.norm(actual, axis=1)
        / np.linalg.norm(expected, axis=1)
    )


def assert_same_store(actual, expected, tolerance=0.0):
    pd.testing.assert_frame_equal(actual.raw_posts, expected.raw_posts)
    assert actual.info() == expected.info()
    for name in actual.backbones:
        pd.testing.assert_frame_equal(actual.details(name), expected.details(name))
        vectors = (store.load(name, missing="nan") for store in (actual, expected))
        np.testing.assert_allclose(*vectors, rtol=0, atol=tolerance)


def generate_predictions(count):
    """Return ten days of predictions across a DST change, with reposts and missing values."""
    rng = np.random.default_rng(0)
    post_count = count * 4 // 5

    def sample_multilabel(names, probability):
        masks = rng.random((post_count, len(names))) < probability
        return [";".join(np.array(names)[row_mask]) or None for row_mask in masks]

    table = pd.DataFrame(
        {
            "text": [
                f"{word} {n}" for n, word in enumerate(rng.choice(["boat", "Road"], post_count))
            ],
            "prediction": rng.choice(
                ["negative", "neutral", "positive"], post_count, p=[0.5, 0.2, 0.3]
            ),
            "relevance": rng.random(post_count) ** 0.5,
            "urgency": rng.random(post_count) ** 4,
            "disaster_type": rng.choice(["flood", "landslide", None], post_count),
            "category": rng.choice(["aid", "damage", "request", "other"], post_count),
            "language": rng.choice(["en", "tr", "ar"], post_count),
            "needs": sample_multilabel(["water", "food", "rescue"], 0.15),
            "places": sample_multilabel(
                [f"Town {letter}" for letter in "ABCDEFGHIJKLMNOPQRST"], 0.08
            ),
        }
    )
    unread = rng.random(post_count) < 0.05
    table.loc[unread, table.columns[1:]] = None
    table["unread"] = np.where(unread, "text", None)
    table = table.iloc[
        np.append(np.arange(post_count), rng.zipf(1.5, count - post_count) % post_count)
    ]
    times = pd.Timestamp("2024-03-05", tz="UTC") + pd.to_timedelta(
        rng.integers(864_000, size=count), "s"
    )
    indices = np.arange(count)
    undated = indices % 33 == 32
    return table.reset_index(drop=True).assign(
        tweet_id=np.where(undated, indices, ((420808792114 + indices) << 22) + 1).astype(str),
        created_at=np.where(undated, None, times.strftime("%Y-%m-%dT%H:%M:%SZ")),
        event=rng.choice(["river", "coast"], count),
    )
