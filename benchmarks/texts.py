"""RoBERTa and CLIP text on many distinct texts, against each library's batched inference.

    python benchmarks/texts.py MVSA_SINGLE [--texts 200000] [--workers N]

The weights are random. Only RoBERTa's configuration and tokenizer are downloaded.
"""

import argparse
import tempfile
import time
from pathlib import Path

import baselines
import numpy as np
import open_clip
import pandas as pd
import safetensors.torch
import transformers

from featurestore import clean_text, extract, read_posts
from featurestore.utils.device import choose_runtime


def generate_texts(mvsa, count):
    """Join the halves of two random tweets, and keep texts that are distinct after cleaning."""
    tweets = [text.split() for text in read_posts(mvsa)["text"].dropna()]
    rng, raw_by_cleaned = np.random.default_rng(0), {}
    while len(raw_by_cleaned) < count:
        first, second = (tweets[index] for index in rng.integers(len(tweets), size=2))
        text = " ".join(first[: len(first) // 2] + second[len(second) // 2 :])
        raw_by_cleaned.setdefault(clean_text(text), text)
    return list(raw_by_cleaned.values()), list(raw_by_cleaned)


def write_random_weights(directory):
    paths = {"roberta": directory / "roberta", "clip_text": directory / "clip.safetensors"}
    config = transformers.AutoConfig.from_pretrained(baselines.ROBERTA)
    transformers.AutoModel.from_config(config).save_pretrained(paths["roberta"])
    transformers.AutoTokenizer.from_pretrained(baselines.ROBERTA).save_pretrained(paths["roberta"])
    safetensors.torch.save_model(open_clip.create_model(baselines.CLIP), paths["clip_text"])
    return paths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mvsa", type=Path)
    parser.add_argument("--texts", type=int, default=200_000)
    parser.add_argument("--workers", type=int, help="as for extract")
    arguments = parser.parse_args()
    device = choose_runtime().device.type
    raw_texts, cleaned_texts = generate_texts(arguments.mvsa, arguments.texts)
    posts = pd.DataFrame({"id": range(len(raw_texts)), "text": raw_texts})
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        weights = write_random_weights(directory)
        options = {"backbones": list(weights), "weights": weights, "workers": arguments.workers}
        extract(posts.head(8), directory / "warm-up.h5", **options)
        job = extract(posts, directory / "store.h5", **options)
        # The baseline gets texts that are already cleaned, and so does less work.
        cleaned_posts, output_path = {"text": cleaned_texts}, directory / "baseline.h5"
        batch_size = 128 if device == "cuda" else 32
        start_time = time.perf_counter()
        expected = {
            name: baselines.extract_with_library(
                name, cleaned_posts, output_path, batch_size, device, weights=str(path)
            )
            for name, path in weights.items()
        }
        baselines.print_comparison(job, time.perf_counter() - start_time, expected, "texts")


if __name__ == "__main__":
    main()
