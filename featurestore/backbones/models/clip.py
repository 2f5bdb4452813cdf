"""The image encoder and the text encoder of OpenAI's CLIP ViT-B/32."""

import copy
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import open_clip
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from featurestore.backbones.image_transforms import create_pixel_embedder, get_fastest_crop
from featurestore.backbones.inference import create_token_embedder
from featurestore.backbones.model_setup import (
    FullPrecision,
    load_state_dict,
    prepare_for_inference,
    read_state_dict,
)
from featurestore.backbones.spec import Encoder
from featurestore.backbones.tokenization import Tokens, create_text_encoder
from featurestore.posts.images import CenterCrop
from featurestore.utils.device import Runtime

# These weights also load into ViT-B-32, whose other activation gives wrong embeddings.
ARCHITECTURE = "ViT-B-32-quickgelu"
CLIP_CROP = CenterCrop(224, 224, Image.Resampling.BICUBIC)


class _ImageBlock(nn.Module):
    """An open_clip block with all of its matrices in linear layers, which int8 can replace.

    Only the class token is read from the last block, so that block computes only its query.
    """

    def __init__(self, block: Any, *, is_last: bool) -> None:
        super().__init__()
        self.head_count = block.attn.num_heads
        self.query_count = 1 if is_last else None
        self.ln_1 = block.ln_1
        self.ln_2 = block.ln_2
        self.out_proj = block.attn.out_proj
        self.c_fc = block.mlp.c_fc
        self.c_proj = block.mlp.c_proj
        width = self.c_fc.in_features
        self.in_proj = nn.Linear(width, 3 * width, device="meta")
        self.in_proj.weight = block.attn.in_proj_weight
        self.in_proj.bias = block.attn.in_proj_bias

    def forward(self, states: Tensor, attn_mask: None = None) -> Tensor:
        projected = self.in_proj(self.ln_1(states)).unflatten(2, (3, self.head_count, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        queries = queries[:, :, : self.query_count]
        attention = functional.scaled_dot_product_attention(queries, keys, values)
        states = states[:, : self.query_count] + self.out_proj(attention.transpose(1, 2).flatten(2))
        hidden = self.c_fc(self.ln_2(states))
        return states + self.c_proj(hidden.mul_((1.702 * hidden).sigmoid_()))  # QuickGELU


class _ClipTokenizer:
    """open_clip's tokenizer, with the start and end tokens and without padding."""

    def __init__(self, max_tokens: int) -> None:
        self._max_text_tokens = max_tokens - 2
        self._tokenizer = open_clip.SimpleTokenizer()
        self._word_tokenizer = copy.copy(self._tokenizer)
        self._word_tokenizer.clean_fn = str

    def tokenize_text(self, text: str) -> Tokens:
        return self._add_special_tokens(self._tokenizer.encode(text))

    def tokenize_batch(self, texts: list[str]) -> list[Tokens]:
        """Encode each distinct word once, and skip the slow encoding repair for plain ASCII."""
        encode_word = cache(self._word_tokenizer.encode)
        batch = []
        for text in texts:
            is_plain = text.isascii() and text.isprintable() and "&" not in text
            words = (text.lower() if is_plain else self._tokenizer.clean_fn(text)).split()
            batch.append(self._add_special_tokens([*chain.from_iterable(map(encode_word, words))]))
        return batch

    def _add_special_tokens(self, text_ids: list[int]) -> Tokens:
        limit = self._max_text_tokens
        ids = [self._tokenizer.sot_token_id, *text_ids[:limit], self._tokenizer.eot_token_id]
        return Tokens(ids, is_truncated=len(text_ids) > limit)


def load_image_encoder(path: Path, runtime: Runtime) -> Encoder:
    """Load the image encoder from an open_clip checkpoint."""
    model = _create_meta_model().visual
    state_dict = {
        name.removeprefix("visual."): tensor
        for name, tensor in read_state_dict(path).items()
        if name.startswith("visual.")
    }
    load_state_dict(model, state_dict, path, f"open_clip's {ARCHITECTURE}")
    blocks = model.transformer.resblocks
    model.transformer.resblocks = nn.ModuleList(
        _ImageBlock(block, is_last=block is blocks[-1]) for block in blocks
    )
    if runtime.precision == "bf16":
        model.conv1 = FullPrecision(model.conv1)  # In bf16 it lowers the cosine to 0.9977.
    prepare_for_inference(model, runtime)
    embed_pixels = create_pixel_embedder(
        model, runtime, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD
    )
    return Encoder(get_fastest_crop(CLIP_CROP), embed_pixels)


def load_text_encoder(path: Path, runtime: Runtime) -> Encoder:
    """Load the text encoder from an open_clip checkpoint."""
    model = _create_meta_model()
    del model.visual
    load_state_dict(model, read_state_dict(path), path, f"open_clip's {ARCHITECTURE}")
    max_tokens = model.context_length
    model.attn_mask = torch.full((max_tokens, max_tokens), -torch.inf).triu(1)
    prepare_for_inference(model, runtime)
    tokenizer = _ClipTokenizer(max_tokens)

    def forward(ids: Tensor, _mask: Tensor) -> Tensor:
        # Attention is causal, so omitting the padding to 77 tokens does not change the result.
        length = ids.shape[1]
        states = model.token_embedding(ids) + model.positional_embedding[:length]
        states = model.transformer(states, attn_mask=model.attn_mask[:length, :length])
        end_states = states[torch.arange(len(ids), device=ids.device), ids.argmax(dim=1)]
        return model.ln_final(end_states) @ model.text_projection

    embed_tokens = create_token_embedder(forward, runtime, pad_token_id=0)
    return create_text_encoder(tokenizer.tokenize_batch, embed_tokens, tokenizer.tokenize_text)


def _create_meta_model() -> Any:
    with torch.device("meta"):  # Skips the random initialization of 150 million weights.
        return open_clip.CLIP(**open_clip.get_model_config(ARCHITECTURE))
