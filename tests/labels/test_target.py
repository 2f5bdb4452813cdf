import pandas as pd
import pytest

from mmsa_utils.labels.target import encode_target


@pytest.mark.parametrize(
    ("cells", "expected_values", "expected_codes"),
    [
        (["water", "food", None], ["food", "water"], [1, 0, -1]),
        (["Water", "water ", "NA", "None", "n/a"], ["None", "water"], [1, 1, -1, 0, -1]),
        (["Food; water", "water;food", "Water"], ["food;water", "water"], [0, 0, 1]),
        (["water, food", "food", "water"], ["food", "food;water", "water"], [1, 0, 2]),
        (["['water', 'food']", "[]"], ["food;water", "none"], [0, 1]),
        (["Paris, France", "Rome, Italy"], ["Paris, France", "Rome, Italy"], [0, 1]),
    ],
)
def test_encode_target_normalizes_spelling_and_separators(cells, expected_values, expected_codes):
    target = encode_target(pd.DataFrame({"need": cells}), "need")
    assert target.values == expected_values
    assert target.codes.tolist() == expected_codes
