"""Resizing images with torch's uint8 kernels, and normalizing their pixels on the device."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from featurestore.backbones.inference import OutputArrays, create_array_embedder
from featurestore.posts.images import CenterCrop
from featurestore.utils.device import Runtime
from featurestore.utils.fast_path import CheckedFastPath

_CHECKED_IMAGE_COUNT = 8
# torch follows Pillow's algorithm, but has 16-bit filter weights where Pillow has 22, so a few
# values are rounded differently.
_MAX_DIFFERENCE = 2
_MAX_MEAN_DIFFERENCE = 0.1
# Pillow's releases differ in which axis of a taller image they resize first.
_MAX_HEIGHT_RATIO = 1.9


@cache
def get_fastest_crop(crop: CenterCrop) -> Callable[[Image.Image], np.ndarray]:
    """Return the fastest equivalent of `crop`. Backbones with equal crops share the result."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return crop
    fast_crop = partial(crop_with_torch, crop)
    return CheckedFastPath(
        "resizing with torch", fast_crop, crop, _are_pixels_close, _CHECKED_IMAGE_COUNT
    )


def crop_with_torch(crop: CenterCrop, image: Image.Image) -> np.ndarray:
    """Return `crop(image)` to within rounding, as uint8 of shape [height, width, 3]."""
    if image.height > _MAX_HEIGHT_RATIO * image.width:
        return crop(image)
    (width, height), (left, top, right, bottom) = crop.compute_geometry(image)
    # The vectorized kernel needs the channels last in memory.
    pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
    mode = crop.resampling.name.lower()
    resized = functional.interpolate(pixels, (height, width), mode=mode, antialias=True)
    return resized.numpy()[0].transpose(1, 2, 0)[top:bottom, left:right].copy()


def create_pixel_embedder(
    forward: Callable[[torch.Tensor], torch.Tensor],
    runtime: Runtime,
    mean: Sequence[float],
    std: Sequence[float],
) -> Callable[[list[np.ndarray]], OutputArrays]:
    """Return a function that normalizes uint8 crops by `mean` and `std`, and runs `forward`.

    The conversion to float runs on the device, so that a quarter of the bytes are copied.
    """
    pixel_mean = 255 * torch.tensor(mean, device=runtime.device)
    pixel_std = 255 * torch.tensor(std, device=runtime.device)

    def forward_pixels(pixels: torch.Tensor) -> torch.Tensor:
        return forward(pixels.float().sub_(pixel_mean).div_(pixel_std).permute(0, 3, 1, 2))

    return create_array_embedder(forward_pixels, runtime)


def _are_pixels_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    difference = np.abs(actual.astype(np.int16) - expected)
    return difference.max() <= _MAX_DIFFERENCE and difference.mean() <= _MAX_MEAN_DIFFERENCE
