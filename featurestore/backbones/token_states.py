"""The hidden state of each token of a text, for heads that tag words."""

from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

from featurestore.backbones.model_setup import prepare_for_inference
from featurestore.backbones.models.hub_text import read_model, read_tokenizer
from featurestore.backbones.registry import find_backbone
from featurestore.utils.device import INT8, choose_runtime, create_int8_runtime
from featurestore.utils.paths import to_path

MAX_TOKEN_COUNT = 256


@dataclass(frozen=True)
class TokenizedText:
    """A text's tokens. Its `len` is their count.

    Attributes:
        ids: The token ids.
        offsets: The start and end of each token in the text, in characters.
    """

    ids: list[int]
    offsets: list[tuple[int, int]]

    def __len__(self) -> int:
        return len(self.ids)


class TokenEncoder:
    """The tokenizer and the first layers of a transformers backbone.

    Args:
        backbone: The backbone's name.
        layer_count: The number of transformer layers to load.
        weights: A local file of the backbone's weights.
        device: The device, or None for the fastest.
        precision: "fp32", "fp16", "bf16" or "int8", or None for the fastest on the device.
    """

    def __init__(
        self,
        backbone: str,
        layer_count: int,
        weights: str | Path | None = None,
        device: str | None = None,
        precision: str | None = None,
    ) -> None:
        user_path = None if weights is None else to_path(weights)
        path = find_backbone(backbone).weights.find(user_path).path
        if precision == INT8:
            self._runtime = create_int8_runtime()
        else:
            self._runtime = choose_runtime(device, precision)
        self._tokenizer = read_tokenizer(path)
        model = read_model(transformers.AutoModel, path, num_hidden_layers=layer_count)
        self._model = prepare_for_inference(model, self._runtime)

    def tokenize(self, text: str) -> TokenizedText:
        """Return the first `MAX_TOKEN_COUNT` tokens of `text`."""
        encoding = self._tokenizer(
            text, truncation=True, max_length=MAX_TOKEN_COUNT, return_offsets_mapping=True
        )
        return TokenizedText(encoding["input_ids"], encoding["offset_mapping"])

    def compute_states(self, batch: list[TokenizedText]) -> list[torch.Tensor]:
        """Return an fp16 tensor of shape [tokens, dim] for each text, on the CPU."""
        token_ids = [tokens.ids for tokens in batch]
        inputs = self._tokenizer.pad({"input_ids": token_ids}, return_tensors="pt")
        with torch.no_grad(), self._runtime.autocast():
            states = self._model(**inputs.to(self._runtime.device)).last_hidden_state.half().cpu()
        return [padded[: len(tokens)] for padded, tokens in zip(states, batch, strict=True)]
