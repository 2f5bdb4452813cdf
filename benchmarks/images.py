"""Four image backbones on many distinct images, beside a DataLoader pass for each backbone.

    python benchmarks/images.py MVSA_SINGLE [--images 50000] [--memory-cap GIB] [--workers N]

Put `taskset -c 0,1` before it for two cores. The weights are random, so it needs no network.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import baselines
import joblib
import open_clip
import pandas as pd
import safetensors.torch
import torch
import torchvision

from featurestore import extract, read_posts
from featurestore.utils.device import choose_runtime

RESNETS = {"object": ("resnet50", 1000), "scene": ("resnet101", 365), "affect": ("resnet50", 8)}


def write_distinct_images(mvsa, directory, count):
    """Repeat the full-size images, each with a trailing number that only its hash depends on."""
    posts = read_posts(mvsa).dropna(subset="image_path")
    originals = posts["image_path"][posts["tweet_id"].astype(int) <= 1000]
    contents = [Path(original).read_bytes() for original in originals if Path(original).exists()]
    paths = [directory / f"{index}.jpg" for index in range(count)]
    for path, content in zip(paths, itertools.cycle(contents)):
        path.write_bytes(content + path.stem.encode())
    return pd.DataFrame({"id": range(count), "image": map(str, paths)})


def write_random_weights(directory):
    models = {"clip_image": open_clip.create_model(baselines.CLIP)}
    for name, (architecture, class_count) in RESNETS.items():
        models[name] = torchvision.models.get_model(architecture, num_classes=class_count)
        for key, parameter in models[name].named_parameters():
            if key.endswith("bn3.weight"):  # At full strength, random blocks overflow fp16.
                parameter.data.fill_(0.1)
    paths = {name: directory / f"{name}.safetensors" for name in models}
    for name, model in models.items():
        safetensors.torch.save_model(model, paths[name])
    return paths


def run_baseline(posts, weights, directory, device):
    """Return each backbone's embeddings, from its library's model and transform."""
    embeddings = {}
    for name, path in weights.items():
        if name in RESNETS:
            architecture, class_count = RESNETS[name]
            model = torchvision.models.get_model(architecture, num_classes=class_count)
            safetensors.torch.load_model(model, path)
            model.fc = torch.nn.Identity()
            transform = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
        else:
            clip, _, transform = open_clip.create_model_and_transforms(baselines.CLIP, str(path))
            model = clip.visual
        batch_size, worker_count = (128, joblib.cpu_count()) if device == "cuda" else (32, 0)
        embeddings[name] = baselines.embed_images(
            model.eval().to(device), transform, posts["image"], batch_size, device, worker_count
        )
        baselines.write_vectors(directory / "baseline.h5", name, embeddings[name])
    return embeddings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mvsa", type=Path)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--memory-cap", type=float, help="GiB of the GPU that may be used")
    parser.add_argument("--workers", type=int, help="as for extract")
    arguments = parser.parse_args()
    runtime, count = choose_runtime(), arguments.images
    if arguments.memory_cap:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, arguments.memory_cap * 2**30 / total))
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        posts = write_distinct_images(arguments.mvsa, directory, count)
        weights = write_random_weights(directory)
        options = {"backbones": list(weights), "weights": weights, "workers": arguments.workers}
        # Both implementations start with their libraries imported and cuDNN initialized.
        extract(posts.head(8), directory / "warm-up.h5", **options)
        job = extract(posts, directory / "store.h5", **options)
        if runtime.device.type == "cuda":
            print(f"Peak GPU memory: {torch.cuda.max_memory_reserved() / 2**30:.1f} GiB")
        start_time = time.perf_counter()
        expected = run_baseline(posts, weights, directory, runtime.device.type)
        baseline_seconds = time.perf_counter() - start_time
        baselines.print_comparison(job, baseline_seconds, expected, "images")


if __name__ == "__main__":
    main()
