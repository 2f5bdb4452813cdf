"""Measure the brief's size, and the time to write it, open it and apply a filter.

    python benchmarks/brief.py PREDICTIONS.csv [--posts 100000]

The predictions are repeated with their words shuffled, so that every text is distinct.
"""

import argparse
import random
import shutil
import tempfile
import time
from pathlib import Path

import pandas as pd
from playwright.sync_api import sync_playwright

from mmsa_utils import report

FILTERS = [
    "needs=water",
    "off_topic=yes",
    "words=the",
    "period=hour",
    "zone=Asia/Manila",
    "list=strongest",
    "urgent=yes",
]
# Waits for the next frame, so that the time includes the browser's layout.
TIMER_SCRIPT = """hash => new Promise(resolve => {
    const start = performance.now();
    const stop = () => resolve(performance.now() - start);
    onhashchange = () => requestAnimationFrame(() => setTimeout(stop));
    location.hash = hash;
})"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--posts", type=int, default=100_000)
    arguments = parser.parse_args()
    rng = random.Random(0)
    table = pd.read_csv(arguments.predictions, dtype=str).sample(
        arguments.posts, replace=True, random_state=0
    )
    words = [text.split() for text in table["text"].fillna("")]
    table["text"] = [
        " ".join([*rng.sample(text_words, len(text_words)), str(index)])
        for index, text_words in enumerate(words)
    ]
    table["tweet_id"] = [
        str(369 * 10**15 + (rng.getrandbits(28) << 22) + index % 9) for index in range(len(table))
    ]
    with tempfile.TemporaryDirectory() as temp_directory, sync_playwright() as playwright:
        start_time = time.monotonic()
        path = report(table, Path(temp_directory) / "brief.html")
        print(
            f"written in {time.monotonic() - start_time:.1f} s, {path.stat().st_size / 1e6:.1f} MB"
        )
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start_time = time.monotonic()
        page.goto(path.as_uri())
        page.wait_for_selector(".card")
        print(f"open in {time.monotonic() - start_time:.1f} s")
        for url_fragment in FILTERS:
            print(f"{url_fragment}: {page.evaluate(TIMER_SCRIPT, url_fragment):.0f} ms")


if __name__ == "__main__":
    main()
