"""A model's safetensors file, whose metadata holds a JSON header and a checksum of every byte."""

import json
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import xxhash

from featurestore import ArgumentError, CorruptFileError, FormatVersionError, InputError
from featurestore.utils.atomic_write import wrap_os_errors
from featurestore.utils.outputs import OutputKind, write_output
from mmsa_utils.prediction.heads import Tensors

FORMAT_VERSION = 2
_HEADER_KEY = "disaster-mmsa"
# A safetensors file starts with the length of its JSON header, in this many bytes.
_LENGTH_SIZE = 8
# The checksum is computed with this placeholder as its own value.
_CHECKSUM_PLACEHOLDER = "0" * 16
# This cannot match inside the `_HEADER_KEY` value, where quotes are escaped.
_CHECKSUM_PATTERN = re.compile(rb'[{,]"checksum":"([^"]{16})"')


def write_model_file(path: Path, header: dict[str, Any], tensors: Tensors) -> None:
    """Write `header` and `tensors` to `path` atomically, with a checksum."""
    metadata = {
        _HEADER_KEY: json.dumps({"version": FORMAT_VERSION, **header}),
        "checksum": _CHECKSUM_PLACEHOLDER,
    }
    with write_output(path, MODEL_OUTPUT) as temp_path:
        temp_path.write_bytes(_insert_checksum(safetensors.torch.save(tensors, metadata)))


def read_model_file(path: Path) -> tuple[dict[str, Any], Tensors]:
    """Return the header and the tensors of a model's file, after verifying its checksum.

    Raises:
        ArgumentError: There is no file at `path`.
        CorruptFileError: The file fails its checksum, or is not a model.
        FormatVersionError: A later release wrote the file.
    """
    if not path.is_file():
        raise ArgumentError(
            f"The model file {path} is missing. Check the path, or run train to create it."
        )
    with wrap_os_errors("read", path), path.open("rb") as file:
        prefix = file.read(_LENGTH_SIZE + 1)
        if prefix[_LENGTH_SIZE:] != b"{":  # Avoids reading a huge file of another format.
            raise create_corruption_error(path)
        content = prefix + file.read()
    try:
        metadata = json.loads(content[_LENGTH_SIZE : _find_header_end(content)])["__metadata__"]
        header = json.loads(metadata[_HEADER_KEY])
        is_format_1 = header["version"] == 1 and metadata.keys() == {_HEADER_KEY}
        if not (is_format_1 or ("checksum" in metadata and _insert_checksum(content) == content)):
            raise ValueError("checksum mismatch")
        is_newer_format = header["version"] > FORMAT_VERSION
        tensors = safetensors.torch.load(content)
    except Exception as error:  # safetensors and torch raise many exception types.
        raise create_corruption_error(path) from error
    if is_newer_format:
        raise FormatVersionError(
            f"{path} has format version {header['version']}; this release supports up to "
            f"{FORMAT_VERSION}. Upgrade disaster-mmsa."
        )
    return header, tensors


def create_corruption_error(path: Path) -> CorruptFileError:
    """Return the error for a file that cannot be loaded as a model."""
    return CorruptFileError(
        f"{path} is corrupt, or is not a model that train saved. Copy it again, or use a backup."
    )


def _find_header_end(content: bytes) -> int:
    return _LENGTH_SIZE + int.from_bytes(content[:_LENGTH_SIZE], "little")


def _insert_checksum(content: bytes) -> bytes:
    [match] = _CHECKSUM_PATTERN.finditer(content[: _find_header_end(content)])
    prefix = content[: match.start(1)]
    suffix = content[match.end(1) :]
    checksum = xxhash.xxh3_64_hexdigest(prefix + _CHECKSUM_PLACEHOLDER.encode() + suffix)
    return prefix + checksum.encode() + suffix


def _is_model_file(path: Path) -> bool:
    try:
        read_model_file(path)
    except InputError:
        return False
    return True


MODEL_OUTPUT = OutputKind("model", _is_model_file, has_checksum=True)
