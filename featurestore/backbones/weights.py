"""Locating and hashing a backbone's weights, on the Hugging Face hub or on disk."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from featurestore.backbones.names import is_commit_hash
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.errors import BackboneError
from featurestore.utils.hashing import hash_bytes, hash_file
from featurestore.utils.log import logger
from featurestore.utils.paths import get_cache_directory


class WeightsUnavailableError(BackboneError):
    """The weights cannot be downloaded.

    The message has no final period, because the caller appends the backbone's `hint`.
    """

    @classmethod
    def from_hub_error(
        cls, repo: str, revision: str | None, error: Exception, file_name: str = "the model"
    ) -> "WeightsUnavailableError":
        """Describe a failed request for `file_name` of `repo` at `revision`."""
        location = f"huggingface.co/{repo}"
        if revision:
            location += f" at revision {revision!r}"
        message = f"{file_name} could not be downloaded from {location} ({type(error).__name__})"
        if revision and not is_commit_hash(revision):
            message += ". The part after @ is a branch, tag or commit; write a label as @main@LABEL"
        return cls(message)


class HubFileNotFoundError(WeightsUnavailableError):
    """The repository and the revision exist, but have no file of the requested name."""


@dataclass(frozen=True)
class WeightsInfo:
    """The location and the hashes of weights that are on disk.

    Attributes:
        path: The file or directory that the backbone's loader receives.
        sha256: Hash of the weights, for `Identity.weights_sha256`.
        origin: The repository and commit, URL or file name that a store records.
        configuration: Hash of the settings and the tokenizer, for `Identity.configuration`.
        state: Hash of what affects the embeddings but is outside the identity, such as the tensors
            that a user's function references.
    """

    path: Path
    sha256: str
    origin: str
    configuration: str = ""
    state: str = ""


class Weights(Protocol):
    """A source of weights."""

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        """Locate the user's copy at `local_path`, or else download the published weights."""


class NoWeights:
    """The source for a backbone whose weights every user trains or supplies."""

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        if local_path is None:
            raise WeightsUnavailableError("the backbone has no downloadable weights")
        return LocalWeights(local_path).find()


@dataclass(frozen=True)
class VersionedWeights:
    """A version in place of a file, for a backbone that has no weights or loads them itself."""

    version: str
    origin: str

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        if local_path is not None:
            raise BackboneError(
                f"This backbone takes no weights file, got {local_path}. Remove it from `weights`."
            )
        return WeightsInfo(Path(), hash_bytes(self.version.encode()), self.origin)


@dataclass(frozen=True)
class HubWeights:
    """A weights file on the Hugging Face hub, and the support files from the same commit."""

    repo: str
    file_name: str = "model.safetensors"
    support_files: tuple[str, ...] = ()
    revision: str | None = None

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        if local_path is not None:
            return LocalWeights(local_path).find()
        path = fetch_hub_file(self.repo, self.file_name, self.revision)
        commit = path.parents[self.file_name.count("/")].name
        for file_name in self.support_files:
            fetch_hub_file(self.repo, file_name, commit)
        return WeightsInfo(path, hash_model_files(path), f"{self.repo}@{commit}")


@dataclass(frozen=True)
class LocalWeights:
    """A user's weights file, or a directory of shards."""

    path: Path

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        path = (local_path or self.path).absolute()
        if not path.exists():
            raise BackboneError(f"The weights {path} do not exist. Check the path in `weights`.")
        if path.is_file():
            return WeightsInfo(path, hash_model_files(path), path.name)
        shard_paths = sorted(path.glob("*.safetensors")) or sorted(path.glob("*.bin"))
        if not shard_paths:
            raise BackboneError(
                f"{path} contains no .safetensors or .bin file. Pass the weights file itself."
            )
        return WeightsInfo(shard_paths[0], hash_model_files(*shard_paths), path.name)


def fetch_hub_file(repo: str, file_name: str, revision: str | None = None) -> Path:
    """Return the cached copy of a hub file, and download it only if there is none.

    A rerun therefore needs no network, and is unaffected by new commits to the repository.

    Raises:
        HubFileNotFoundError: The repository has no such file.
        WeightsUnavailableError: The download failed.
    """
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        cache_entry = huggingface_hub.try_to_load_from_cache(repo, file_name, revision=revision)
        if isinstance(cache_entry, str):
            return Path(cache_entry)
        if cache_entry is not None:  # The cache also records which files do not exist.
            raise EntryNotFoundError(file_name)
        logger.info(f"Downloading {file_name} of {repo}")
        return Path(huggingface_hub.hf_hub_download(repo, file_name, revision=revision))
    except Exception as error:  # The client propagates its HTTP library's exceptions.
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            raise HubFileNotFoundError(f"huggingface.co/{repo} has no {file_name}") from error
        raise WeightsUnavailableError.from_hub_error(repo, revision, error, file_name) from error


def find_cached_file(repo: str, file_name: str, revision: str | None) -> Path | None:
    """Return the hub cache's copy of `file_name`, or None. This uses no network."""
    import huggingface_hub

    try:
        cache_entry = huggingface_hub.try_to_load_from_cache(repo, file_name, revision=revision)
    except ValueError:  # `repo` is not a valid repository id, which the download reports.
        return None
    return Path(cache_entry) if isinstance(cache_entry, str) else None


def hash_model_files(*paths: Path) -> str:
    """Return the SHA-256 of one file, or the SHA-256 of several files' concatenated hashes."""
    hashes = [_hash_file_cached(path) for path in paths]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def _hash_file_cached(path: Path) -> str:
    # Hashing gigabytes would dominate a rerun that has no new rows.
    stat = path.stat()
    cache_key = f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    cache_path = get_cache_directory("hashes") / hash_bytes(cache_key.encode())
    if not cache_path.exists():
        with atomic_write(cache_path) as temp_path:
            temp_path.write_text(hash_file(path))
    return cache_path.read_text()
