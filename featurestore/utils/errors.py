"""The exceptions that a user can resolve, and formatting functions for their messages.

A message names a parameter in backticks, as Python spells it: `label` or `overwrite=True`. The
command line converts those to its options. A value is quoted with `repr`, never with backticks.
"""

import errno
import re
from collections.abc import Iterable
from pathlib import Path

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MAX_MESSAGE_LENGTH = 3000


class InputError(ValueError):
    """Base class of every error that a change of the user's files or arguments resolves."""

    def __init__(self, message: str = "") -> None:
        # An oversized message contains an oversized value. Keep the path and the suggested fix.
        if len(message) > _MAX_MESSAGE_LENGTH:
            message = re.sub(r"(\S{300})\S+", r"\1…", message)
        if len(message) > _MAX_MESSAGE_LENGTH:
            message = f"{message[:700]}…{message[-300:]}"
        super().__init__(message)

    def _render_traceback_(self) -> list[str]:
        """Return what IPython displays: the message, without the call stack."""
        return [f"Error: {self}"]


class ArgumentError(InputError):
    """An argument has an invalid value, or conflicts with another argument."""


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument has the wrong type."""


class DataError(InputError):
    """A source or table is malformed, empty, ambiguous or over a size limit."""


class LabelError(InputError):
    """The labels are missing, invalid or too few for the operation."""


class StoreError(InputError):
    """A store lacks the requested rows or embeddings, or its content conflicts with the input."""


class StoreLockedError(StoreError):
    """Another process is writing the store."""


class CorruptFileError(InputError):
    """A store, model or results file is truncated, fails its checksum or has another format."""


class FormatVersionError(InputError):
    """A file has a newer format version than this release supports."""


class BackboneError(InputError):
    """A backbone is unknown, its weights are unavailable, or its output is invalid."""


class DeviceError(InputError):
    """The requested device is unavailable or out of memory, or a worker process died."""


class ServiceError(InputError):
    """A remote service rejected a request, or its client library is not installed."""


class OutputConflictError(InputError):
    """An output path holds a file that this package did not write, or that was edited."""


class FileError(OSError, InputError):
    """The operating system could not read or write a file."""

    def __init__(self, operation: str, path: Path, cause: OSError) -> None:
        super().__init__()
        self.operation = operation
        self.path = path
        self.cause = cause
        self.errno = cause.errno

    def __reduce__(self) -> tuple[type, tuple[str, Path, OSError]]:
        return FileError, (self.operation, self.path, self.cause)

    def __str__(self) -> str:
        reason = (self.cause.strerror or str(self.cause)).rstrip(".")
        sentences = [f"Could not {self.operation} {self.path}: {reason}."]
        if self.operation == "write":
            sentences.append("Any existing file is unchanged.")
        if self.errno in DISK_FULL_ERRNOS:
            sentences.append("Free disk space, and retry.")
        else:
            sentences.append("Check the path and its drive, and retry.")
        return " ".join(sentences)


def truncate_value(value: object, max_length: int = 60) -> str:
    """Return `str(value)`, truncated to `max_length` characters."""
    text = str(value)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` items with commas, and append the count of the others."""
    values = list(items)
    text = ", ".join(truncate_value(value, 200) for value in values[:max_count])
    if len(values) > max_count:
        text += f" and {len(values) - max_count:,} more"
    return text
