"""Sampling weights get sandwich errors, and a robust variance of zero gives no test."""

import json

import numpy as np
import pytest
from support import MODELS, close, draw, model, refused

import glmkit as gk
from glmkit.families.registry import FAMILIES

DISCRETE = [m for m in MODELS if FAMILIES[m.split("+")[0]].support.discrete]
# Where the levels share a cut, a scale or theta, their scores do not quite vanish.
SHARING = ("ordinal", "beta", "student_t", "student_t+df")
SHARING += ("ordered_beta", "beta_binomial", "negative_binomial_1", "weibull")
SEPARATE = [m for m in MODELS if m not in SHARING and not m.endswith("_negative_binomial")]


def survey(family):
    return draw(family, 300).assign(s=np.random.default_rng(1).lognormal(4, 0.7, 300))


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("family", SEPARATE)
def test_clusters_with_their_own_coefficients_give_no_tests(family, tmp_path):
    name, _, extra = family.partition("+")
    data, sub = draw(family, 300), {"dispersion": "~ g"} if extra == "dispersion" else {}
    sub |= {"zeros": "~ g"} if name.startswith(("zero", "hurdle")) else {}
    left = "y + y2 + y3" if name == "dirichlet" else "y"
    fit = gk.glm(f"{left} ~ g", data, name, **sub).robust(cluster="g")
    fit.save(tmp_path / "fit.json")
    rows = [k for k in fit.coef.index if "g[" in k]
    for each in (fit, gk.load(tmp_path / "fit.json")):
        assert each.table().loc[rows].drop(columns="estimate").isna().all(axis=None)
        assert each.cov.loc[rows, rows].isna().all(axis=None)
        assert json.loads(each.to_json())["p_value"][rows[0]] is None
        assert "zero but for rounding" in " ".join(str(each).split())
        assert each.anova("wald")["p_value"].isna().all()
        assert np.isnan(each.predict(data[:5], interval="confidence")["lower"]).all(axis=None)
        with refused("singular"):
            each.test(f"`{rows[0]}` = `{rows[1]}`")
    for table in (fit.means("g"), fit.means("g", pairwise=True), fit.effects()):
        assert table["estimate"].notna().all() and table[["se", "lower"]].isna().all(axis=None)


def test_only_the_combinations_without_variance_lose_their_tests():
    data = draw("poisson", 300)
    data["firm"] = np.where(data["g"] < "c", data["g"], (data.index % 40).astype(str))
    fit = gk.glm("y ~ C(g, Treatment('d'))", data, "poisson").robust(cluster="firm")
    assert fit.se.notna().all()
    with pytest.warns(gk.GlmkitWarning, match="'a - b'.*rounding"):
        assert list(fit.means("g", pairwise=True)["p_value"].isna()) == [True] + [False] * 5
    with pytest.warns(gk.GlmkitWarning, match="'a', 'b'.*rounding"):
        assert list(fit.means("g")["se"].isna()) == [True, True, False, False]


@pytest.mark.parametrize("family", DISCRETE)
def test_errors_ignore_the_scale_of_sampling_weights(family):
    data = survey(family)
    fit = model(family, data, weights="s")
    assert "taken for sampling weights" in " ".join(str(fit).split())
    close(fit.se, fit.robust("HC0").se)
    for scale in (1e-6, 1e5):
        close(model(family, data, weights=f"s * {scale}").se, fit.se, 1e-4)


def test_sampling_errors_are_the_textbook_sandwich():
    data = survey("binomial")
    fit, x = gk.glm("y ~ x", data, "binomial", weights="s"), np.vander(data["x"], 2, True)
    p, w = fit.fitted.to_numpy(), data["s"].to_numpy()
    bread, scores = (
        np.linalg.inv(x.T * (w * p * (1 - p)) @ x),
        x.T * (w * (data["y"].to_numpy() - p)),
    )
    close(fit.cov, bread @ scores @ scores.T @ bread, 1e-7)
    with pytest.warns(gk.GlmkitWarning, match="Wald"):
        close(fit.anova()["p_value"], fit.table()["p_value"]["x"])
    with pytest.warns(gk.GlmkitWarning, match="Wald"):
        close(fit.confint(), fit.table()[["lower", "upper"]])


@pytest.mark.parametrize(
    ("formula", "family", "weights", "sampled"),
    [
        ("I(y > 3) ~ x", "binomial", "w", False),
        ("I(y > 3) ~ x", "binomial", "where(y > 3, 1, 7.3)", True),
        ("I(y / s) ~ x", "poisson", "s", False),
        ("I(4 * y) ~ x", "poisson", "w / 4", False),
        ("y ~ x", "quasipoisson", "s", False),
        ("y ~ x", "gaussian", "s", False),
    ],
)
def test_only_sampling_weights_change_the_errors(formula, family, weights, sampled):
    fit = gk.glm(formula, survey("poisson"), family, weights=weights)
    assert bool(json.loads(fit.to_json())["robust"]) == sampled
