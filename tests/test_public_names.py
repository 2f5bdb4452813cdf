import subprocess
import sys

import pytest
from helpers import ROOT

import featurestore
import mmsa_utils

SCRIPT = """
import mmsa_utils
from mmsa_utils import compare
reveal_type(compare("a.h5"))
reveal_type(mmsa_utils.plots.comparison(compare("a.h5", recipie="best")))
"""


@pytest.mark.parametrize("package", [featurestore, mmsa_utils])
def test_public_names_resolve(package):
    assert len(package.__all__) > 20
    assert all(getattr(package, name) is not None for name in package.__all__)


def test_mypy_infers_types_of_public_names(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "script.py"]
    stdout = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    assert 'Revealed type is "mmsa_utils.evaluation.results.Results"' in stdout
    assert 'Revealed type is "matplotlib.figure.Figure"' in stdout
    assert 'Unexpected keyword argument "recipie"' in stdout
