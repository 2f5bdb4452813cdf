"""SHA-256 digests of bytes and files."""

import hashlib
from pathlib import Path


def hash_bytes(data: bytes) -> str:
    """Return the first 128 bits of the SHA-256 of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:32]


def hash_file(path: Path) -> str:
    """Return the full SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
