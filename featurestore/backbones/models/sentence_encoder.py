"""A sentence-transformers repository, run through that library with all of its modules."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from featurestore.backbones.models.hub_text import (
    get_max_token_count,
    read_text_encoder,
    read_tokenizer,
    silence_transformers,
)
from featurestore.backbones.spec import Encoder
from featurestore.backbones.tokenization import CountedText, HubTokenizer, count_tokens, count_words
from featurestore.backbones.weights import LocalWeights
from featurestore.utils.device import Runtime
from featurestore.utils.errors import BackboneError


def load_encoder(modules_path: Path, runtime: Runtime) -> Encoder:
    """Load the model whose `modules.json` is at `modules_path`, without running custom code.

    Raises:
        BackboneError: The model needs custom code, or lacks a file or a weight.
    """
    tokenizer = _validate_transformer(modules_path)
    model = _read_sentence_transformer(modules_path.parent, runtime)
    prepare: Callable[[str], CountedText] = count_words
    if tokenizer is not None:
        model.max_seq_length = get_max_token_count(model[0].auto_model, model.max_seq_length)
        prompt = model.prompts.get(model.default_prompt_name, "")
        prepare = partial(count_tokens, HubTokenizer(tokenizer, model.max_seq_length), prompt)

    def forward(batch: list[CountedText]) -> dict[str, np.ndarray]:
        texts = [counted.text for counted in batch]
        with runtime.autocast():
            embeddings = model.encode(
                texts, batch_size=len(texts), convert_to_tensor=True, show_progress_bar=False
            )
        return {
            "vectors": embeddings.float().cpu().numpy(),
            "truncated": np.array([counted.is_truncated for counted in batch]),
        }

    return Encoder(prepare, forward)


def _validate_transformer(modules_path: Path) -> Any:
    """Return the first module's tokenizer, or None if that module is not a transformer.

    The library only warns about missing weights or tokenizer files, so they are checked here.
    """
    module = json.loads(modules_path.read_bytes())[0]
    module_type = str(module.get("type"))
    if not (
        module_type.startswith("sentence_transformers.") and module_type.endswith("Transformer")
    ):
        return None
    weights_path = LocalWeights(modules_path.parent / module["path"]).find().path
    read_text_encoder(weights_path)
    return read_tokenizer(weights_path)


def _read_sentence_transformer(directory: Path, runtime: Runtime) -> Any:
    try:
        with silence_transformers():
            model = SentenceTransformer(
                str(directory),
                device=str(runtime.device),
                trust_remote_code=False,
                local_files_only=True,
                model_kwargs={"dtype": torch.float32},
            )
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # The library defines no exception type.
        cause = str(error).partition("\n")[0]
        raise BackboneError(
            f"sentence-transformers cannot load {directory} without running its code: {cause}"
        ) from error
    return model.float().eval()
