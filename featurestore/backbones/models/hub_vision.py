"""Any timm or open_clip model, with the preprocessing that its library defines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import timm
import torch
from PIL import Image

from featurestore.backbones.inference import OutputArrays, create_array_embedder
from featurestore.backbones.model_setup import (
    StateDict,
    load_state_dict,
    prepare_for_inference,
    read_checkpoint,
    read_state_dict,
)
from featurestore.backbones.spec import Encoder
from featurestore.utils.device import Runtime
from featurestore.utils.errors import BackboneError

_OPEN_CLIP_IMAGE_KEYS = ("mean", "std", "interpolation", "resize_mode")


def load_timm_encoder(path: Path, runtime: Runtime, *, model_name: str) -> Encoder:
    """Load a timm model without its classifier."""
    try:
        model = timm.create_model(model_name, num_classes=0)
    except RuntimeError as error:
        raise BackboneError(f"timm cannot build {model_name!r}: {error}") from error
    description = f"timm's {model_name}"
    state_dict = read_state_dict(path)
    try:
        load_state_dict(model, state_dict, path, description)
    except BackboneError as mismatch_error:
        del state_dict  # Frees its memory before the checkpoint is read again.
        try:
            converted_state_dict = _convert_timm_checkpoint(path, model_name)
        except Exception:  # timm's converters raise exceptions of many types.
            raise mismatch_error from None
        load_state_dict(model, converted_state_dict, path, description)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    embed_images = create_array_embedder(prepare_for_inference(model, runtime), runtime)
    return Encoder(partial(_transform_to_array, transform), embed_images)


def load_open_clip_image_encoder(
    path: Path, runtime: Runtime, *, architecture: str, tag: str
) -> Encoder:
    """Load the image encoder of an open_clip model."""
    model, transform = _read_open_clip_model(path, runtime, architecture, tag)
    embed_images = create_array_embedder(model.encode_image, runtime)
    return Encoder(partial(_transform_to_array, transform), embed_images)


def load_open_clip_text_encoder(
    path: Path, runtime: Runtime, *, architecture: str, tag: str
) -> Encoder:
    """Load the text encoder of an open_clip model."""
    model, _ = _read_open_clip_model(path, runtime, architecture, tag)
    with _wrap_open_clip_errors(architecture, path):
        tokenizer = open_clip.get_tokenizer(architecture)
    embed_ids = create_array_embedder(model.encode_text, runtime)

    def embed_texts(batch: list[np.ndarray]) -> OutputArrays:
        pad_token_id = tokenizer([""])[0, -1].item()
        return embed_ids(batch) | {"truncated": np.stack(batch)[:, -1] != pad_token_id}

    return Encoder(lambda text: tokenizer([text])[0].numpy(), embed_texts)


def _convert_timm_checkpoint(path: Path, model_name: str) -> StateDict:
    """Convert the keys of a checkpoint from its authors' layout to timm's."""
    overlay = {"state_dict": read_checkpoint(path)}
    # The classifier is kept, because without it timm would leave missing weights random.
    model = timm.create_model(model_name, pretrained=True, pretrained_cfg_overlay=overlay)
    return model.state_dict()


def _read_open_clip_model(
    path: Path, runtime: Runtime, architecture: str, tag: str
) -> tuple[Any, Any]:
    """Return the model on the device, and its image transform."""
    config = open_clip.get_pretrained_cfg(architecture, tag)
    read_state_dict(path)  # Rejects a file that would run code, with this package's message.
    with _wrap_open_clip_errors(architecture, path):
        model, transform = open_clip.create_model_from_pretrained(
            architecture,
            str(path),
            # On a mismatch of the activation, open_clip only warns, and the embeddings are wrong.
            force_quick_gelu=config.get("quick_gelu", False),
            **{f"image_{key}": config[key] for key in _OPEN_CLIP_IMAGE_KEYS},
        )
    # The weights are not cast: open_clip derives the dtype of its activations from theirs.
    return model.eval().to(runtime.device), transform


@contextmanager
def _wrap_open_clip_errors(architecture: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise BackboneError(f"open_clip cannot load {architecture} from {path}: {cause}") from error


def _transform_to_array(
    transform: Callable[[Image.Image], torch.Tensor], image: Image.Image
) -> np.ndarray:
    return transform(image).numpy()
