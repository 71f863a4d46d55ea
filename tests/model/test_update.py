"""A fit updated with new rows, against the fit to all the rows."""

import pickle
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import close, draw, every_family, model, quietly, refused

import glmkit as gk


def updated(fit, data, cuts):
    batches = (data.iloc[a:b] for a, b in zip(cuts, [*cuts[1:], None], strict=True))
    return reduce(gk.Fit.update, batches, fit)


def equal(one, other, rtol=1e-9):
    close(one.coef, other.coef, rtol, rtol * other.se.min(), equal_nan=True)
    close(one.se, other.se, rtol, equal_nan=True)
    for name in ("nobs", "df_resid", "dropped", "deviance", "dispersion"):
        close(getattr(one, name), getattr(other, name), rtol)


def distance(one, other):
    return ((one.coef - other.coef) / other.se).abs().max()


@pytest.mark.parametrize("terms", ["x * g + z", "0 + g + x", "C(g, contr.sum) + I(2 * x) + x", "1"])
@pytest.mark.parametrize("role", ["weights", "frequency"])
def test_the_normal_linear_model_is_exact(terms, role):
    data = draw("gaussian")
    data.loc[[3, 150], "y"], data.loc[[7, 200], "w"] = np.nan, 0
    options = {role: "w", "offset": "o"}
    first = gk.glm(f"y ~ {terms}", data[:50], **options)
    fit, full = (
        updated(first, data, [50, 51, 51, 150, 151]),
        gk.glm(f"y ~ {terms}", data, **options),
    )
    equal(fit, full)
    close(
        fit.predict(data[:5], interval="prediction"), full.predict(data[:5], interval="prediction")
    )
    assert str(fit).count("update is exact") == 1
    assert first.nobs < fit.nobs


def test_from_one_row_a_row_at_a_time():
    data = draw("gaussian", 30).assign(year=lambda d: 2e9 + 10 * d["z"])
    formula = "y ~ x + year + I(x**2)"
    equal(updated(gk.glm(formula, data[:1]), data, range(1, 30)), gk.glm(formula, data))


def test_later_rows_identify_aliased_columns():
    data = draw("gaussian").assign(twin=lambda d: d["x"] + d["z"], late=0.0)
    data.loc[200:, "twin"] += data["o"]
    data.loc[300:, "late"] = data["w"]
    formula = "y ~ x + twin + late + z + g + I(x - z)"
    fit = gk.glm(formula, data[:100])
    for stop, aliased in [(200, 3), (300, 2), (400, 1)]:
        fit = fit.update(data[stop - 100 : stop])
        assert fit.coef.isna().sum() == aliased
        equal(fit, gk.glm(formula, data[:stop]))


def test_ill_conditioned_designs_and_uneven_weights():
    rng, x = np.random.default_rng(0), np.linspace(10, 14, 300)
    data = pd.DataFrame({"x": x, "y": np.sin(x) + rng.normal(0, 0.1, 300), "w": 1.0})
    formula = "y ~ x + I(x**2) + I(x**3) + I(x**4) + I(x**5)"
    equal(updated(gk.glm(formula, data[:100]), data, [100, 200]), gk.glm(formula, data), 1e-6)
    data.loc[250, "w"] = 1e12
    first = gk.glm("y ~ x", data[:100], weights="w")
    equal(updated(first, data, [100, 260]), gk.glm("y ~ x", data, weights="w"), 1e-8)


@every_family
def test_every_family_comes_near_the_full_fit(family):
    data, options = draw(family, 12_000), {"offset": "o", "frequency": "w"}

    def fit_to(rows):
        if not family.startswith("tweedie"):
            return model(family, rows, "x + g", **options)
        held = gk.family("tweedie", power=1.5)  # as an update holds it
        return gk.glm(
            "y ~ x + g", rows, held, dispersion="~ x" if "+" in family else None, **options
        )

    first, full = fit_to(data[:6000]), fit_to(data)
    fit = updated(first, data, [6000, 6001, 9000])
    assert distance(fit, full) < 0.15 < distance(first, full)
    close(fit.se, full.se, 0.05)
    assert fit.nobs == full.nobs
    assert ("is exact" if family == "gaussian" else "is approximate") in " ".join(str(fit).split())


def test_a_hundred_batches_of_logistic_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(100_000, 5)), columns=list("abcde"))
    data["y"] = rng.random(len(data)) < special.expit(data @ [0.8, -0.5, 0.3, 0, 0.6] - 0.4)
    first = gk.glm("y ~ .", data[:1000], "binomial")
    fit = updated(first, data, range(1000, 100_000, 1000))
    assert distance(fit, gk.glm("y ~ .", data, "binomial")) < 0.1
    assert len(pickle.dumps(fit)) < 20_000


@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
def test_a_batch_may_lack_classes_and_levels(family):
    data = draw(family, 3000)
    data["y"] = pd.Categorical.from_codes(data["y"], list("pqrs")[::-1], ordered=True)
    data["y"] = data["y"].cat.remove_unused_categories()
    batch = data[2900:].query("y == 'r' and g != 'a'")[:8]
    fit = model(family, data[:2900]).update(batch.astype({"y": str}))
    assert distance(fit, model(family, pd.concat([data[:2900], batch]))) < 0.02


def test_trials_and_precision_weights():
    data = draw("beta", 2000).assign(
        s=lambda d: np.rint(d["y"] * 4 * d["w"]), n=lambda d: 4 * d["w"]
    )
    for formula, family, options in [
        ("cbind(s, n - s) ~ x", "binomial", {}),
        ("I(s / n) ~ x", "binomial", {"weights": "n"}),
        ("y ~ x", "student_t", {"weights": "w"}),
    ]:
        fit = gk.glm(formula, data[:1000], family, **options).update(data[1000:])
        full = gk.glm(formula, data, family, **options)
        assert distance(fit, full) < 0.1
        close(fit.distribution(data[:3]).var(), full.distribution(data[:3]).var(), 0.01)


def test_learnt_transforms_are_kept():
    data = draw("gaussian")
    fit = gk.glm("y ~ poly(x, 2) + scale(z)", data[:100]).update(data[100:])
    close(fit.predict(data), gk.glm("y ~ poly(x, 2) + scale(z)", data).fitted)
    assert "those of the first fit" in " ".join(str(fit).split())


def test_new_rows_with_an_impossible_mean_at_the_old_estimate():
    x = np.tile([0.0, 1, 2], 4)
    data = pd.DataFrame({"x": [*x, 4], "y": [*(10 - 3 * x), 9]})
    fit = gk.glm("y ~ x", data[:12], "poisson", "identity").update(data[12:])
    assert distance(fit, gk.glm("y ~ x", data, "poisson", "identity")) < 0.5


def test_refusals():
    data = draw("binomial").assign(late=0, twin=lambda d: d["x"])
    first = gk.glm("y ~ x + g + late + twin", data, "binomial")
    fit = first.update(data[:9])
    for needs_rows in (lambda: fit.aic, lambda: fit.fitted, lambda: fit.null_deviance, fit.predict):
        with refused("updated fit"):
            needs_rows()
    with refused("'g'", "'e'"):
        fit.update(data.assign(g="e"))
    with refused("'x'"):
        fit.update(data.drop(columns="x"))
    with refused("0 or 1"):
        fit.update(data.assign(y=2))
    with refused("no finite estimate", "'x'"):
        quietly("I(x > 0) ~ x", data, "binomial").update(data)
    for separating in ({"late": 1}, {"twin": 7}):
        with pytest.raises(gk.ConvergenceError, match="larger batch"):
            fit.update(data[:1].assign(**separating))


@pytest.mark.parametrize(("left", "claim"), [("log(y)", "exact"), ("boxcox(y)", "approximate")])
def test_an_estimated_power_makes_an_update_approximate(left, claim):
    data = draw("gamma")
    fit = gk.glm(f"{left} ~ x", data[:50]).update(data[50:])
    assert f"update is {claim}" in str(fit)
    assert (distance(fit, gk.glm(f"{left} ~ x", data)) < 1e-9) == (claim == "exact")
