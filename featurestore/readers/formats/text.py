"""Decoding of text files."""

import re
from pathlib import Path

import chardet

from featurestore.readers.common.report import ReadReport
from featurestore.utils.errors import ArgumentError, DataError

# What current editors and spreadsheets write. More candidates misdetect more short files.
_CANDIDATE_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "mac-roman"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("gb18030", "big5", "cp932", "cp949"),
)
# MVSA's texts are English with GB18030 quotation marks and ellipses, which chardet misdetects.
_GB18030_PUNCTUATION = re.compile(rb"(?<![\x80-\xff])\xa1[\xaa\xad-\xb1]")
_LFS_POINTER_PREFIX = b"version https://git-lfs"


def read_text(path: Path, encoding: str | None = None) -> tuple[str, ReadReport]:
    """Decode the file at `path` with `encoding`, or else with the detected encoding."""
    data = path.read_bytes()
    encoding = encoding or _detect_encoding(data)
    report = ReadReport(encodings={encoding.lower()}, used_files={str(path)})
    return _decode_text(data, path, encoding), report


def read_texts(paths: list[Path], encoding: str | None = None) -> tuple[list[str], ReadReport]:
    """Decode files that contain one post each, with `encoding` or the detected encodings."""
    contents = {path: path.read_bytes() for path in paths}
    encodings = dict.fromkeys(contents, encoding) if encoding else _detect_encodings(contents)
    texts = [_decode_text(data, path, encodings[path]) for path, data in contents.items()]
    report = ReadReport(
        encodings={name.lower() for name in encodings.values()}, used_files=set(map(str, contents))
    )
    return texts, report


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Read a list of ids or labels.

    Args:
        path: A text file in any supported encoding.

    Returns:
        The 1-based number and the stripped text of each line that contains a value.

    Raises:
        DataError: The file cannot be decoded, or is a Git LFS pointer.
    """
    text, _ = read_text(path)
    lines = enumerate(text.splitlines(), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip(' \t,;"')]


def reject_lfs_pointer(path: Path, data: bytes | None = None) -> None:
    """Raise `DataError` if the file is a Git LFS pointer. Pass `data` if it was read already."""
    if data is None:
        with path.open("rb") as file:
            data = file.read(len(_LFS_POINTER_PREFIX))
    if data.startswith(_LFS_POINTER_PREFIX):
        raise DataError(
            f"{path} is a Git LFS pointer, not the file itself. Run git lfs pull in its repository."
        )


def _detect_encoding(data: bytes) -> str:
    result = chardet.detect(data, include_encodings=_CANDIDATE_ENCODINGS, max_bytes=len(data) + 1)
    return result["encoding"] or "utf-8"


def _detect_encodings(contents: dict[Path, bytes]) -> dict[Path, str]:
    """Detect one code page for all non-Unicode files, because one post is too short a sample."""
    non_ascii = {path: data for path, data in contents.items() if not data.isascii() or 0 in data}
    gb18030_count = sum(bool(_GB18030_PUNCTUATION.search(data)) for data in non_ascii.values())
    if 2 * gb18030_count > len(non_ascii):
        return dict.fromkeys(contents, "gb18030")
    detected = {path: _detect_encoding(data) for path, data in non_ascii.items()}
    legacy_paths = [path for path, encoding in detected.items() if "utf" not in encoding.lower()]
    code_page = _detect_encoding(b"\n".join(contents[path] for path in legacy_paths))
    return dict.fromkeys(contents, "ascii") | detected | dict.fromkeys(legacy_paths, code_page)


def _decode_text(data: bytes, path: Path, encoding: str) -> str:
    reject_lfs_pointer(path, data)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ArgumentError(
            f"`encoding` must name a text encoding, such as 'utf-8', got {encoding!r}."
        ) from None
    except UnicodeError as error:
        raise DataError(
            f"{path} is not valid {encoding} text ({error}). Set `encoding` to its encoding."
        ) from None
