"""No mean or effect depends on the reference level, the contrasts or the order of the terms."""

import numpy as np
import pytest
from support import close, draw, every_family, model

from glmkit.families.registry import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")

CODINGS = ["{}", "C({}, contr.SAS)", "C({}, contr.sum)"]
ZEROS = ("binomial", "poisson", "tweedie", "multinomial", "ordinal", "zero", "hurdle")


def sample(family):
    data, rng = draw(family, 360, 7), np.random.default_rng(8)
    data["h"], data["k"] = rng.choice(list("uv"), 360), rng.choice(list("pqr"), 360)
    return data.assign(site=data["g"] + data["h"])


def results(fit):
    found = {"x": fit.effects("x")[["estimate", "se"]]}
    for name in "gk":
        found[name] = fit.means(name)
    for name, scale in [("g", "response"), ("k", "link")]:
        found[name, scale] = fit.means(name, pairwise=True, scale=scale, adjust="holm")
    return found | {"effect of k": fit.effects("k")}


def agree(family, data, *formulas):
    """Return the results under the first coding, having checked that all the others give them."""
    fits = [
        model(family, data, formula.format(**{k: coding.format(k) for k in ("g", "h", "site")}))
        for coding, formula in zip(CODINGS, formulas * 3, strict=False)
    ]
    want, *others = (results(fit) for fit in fits)
    for got in others:
        for key, table in want.items():
            close(got[key], table, 1e-4, 1e-6, equal_nan=True)
    return want


def finite(table):
    return np.isfinite(table[["estimate", "se"]].to_numpy()).all()


@every_family
def test_beside_an_empty_cell(family):
    data = sample(family).query("site != 'au'")
    found = agree(family, data, "x + k + {g} * {h}", "{h} * {g} + k + x")
    assert all(finite(found[key]) for key in ["x", "effect of k", ("k", "link")])
    assert found["k"].isna().all(axis=None) and found["g"].loc[["a"]].isna().all(axis=None)
    assert finite(found["g"].drop("a"))


@every_family
def test_with_a_nested_factor(family):
    data = sample(family).query("site != 'au'")
    formulas = "x + k + {g} / {site}", "x + k + {site} + {g}", "x + k + {g} / {h}"
    assert all(map(finite, agree(family, data, *formulas).values()))


@pytest.mark.parametrize("terms", ["x + k + {g}", "k + {g} * (x + {h})"])
@pytest.mark.parametrize("family", [m for m in FAMILIES if any(word in m for word in ZEROS)])
def test_beside_a_level_of_zeros(family, terms):
    data = sample(family)
    data.loc[data["g"] == "a", "y"] = 0
    found = agree(family, data, terms)
    assert finite(found["k"]) and (found["k"]["estimate"] > 1e-3).all()
    assert finite(found["k", "link"])
    # This hurdle gives level a some positive counts, of which the data say nothing.
    assert finite(found["effect of k"]) == finite(found["x"]) == ("hurdle" not in family)
