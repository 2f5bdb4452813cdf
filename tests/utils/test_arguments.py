"""`validate_types` compares arguments with their annotations."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pytest
import torch

from featurestore import ArgumentTypeError
from featurestore.utils.arguments import validate_types


def create_function(annotation):
    @validate_types
    def return_value(value: annotation = None, *args: int, **kwargs: int):
        return value

    return return_value


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, np.int64(1)),
        (float, 1),
        (float, np.float32(0.5)),
        (bool, np.True_),
        (str | Path, PurePosixPath("a")),
        (str | None, None),
        (Sequence[str], np.array(["a"])),
        (list[str], pd.Series(["a"])),
        (Mapping[str, str], {}),
        (Callable[[], int], int),
        (Any, 1),
        (object, 1),
        ("pd.DataFrame", 1),
    ],
)
def test_compatible_value_is_passed_unchanged(annotation, value):
    assert create_function(annotation)(value) is value


@pytest.mark.parametrize(
    ("annotation", "value", "expected_message"),
    [
        (str | Path, 3, "`value` must be str or Path, got int 3."),
        (str, None, "`value` must be str, got NoneType None."),
        (int | None, "3", "`value` must be int or None, got str '3'."),
        (int, 0.5, "`value` must be int, got float 0.5."),
        (bool, "no", "`value` must be bool, got str 'no'."),
        (Sequence[str], 3, "`value` must be Sequence, got int 3."),
        (Mapping[str, str], ["a"], "`value` must be Mapping, got list ['a']."),
    ],
)
def test_error_names_parameter_types_and_value(annotation, value, expected_message):
    with pytest.raises(ArgumentTypeError) as error_info:
        create_function(annotation)(value=value)
    assert str(error_info.value) == expected_message


def test_each_variadic_argument_is_validated():
    with pytest.raises(ArgumentTypeError, match="`args` must be int, got str 'b'"):
        create_function(str)("a", 1, "b")


def test_device_parameter_accepts_torch_device():
    @validate_types
    def format_device(device: str | None):
        return str(device)

    assert format_device(torch.device("cpu")) == "cpu"
    with pytest.raises(ArgumentTypeError):
        create_function(str)(torch.device("cpu"))


def test_default_value_is_not_validated():
    assert create_function(str)() is None


def test_unknown_keyword_raises_type_error_with_function_name():
    @validate_types
    def count_rows(limit: int):
        return limit

    with pytest.raises(TypeError, match=r"count_rows\(\) .*unexpected keyword argument 'top'"):
        count_rows(1, top=2)
    assert list(inspect.signature(count_rows).parameters) == ["limit"]
