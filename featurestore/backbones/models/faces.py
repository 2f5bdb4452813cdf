"""Facial expressions: YuNet detects the faces, and ESR-9 embeds them."""

import threading
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from featurestore.backbones.downloads import find_file
from featurestore.backbones.inference import OutputArrays, run_forward
from featurestore.backbones.model_setup import (
    fold_batch_norms,
    load_state_dict,
    prepare_for_inference,
    read_state_dict,
)
from featurestore.backbones.spec import Encoder
from featurestore.utils.device import Runtime

FACE_SIZE = 96
EMBEDDING_DIM = 512
_MAX_DETECTION_SIZE = 640
_SCORE_THRESHOLD = 0.6
_BRANCH_COUNT = 9
_CPU_BATCH_SIZE = 8
_GPU_BATCH_SIZE = 256


class FaceCropper:
    """Converts an image to its faces, as BGR uint8 of shape [faces, 96, 96, 3]."""

    def __init__(self, model_path: Path) -> None:
        # OpenCV cannot open every path on Windows, so it receives the file's content.
        self._model_bytes = np.fromfile(model_path, np.uint8)
        # A detector keeps its input size as state, so each thread needs one.
        self._thread_state = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return {"model_bytes": self._model_bytes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._model_bytes = state["model_bytes"]
        self._thread_state = threading.local()

    def __call__(self, image: Image.Image) -> np.ndarray:
        crops = []
        for left, top, width, height in self._detect_boxes(image):
            box = np.clip([left, top, left + width, top + height], 0, image.size * 2).round()
            if box[2] > box[0] and box[3] > box[1]:
                face = np.asarray(image.crop(tuple(box)))[..., ::-1]
                crops.append(cv2.resize(face, (FACE_SIZE, FACE_SIZE)))
        return np.array(crops, np.uint8).reshape(-1, FACE_SIZE, FACE_SIZE, 3)

    def _detect_boxes(self, image: Image.Image) -> np.ndarray:
        """Return each face's left, top, width and height, in pixels of `image`."""
        scale = min(1.0, _MAX_DETECTION_SIZE / max(image.size))
        size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
        if not hasattr(self._thread_state, "detector"):
            # Workers already run in parallel, and OpenCV's thread pool can hang a forked process.
            cv2.setNumThreads(1)
            empty_config = np.empty(0, np.uint8)
            self._thread_state.detector = cv2.FaceDetectorYN.create(
                "onnx", self._model_bytes, empty_config, size, _SCORE_THRESHOLD
            )
        detector = self._thread_state.detector
        detector.setInputSize(size)
        pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
        _, detections = detector.detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        return np.empty((0, 4)) if detections is None else detections[:, :4] / scale


class ConvBlock(nn.Module):
    """Four convolutions with max pooling after the second: ESR-9's base, or one of its branches.

    The layer names `conv1` to `conv4` and `bn1` to `bn4` are the keys of the published checkpoints.
    """

    def __init__(self, channels: list[int], first_kernel_size: int, last_padding: int) -> None:
        super().__init__()
        for index in range(1, 5):
            kernel_size = first_kernel_size if index == 1 else 3
            padding = last_padding if index == 4 else 0
            layer = nn.Conv2d(channels[index - 1], channels[index], kernel_size, padding=padding)
            self.add_module(f"conv{index}", layer)
            self.add_module(f"bn{index}", nn.BatchNorm2d(channels[index]))

    def forward(self, features: Tensor) -> Tensor:
        for index in range(1, 5):
            features = self.get_submodule(f"conv{index}")(features)
            features = self.get_submodule(f"bn{index}")(features).relu_()
            if index == 2:
                features = functional.max_pool2d(features, 2)
        return features


class Esr9(nn.Module):
    """The ESR-9 ensemble without its classifiers, loaded from a directory of ten checkpoints."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        base_path = find_file(directory, "Net-Base-Shared_Representations.pt")
        self.base = _load_block(base_path, [3, 64, 128, 128, 128], 5, 0)
        self.branches = nn.ModuleList()
        for index in range(1, _BRANCH_COUNT + 1):
            path = find_file(directory, f"Net-Branch_{index}.pt")
            self.branches.append(_load_block(path, [128, 128, 256, 256, EMBEDDING_DIM], 3, 1))
        self.eval()

    def compute_base_features(self, faces: Tensor) -> Tensor:
        """Return the feature maps that all branches take as input."""
        return functional.max_pool2d(self.base(faces), 2)

    def forward(self, faces: Tensor) -> Tensor:
        """Return embeddings of shape [branches, faces, 512]."""
        features = self.compute_base_features(faces)
        return torch.stack([branch(features).float().mean(dim=(2, 3)) for branch in self.branches])


def load_encoder(directory: Path, runtime: Runtime, *, detector_name: str) -> Encoder:
    """Load ESR-9 and the YuNet file `detector_name` from `directory`."""
    model = prepare_for_inference(fold_batch_norms(Esr9(directory)), runtime)
    model = model.to(memory_format=runtime.memory_format)
    batch_size = _CPU_BATCH_SIZE if runtime.device.type == "cpu" else _GPU_BATCH_SIZE

    def forward(faces: Tensor) -> Tensor:
        return model(faces.permute(0, 3, 1, 2) / 255).mean(dim=0)

    def embed_images(faces_by_image: list[np.ndarray]) -> OutputArrays:
        face_counts = np.array([len(faces) for faces in faces_by_image], np.int32)
        embeddings = np.zeros((len(faces_by_image), EMBEDDING_DIM), np.float32)
        if face_counts.any():
            batches = torch.from_numpy(np.concatenate(faces_by_image)).split(batch_size)
            outputs = [run_forward(forward, runtime, batch)["vectors"] for batch in batches]
            face_embeddings = np.concatenate([np.asarray(output) for output in outputs])
            image_indices = np.repeat(np.arange(len(faces_by_image)), face_counts)
            np.add.at(embeddings, image_indices, face_embeddings)
            embeddings /= face_counts.clip(min=1)[:, None]
        return {"vectors": embeddings, "face_count": face_counts}

    return Encoder(FaceCropper(find_file(directory, detector_name)), embed_images)


def _load_block(
    path: Path, channels: list[int], first_kernel_size: int, last_padding: int
) -> ConvBlock:
    with torch.device("meta"):
        block = ConvBlock(channels, first_kernel_size, last_padding)
    load_state_dict(block, read_state_dict(path), path, f"ESR-9's {path.stem}")
    return block
