"""The shift of a column that joins predictors is no row's value."""

import json

import numpy as np
import pytest
from support import close, draw

import glmkit as gk


@pytest.mark.parametrize("term", ["z:v", "I(z * v)"])
def test_a_model_file_does_not_hold_the_least_product(term, tmp_path):
    data = draw("gaussian").eval("v = z + x + 10")
    (fit := gk.glm(f"y ~ {term}", data)).save(path := tmp_path / "m.json")
    shift, product = json.loads(path.read_text())["designs"]["mean"]["shift"][1], data.eval("z * v")
    assert shift == round(shift) and 0 < product.min() - shift < np.ptp(product) / 8
    close(fit.coef, np.polyfit(product, data["y"], 1)[::-1])
