"""`finetune`: train all layers of the ImageNet ResNet-50 to classify emotions."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from featurestore import find_backbone, read_checkpoint, read_resnet
from featurestore.posts.images import IMAGENET_MEAN, IMAGENET_STD
from featurestore.utils.arguments import validate_types
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.device import Runtime, choose_runtime
from featurestore.utils.errors import ArgumentError, InputError, OutputConflictError
from featurestore.utils.log import create_progress_bar, logger
from featurestore.utils.outputs import OutputKind, check_output, write_output
from featurestore.utils.paths import to_path
from mmsa_utils.finetuning.image_dataset import ImageDataset, read_image_dataset

_BACKBONE_LEARNING_RATE = 1e-4
_HEAD_LEARNING_RATE = 2e-3
_WEIGHTS_OUTPUT = OutputKind("fine-tuned weights")


# The weights file stores the field names.
@dataclass(frozen=True)
class FinetuneSummary:
    """The result of `finetune`.

    Attributes:
        classes: The class names.
        trained_on: The number of training images.
        held_out: The number of held-out images.
        accuracy: The held-out accuracy after the last epoch. It is not used for model selection.
        majority_accuracy: The held-out accuracy of the most frequent training class.
    """

    classes: list[str]
    trained_on: int
    held_out: int
    accuracy: float
    majority_accuracy: float

    def __str__(self) -> str:
        return (
            f"Held-out accuracy {self.accuracy:.1%} on {self.held_out:,} images, against "
            f"{self.majority_accuracy:.1%} for the majority class. Trained on {self.trained_on:,} "
            f"images of {', '.join(self.classes)}."
        )


@validate_types
def finetune(
    folder: str | Path,
    out: str | Path,
    *,
    epochs: int = 6,
    batch_size: int = 16,
    seed: int = 0,
    weights: str | Path | None = None,
    device: str | None = None,
) -> FinetuneSummary:
    """Fine-tune ResNet-50 on emotion labels, and write weights for the backbone `affect`.

    An interrupted job resumes after its last complete epoch. A finished job is not repeated.

    Args:
        folder: A directory with one subdirectory of images per emotion. These may be inside
            `train/` and `val/`. Without `val/` or `test/`, 20% of the images are held out.
        out: The `.pt` file to write.
        epochs: The number of passes over the training images.
        batch_size: The maximum number of images in a training step.
        seed: The seed of the split, the training order and the crops.
        weights: A local copy of the ImageNet ResNet-50 to start from. By default it is downloaded.
        device: A torch device, such as "cpu" or "cuda". By default, the fastest available one.

    Returns:
        The classes, the image counts and the held-out accuracy.

    Raises:
        ArgumentError: `out`, `epochs` or `batch_size` is invalid.
        DataError: `folder` has too few images or classes.
        OutputConflictError: `out` exists, and is not the result of this job.
    """
    output_path = to_path(out)
    runtime = choose_runtime(device)
    _validate_arguments(output_path, epochs, batch_size)
    pretrained = find_backbone("object").weights.find(None if weights is None else to_path(weights))
    dataset = read_image_dataset(to_path(folder), seed)
    job_id = f"{dataset.fingerprint} {pretrained.sha256} {epochs} {batch_size} {seed}"
    if checkpoint := _load_checkpoint(output_path, job_id):
        return FinetuneSummary(**checkpoint["summary"])

    logger.info(
        f"Fine-tuning on {runtime}: {len(dataset.train_rows):,} images, "
        f"{len(dataset.held_out_rows):,} held out"
    )
    trainer = _Trainer(read_resnet(pretrained.path, 1000), dataset, runtime, epochs, batch_size)
    resume_path = output_path.with_name(f"{output_path.name}.resume")
    first_epoch = 0
    if checkpoint := _load_checkpoint(resume_path, job_id):
        trainer.load_state_dict(checkpoint)
        first_epoch = checkpoint["epochs"]
        logger.info(f"Resuming after epoch {first_epoch}")
    for epoch in range(first_epoch, epochs):
        trainer.train_epoch(np.random.default_rng([seed, epoch]), f"epoch {epoch + 1}/{epochs}")
        _save_checkpoint(resume_path, {"job": job_id, "epochs": epoch + 1, **trainer.state_dict()})

    summary = trainer.score_held_out_images()
    content = {"job": job_id, "summary": asdict(summary), "state_dict": trainer.model.state_dict()}
    with write_output(output_path, _WEIGHTS_OUTPUT) as temp_path, temp_path.open("wb") as file:
        torch.save(content, file)
    resume_path.unlink()
    return summary


class _Trainer:
    """The network with a new classification layer, its optimizer and its schedule."""

    def __init__(
        self,
        model: nn.Module,
        dataset: ImageDataset,
        runtime: Runtime,
        epoch_count: int,
        batch_size: int,
    ) -> None:
        self._dataset = dataset
        self._runtime = runtime
        self._batch_size = batch_size
        self._steps_per_epoch = math.ceil(len(dataset.train_rows) / batch_size)
        backbone_parameters = list(model.parameters())
        model.fc = head = nn.Linear(2048, len(dataset.classes))
        for parameter in head.parameters():
            nn.init.zeros_(parameter)  # Random weights would send noise into the pretrained layers.
        self.model = model.to(runtime.device).to(memory_format=runtime.memory_format)
        self._optimizer = torch.optim.AdamW(
            [{"params": backbone_parameters}, {"params": list(head.parameters())}], fused=True
        )
        self._scheduler = torch.optim.lr_scheduler.OneCycleLR(
            self._optimizer,
            [_BACKBONE_LEARNING_RATE, _HEAD_LEARNING_RATE],
            total_steps=epoch_count * self._steps_per_epoch + 1,
            cycle_momentum=False,
        )
        self._scaler = torch.GradScaler(runtime.device.type, enabled=runtime.precision == "fp16")
        # Checkpoints store these keys. They omit the scaler, which adapts in a few steps, so that
        # a job from a GPU can resume on a CPU.
        self._components: dict[str, Any] = {
            "model": self.model,
            "optimiser": self._optimizer,
            "schedule": self._scheduler,
        }

    def state_dict(self) -> dict[str, Any]:
        return {name: component.state_dict() for name, component in self._components.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, component in self._components.items():
            component.load_state_dict(state[name])

    def train_epoch(self, rng: np.random.Generator, title: str) -> None:
        rows = rng.permutation(self._dataset.train_rows)
        with create_progress_bar(title, self._steps_per_epoch, "batches") as progress_bar:
            for crops, labels in self._dataset.iter_batches(rows, self._batch_size, rng):
                loss = self.train_batch(crops, labels)
                progress_bar.set_postfix(loss=f"{loss:.2f}", refresh=False)
                progress_bar.update()

    def train_batch(self, crops: np.ndarray, labels: np.ndarray) -> float:
        y_true = torch.as_tensor(labels, device=self._runtime.device)
        self.model.train()
        loss = functional.cross_entropy(self._compute_logits(crops), y_true, label_smoothing=0.1)
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._scheduler.step()
        return loss.item()

    def score_held_out_images(self) -> FinetuneSummary:
        dataset = self._dataset
        self.model.eval()
        with torch.no_grad():
            predictions = [
                self._compute_logits(crops).argmax(dim=1).cpu().numpy()
                for crops, _ in dataset.iter_batches(dataset.held_out_rows, self._batch_size)
            ]
        y_true = dataset.labels[dataset.held_out_rows]
        majority_class = np.bincount(dataset.labels[dataset.train_rows]).argmax()
        return FinetuneSummary(
            classes=dataset.classes,
            trained_on=len(dataset.train_rows),
            held_out=len(y_true),
            accuracy=float((np.concatenate(predictions) == y_true).mean()),
            majority_accuracy=float((y_true == majority_class).mean()),
        )

    def _compute_logits(self, crops: np.ndarray) -> Tensor:
        pixels = torch.from_numpy(crops).to(self._runtime.device) / 255
        pixels = (pixels - pixels.new_tensor(IMAGENET_MEAN)) / pixels.new_tensor(IMAGENET_STD)
        batch = pixels.permute(0, 3, 1, 2).contiguous(memory_format=self._runtime.memory_format)
        with self._runtime.autocast():
            return self.model(batch).float()


def _validate_arguments(output_path: Path, epochs: int, batch_size: int) -> None:
    if output_path.suffix == ".safetensors" or output_path.is_dir():
        raise ArgumentError(f"`out` must be a .pt file, got {str(output_path)!r}.")
    if epochs < 1:
        raise ArgumentError(f"`epochs` must be at least 1, got {epochs}.")
    if batch_size < 2:
        raise ArgumentError(f"`batch_size` must be at least 2, got {batch_size}.")


def _load_checkpoint(path: Path, job_id: str) -> dict[str, Any]:
    """Return the checkpoint of `job_id`, or {} if `path` is free. Reject any other file."""
    try:
        checkpoint = read_checkpoint(path) if path.exists() else {}
    except InputError:
        checkpoint = {}
    if "job" not in checkpoint:
        check_output(path, _WEIGHTS_OUTPUT)
        return {}
    if checkpoint["job"] != job_id:
        raise OutputConflictError(
            f"{path} was trained with other images or settings. Delete it, or change `out`."
        )
    return checkpoint


def _save_checkpoint(path: Path, content: dict[str, Any]) -> None:
    with atomic_write(path) as temp_path, temp_path.open("wb") as file:
        torch.save(content, file)
