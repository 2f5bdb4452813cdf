"""The image encoder and the text encoder of SigLIP 2."""

from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from featurestore.backbones.image_transforms import create_pixel_embedder
from featurestore.backbones.inference import create_token_embedder
from featurestore.backbones.model_setup import FullPrecision, prepare_for_inference
from featurestore.backbones.models.hub_text import read_model, read_tokenizer
from featurestore.backbones.spec import Encoder
from featurestore.backbones.tokenization import HubTokenizer, Tokens, create_text_encoder
from featurestore.utils.device import Runtime

TEXT_LENGTH = 64


def load_image_encoder(path: Path, runtime: Runtime) -> Encoder:
    """Load the image encoder, which resizes each image to a square without cropping it."""
    model = read_model(transformers.SiglipVisionModel, path)
    size = model.config.image_size
    if runtime.precision == "bf16":
        vision_model = getattr(model, "vision_model", model)
        input_layers = vision_model.embeddings
        input_layers.patch_embedding = FullPrecision(input_layers.patch_embedding)
        # In bf16, the head's attention copies a matrix for each patch.
        vision_model.head = FullPrecision(vision_model.head)
    prepare_for_inference(model, runtime)

    def resize_to_square(image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))

    def forward(pixels: torch.Tensor) -> torch.Tensor:
        return model(pixel_values=pixels).pooler_output

    return Encoder(resize_to_square, create_pixel_embedder(forward, runtime, [0.5] * 3, [0.5] * 3))


def load_text_encoder(path: Path, runtime: Runtime) -> Encoder:
    """Load the text encoder, which pads each lowercased text to `TEXT_LENGTH` tokens."""
    model = prepare_for_inference(read_model(transformers.SiglipTextModel, path), runtime)
    tokenizer = read_tokenizer(path)
    tokenize_texts = HubTokenizer(tokenizer, TEXT_LENGTH)
    pad_token_id = tokenizer.pad_token_id

    def tokenize_padded(texts: list[str]) -> list[Tokens]:
        # The model attends to its padding and pools the last position, so none can be trimmed.
        return [
            Tokens(tokens.ids + [pad_token_id] * (TEXT_LENGTH - len(tokens)), tokens.is_truncated)
            for tokens in tokenize_texts([text.lower() for text in texts])
        ]

    def forward(ids: torch.Tensor, _mask: torch.Tensor) -> torch.Tensor:
        return model(input_ids=ids).pooler_output

    embed_tokens = create_token_embedder(forward, runtime, pad_token_id)
    return create_text_encoder(tokenize_padded, embed_tokens)
