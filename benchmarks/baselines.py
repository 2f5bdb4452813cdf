"""Reference implementations: each library's documented inference, and sequential training."""

import copy
import time

import h5py
import joblib
import numpy as np
import open_clip
import timm
import torch
import transformers
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

from featurestore.extraction.model_runner import get_min_cosine

CLIP, ROBERTA = "ViT-B-32-quickgelu", "FacebookAI/roberta-base"


class ImageDataset(Dataset):
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def extract_with_library(name, posts, path, batch_size, device, worker_count=0, weights=None):
    """Embed `posts` with the backbone's library. A text backbone may have local `weights`."""
    if name in ("object", "clip_image"):
        forward, transform = _load_image_model(name, device)
        vectors = embed_images(
            forward, transform, posts["image_path"], batch_size, device, worker_count
        )
    else:
        vectors = _embed_batches(
            _load_text_model(name, device, weights),
            DataLoader(list(posts["text"]), batch_size),
            device,
        )
    write_vectors(path, name, vectors)
    return vectors


def embed_images(forward, transform, paths, batch_size, device, worker_count):
    loader = DataLoader(ImageDataset(list(paths), transform), batch_size, num_workers=worker_count)
    return _embed_batches(lambda batch: forward(batch.to(device)), loader, device)


def write_vectors(path, name, vectors):
    with h5py.File(path, "w") as file:
        file[name] = vectors


def print_comparison(job, baseline_seconds, expected, unit):
    """Print the rates of an `extract` job and its baseline, and the lowest cosine between them."""
    count = len(job.store)
    cosine = min(get_min_cosine(job.store.load(name), expected[name]) for name in expected)
    runtimes = {runtime for group in job.store.backbones.values() for runtime in group.runtimes}
    print(f"{count:,} {unit} on {'; '.join(runtimes)}, with {joblib.cpu_count()} cores")
    print(f"extract: {count / job.seconds:.1f} {unit}/s; baseline: {count / baseline_seconds:.1f}")
    print(f"{baseline_seconds / job.seconds:.2f} times as fast; lowest cosine {cosine:.5f}")


def _embed_batches(forward, batches, device):
    """Run `forward` in fp32 on a CPU, and with autocast on a GPU."""
    with torch.inference_mode(), torch.autocast("cuda", enabled=device == "cuda"):
        return torch.cat([forward(batch).float().cpu() for batch in batches]).numpy()


def _load_image_model(name, device):
    if name == "clip_image":
        model, _, transform = open_clip.create_model_and_transforms(CLIP, "openai", device=device)
        return model.eval().encode_image, transform
    model = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=0).eval().to(device)
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def _load_text_model(name, device, weights):
    if name == "clip_text":
        model = open_clip.create_model(CLIP, weights or "openai", device=device).eval()
        tokenize = open_clip.get_tokenizer(CLIP)
        return lambda texts: model.encode_text(tokenize(texts).to(device))
    model = transformers.AutoModel.from_pretrained(weights or ROBERTA).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights or ROBERTA)

    def forward(texts):
        tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
        states = sum(model(**tokens, output_hidden_states=True).hidden_states[-4:])
        mask = tokens["attention_mask"][..., None]
        return (states * mask).sum(1) / mask.sum(1)

    return forward


class SeMlnn(nn.Module):
    def __init__(self, dims, class_count):
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Linear(dim, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(0.5))
            for dim in dims
        )
        self.head = nn.Linear(128 * len(dims), class_count)

    def forward(self, *inputs):
        return self.head(torch.cat([b(x) for b, x in zip(self.branches, inputs, strict=True)], 1))


def train_sequentially(matrices, class_indices, folds, device, epoch_count=100):
    """Train the paper's recipe over a `TensorDataset`, one fold after another.

    Returns:
        The mean test accuracy, and the seconds of the epochs that early stopping would skip.
    """
    inputs = [functional.normalize(torch.tensor(matrix, device=device)) for matrix in matrices]
    y_true = torch.tensor(class_indices, device=device)
    accuracies = []
    skippable_seconds = 0.0
    for fold in folds:
        model, fold_skippable_seconds = _train_fold(inputs, y_true, fold, epoch_count)
        skippable_seconds += fold_skippable_seconds
        y_pred = model(*(x[fold.test] for x in inputs)).argmax(1)
        accuracies.append((y_pred == y_true[fold.test]).float().mean().item())
    return np.mean(accuracies), skippable_seconds


def _train_fold(inputs, y_true, fold, epoch_count):
    model = SeMlnn([x.shape[1] for x in inputs], int(y_true.max()) + 1).to(y_true.device)
    optimizer = torch.optim.Adam(model.parameters(), 2e-5)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=5)
    dataset = TensorDataset(*(x[fold.train] for x in inputs), y_true[fold.train])
    min_loss = np.inf
    skippable_seconds = 0.0
    for _ in range(epoch_count):
        start_time = time.perf_counter()
        is_skippable = optimizer.param_groups[0]["lr"] < 1e-6  # After the second reduction.
        model.train()
        loader = DataLoader(dataset, 32, shuffle=True, drop_last=len(dataset) % 32 == 1)
        for *batch, labels in loader:
            optimizer.zero_grad()
            functional.cross_entropy(model(*batch), labels).backward()
            optimizer.step()
        with torch.no_grad():
            logits = model.eval()(*(x[fold.val] for x in inputs))
            loss = functional.cross_entropy(logits, y_true[fold.val]).item()
        scheduler.step(loss)
        if loss < min_loss:
            min_loss = loss
            best_model = copy.deepcopy(model)
        if is_skippable:
            skippable_seconds += time.perf_counter() - start_time
    return best_model, skippable_seconds
