"""Downloading the files that a text model needs, all from one commit of its hub repository."""

import json
from pathlib import Path

from featurestore.backbones.repository import (
    MODULES_FILE,
    POOLING_FILE,
    WEIGHTS_FILE_NAME,
    read_module_directories,
    select_model_files,
)
from featurestore.backbones.weights import WeightsUnavailableError, fetch_hub_file, find_cached_file
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.paths import get_cache_directory


def fetch_snapshot(repo: str, revision: str | None, *, needs_modules: bool) -> Path:
    """Return the cache directory of one commit of `repo`, downloading it on the first call.

    Later calls use no network, and return the same commit even if `revision` has moved.

    Args:
        repo: A repository id on the Hugging Face hub.
        revision: A branch, tag or commit. None is the default branch.
        needs_modules: Whether the caller reads the sentence-transformers files, if there are any.

    Raises:
        WeightsUnavailableError: The revision is missing, has no weights or fails to download.
    """
    import huggingface_hub

    cache_key = json.dumps([repo, revision, str(huggingface_hub.constants.HF_HUB_CACHE)])
    record_path = get_cache_directory("repositories") / hash_bytes(cache_key.encode())
    if record_path.exists():
        record = json.loads(record_path.read_bytes())
        if all(Path(record["directory"], name).exists() for name in record["files"]):
            return Path(record["directory"])
    cached_config = find_cached_file(repo, "config.json", revision)
    try:
        model_info = huggingface_hub.model_info(
            repo, revision=cached_config.parent.name if cached_config else revision
        )
    except Exception as error:  # The client propagates its HTTP library's exceptions.
        if cached_config and _is_snapshot_complete(cached_config.parent, needs_modules):
            return cached_config.parent
        raise WeightsUnavailableError.from_hub_error(repo, revision, error) from error
    repo_files = [file.rfilename for file in model_info.siblings or ()]
    directory, names = _download_files(repo, str(model_info.sha), repo_files)
    with atomic_write(record_path) as temp_path:
        temp_path.write_text(json.dumps({"directory": str(directory), "files": names}))
    return directory


def _download_files(repo: str, commit: str, repo_files: list[str]) -> tuple[Path, list[str]]:
    module_directories = []
    if MODULES_FILE in repo_files:
        module_directories = read_module_directories(fetch_hub_file(repo, MODULES_FILE, commit))
    names = select_model_files(repo_files, module_directories)
    if not any(WEIGHTS_FILE_NAME.fullmatch(Path(name).name) for name in names):
        raise WeightsUnavailableError(f"huggingface.co/{repo} has no PyTorch weights")
    paths = [fetch_hub_file(repo, name, commit) for name in names]
    return paths[0].parents[names[0].count("/")], names


def _is_snapshot_complete(directory: Path, needs_modules: bool) -> bool:
    """Return whether a snapshot that another program downloaded is usable offline."""
    has_weights = any(WEIGHTS_FILE_NAME.fullmatch(path.name) for path in directory.iterdir())
    # Without modules.json, a sentence-transformers model would silently lose its last layers.
    is_missing_modules = (directory / POOLING_FILE).exists() and not (
        directory / MODULES_FILE
    ).exists()
    return has_weights and not (needs_modules and is_missing_modules)
