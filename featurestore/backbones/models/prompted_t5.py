"""An instruction-tuned T5, whose embedding is the decoder's first state after a question."""

from pathlib import Path

import torch
import transformers

from featurestore.backbones.inference import create_token_embedder
from featurestore.backbones.model_setup import FullPrecision, prepare_for_inference
from featurestore.backbones.models.hub_text import read_model, read_tokenizer
from featurestore.backbones.spec import Encoder
from featurestore.backbones.tokenization import HubTokenizer, Tokens, create_text_encoder
from featurestore.utils.device import Runtime


def load_encoder(path: Path, runtime: Runtime, *, question: str, max_tokens: int) -> Encoder:
    """Load an encoder that truncates each text to `max_tokens`, and then appends `question`."""
    model = read_model(transformers.AutoModel, path, "t5")
    if runtime.precision == "fp16":
        # These layers output values of 250,000, and the maximum of fp16 is 65,504.
        for block in [module for module in model.modules() if hasattr(module, "wo")]:
            block.wo = FullPrecision(block.wo)
    prepare_for_inference(model, runtime)
    tokenizer = read_tokenizer(path)
    question_ids = tokenizer(question)["input_ids"]
    tokenize_texts = HubTokenizer(tokenizer, max_tokens, add_special_tokens=False)

    def tokenize_with_question(texts: list[str]) -> list[Tokens]:
        return [
            Tokens(tokens.ids + question_ids, tokens.is_truncated)
            for tokens in tokenize_texts(texts)
        ]

    def forward(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        start_ids = torch.full_like(ids[:, :1], model.config.decoder_start_token_id)
        output = model(
            input_ids=ids, attention_mask=mask, decoder_input_ids=start_ids, use_cache=False
        )
        return output.last_hidden_state[:, 0]

    embed_tokens = create_token_embedder(forward, runtime, tokenizer.pad_token_id)
    return create_text_encoder(tokenize_with_question, embed_tokens)
