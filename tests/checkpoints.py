"""Stub checkpoints: imitations of the weights that are not on the hub, and a tiny BERT."""

import shutil

import numpy as np
import safetensors.torch
import torch
import torchvision
from helpers import SHARED
from torch import nn

from featurestore.backbones.registry import REGISTRY

TINY_BERT_CONFIG = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "intermediate_size": 8,
    "initializer_range": 0.5,
}


def _read_imagenet_state_dict(class_count):
    state_dict = safetensors.torch.load_file(REGISTRY["object"].weights.find().path)
    for name in ("fc.weight", "fc.bias"):
        state_dict[name] = state_dict[name][:class_count].clone()
    return state_dict


def write_scene_checkpoint(path, depth=50):
    """Imitate Places365's file: legacy format, `module.` keys, CUDA tensors, no batch counters."""
    if depth == 50:
        state_dict = _read_imagenet_state_dict(365)
    else:
        state_dict = torchvision.models.resnet101(num_classes=365).state_dict()
    state_dict = {
        f"module.{name}": tensor for name, tensor in state_dict.items() if "num_batches" not in name
    }
    checkpoint = {"arch": f"resnet{depth}", "epoch": 90, "state_dict": state_dict}
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0"))
    return path


def write_affect_checkpoint(path):
    torch.save(_read_imagenet_state_dict(8), path)
    return path


def write_face_checkpoints(directory):
    """Copy the real YuNet and ESR-9 base, and add the seeded branches of reference.npz."""
    shutil.copytree(SHARED / "weights", directory, copy_function=shutil.copyfile)
    directory.chmod(0o755)
    for index in range(1, 10):
        torch.save(generate_branch_state_dict(seed=index), directory / f"Net-Branch_{index}.pt")
    return directory


def generate_branch_state_dict(seed):
    """Return random weights for one branch of ESR-9."""
    layers = nn.ModuleDict({"fc": nn.Linear(512, 8), "fc_dimensional": nn.Linear(8, 2)})
    channels = [128, 128, 256, 256, 512]
    for index in range(1, 5):
        layers[f"conv{index}"] = nn.Conv2d(channels[index - 1], channels[index], 3)
        layers[f"bn{index}"] = nn.BatchNorm2d(channels[index])
    rng = np.random.RandomState(seed)
    state_dict = layers.state_dict()
    for name in sorted(state_dict):
        shape = tuple(state_dict[name].shape)
        if name.endswith("num_batches_tracked"):
            continue
        if name.startswith("bn") and name.endswith(("weight", "running_var")):
            values = rng.uniform(0.5, 1.5, shape)
        elif name.endswith("weight"):
            values = rng.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:]))
        else:
            values = rng.uniform(-0.1, 0.1, shape)
        state_dict[name] = torch.tensor(values, dtype=torch.float32)
    return state_dict


def write_tiny_bert(directory, seed=0, words=("a", "b")):
    """Save a randomly initialized BERT whose vocabulary is `words` and the special tokens."""
    import transformers

    torch.manual_seed(seed)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    config = transformers.BertConfig(vocab_size=len(vocabulary), **TINY_BERT_CONFIG)
    transformers.BertModel(config).save_pretrained(directory)
    (directory / "vocab.txt").write_text("\n".join(vocabulary))
    return directory
