import pytest

from mmsa_utils.evaluation import code_digest
from mmsa_utils.evaluation.code_digest import compute_code_digest, compute_training_digest

FUNCTION = b"def scale_value(x):\n    return x * RATE\n"
CONSTANT = b"RATE = 0.1\n"


def test_digest_ignores_file_layout_imports_and_comments():
    moved_function = b'"""Docstring."""\nfrom other import RATE\n# Comment.\n' + FUNCTION
    expected = compute_code_digest([CONSTANT + FUNCTION])
    assert compute_code_digest([moved_function, CONSTANT]) == expected


def test_digest_changes_with_a_definition():
    original = compute_code_digest([CONSTANT + FUNCTION])
    assert compute_code_digest([b"RATE = 0.2\n" + FUNCTION]) != original


@pytest.mark.parametrize("pattern", ["moved/**/*.py", "evaluation/renamed.py"])
def test_pattern_without_matching_file_is_an_error(monkeypatch, pattern):
    patterns = (*code_digest.TRAINING_SOURCE_PATTERNS, pattern)
    monkeypatch.setattr(code_digest, "TRAINING_SOURCE_PATTERNS", patterns)
    with pytest.raises(RuntimeError, match="matches no file") as error_info:
        compute_training_digest.__wrapped__()  # Bypasses functools.cache.
    assert repr(pattern) in str(error_info.value)
