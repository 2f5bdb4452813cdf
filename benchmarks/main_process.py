"""The CPU time that the main process of an image job spends per image, beside one decode.

    python benchmarks/main_process.py MVSA_SINGLE [--images 20000]

It needs no GPU. The decoder, the transforms and the four models return constants of their real
sizes. What remains is receiving the crops from the workers, stacking them in batches of 128, and
writing the checkpoints and the store.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from images import write_distinct_images
from PIL import Image

from featurestore import extract
from featurestore.backbones.inference import stack_on_device
from featurestore.backbones.registry import REGISTRY
from featurestore.backbones.spec import Encoder
from featurestore.backbones.weights import VersionedWeights
from featurestore.extraction import extract as extract_module
from featurestore.extraction import image_loader, model_runner
from featurestore.posts.images import decode_image


def create_constant_backbone(name, prepare, dim):
    def forward(crops):
        stack_on_device(crops, torch.device("cpu"))
        return {"vectors": np.ones((len(crops), dim), np.float32)}

    encoder = Encoder(prepare, forward)
    return replace(REGISTRY[name], weights=VersionedWeights("1", "none"), load=lambda *_: encoder)


def measure_cpu_seconds(function, *arguments, **options):
    """Return the CPU time of all threads of this process, without its child processes."""
    start_time = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mvsa", type=Path)
    parser.add_argument("--images", type=int, default=20_000)
    arguments = parser.parse_args()
    resnet_crop, clip_crop = (partial(lambda _: np.ones((224, 224, 3), np.uint8)) for _ in range(2))
    backbones = {
        name: create_constant_backbone(name, resnet_crop, 2048)
        for name in ("object", "scene", "affect")
    }
    backbones["clip_image"] = create_constant_backbone("clip_image", clip_crop, 512)
    stage_seconds = []
    embed_rows = extract_module._embed_rows

    def run_timed_stage(*stage_arguments, **options):
        start_time = time.process_time()
        result = embed_rows(*stage_arguments, **options)
        stage_seconds.append(time.process_time() - start_time)
        return result

    with (
        tempfile.TemporaryDirectory() as temp_directory,
        patch.dict(REGISTRY, backbones),
        patch.dict(model_runner._CPU_BATCH_SIZES, image=128),
        patch.object(image_loader, "decode_image", lambda _: Image.new("RGB", (32, 32))),
        patch.object(extract_module, "_embed_rows", run_timed_stage),
    ):
        directory = Path(temp_directory)
        posts = write_distinct_images(arguments.mvsa, directory, arguments.images)
        options = {"backbones": list(backbones), "device": "cpu", "precision": "fp32", "workers": 2}
        extract(posts.head(64), directory / "warm-up.h5", **options)
        job_seconds = measure_cpu_seconds(extract, posts, directory / "store.h5", **options)
        contents = [Path(path).read_bytes() for path in posts["image"].head(1000)]
        decode_seconds = np.mean([measure_cpu_seconds(decode_image, data) for data in contents])
    print(f"One decode: {decode_seconds * 1e3:.2f} ms")
    for title, seconds in (("image stage", stage_seconds[-1]), ("whole job", job_seconds)):
        per_image = seconds / len(posts)
        print(f"{title}: {per_image * 1e3:.3f} ms, {per_image / decode_seconds:.0%} of a decode")


if __name__ == "__main__":
    main()
