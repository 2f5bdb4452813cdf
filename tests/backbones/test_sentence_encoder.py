"""`hf:` backbones whose repository has a `modules.json` run through sentence-transformers."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from checkpoints import write_tiny_bert
from servers import FakeHub

from featurestore import BackboneError, embed, extract, identity_of

TEXTS = ["a b", "b a a b " * 50]


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "model"


def write_sentence_model(directory, pooling_mode="mean"):
    """Save a BERT with a length limit of 8, a default prompt, a Dense layer and Normalize."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    transformer = modules.Transformer(str(write_tiny_bert(directory)), max_seq_length=8)
    layers = [modules.Pooling(8, pooling_mode), modules.Dense(8, 4), modules.Normalize()]
    options = {"prompts": {"query": "b "}, "default_prompt_name": "query", "device": "cpu"}
    model = SentenceTransformer(modules=[transformer, *layers], **options)
    model.save(str(directory), create_model_card=False)
    return model


def create_posts(texts):
    return pd.DataFrame({"id": range(len(texts)), "text": texts})


@pytest.mark.parametrize(("pooling_mode", "worker_count"), [("mean", 0), ("max", 1)])
def test_embeddings_match_library(
    directory, tmp_path, monkeypatch, path, pooling_mode, worker_count
):
    hub = FakeHub(tmp_path, monkeypatch)
    expected = write_sentence_model(directory, pooling_mode).encode(TEXTS)
    hub.push_commit("org/model", directory)
    options = {"precision": "fp32", "workers": worker_count}
    store = extract(create_posts(TEXTS), path, ["hf:org/model"], **options).store
    np.testing.assert_allclose(store.load("hf:org/model"), expected, atol=1e-5)
    assert store.details("hf:org/model")["truncated"].tolist() == [False, True]


def test_identity_covers_every_module(directory):
    write_sentence_model(directory)
    original = identity_of(f"hf:{directory}")
    dense_path = directory / "2_Dense" / "model.safetensors"
    tensors = {name: 2 * tensor for name, tensor in safetensors.torch.load_file(dense_path).items()}
    safetensors.torch.save_file(tensors, dense_path)
    retrained = identity_of(f"hf:{directory}")
    assert original.differences(retrained) == ["weights_sha256"]
    (directory / "sentence_bert_config.json").write_text('{"max_seq_length": 6}')
    assert retrained.differences(identity_of(f"hf:{directory}")) == ["configuration"]


def test_stored_transformers_group_continues_with_new_group(directory, tmp_path, path):
    model = write_sentence_model(directory)
    name = f"hf:{directory}"
    modules_path = directory / "modules.json"
    hidden_path = modules_path.rename(tmp_path / "hidden.json")  # Version 0.2.0 never read it.
    extract(create_posts(TEXTS[:1]), path, [name], precision="fp32")
    expected_old = embed(name, [*TEXTS, "b"])
    hidden_path.rename(modules_path)

    store = extract(create_posts(TEXTS), path, [name], precision="fp32").store
    new_embeddings = store.load(f"{name}@sentence-transformers")
    np.testing.assert_allclose(new_embeddings, model.encode(TEXTS), atol=1e-5)

    posts = create_posts([*TEXTS, "b"])
    store = extract(posts, path, [f"{name}@transformers"], precision="fp32").store
    np.testing.assert_allclose(store.load(name), expected_old, atol=1e-5)
    assert list(store.backbones) == [name, f"{name}@sentence-transformers"]


def test_model_trained_on_transformers_group_keeps_its_predictions(directory, tmp_path, path):
    from mmsa_utils import predict, predict_one, train

    write_sentence_model(directory)
    hidden_path = (directory / "modules.json").rename(tmp_path / "hidden.json")
    posts = create_posts([" ".join(f"{index:06b}").replace("0", "a") for index in range(40)])
    posts["label"] = ["yes", "no"] * 20
    posts["text"] += [f" {hashlib.sha1(bytes([index])).hexdigest()}" for index in range(40)]
    store = extract(posts, path, [f"hf:{directory}"], precision="fp32").store
    model = train(store, recipe="linear", score=False)
    # The default model's topic heads would download their backbones.
    model.heads |= dict.fromkeys(
        ("text_relevance", "image_relevance", "text_type", "image_type"), model.head("prediction")
    )
    expected = predict(store, model=model)["p_yes"]
    hidden_path.rename(directory / "modules.json")
    actual = predict(posts, model=model, precision="fp32")["p_yes"]
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    single_probability = predict_one(posts["text"][0], model=model)["p_yes"]
    assert single_probability == pytest.approx(expected[0], abs=1e-3)


def test_repository_code_is_not_executed(directory, tmp_path):
    write_sentence_model(directory)
    modules = json.loads((directory / "modules.json").read_text())
    modules[-1]["type"] = "custom_module.Layer"
    (directory / "modules.json").write_text(json.dumps(modules))
    marker_path = tmp_path / "executed"
    (directory / "custom_module.py").write_text(f"open({str(marker_path)!r}, 'w')")
    with pytest.raises(BackboneError, match="without running its code"):
        embed(f"hf:{directory}", TEXTS)
    assert not marker_path.exists()


def test_repository_with_missing_weight_is_rejected(directory):
    write_sentence_model(directory)
    tensors = safetensors.torch.load((directory / "model.safetensors").read_bytes())
    del tensors["embeddings.word_embeddings.weight"]
    safetensors.torch.save_file(tensors, directory / "model.safetensors")
    with pytest.raises(BackboneError, match="lacks weights"):
        embed(f"hf:{directory}", TEXTS)
