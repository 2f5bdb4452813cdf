"""Each fast path matches its reference or falls back to it. CUDA is used if there is a GPU."""

import copy

import numpy as np
import open_clip
import pytest
import torch
import torchvision
import transformers
from helpers import MVSA, compute_cosines
from PIL import Image
from torch.nn import functional

from featurestore import read_posts
from featurestore.backbones import image_transforms
from featurestore.backbones.inference import run_forward
from featurestore.backbones.model_setup import fold_batch_norms, prepare_for_inference
from featurestore.backbones.models import clip
from featurestore.backbones.models.resnet import fuse_convolutions
from featurestore.backbones.tokenization import HubTokenizer, Tokens, create_text_encoder
from featurestore.posts.images import RESNET_CROP
from featurestore.utils.device import choose_runtime
from featurestore.utils.fast_path import CheckedFastPath

TEXTS = [
    "",
    "Help!!! It's 3.5m DEEP_water, don't go",
    "caf\u00c3\u00a9 &amp;amp; <3 &lt;end_of_text&gt; <end_of_text>",
    "地震 😢 İstanbul\u2019da ΟΔΟΣ \ufb01re\x1b[0m\ttab",
    "flood " * 600,
]


def generate_noise_image(width, height):
    return Image.fromarray(np.random.default_rng(1).integers(0, 256, (height, width, 3), np.uint8))


def test_fast_path_stops_calling_plain_after_its_checks():
    plain_calls = []
    checked = CheckedFastPath("x", abs, lambda n: plain_calls.append(n) or abs(n), int.__eq__, 2)
    assert [checked(number) for number in (-1, -2, -3)] == [1, 2, 3]
    assert plain_calls == [-1, -2]


@pytest.mark.parametrize(
    ("fast", "expected_reason"),
    [(lambda n: 7, "result differs"), (lambda n: n // abs(n - 2) * abs(n - 2), "ZeroDivision")],
)
def test_fast_path_falls_back_and_logs_once(fast, expected_reason, capsys):
    checked = CheckedFastPath("the fast path", fast, int, int.__eq__)
    assert [checked(number) for number in (1, 2, 2)] == [1, 2, 2]
    [message] = capsys.readouterr().err.splitlines()
    assert "the fast path" in message and expected_reason in message


def test_invalid_input_does_not_disable_fast_path():
    checked = CheckedFastPath("x", int, int, int.__eq__)
    with pytest.raises(ValueError, match="invalid literal"):
        checked("text")
    assert checked.enabled


@pytest.mark.parametrize("crop", [clip.CLIP_CROP, RESNET_CROP])
@pytest.mark.parametrize(
    "size", [(641, 427), (333, 901), (333, 632), (30, 21), (224, 224), (1, 1), (2401, 1799)]
)
def test_torch_crop_matches_pillow(crop, size):
    image = generate_noise_image(*size)
    difference = np.abs(image_transforms.crop_with_torch(crop, image).astype(int) - crop(image))
    assert difference.max() <= 2 and difference.mean() < 0.05


def test_wrong_resize_kernel_falls_back_to_pillow(monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    interpolate = functional.interpolate
    monkeypatch.setattr(functional, "interpolate", lambda x, size, **_: interpolate(x, size))
    image = generate_noise_image(500, 375)
    actual = image_transforms.get_fastest_crop.__wrapped__(clip.CLIP_CROP)(image)
    assert np.array_equal(actual, clip.CLIP_CROP(image))
    assert "Disabled resizing with torch" in capsys.readouterr().err


@pytest.fixture
def cudnn_kernels(monkeypatch):
    """Without a GPU, cuDNN's two fused calls are replaced by their documented arithmetic."""

    def convolve_add_relu(inputs, weight, residual, alpha, bias, *geometry):
        return (functional.conv2d(inputs, weight, bias, *geometry) + alpha * residual).relu()

    def convolve_relu(inputs, weight, bias, *geometry):
        return convolve_add_relu(inputs, weight, 0, 1, bias, *geometry)

    if not torch.cuda.is_available():
        monkeypatch.setattr(torch, "cudnn_convolution_relu", convolve_relu)
        monkeypatch.setattr(torch, "cudnn_convolution_add_relu", convolve_add_relu)


def run_fused_resnet(precision):
    """Return the fast path, and the cosines of its embeddings to those of torchvision's model."""
    torch.manual_seed(0)
    model = torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [2, 1, 1, 1]).eval()
    model.fc = torch.nn.Identity()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.bias.data.normal_()
    pixels = torch.randn(3, 3, 64, 64)
    runtime = choose_runtime(precision=precision)
    expected = model(pixels).detach().numpy()
    folded = prepare_for_inference(fold_batch_norms(copy.deepcopy(model)), runtime)
    fused = fuse_convolutions(folded.to(memory_format=runtime.memory_format))
    actual = np.asarray(run_forward(fused, runtime, pixels)["vectors"])
    return fused, compute_cosines(actual, expected)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_fused_resnet_matches_torchvision(cudnn_kernels, precision):
    fused, actual_cosines = run_fused_resnet(precision)
    assert fused.enabled and actual_cosines.min() > 0.99999


def test_fused_resnet_without_residual_falls_back(cudnn_kernels, monkeypatch, capsys):
    add_relu = torch.cudnn_convolution_add_relu
    monkeypatch.setattr(
        torch, "cudnn_convolution_add_relu", lambda x, w, z, *rest: add_relu(x, w, 0 * z, *rest)
    )
    fused, actual_cosines = run_fused_resnet("fp32")
    assert not fused.enabled and actual_cosines.min() > 0.99999
    assert "Disabled cuDNN's fused convolutions" in capsys.readouterr().err


def test_clip_batch_tokenization_matches_open_clip():
    expected = open_clip.tokenize(TEXTS).tolist()
    batch = clip._ClipTokenizer(77).tokenize_batch(TEXTS)
    assert [tokens.ids + [0] * (77 - len(tokens)) for tokens in batch] == expected
    assert [tokens.is_truncated for tokens in batch] == [False] * 4 + [True]


@pytest.mark.real_data
def test_clip_batch_tokenization_matches_on_real_tweets():
    tokenizer = clip._ClipTokenizer(77)
    texts = read_posts(MVSA)["text"].dropna().tolist()[::4]
    assert tokenizer.tokenize_batch(texts) == [tokenizer.tokenize_text(text) for text in texts]


def test_hub_batch_tokenization_matches_transformers():
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    expected = [tokenizer(text, truncation=True, max_length=512)["input_ids"] for text in TEXTS]
    assert [tokens.ids for tokens in HubTokenizer(tokenizer, 512)(TEXTS)] == expected


def test_batch_dependent_tokenization_falls_back(capsys):
    def tokenize_batch(texts):
        return [Tokens([10 + len(texts)], is_truncated=False) for _ in texts]

    encoder = create_text_encoder(tokenize_batch, forward=None)
    assert [tokens.ids for tokens in encoder.get_batch_preparer()(["a", "b"])] == [[11], [11]]
    assert "Disabled batch tokenization" in capsys.readouterr().err
