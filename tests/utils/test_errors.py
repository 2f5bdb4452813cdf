"""The exception hierarchy, and the formatting of values in messages."""

import errno
import pickle
from pathlib import Path

import pytest

import featurestore
from featurestore import ArgumentTypeError, DataError, FileError, InputError
from featurestore.utils import errors
from featurestore.utils.errors import format_list, truncate_value

ERROR_CLASSES = [value for name, value in vars(errors).items() if name.endswith("Error")]


def create_error(error_class):
    if error_class is FileError:
        return FileError("write", Path("table.csv"), OSError(errno.ENOSPC, "No space left"))
    return error_class("`limit` must be positive, got 0.")


@pytest.mark.parametrize("error_class", ERROR_CLASSES)
def test_error_is_exported_subclass_of_input_error(error_class):
    assert getattr(featurestore, error_class.__name__) is error_class
    assert issubclass(error_class, InputError)
    assert issubclass(error_class, ValueError)


@pytest.mark.parametrize("error_class", ERROR_CLASSES)
def test_pickling_keeps_class_and_message(error_class):
    error = create_error(error_class)
    unpickled_error = pickle.loads(pickle.dumps(error))
    assert type(unpickled_error) is error_class
    assert str(unpickled_error) == str(error)


def test_errors_are_subclasses_of_matching_builtins():
    assert issubclass(ArgumentTypeError, TypeError)
    assert issubclass(FileError, OSError)


def test_file_error_has_errno_path_cause_and_hint():
    error = pickle.loads(pickle.dumps(create_error(FileError)))
    assert error.errno == errno.ENOSPC
    assert str(error).startswith("Could not write table.csv: No space left.")
    assert "Free disk space" in str(error)


@pytest.mark.parametrize("value", ["x" * 10_000, "x " * 10_000], ids=["one word", "many words"])
def test_oversized_message_keeps_path_and_hint(value):
    message = str(DataError(f"posts.csv: invalid value {value} Delete the row."))
    assert len(message) < 1100
    assert message.startswith("posts.csv")
    assert message.endswith("Delete the row.")


def test_notebook_shows_message_without_traceback():
    assert DataError("No rows.")._render_traceback_() == ["Error: No rows."]


def test_long_values_and_lists_are_truncated():
    assert truncate_value("abcdef", 6) == "abcdef"
    assert truncate_value("abcdef", 4) == "abc…"
    assert format_list(range(2), 2) == "0, 1"
    assert format_list(range(1002), 2) == "0, 1 and 1,000 more"
