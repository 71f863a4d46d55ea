"""Bands, influence and checks of ridge fits, against dense formulas."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from support import close, draw, model

import glmkit as gk
from glmkit.diagnostics import bootstrap
from glmkit.diagnostics.fitted_rows import FittedRows

ALPHA = 0.3
RIDGE = gk.ElasticNet(ALPHA, l1_ratio=0)


def dense(data):
    """Return the design of x + z, and the matrix S of the penalty b'Sb / 2."""
    x = np.column_stack([np.ones(len(data)), data["x"], data["z"]])
    return x, np.diag(ALPHA * len(x) * x.var(axis=0))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_one_predictor_follows_the_hat_matrix(family):
    data = draw(family, 80)
    fit, (x, s), y = model(family, data, "x + z", penalty=RIDGE), dense(data), data["y"].to_numpy()
    eta = x @ fit.coef.to_numpy()
    mu, w = (eta, np.ones(80)) if family == "gaussian" else (np.exp(eta),) * 2
    v = np.linalg.inv(x.T * w @ x + s)
    variance = np.einsum("nj,jk,nk->n", x, v, x)
    h, pearson = w * variance, (y - mu) / np.sqrt(w)
    edf, influence = h.sum(), fit.influence()
    if family == "gaussian":
        squares, phi = pearson**2, pearson @ pearson / (80 - edf)
        phi_without = (squares.sum() - squares / (1 - h)) / (80 - edf - 1)
    else:
        squares, phi, phi_without = 2 * special.kl_div(y, mu), 1, np.ones(80)
    close(fit.df_resid, 80 - edf, 1e-6)
    close(fit.predict(what="link", interval="confidence")["se"], np.sqrt(phi * variance), 1e-6)
    close(influence["leverage"], h, 1e-6)
    close(influence["cooks_distance"], pearson**2 * h / (1 - h) ** 2 / phi / edf, 1e-6)
    close(influence["dffits"], pearson * np.sqrt(h / phi_without) / (1 - h), 1e-6)
    steps = x @ v * ((y - mu) / (1 - h))[:, None]
    close(fit.dfbetas(), steps / np.sqrt(np.outer(phi_without, v.diagonal())), 1e-6)
    sign = np.sign(y - mu)
    close(fit.residuals("standardized"), sign * np.sqrt(squares / phi / (1 - h)), 1e-6)
    studentized = sign * np.sqrt((squares + h * pearson**2 / (1 - h)) / phi_without)
    close(fit.residuals("studentized"), studentized, 1e-6)


def test_several_predictors_follow_the_hat_matrix():
    data = draw("multinomial", 90)
    fit, (x, s) = model("multinomial", data, "x + z", penalty=RIDGE), dense(data)
    p = fit.predict().to_numpy()[:, 1:]
    k = p.shape[1]
    score = pd.get_dummies(data["y"]).to_numpy()[:, 1:] - p
    w = p[:, None] * (np.eye(k) - p[..., None])
    rows = np.array([np.kron(np.eye(k), row) for row in x])
    v = np.linalg.inv((rows.mT @ w @ rows).sum(axis=0) + np.kron(np.eye(k), s))
    hat = w @ rows @ v @ rows.mT
    steps = (v @ rows.mT @ np.linalg.solve(np.eye(k) - hat, score[..., None]))[..., 0]
    h, influence = np.einsum("nkk->n", hat), fit.influence()
    close(fit.df_resid, 90 - h.sum(), 1e-6)
    close(influence["leverage"], h, 1e-6)
    close(influence["cooks_distance"], (steps @ np.linalg.inv(v) * steps).sum(1) / h.sum(), 1e-6)
    close(fit.dfbetas(), steps / np.sqrt(v.diagonal()), 1e-5)


def test_replicates_are_refitted_with_the_penalty():
    data = draw("poisson", 80)
    fit, (x, s) = model("poisson", data, "x + z", penalty=RIDGE), dense(data)
    rows = FittedRows.of(fit._estimate, fit._model_frame.gathered())
    drawn = bootstrap.many(rows, 10, np.random.default_rng(0))
    for y, eta in zip(drawn.y.reshape(10, -1), drawn.eta.reshape(10, -1), strict=True):

        def objective(b, y=y):
            return np.exp(x @ b).sum() - y @ x @ b + b @ s @ b / 2

        least = optimize.minimize(objective, np.zeros(3)).fun
        assert objective(np.linalg.lstsq(x, eta)[0]) - least < 0.01


@pytest.mark.parametrize("curve", [0, 0.3])
def test_shrinkage_is_no_fault_but_a_curve_is(curve):
    rng = np.random.default_rng(1)
    x = rng.normal(size=3000)
    data = {"x": x, "y": rng.poisson(np.exp(1 + 0.6 * x - curve * x**2))}
    checks = gk.glm("y ~ x", data, "poisson", penalty=gk.ElasticNet(3, 0)).check()
    assert checks.diagnosis in (("curvature", "link") if curve else (None,))
    assert checks.ok == (not curve)


def test_influential_rows_are_those_of_the_ridge_fit():
    data = draw("gaussian", 40)
    data.loc[5, ["x", "y"]] = 6, 0.4
    for alpha in (0.01, 1000):
        fit = model("gaussian", data, "x", penalty=gk.ElasticNet(alpha, 0))
        far = fit.influence()["cooks_distance"] > 0.5
        assert far[5] == (alpha < 1)
        assert set(fit.check().influential) == set(data.index[far])


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_summary_says_what_the_errors_are(l1_ratio):
    fit = model("poisson", draw("poisson"), penalty=gk.ElasticNet(0.01, l1_ratio))
    record = json.loads(fit.to_json())
    assert ("posterior" in record["notes"][0]) == ("posterior" in str(fit.summary())) != l1_ratio
    assert ("no standard errors" in record["notes"][0]) == (record["intervals"] is None) == l1_ratio


def test_dispersion_is_not_judged_where_only_the_penalty_identifies_the_fit():
    data = draw("poisson", 16).assign(level=list("abcdefgh") * 2)
    checks = model("poisson", data, "x + level", penalty=RIDGE).check()
    assert "penalty" in checks.skipped["dispersion"] and "penalty" in checks.skipped["zeros"]
    assert "curvature" in checks.table.index
