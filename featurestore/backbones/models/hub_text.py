"""Text encoders from the transformers library."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers

from featurestore.backbones.inference import create_token_embedder
from featurestore.backbones.model_setup import prepare_for_inference
from featurestore.backbones.repository import WEIGHTS_FILE_NAME, read_pooling_mode
from featurestore.backbones.spec import Encoder
from featurestore.backbones.tokenization import HubTokenizer, create_text_encoder
from featurestore.utils.device import Runtime
from featurestore.utils.errors import BackboneError, truncate_value

MAX_TOKENS = 512
_ENCODER_CLASS_NAMES = {
    "t5": "T5EncoderModel",
    "mt5": "MT5EncoderModel",
    "umt5": "UMT5EncoderModel",
    "longt5": "LongT5EncoderModel",
}


def load_encoder(
    path: Path,
    runtime: Runtime,
    *,
    layer_count: int = 1,
    extra_layer: int | None = None,
    max_tokens: int = MAX_TOKENS,
    pooling: str = "mean",
    model_type: str = "",
) -> Encoder:
    """Load an encoder that sums the last hidden layers, and pools over the non-padding tokens.

    Args:
        path: The weights file, in the directory of its configuration and tokenizer.
        runtime: The device and the precision.
        layer_count: The number of final hidden layers to sum.
        extra_layer: The index of a layer to concatenate before that sum, doubling the dimension.
        max_tokens: The length at which texts are truncated, unless the model's limit is lower.
        pooling: "mean", "cls" or "lasttoken".
        model_type: The expected `model_type` in the configuration, or "" for any.

    Raises:
        BackboneError: The model cannot be loaded, or is not a text encoder.
    """
    model = read_text_encoder(path, model_type)
    if hasattr(model.config, "vision_config") or model.main_input_name != "input_ids":
        raise BackboneError(
            f"{path.parent} is not a text encoder. Use the prefix timm: or open_clip_text: for it."
        )
    model = prepare_for_inference(model, runtime)
    tokenizer = read_tokenizer(path)

    def forward(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        output = model(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        states = torch.stack(output.hidden_states[-layer_count:]).sum(dim=0, dtype=torch.float32)
        if extra_layer is not None:
            states = torch.cat([output.hidden_states[extra_layer].float(), states], dim=2)
        return _pool_states(states, mask, pooling)

    max_tokens = get_max_token_count(model, min(tokenizer.model_max_length, max_tokens))
    embed_tokens = create_token_embedder(forward, runtime, tokenizer.pad_token_id or 0)
    return create_text_encoder(HubTokenizer(tokenizer, max_tokens), embed_tokens)


def load_repository_encoder(path: Path, runtime: Runtime) -> Encoder:
    """Load an `hf:` model, with the pooling mode that its repository specifies."""
    return load_encoder(path, runtime, pooling=read_pooling_mode(path.parent))


def _pool_states(states: torch.Tensor, mask: torch.Tensor, pooling: str) -> torch.Tensor:
    if pooling == "mean":
        return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
    token_indices = 0 if pooling == "cls" else mask.sum(dim=1) - 1
    return states[torch.arange(len(states)), token_indices]


def get_max_token_count(model: Any, requested_count: int) -> int:
    """Return `requested_count`, or fewer if `model` has no position embedding for that many."""
    position_count = getattr(model.config, "max_position_embeddings", None) or 0
    if position_count <= 0:  # The model has relative positions. XLNet reports -1.
        return requested_count
    position_embeddings = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(position_embeddings, "padding_idx", None)
    if padding_index is not None:  # In RoBERTa-style models, positions start after this index.
        position_count -= padding_index + 1
    return min(requested_count, position_count)


def read_text_encoder(path: Path, model_type: str = "") -> Any:
    """Load the model at `path`, or only the encoder of an encoder-decoder model.

    Raises:
        BackboneError: The model cannot be loaded, lacks a weight or is not of `model_type`.
    """
    model = read_model(_TextEncoderLoader, path, model_type)
    return model.get_encoder() if model.config.is_encoder_decoder else model


class _TextEncoderLoader:
    """Like `AutoModel`, but builds T5 without its decoder, whose weights a repository may lack."""

    @staticmethod
    def from_pretrained(directory: Path, **options: Any) -> Any:
        config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
        class_name = _ENCODER_CLASS_NAMES.get(config.model_type, "AutoModel")
        return getattr(transformers, class_name).from_pretrained(directory, **options)


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Suppress transformers' warnings about the heads and encoders that are omitted on purpose."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


@silence_transformers()
def read_model(model_class: Any, path: Path, model_type: str = "", **config_overrides: Any) -> Any:
    """Load the weights at `path` in fp32 with `model_class.from_pretrained`.

    Raises:
        BackboneError: The model needs custom code, lacks a weight or is not of `model_type`.
    """
    # transformers takes a directory, and would load another file than the one that was hashed.
    if not WEIGHTS_FILE_NAME.fullmatch(path.name):
        raise BackboneError(
            f"{path} must be named model.safetensors, and be in the directory of its config.json."
        )
    try:
        model, loading_info = model_class.from_pretrained(
            path.parent,
            dtype=torch.float32,
            use_safetensors=path.suffix == ".safetensors",
            output_loading_info=True,
            trust_remote_code=False,
            **config_overrides,
        )
    except Exception as error:  # transformers defines no exception type.
        cause = str(error).partition("\n")[0]
        raise BackboneError(
            f"transformers cannot load {path.parent} without running its code: {cause} "
            "Pass a directory with config.json, the weights and the tokenizer."
        ) from error
    if model_type and model.config.model_type != model_type:
        raise BackboneError(
            f"{path} is another model: its type is {model.config.model_type!r}, expected "
            f"{model_type!r}. Use the backbone hf:DIRECTORY for it."
        )
    missing_keys = [name for name in loading_info["missing_keys"] if "pooler" not in name]
    if missing_keys:
        raise BackboneError(
            f"{path} lacks weights that the model needs, such as {min(missing_keys)}. "
            "Pass a complete checkpoint."
        )
    return model


# A large tokenizer takes seconds to load, and the places head needs the same one again.
@lru_cache(maxsize=1)
@silence_transformers()
def read_tokenizer(path: Path) -> Any:
    """Load the tokenizer in the directory of the weights file `path`.

    Raises:
        BackboneError: The tokenizer is missing or cannot be loaded.
    """
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(path.parent, trust_remote_code=False)
    except Exception as error:  # transformers defines no exception type.
        cause = " ".join(str(error).split())
        raise BackboneError(
            f"The tokenizer in {path.parent} cannot be loaded: {truncate_value(cause, 300)}"
        ) from error
    # Without its files, transformers creates a tokenizer that has only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise BackboneError(
            f"{path.parent} has no tokenizer. Add the model's tokenizer.json to it."
        )
    return tokenizer
