"""Validation of a public function's arguments against its type annotations."""

import inspect
import numbers
import os
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np

from featurestore.utils.errors import ArgumentTypeError, truncate_value

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
# Runtime types that are valid for an annotation without being its subclasses, such as np.int64.
_COMPATIBLE_TYPES: dict[object, Any] = {
    bool: (numbers.Integral, np.bool_),
    int: numbers.Integral,
    float: numbers.Real,
    Path: os.PathLike,
    dict: Mapping,
}


def validate_types(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Make `function` raise `ArgumentTypeError` for an argument that contradicts its annotation.

    Only the outermost type is checked. Any iterable is valid for a sequence, so that arrays and
    pandas objects are. An annotation in quotes accepts every value, and a parameter named `device`
    also accepts a `torch.device`.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def call_validated(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{function.__qualname__}() {error}") from None
        for name, value in arguments.items():
            _validate_argument(signature.parameters[name], value)
        return function(*args, **kwargs)

    return call_validated


def build_type_error(name: str, value: object, expected_type: str) -> ArgumentTypeError:
    """Return the error for the parameter `name`, whose `value` is not of `expected_type`."""
    return ArgumentTypeError(
        f"`{name}` must be {expected_type}, got {type(value).__name__} "
        f"{truncate_value(repr(value), 40)}."
    )


def _validate_argument(parameter: inspect.Parameter, argument: Any) -> None:
    if parameter.kind is parameter.VAR_KEYWORD:  # The function that receives them validates them.
        return
    if parameter.name == "device" and _is_torch_device(argument):
        return
    values = argument if parameter.kind is parameter.VAR_POSITIONAL else [argument]
    members = _get_union_members(parameter.annotation)
    for value in values:
        if not any(_matches_type(value, member) for member in members):
            raise build_type_error(parameter.name, value, _format_annotation(parameter.annotation))


def _is_torch_device(value: object) -> bool:
    torch = sys.modules.get("torch")  # Not imported here, because that takes seconds.
    return torch is not None and isinstance(value, torch.device)


def _get_union_members(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _matches_type(value: object, annotation: Any) -> bool:
    expected_type = typing.get_origin(annotation) or annotation
    if expected_type in (Any, inspect.Parameter.empty) or not isinstance(expected_type, type):
        return True
    if issubclass(list, expected_type) or expected_type in (tuple, set):
        return expected_type is object or isinstance(value, Iterable)
    return isinstance(value, _COMPATIBLE_TYPES.get(expected_type, expected_type))


def _format_annotation(annotation: Any) -> str:
    names = [member.__name__ for member in _get_union_members(annotation)]
    return " or ".join(dict.fromkeys(names)).replace("NoneType", "None")
