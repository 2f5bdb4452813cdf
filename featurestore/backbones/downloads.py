"""Weights that are downloaded from a URL, verified and cached."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from featurestore.backbones.weights import (
    LocalWeights,
    WeightsInfo,
    WeightsUnavailableError,
    hash_model_files,
)
from featurestore.utils.errors import BackboneError
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.paths import get_cache_directory

TIMEOUT_SECONDS = (5, 60)
"""The connect timeout and the read timeout."""
_CHECKPOINT_SIGNATURES = (b"\x80\x02", b"PK")  # torch's pickle and zip formats.


@dataclass(frozen=True)
class RemoteFile:
    """A URL and its expected hash, if one is published.

    The cache directory is named after the `repr`, so renaming the class or a field discards
    users' downloads.
    """

    url: str
    sha256: str = ""
    git_blob_id: str = ""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def is_valid_content(self, content: bytes) -> bool:
        """Verify a download for which pooch has no SHA-256 to compare with."""
        if self.sha256:
            return True
        if self.git_blob_id:
            blob = b"blob %d\0" % len(content) + content
            return hashlib.sha1(blob).hexdigest() == self.git_blob_id
        return content.startswith(_CHECKPOINT_SIGNATURES)  # Rejects a captive portal's page.


@dataclass(frozen=True)
class UrlWeights:
    """Files at URLs. The loader receives the path of a single file, or the directory of several."""

    files: tuple[RemoteFile, ...]

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        if local_path is not None and len(self.files) == 1:
            return LocalWeights(local_path).find()
        if local_path is not None:
            return self._find_in_directory(local_path.absolute())
        directory = get_cache_directory("weights") / hash_bytes(repr(self.files).encode())[:12]
        paths = [_fetch_file(file, directory / file.name) for file in self.files]
        loader_path = paths[0] if len(paths) == 1 else directory
        return WeightsInfo(loader_path, hash_model_files(*paths), self.files[-1].url)

    def _find_in_directory(self, directory: Path) -> WeightsInfo:
        paths = []
        for file in self.files:
            path = find_file(directory, file.name)
            if not path.exists():
                raise BackboneError(f"{directory} has no {file.name}. Download it from {file.url}")
            paths.append(path)
        return WeightsInfo(directory, hash_model_files(*paths), directory.name)


def find_file(directory: Path, file_name: str) -> Path:
    """Return the first `file_name` at any depth in `directory`, or else `directory / file_name`."""
    return min(directory.rglob(file_name), default=directory / file_name)


def _fetch_file(file: RemoteFile, path: Path) -> Path:
    if path.exists():
        return path
    import pooch

    pooch.get_logger().setLevel("WARNING")

    def download_and_verify(url: str, temp_path: str, _pooch: object) -> None:
        pooch.HTTPDownloader(True, 2**20, timeout=TIMEOUT_SECONDS)(url, temp_path, None)
        if not file.is_valid_content(Path(temp_path).read_bytes()):
            raise ValueError(f"{url} has unexpected content")  # pooch's type for a wrong hash.

    try:
        pooch.retrieve(
            file.url, file.sha256 or None, path.name, path.parent, downloader=download_and_verify
        )
    except (OSError, ValueError) as error:
        cause = _describe_download_error(error)
        raise WeightsUnavailableError(f"{file.url} could not be downloaded ({cause})") from error
    return path


def _describe_download_error(error: Exception) -> str:
    response = getattr(error, "response", None)
    if response is not None:
        return f"HTTP {response.status_code}"
    return "wrong hash or content" if isinstance(error, ValueError) else type(error).__name__
