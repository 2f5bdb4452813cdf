"""results.npz: NumPy arrays in a zip archive, which has a checksum for each of them.

The keys are part of the file format, and some differ from the names of the fields.
"""

import io
import json
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.utils.atomic_write import atomic_write, wrap_os_errors
from featurestore.utils.errors import (
    ArgumentError,
    CorruptFileError,
    FormatVersionError,
    InputError,
)
from featurestore.utils.outputs import OutputKind, write_output
from mmsa_utils.evaluation.base_results import BaseResults
from mmsa_utils.evaluation.record import Run, Setting
from mmsa_utils.folds.splits import Fold
from mmsa_utils.fusion.recipes import Recipe

Arrays = dict[str, np.ndarray]
RESULTS_FILE = "results.npz"
FORMAT_VERSION = 2
_MAX_ZIP_ENTRY_COUNT = 0xFFFF  # The count in the end-of-archive record saturates here.


def write_results_file(results: BaseResults, path: Path) -> None:
    """Implement `Results.save`."""
    arrays = _encode_results(results)
    with write_output(path, OutputKind("results", is_results_file, has_checksum=True)) as temp_path:
        _save_npz(arrays, temp_path)


def read_result_fields(path: Path) -> dict[str, Any]:
    """Return the constructor arguments of `Results` from a file, or its directory."""
    if path.is_dir():
        path /= RESULTS_FILE
    if not path.is_file():
        raise ArgumentError(
            f"{path} does not exist. Create a results file with mmsa evaluate STORE --out DIR."
        )
    try:
        arrays = read_arrays(path)
        metadata = json.loads(arrays["about"].item())
        if metadata["version"] <= FORMAT_VERSION:
            return _decode_results(metadata, arrays)
    except (KeyError, ValueError, TypeError) as error:
        raise CorruptFileError(
            f"{path} is corrupt, or is not a results file. Copy it again, or create one with mmsa "
            "evaluate STORE --out DIR."
        ) from error
    raise FormatVersionError(
        f"{path} has format version {metadata['version']}; this release supports up to "
        f"{FORMAT_VERSION}. Upgrade disaster-mmsa."
    )


def is_results_file(path: Path) -> bool:
    """Return whether `path` is a results file with valid checksums."""
    try:
        read_result_fields(path)
    except InputError:
        return False
    return True


def write_arrays(arrays: Arrays, path: Path) -> None:
    """Write an .npz file atomically."""
    with atomic_write(path) as temp_path:
        _save_npz(arrays, temp_path)


def read_arrays(path: Path) -> Arrays:
    """Read an .npz file, and raise ValueError if any part of it is corrupt."""
    with wrap_os_errors("read", path):
        content = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # Read each entry completely: its checksum is verified only after its last byte.
            entries = {entry.filename: archive.read(entry) for entry in archive.infolist()}
        arrays = {
            name.removesuffix(".npy"): np.load(io.BytesIO(data), allow_pickle=False)
            for name, data in entries.items()
        }
    except Exception as error:  # zipfile and zlib raise many classes for corrupt data.
        raise ValueError(error) from error
    # The central directory has no checksum, but the end-of-archive record counts its entries.
    expected_count = int.from_bytes(content[-12:-10], "little")
    if expected_count != min(len(arrays), _MAX_ZIP_ENTRY_COUNT):
        raise ValueError(f"{path} has {len(arrays)} arrays, expected {expected_count}.")
    return arrays


def _save_npz(arrays: Arrays, path: Path) -> None:
    with path.open("wb") as file:  # Given a path, NumPy would append ".npz" to it.
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def _encode_metadata(results: BaseResults) -> str:
    metadata = {
        "version": FORMAT_VERSION,
        "setting": results.setting.to_dict(),
        "runs": [
            {
                "features": run.features,
                "recipe": asdict(run.recipe),
                "chosen": run.tuned_params,
                "title": run.title,
            }
            for run in results.runs
        ],
        "groups": list(results.groups),
        "curve": None if results.curve is None else results.curve.to_dict("list"),
    }
    return json.dumps(metadata, default=lambda numpy_scalar: numpy_scalar.item())


def _encode_results(results: BaseResults) -> Arrays:
    arrays = {"about": np.array(_encode_metadata(results)), "truth": results.y_true}
    for prefix, keys in (("", results.rows), ("asked/", results.requested_keys)):
        if keys is not None:
            arrays[f"{prefix}tweet_id"] = keys["tweet_id"].to_numpy(str)
            arrays[f"{prefix}image_index"] = keys["image_index"].to_numpy()
    if results.content_hashes is not None:
        arrays["content_hash"] = results.content_hashes
    if results.duplicate_groups is not None:
        arrays["duplicate_groups"] = results.duplicate_groups
    arrays |= _add_prefix("group/", dict(enumerate(results.groups.values())))
    for index, fold in enumerate(results.folds):
        arrays |= _add_prefix(f"fold/{index}/", fold._asdict())
    for index, run in enumerate(results.runs):
        arrays[f"run/{index}/probabilities"] = run.probabilities
        arrays[f"run/{index}/predicted"] = run.predicted
        arrays |= _add_prefix(f"history/{index}/", run.history)
        arrays |= _add_prefix(f"side/{index}/", run.modality_predictions)
        arrays |= _add_prefix(f"rerun/{index}/", dict(enumerate(run.rerun_predictions)))
    return arrays


def _decode_results(metadata: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    fold_count = len(_select_prefix("fold/", arrays)) // len(Fold._fields)
    requested_keys = _select_prefix("asked/", arrays)
    group_values = _select_prefix("group/", arrays).values()
    return {
        "setting": Setting.from_dict(metadata["setting"]),
        "rows": pd.DataFrame({name: arrays[name] for name in ("tweet_id", "image_index")}),
        "y_true": arrays["truth"],
        "folds": [Fold(**_select_prefix(f"fold/{index}/", arrays)) for index in range(fold_count)],
        "runs": [_decode_run(index, run, arrays) for index, run in enumerate(metadata["runs"])],
        "groups": dict(zip(metadata.get("groups", []), group_values, strict=True)),
        "curve": pd.DataFrame(metadata["curve"]) if metadata.get("curve") else None,
        "requested_keys": pd.DataFrame(requested_keys) if requested_keys else None,
        "duplicate_groups": arrays.get("duplicate_groups"),
        "content_hashes": arrays.get("content_hash"),
    }


def _decode_run(index: int, metadata: dict[str, Any], arrays: Arrays) -> Run:
    return Run(
        features=metadata["features"],
        recipe=Recipe(**metadata["recipe"]),
        probabilities=arrays[f"run/{index}/probabilities"],
        predicted=arrays[f"run/{index}/predicted"],
        history=_select_prefix(f"history/{index}/", arrays),
        modality_predictions=_select_prefix(f"side/{index}/", arrays),
        rerun_predictions=list(_select_prefix(f"rerun/{index}/", arrays).values()),
        tuned_params=metadata.get("chosen", []),
        title=metadata.get("title", ""),
    )


def _add_prefix(prefix: str, arrays: dict[Any, np.ndarray]) -> Arrays:
    return {f"{prefix}{key}": array for key, array in arrays.items()}


def _select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Invert `_add_prefix`, and drop the arrays with another prefix."""
    return {
        key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)
    }
