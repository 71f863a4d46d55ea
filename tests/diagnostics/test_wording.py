"""A check gives a bound where an effect is vast or infinite."""

import re

import numpy as np
import pytest
from support import quietly

USUAL = np.random.default_rng(0).poisson(3, 40) + 1.0


@pytest.mark.parametrize(
    ("formula", "family", "y"),
    [
        ("y ~ g", "gaussian", np.append(np.full(20, 2.0), USUAL)),
        ("y ~ g", "gamma", np.append(np.full(20, 0.3), USUAL)),
        ("log(y) ~ g", "gaussian", np.append(np.full(20, 0.3), USUAL)),
        ("y ~ g", "poisson", np.append(np.full(19, 3.0), [1e12, *USUAL])),
    ],
)
def test_no_effect_is_printed_as_inf_or_with_a_long_number(formula, family, y):
    text = str(quietly(formula, {"y": y, "g": np.repeat(list("abc"), 20)}, family).check())
    assert "over 10,000" in " ".join(text.split())
    assert not re.search(r"\b(inf|nan)\b|[\d,]{8}", text)
