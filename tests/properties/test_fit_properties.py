"""Laws of fitting that hold for every family and link in the registry."""

import numpy as np
import pytest
from support import (
    MODELLED,
    TRIALS,
    close,
    draw,
    every_family,
    every_kind,
    every_pair,
    every_variance_pair,
    model,
    same_fit,
)

import glmkit as gk
from glmkit.families.likelihood import Curvature
from glmkit.model.prediction import PredictOptions, on_fitted_rows

# A power is found by comparing likelihoods, which settles only half of its digits.
TOLERANCE = {"tweedie": 1e-5}


@every_pair
def test_derivatives_match_finite_differences(family, link):
    fit = model(family, draw(family), "x", link)
    likelihood, y, h = fit.family, fit._model_frame.parts.only.rows.y, 1e-6
    eta = on_fitted_rows(fit._estimate, fit._model_frame.parts.only, PredictOptions()).eta
    eta *= np.random.default_rng(0).uniform(0.9, 1.1, eta.shape)
    with np.errstate(all="ignore"):
        score, weight = likelihood.derivatives(y, eta, Curvature.OBSERVED)
        close(likelihood.derivatives(y, eta, Curvature.NONE)[0], score)
        for k, step in enumerate(h * np.eye(len(eta))[..., None]):
            fall = likelihood.loss(y, eta - step) - likelihood.loss(y, eta + step)
            close(score[k], fall / (2 * h), 1e-6, 1e-6)
            below, above = (
                likelihood.derivatives(y, eta + d, Curvature.NONE)[0] for d in (-step, step)
            )
            close(weight[k], (below - above) / (2 * h), 1e-6, 1e-6)


@every_variance_pair
def test_at_the_mean_the_loss_is_zero_and_the_information_is_the_expected_one(family, link):
    likelihood, mu = model(family, draw(family), "1", link).family, np.linspace(0.1, 0.9, 9)
    eta = likelihood.link(mu)[None]
    close(likelihood.link.inverse(eta[0]), mu, 1e-12)
    close(likelihood.loss(mu, eta), 0 * mu, atol=1e-14)
    expected = likelihood.derivatives(0 * mu + 1, eta, Curvature.EXPECTED)[1]
    close(likelihood.derivatives(mu, eta, Curvature.OBSERVED)[1], expected)
    close(expected[0, 0], likelihood.link.slope(eta[0], mu) ** 2 / likelihood.variance(mu))


@every_pair
@pytest.mark.filterwarnings("ignore::glmkit.BoundaryWarning")
def test_a_frequency_equals_repeated_rows_in_any_order(family, link):
    data, terms = draw(family), "scale(x) + bs(z, df=4) + g"
    counted = model(family, data, terms, link, frequency="w", offset="o")
    copies = data.loc[data.index.repeat(data["w"])].sample(frac=1, random_state=1)
    repeated = model(family, copies, terms, link, offset="o")
    same_fit(counted, repeated, TOLERANCE.get(family, 1e-8))


@every_family
def test_shuffling_changes_nothing(family):
    data, tolerance = draw(family), TOLERANCE.get(family, 1e-9)
    shuffled = data.sample(frac=1, random_state=1)
    one, other = (model(family, rows, weights="w") for rows in (data, shuffled))
    same_fit(one, other, tolerance)
    close(other.fitted.sort_index(), one.fitted, tolerance)


@every_family
def test_the_units_of_a_predictor_change_nothing(family):
    data, tolerance = draw(family), TOLERANCE.get(family, 1e-8)
    one = model(family, data)
    for unit in (1e-200, 3e-9, 7e11, 1e200):
        other = model(family, data.assign(x=data["x"] * unit))
        ratio = np.where(one.coef.index.str.endswith("x"), unit, 1)
        close(other.coef * ratio, one.coef, tolerance)
        close(other.se * ratio, one.se, tolerance)
        close(other.deviance, one.deviance, tolerance)


@every_family
def test_the_origin_of_a_predictor_changes_no_prediction(family):
    data = draw(family).assign(z=lambda d: (d["z"] * 64).round() / 64)
    one, other = (model(family, d, "x + z*g") for d in (data, data.assign(z=data["z"] + 2**20)))
    close(other.predict(interval="confidence"), one.predict(interval="confidence"), 1e-5)


@pytest.mark.parametrize(
    "family",
    ["gaussian", "gamma", "inverse_gaussian", "quasipoisson", "student_t+df", "gamma+dispersion"],
)
@pytest.mark.parametrize("link", ["identity", "log", "inverse", "sqrt"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_units_of_the_response_change_nothing(family, link, unit):
    data = draw(family)
    one, other = (model(family, d, link=link) for d in (data, data.assign(y=data["y"] * unit)))
    close(other.fitted / unit, one.fitted, 1e-8)
    close(other.table()["statistic"][1:6], one.table()["statistic"][1:6], 1e-6)
    close(other.loglik + len(data) * np.log(unit), one.loglik, equal_nan=True)


@every_family
def test_zero_weights_and_missing_values_equal_absent_rows(family):
    data, terms = draw(family), "poly(x, 2) + scale(z) + g"
    holed = data.assign(w=data["w"].mask(data.index < 9, 0), z=data["z"].mask(data.index > 389))
    got = model(family, holed, terms, weights="w")
    same_fit(got, model(family, data[9:390], terms, weights="w"))
    assert got.dropped == 19
    assert list(got.fitted.index) == list(range(9, 390))


@every_family
def test_an_aliased_column_changes_nothing_else(family):
    data = draw(family)
    one, other = model(family, data, "x + g"), model(family, data, "x + I(2 * x) + g")
    assert list(other.coef.dropna().index) == list(one.coef.index)
    close(other.table().dropna(), one.table(), TOLERANCE.get(family, 1e-8))
    close([other.aic, other.df_resid], [one.aic, one.df_resid], equal_nan=True)
    close(other.predict(data), one.fitted, TOLERANCE.get(family, 1e-8))


def _fast_equals_plain(family, link, fast_path, monkeypatch):
    data, options = draw(family, 4000), {"link": link, "weights": "w", "offset": "o"}
    plain = model(family, data, **options)
    fast_path()
    monkeypatch.setattr("glmkit.sources.memory.BLOCK_ROWS", 1500)
    for rows in (data, data.sort_values("y")):
        same_fit(model(family, rows, **options), plain, TOLERANCE.get(family, 1e-7))


@every_family
def test_the_fast_path_equals_the_plain_one(family, fast_path, monkeypatch):
    _fast_equals_plain(family, None, fast_path, monkeypatch)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma"])
@pytest.mark.parametrize("link", ["identity", "log", "sqrt", "inverse", "power"])
def test_the_fast_path_equals_the_plain_one_under_other_links(family, link, fast_path, monkeypatch):
    _fast_equals_plain(family, link, fast_path, monkeypatch)


@every_kind
def test_the_number_of_threads_changes_no_bit(family, fast_path, monkeypatch):
    fast_path()
    tables = []
    for threads in "13":
        monkeypatch.setenv("GLMKIT_THREADS", threads)
        tables.append(model(family, draw(family, 2000)).table())
    assert tables[0].equals(tables[1])


@every_family
def test_an_argument_that_a_family_cannot_use_is_refused(family):
    name, data = family.split("+")[0], draw(family)
    formula = "y + y2 + y3 ~ x" if name == "dirichlet" else "y ~ x"
    with_dispersion = ("hurdle_gamma", "hurdle_lognormal", "ordered_beta", "negative_binomial_1")
    with_dispersion += ("beta_binomial",)
    needed = {"trials": TRIALS} if name == "beta_binomial" else {}
    takers = {
        "zeros": name.startswith(("zero_", "hurdle_")),
        "dispersion": name in MODELLED or name in with_dispersion,
        "trials": name in ("binomial", "quasibinomial", "beta_binomial"),
        "offset": name not in ("multinomial", "dirichlet"),
    }
    for argument, takes in takers.items():
        value = {"trials": "w + 8" if needed else "w", "offset": "o"}.get(argument, "~ z")
        if takes:
            used = gk.glm(formula, data, name, **needed | {argument: value})
            assert used.deviance != gk.glm(formula, data, name, **needed).deviance
        else:
            with pytest.raises(gk.InputError, match=argument):
                gk.glm(formula, data, name, **needed | {argument: value})
    for constant in {"theta", "power", "df", "levels"} - set(gk.family(name).options):
        with pytest.raises(gk.InputError, match=constant):
            gk.family(name, **{constant: 1.5})
