import pytest
from helpers import run_mmsa


@pytest.fixture(scope="session")
def model_path(sample_store, create_once):
    """A scored model of the sample's CLIP embeddings. Tests copy it before they modify it."""

    def train_model(directory):
        options = ["--features", "clip_image+clip_text", "--recipe", "best(bags=1)"]
        process = run_mmsa("train", sample_store.path, "--out", directory / "model", *options)
        assert "f1_macro" in process.stdout, process.stderr

    return create_once("sample-model", train_model) / "model"
