"""`hf:` and `timm:` backbones load the requested revision, and match their library's output."""

import hashlib
import io

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import sentencepiece
import timm
import torch
import transformers
from checkpoints import TINY_BERT_CONFIG, write_tiny_bert
from PIL import Image
from servers import FakeHub, Response

from featurestore import BackboneError, embed, extract, identity_of
from featurestore.backbones.weights import HubWeights

TEXTS = ["a b", "b a a b " * 50]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    return FakeHub(tmp_path, monkeypatch)


@torch.no_grad()
def compute_mean_state(model, token_ids):
    return model.eval()(torch.tensor([token_ids])).last_hidden_state[0].mean(dim=0).numpy()


@torch.no_grad()
def compute_timm_embedding(model, image):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    features = model.eval().forward_features(transform(image)[None])
    return model.forward_head(features, pre_logits=True)


def test_revision_selects_weights_and_is_recorded(hub, tmp_path, path):
    old_commit = hub.push_commit("org/model", write_tiny_bert(tmp_path / "old", seed=1), "v1")
    main_commit = hub.push_commit("org/model", write_tiny_bert(tmp_path / "new", seed=2))
    expected_sources = {
        "hf:org/model": ("new", main_commit),
        "hf:org/model@v1": ("old", old_commit),
        f"hf:org/model@{old_commit}": ("old", old_commit),
    }
    posts = pd.DataFrame({"id": [0, 1], "text": TEXTS})
    store = extract(posts, path, list(expected_sources), precision="fp32").store
    for name, (directory_name, commit) in expected_sources.items():
        expected = embed(f"hf:{tmp_path / directory_name}", TEXTS)
        np.testing.assert_allclose(store.load(name), expected, atol=1e-5)
        assert store.backbones[name].weights == f"org/model@{commit}"

    hub.request_count = 0
    store = extract(posts, path, ["hf:org/model@v1"], cleaning="paper").store
    assert store.backbones["hf:org/model@v1@paper"].identity.cleaning == "paper"
    assert hub.request_count == 0


def test_unknown_or_unsupported_revision_is_rejected(hub, fake_backbones, tmp_path):
    hub.push_commit("org/model", write_tiny_bert(tmp_path / "model"))
    with pytest.raises(BackboneError, match="at revision 'v2'"):
        identity_of("hf:org/model@v2")
    assert identity_of("hf:org/model@main@label") == identity_of("hf:org/model")
    with pytest.raises(BackboneError, match="a revision"):
        identity_of(f"letters@{'0' * 40}")


def test_files_come_from_one_commit_when_branch_moves(hub, tmp_path):
    hub.push_commit("org/model", write_tiny_bert(tmp_path / "old"))
    huggingface_hub.hf_hub_download("org/model", "vocab.txt")
    new_directory = write_tiny_bert(tmp_path / "new")
    (new_directory / "vocab.txt").write_text("new vocabulary")
    hub.push_commit("org/model", new_directory)
    weights_path = HubWeights("org/model", support_files=("vocab.txt",)).find().path
    assert weights_path.with_name("vocab.txt").read_text() == "new vocabulary"


def test_bertweet_gets_bpe_codes_and_128_tokens(hub, tmp_path):
    config = transformers.RobertaConfig(
        vocab_size=8,
        max_position_embeddings=130,
        tokenizer_class="BertweetTokenizer",
        **TINY_BERT_CONFIG,
    )
    model = transformers.RobertaModel(config)
    directory = tmp_path / "model"
    model.save_pretrained(directory)
    (directory / "vocab.txt").write_text("ab 1\na@@ 1\nb 1\n")
    (directory / "bpe.codes").write_text("a b</w> 1\n")
    hub.push_commit("org/bertweet", directory)
    expected = [compute_mean_state(model, [0, *[4] * count, 2]) for count in (1, 126)]
    np.testing.assert_allclose(embed("hf:org/bertweet", ["ab", "ab " * 200]), expected, atol=1e-5)


@pytest.mark.parametrize("class_name", ["T5EncoderModel", "T5Model", "MT5EncoderModel"])
def test_t5_loads_with_only_sentencepiece_tokenizer(hub, tmp_path, class_name):
    tokenizer_file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["flood water rises", "we need water"]),
        model_writer=tokenizer_file,
        hard_vocab_limit=False,
        minloglevel=2,
        vocab_size=30,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
    )
    model_class = getattr(transformers, class_name)
    sizes = {"vocab_size": 130, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = model_class(model_class.config_class(**sizes))
    directory = tmp_path / "model"
    model.save_pretrained(directory)
    (directory / "spiece.model").write_bytes(tokenizer_file.getvalue())
    hub.push_commit("org/t5", directory)
    processor = sentencepiece.SentencePieceProcessor(model_proto=tokenizer_file.getvalue())
    expected = compute_mean_state(model.encoder, [*processor.encode("we need water"), 1])
    np.testing.assert_allclose(embed("hf:org/t5", ["we need water"])[0], expected, atol=1e-5)


def test_timm_downloads_from_configured_repository(hub, tmp_path):
    directory = tmp_path / "model"
    directory.mkdir()
    (directory / "pytorch_model.bin").write_bytes(b"weights")
    commit = hub.push_commit("apple/mobileclip_b_timm", directory)
    (directory / "model.safetensors").write_bytes(b"other weights")
    hub.push_commit("apple/mobileclip_b_timm", directory)
    name = "timm:vit_base_mci_224.apple_mclip"
    assert identity_of(name).weights_sha256 == hashlib.sha256(b"other weights").hexdigest()
    assert identity_of(f"{name}@{commit}").weights_sha256 == hashlib.sha256(b"weights").hexdigest()


def test_timm_downloads_from_url_and_converts_original_layout(hub, server, monkeypatch):
    model_name = "test_vit.r160_in1k"
    model = timm.create_model(model_name)
    checkpoint = io.BytesIO()
    torch.save({"model": model.state_dict()}, checkpoint)
    server.routes["/vit.pth"] = Response(checkpoint.getvalue())
    config = timm.models._registry._model_pretrained_cfgs[model_name]
    monkeypatch.setattr(config, "hf_hub_id", None)
    monkeypatch.setattr(config, "url", f"{server.url}/vit.pth")
    image = Image.effect_noise((64, 64), 50).convert("RGB")
    expected = compute_timm_embedding(model, image)
    np.testing.assert_allclose(embed(f"timm:{model_name}", [image]), expected, atol=1e-5)
