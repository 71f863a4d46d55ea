"""Edits to a model file that come with a right checksum."""

import json

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.storage.envelope import checksum


def edited(fit, path, change):
    fit.save(path)
    document = json.loads(path.read_text())
    change(document)
    body = {k: v for k, v in document.items() if k not in ("format", "version", "checksum")}
    path.write_text(json.dumps(document | {"checksum": checksum(body)}))
    return path


@pytest.fixture(scope="module")
def data():
    y, x = np.random.default_rng(0).normal(size=(2, 30))
    return pd.DataFrame({"y": y, "x": x, "dose": np.float32([0.1, 0.2, 0.7] * 10)})


@pytest.mark.parametrize(
    "damage",
    [
        {"strengths": [0.0, -1.0]},
        {"strengths": [0.0]},
        {"strengths": [0.0, "nan"]},
        {"total_weight": 0},
        {"total_weight": "inf"},
    ],
)
def test_a_damaged_ridge_is_refused(data, tmp_path, damage):
    fit = gk.glm("y ~ x", data, penalty=gk.ElasticNet(alpha=0.1, l1_ratio=0))
    with pytest.raises(gk.InputError, match="damaged"):
        gk.load(edited(fit, tmp_path / "m.json", lambda file: file["penalty"].update(damage)))


@pytest.mark.parametrize("part", ["solution", "robust"])
@pytest.mark.parametrize(
    ("positions", "roots"),
    [
        ([[1, 1]], [[[1, 1]]]),
        ([[2]], [[[1]]]),
        ([[10**30]], [[[1]]]),
        ([[1]], [[[1, 1]]]),
        ([[1]], [[["nan"]]]),
        ([[0, 1], [1]], [[[1]]]),
        ([[]], [[[]]]),
    ],
)
def test_damaged_levels_are_refused(data, tmp_path, part, positions, roots):
    fit, levels = gk.glm("y ~ x", data).robust("HC1"), {"positions": positions, "roots": roots}
    with pytest.raises(gk.InputError, match="damaged"):
        gk.load(edited(fit, tmp_path / "m.json", lambda file: file[part].update(levels=levels)))


def test_levels_that_are_plain_casts_of_float32_still_match(data):
    # Files of version 1 hold such levels.
    cast = data.astype({"dose": float})
    fit = gk.glm("y ~ C(dose)", cast)
    np.testing.assert_array_equal(fit.predict(data), fit.predict(cast))
