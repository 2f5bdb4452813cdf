"""Selecting and hashing a text model's files: its weights, settings, tokenizer and modules."""

import json
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from featurestore.backbones.weights import hash_model_files
from featurestore.utils.errors import BackboneError, format_list
from featurestore.utils.hashing import hash_bytes

POOLING_FILE = "1_Pooling/config.json"
TEXT_MODEL_FILES = ["config.json", "*token*.json", "vocab.*", "merges.txt", "*.model"]
MODULES_FILE = "modules.json"
WEIGHTS_FILE_NAME = re.compile(r"(model|pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)")
# Stored identities do not cover these, so `hash_configuration` must not read them.
_OTHER_TOKENIZER_FILES = [
    "bpe.codes",
    "dict.txt",
    "emoji.json",
    "*_vocab.json",
    "*.spm",
    "*.tiktoken",
]
_SUPPORT_FILES = [
    *TEXT_MODEL_FILES,
    *_OTHER_TOKENIZER_FILES,
    MODULES_FILE,
    "*config*.json",
    "*.jinja",
]
# Such as 1_Pooling, or a router's query_0_Transformer, which modules.json does not list.
_MODULE_DIRECTORY_NAME = re.compile(r"(\w+_)?\d+_[A-Z]\w*")
_POOLING_MODE_BY_FLAG = {"mean_tokens": "mean", "cls_token": "cls"}
_SUPPORTED_POOLING_MODES = ("mean", "cls", "lasttoken")
# Saving a model again changes only these keys, so they are not hashed.
_METADATA_KEYS = ("transformers_version", "_name_or_path", "name_or_path", "__version__")


def read_pooling_mode(directory: Path) -> str:
    """Return the pooling mode in a model's sentence-transformers settings, or else "mean".

    Raises:
        BackboneError: The settings specify several modes, or an unsupported one.
    """
    path = directory / POOLING_FILE
    if not path.exists():
        return "mean"
    settings = _read_settings(path)
    flags = [
        key.removeprefix("pooling_mode_")
        for key, is_enabled in settings.items()
        if key.startswith("pooling_mode_") and is_enabled
    ]
    flagged_modes = [_POOLING_MODE_BY_FLAG.get(flag, flag) for flag in flags]
    modes = settings.get("pooling_mode") or flagged_modes or "mean"
    if not isinstance(modes, list):
        modes = [modes]
    if len(modes) > 1 or modes[0] not in _SUPPORTED_POOLING_MODES:
        raise BackboneError(
            f"{path} specifies {format_list(modes)} pooling, expected one of "
            f"{format_list(_SUPPORTED_POOLING_MODES)}. Add the model's {MODULES_FILE}, or run the "
            "model through register_backbone."
        )
    return modes[0]


def hash_configuration(directory: Path) -> str:
    """Hash the pooling mode, the settings and the tokenizer of a transformers model."""
    contents: dict[str, object] = {"pooling": read_pooling_mode(directory)}
    for pattern in TEXT_MODEL_FILES:
        for path in directory.glob(pattern):
            is_settings = path.name.endswith("config.json")
            contents[path.name] = _read_settings(path) if is_settings else hash_model_files(path)
    return _hash_json(contents)


def hash_other_tokenizer_files(directory: Path) -> str:
    """Hash the tokenizer files that `hash_configuration` omits. Return "" if there are none."""
    paths = sorted(path for pattern in _OTHER_TOKENIZER_FILES for path in directory.glob(pattern))
    return hash_model_files(*paths) if paths else ""


def read_module_directories(modules_path: Path) -> list[str]:
    """Return the relative directory of each module in a `modules.json`.

    Raises:
        BackboneError: The file is malformed, or a directory is outside the model's.
    """
    try:
        paths = [PurePosixPath(module["path"]) for module in json.loads(modules_path.read_bytes())]
    except (ValueError, TypeError, KeyError):
        paths = []
    if not paths or any(path.is_absolute() or ".." in path.parts for path in paths):
        raise BackboneError(
            f"{modules_path} must list modules, each with a path inside the model's directory. "
            "Copy or download it again."
        )
    return [str(path) for path in paths]


def select_model_files(names: Iterable[str], module_directories: Iterable[str]) -> list[str]:
    """Return the weights, settings and tokenizer files among a repository's relative `names`.

    Weights in another format or for another runtime are omitted, and safetensors is preferred.
    """
    directories = {".", *module_directories}
    paths = [
        path
        for path in map(PurePosixPath, sorted(names))
        if str(path.parent) in directories or _MODULE_DIRECTORY_NAME.fullmatch(path.parts[0])
    ]
    weights_paths = [
        path for path in paths if WEIGHTS_FILE_NAME.fullmatch(path.name.removesuffix(".index.json"))
    ]
    safetensors_directories = {
        path.parent for path in weights_paths if path.suffix == ".safetensors"
    }
    selected = [path for path in paths if _is_support_file(path.name)]
    for path in weights_paths:
        if ".safetensors" in path.suffixes or path.parent not in safetensors_directories:
            selected.append(path)
    return [str(path) for path in selected]


def hash_modules(directory: Path) -> tuple[str, str]:
    """Return the hashes of a sentence-transformers model's weights, and of its other files.

    Raises:
        BackboneError: `directory` has no weights, or a malformed JSON file.
    """
    names = (path.relative_to(directory).as_posix() for path in directory.rglob("*"))
    file_names = [name for name in names if (directory / name).is_file()]
    weights_paths = []
    settings: dict[str, object] = {}
    for name in select_model_files(file_names, read_module_directories(directory / MODULES_FILE)):
        path = directory / name
        if WEIGHTS_FILE_NAME.fullmatch(path.name):
            weights_paths.append(path)
        elif fnmatchcase(path.name, "*config*.json"):
            settings[name] = _read_settings(path)
        else:
            settings[name] = hash_model_files(path)
    if not weights_paths:
        raise BackboneError(
            f"{directory} contains no model.safetensors or pytorch_model.bin. "
            "Copy or download the model again."
        )
    return hash_model_files(*weights_paths), _hash_json(settings)


def _is_support_file(file_name: str) -> bool:
    return any(fnmatchcase(file_name, pattern) for pattern in _SUPPORT_FILES)


def _hash_json(value: object) -> str:
    return hash_bytes(json.dumps(value, sort_keys=True).encode())


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes())
        return {key: value for key, value in settings.items() if key not in _METADATA_KEYS}
    except (ValueError, AttributeError):
        raise BackboneError(f"{path} is not a JSON object. Copy or download it again.") from None
