"""The face backbone, with the real YuNet and ESR-9 base and with seeded branches."""

import numpy as np
import pytest
import torch
from checkpoints import generate_branch_state_dict
from helpers import MVSA, SHARED, compute_cosines
from PIL import Image
from torch.nn import functional

from featurestore import extract, read_posts
from featurestore.backbones.models.faces import Esr9, FaceCropper

pytestmark = pytest.mark.real_data


@torch.no_grad()
def test_esr9_matches_original_implementation(stub_weights):
    reference = np.load(SHARED / "weights" / "esr9" / "reference.npz")
    model = Esr9(stub_weights("face"))
    faces = torch.from_numpy(reference["input"])
    base_features = model.compute_base_features(faces)
    np.testing.assert_allclose(base_features, reference["base_output"], rtol=0, atol=1e-4)
    embeddings = model(faces)
    np.testing.assert_allclose(embeddings, reference["synthetic_pooled"], rtol=0, atol=1e-4)
    last_branch = generate_branch_state_dict(seed=9)
    logits = functional.linear(embeddings[8], last_branch["fc.weight"], last_branch["fc.bias"])
    np.testing.assert_allclose(logits, reference["synthetic_emotion_logits"][8], rtol=0, atol=1e-4)


@torch.no_grad()
def test_faces_are_detected_counted_and_averaged(stub_weights, path):
    posts = read_posts(MVSA).head(8)
    weights_directory = stub_weights("face")
    store = extract(posts, path, ["face"], weights={"face": weights_directory}).store
    face_counts = store.details("face")["face_count"].to_numpy()
    embeddings = store.load("face")
    assert 2 <= (face_counts > 0).sum() <= 6
    assert embeddings.any(axis=1).tolist() == (face_counts > 0).tolist()

    row = face_counts.argmax()
    image = Image.open(posts["image_path"][row]).convert("RGB")
    faces = FaceCropper(next(weights_directory.glob("*.onnx")))(image)
    assert len(faces) == face_counts[row] > 1
    assert faces[..., 2].mean() > faces[..., 0].mean()  # Skin has more red, the last BGR channel.
    pixels = torch.from_numpy(faces).permute(0, 3, 1, 2) / 255
    expected = Esr9(weights_directory)(pixels).mean(dim=(0, 1))
    assert compute_cosines(embeddings[[row]], expected[None].numpy()) >= 0.999
