"""Compare end-to-end fine-tuning of RoBERTa and CLIP with the recipe `best` on frozen embeddings.

    python benchmarks/end_to_end.py DATA --work DIR [--folds 2] [--epochs 2]

DATA contains MVSA_Single and mvsa_single_folds. Times are CPU seconds.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import open_clip
import torch
import transformers
from baselines import CLIP, ROBERTA
from PIL import Image
from timing import time_call
from torch import nn
from torch.nn import functional

from featurestore import clean_text, extract
from featurestore.utils.device import choose_runtime
from mmsa_utils import compare
from mmsa_utils.folds.selection import choose_folds
from mmsa_utils.folds.task import build_task
from mmsa_utils.metrics import compute_confusion_matrix, compute_scores

PAIR = ["clip_image", "roberta"]
BATCH_SIZE = 32
ENCODER_LEARNING_RATE = 2e-5
HEAD_LEARNING_RATE = 1e-3


class EndToEndClassifier(nn.Module):
    """Predicts the pooled, the text and the image label, as the recipe `best` does."""

    def __init__(self):
        super().__init__()
        self.clip = open_clip.create_model(CLIP, "openai").visual
        self.roberta = transformers.AutoModel.from_pretrained(ROBERTA, add_pooling_layer=False)
        self.heads = nn.ModuleList(nn.Linear(width, 3) for width in (1280, 768, 512))

    def forward(self, pixels, token_ids, mask):
        states = self.roberta(input_ids=token_ids, attention_mask=mask).last_hidden_state
        text = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        text = functional.layer_norm(text.float(), text.shape[1:])
        image = self.clip(pixels)
        image = functional.layer_norm(image.float(), image.shape[1:])
        head_inputs = (torch.cat([text, image], 1), text, image)
        logits = [
            head(functional.dropout(x, 0.2, self.training))
            for head, x in zip(self.heads, head_inputs, strict=True)
        ]
        return torch.stack(logits, 2)


class BatchLoader:
    def __init__(self, posts, device):
        self.image_paths = posts["image_path"].tolist()
        self.device = device
        self.rng = np.random.default_rng(0)
        self.transform = open_clip.image_transform(224, is_train=False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(ROBERTA)
        texts = list(map(clean_text, posts["text"].fillna("")))
        self.token_ids = self.tokenizer(texts, truncation=True, max_length=64)["input_ids"]

    def iter_batches(self, rows):
        """Yield (rows, inputs) in random order. Texts of similar length share a batch."""
        lengths = [len(self.token_ids[row]) + 8 * self.rng.random() for row in rows]
        batches = np.array_split(rows[np.argsort(lengths)], math.ceil(len(rows) / BATCH_SIZE))
        for index in self.rng.permutation(len(batches)):
            batch = batches[index]
            images = [Image.open(self.image_paths[row]).convert("RGB") for row in batch]
            pixels = torch.stack([self.transform(image) for image in images])
            tokens = self.tokenizer.pad(
                {"input_ids": [self.token_ids[row] for row in batch]}, return_tensors="pt"
            )
            inputs = (pixels, tokens["input_ids"], tokens["attention_mask"])
            yield batch, [tensor.to(self.device) for tensor in inputs]


def evaluate_rows(model, loader, labels, rows, runtime):
    """Return the loss and the scores of the pooled label on `rows`."""
    model.eval()
    batch_rows, batch_logits = [], []
    with torch.no_grad(), runtime.autocast():
        for batch, inputs in loader.iter_batches(rows):
            batch_rows.append(batch)
            batch_logits.append(model(*inputs)[..., 0].float())
    logits = torch.cat(batch_logits)
    y_true = labels[np.concatenate(batch_rows), 0]
    counts = compute_confusion_matrix(y_true.cpu().numpy(), logits.argmax(1).cpu().numpy(), 3)
    return functional.cross_entropy(logits, y_true).item(), compute_scores(counts)


def fine_tune_fold(task, fold, epoch_count, runtime):
    """Return the test scores of the epoch with the lowest validation loss."""
    torch.manual_seed(0)
    model = EndToEndClassifier().to(runtime.device)
    loader = BatchLoader(task.posts, runtime.device)
    labels = torch.tensor(task.labels, device=runtime.device)
    parameter_groups = [
        {"params": model.clip.parameters(), "lr": ENCODER_LEARNING_RATE / 2},
        {"params": model.roberta.parameters(), "lr": ENCODER_LEARNING_RATE},
        {"params": model.heads.parameters(), "lr": HEAD_LEARNING_RATE},
    ]
    optimizer = torch.optim.AdamW(parameter_groups, fused=True)
    step_count = epoch_count * math.ceil(len(fold.train) / BATCH_SIZE)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, step_count // 10, step_count)
    scaler = torch.amp.GradScaler(enabled=runtime.precision == "fp16")

    min_loss = np.inf
    for epoch in range(1, epoch_count + 1):
        model.train()
        for rows, inputs in loader.iter_batches(fold.train):
            with runtime.autocast():
                logits = model(*inputs).float()
                loss = functional.cross_entropy(logits, labels[rows], ignore_index=-1)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            schedule.step()
        loss, val_scores = evaluate_rows(model, loader, labels, fold.val, runtime)
        print(f"  epoch {epoch}: validation loss {loss:.3f}, {format_scores(val_scores)}")
        if loss < min_loss:
            min_loss = loss
            _, test_scores = evaluate_rows(model, loader, labels, fold.test, runtime)
    return test_scores


def format_scores(score_by_metric):
    return " / ".join(f"{100 * value:.1f}" for value in score_by_metric.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="the directory of the store")
    parser.add_argument("--folds", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()
    store = extract(arguments.data / "MVSA_Single", arguments.work / "MVSA_Single.h5", PAIR).store
    published_folds = arguments.data / "mvsa_single_folds"

    duration, results = time_call(compare, store, "+".join(PAIR), folds=published_folds)
    seconds = duration.cpu / len(results.folds)
    fold_scores = results.fold_scores(results.run())
    for index in range(arguments.folds):
        test_scores = {metric: values[index] for metric, values in fold_scores.items()}
        print(f"fold {index + 1}, frozen: {format_scores(test_scores)} in {seconds:.1f} s")

    task = build_task(store, [PAIR], "label", "rule", None, keep_incomplete=False)
    folds = choose_folds(task, published_folds, 0).folds
    for index, fold in enumerate(folds[: arguments.folds]):
        duration, test_scores = time_call(
            fine_tune_fold, task, fold, arguments.epochs, choose_runtime()
        )
        print(f"fold {index + 1}, fine-tuned: {format_scores(test_scores)} in {duration.cpu:.0f} s")


if __name__ == "__main__":
    main()
