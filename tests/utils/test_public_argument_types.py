"""Every public function rejects an argument of the wrong type before it does any work."""

import inspect
import runpy

import pytest
from helpers import ROOT

from featurestore import ArgumentTypeError

REFERENCE = runpy.run_path(str(ROOT / "docs/scripts/reference.py"))
EXEMPT_NAMES = {
    # scikit-learn requires an estimator's constructor to store its arguments without validation.
    "mmsa_utils.FusionClassifier",
    # A record that the package returns.
    "featurestore.Identity",
}


def iter_public_callables():
    """Yield the documented functions and constructors that have parameters."""
    for module_name, module in REFERENCE["PUBLIC_MODULES"].items():
        for name, value in REFERENCE["iter_public_objects"](module):
            qualified_name = f"{module_name}.{name}"
            is_instance_method = "." in name and not inspect.ismethod(value)
            if is_instance_method or qualified_name in EXEMPT_NAMES:
                continue
            if parameters := REFERENCE["get_parameters"](name, value):
                yield pytest.param(value, parameters, id=qualified_name)


@pytest.mark.parametrize(("function", "parameters"), list(iter_public_callables()))
def test_wrong_type_raises_argument_type_error(function, parameters, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, *others = parameters
    arguments = {
        parameter.name: object()
        for parameter in others
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    invalid_value = object() if first.annotation in (int, float) else 3
    with pytest.raises(ArgumentTypeError, match=f"`{first.name}` must be"):
        if first.kind is first.KEYWORD_ONLY:
            function(**{first.name: invalid_value}, **arguments)
        else:
            function(invalid_value, **arguments)
    assert not list(tmp_path.iterdir())
