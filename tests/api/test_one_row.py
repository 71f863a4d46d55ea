"""One row is converted by a shorter way than many, and must get the same prediction."""

import numpy as np
import pandas as pd
import pytest
from support import close, draw, refused

import glmkit as gk


@pytest.mark.parametrize("further", ["", "+ nullable"])
def test_each_row_alone_is_predicted_as_among_the_others(further):
    data, rng = draw("poisson", 300), np.random.default_rng(0)
    data = data.assign(
        single=rng.choice([0.1, 0.2, 0.3], 300).astype(np.float32),
        code=rng.choice([2**60, 2**60 + 1], 300),
        flag=data["x"] > 0,
        rank=pd.Categorical(rng.choice(["low", "mid", "high"], 300), ["low", "mid", "high"], True),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=300), "D"),
        words=pd.Series(rng.choice(["p", "q"], 300), dtype=object),
    )
    data = data.assign(nullable=data["w"].astype("Int64")) if further else data
    terms = "z + g + I(single > 0.2) + C(code) + flag + rank + day + words"
    fit, new = gk.glm(f"y ~ {terms} {further}", data, "poisson"), data[:12].copy()
    new.loc[3, "z"], new.loc[5, "g"], new.loc[7, "words"] = np.nan, np.nan, None
    alone = pd.concat([fit.predict(new[k : k + 1]) for k in range(len(new))])
    assert alone.index[alone.isna()].tolist() == [3, 5, 7]
    close(alone, fit.predict(new), 1e-12, equal_nan=True)


def test_one_bad_row_is_refused():
    fit = gk.glm("y ~ x + g", draw("gaussian"))
    with refused("'g'", "'e'"):
        fit.predict({"x": 0.0, "g": "e"})
    with refused("'x'", "infinite"):
        fit.predict({"x": np.inf, "g": "a"})
