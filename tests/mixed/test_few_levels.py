"""The degrees of freedom of mixed models whose response is not normal."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import DRAWS, close, every_distribution, model

import glmkit as gk


def grouped(levels, size):
    rng, g = np.random.default_rng(5), np.repeat(np.arange(levels), size)
    data = pd.DataFrame({"g": g, "x": rng.uniform(-1, 1, len(g)), "f": np.array([*"ab"])[g % 2]})
    return rng, data.assign(b=rng.normal(size=levels)[g], slope=rng.normal(size=levels)[g])


@pytest.mark.parametrize("levels", [12, 30])
def test_huge_counts_have_about_the_exact_t_interval_of_the_levels_log_means(levels):
    rng, data = grouped(levels, 4)
    data["y"] = rng.poisson(np.exp(10 + 0.5 * data["b"]))
    fit = gk.glm("y ~ x + f + (1|g)", data, "poisson")
    means = data.groupby("g").agg({"y": "mean", "f": "first"})
    exact = gk.glm("log(y) ~ f", means).table().loc["f[T.b]"]
    table = fit.table()
    # The variance has as many degrees of freedom as levels, and is short by 2 / levels.
    close(table.loc[["Intercept", "f[T.b]"], "df"], levels / 2, 1e-3)
    assert table.loc["x", "df"] > 1e5
    for lower, upper in (table.loc["f[T.b]", ["lower", "upper"]], fit.confint().loc["f[T.b]"]):
        close(upper - lower, exact["upper"] - exact["lower"], 0.01)


def test_the_degrees_of_freedom_are_those_of_dense_matrices():
    rng, data = grouped(14, 8)
    data["y"] = rng.gamma(400, np.exp(0.05 * (data["b"] + data["slope"] * data["x"])) / 400)
    fit = gk.glm("y ~ x + f + (x|g)", data, "gamma", "log")
    estimate, level = fit._estimate, np.eye(14)[data["g"]]
    random, to_original = estimate.random, estimate.predictors.random.to_original(0)
    x = np.column_stack([np.ones(len(data)), data["x"], data["f"] == "b"])

    def covariance(direction, step):
        root = to_original @ (random.roots[0] + step * random.root_errors[0][direction])
        phi = fit.dispersion * np.exp(step * random.log_dispersion_errors[direction])
        between = level @ level.T * (x[:, :2] @ root @ root.T @ x[:, :2].T)
        return np.linalg.inv(
            x.T @ np.linalg.solve(np.diag(phi * fit.fitted / data["y"]) + between, x)
        )

    v = covariance(0, 0)
    moves = np.array([covariance(k, 1e-4) - covariance(k, -1e-4) for k in range(4)]) / 2e-4
    changes = np.einsum("kjj->kj", moves) / fit.se.to_numpy() ** 2
    bias = np.einsum("kjj->k", np.linalg.solve(v, moves)) / 2 @ changes
    # The fit's own covariance also has the curvature of Laplace's determinant.
    close(fit.table()["df"], 2 / ((changes**2).sum(axis=0) + bias), 1e-3)


@every_distribution
def test_every_result_has_one_reference_distribution(family, tmp_path):
    rng, data = grouped(16, 15)
    data["y"] = DRAWS[family.split("+")[0]](rng, 0.4 * np.exp(0.4 * np.tanh(data["b"].to_numpy())))
    data["y2"], data["y3"] = rng.gamma([[2], [3]], size=(2, len(data)))
    fit = model(family, data, "x + f + (1|g)", quadrature=1)
    table = fit.table()
    name = next(name for name in table.index if "f[T.b]" in name)
    row, test = table.loc[name], fit.test(f"`{name}` = 0")
    assert row["df"] > 5
    close(row["p_value"], 2 * stats.t.sf(abs(row["statistic"]), row["df"]))
    close(row["upper"], row["estimate"] + row["se"] * stats.t.ppf(0.975, row["df"]))
    close(test[["df_denominator", "p_value", "upper"]], row[["df", "p_value", "upper"]], 1e-6)
    close(fit.confint(method="wald"), table[["lower", "upper"]])
    assert (fit.means("f")["df"] > 5).all() and (fit.effects()["df"] > 5).all()
    if family not in ("multinomial", "dirichlet"):  # where the term has several coefficients
        term = fit.anova(method="wald").loc["f"]
        close(term[["df_denominator", "p_value"]], row[["df", "p_value"]], 1e-6)
        pair = fit.means("f", pairwise=True, scale="link", adjust="none").iloc[0]
        close(pair[["df", "p_value"]], row[["df", "p_value"]], 1e-6)
    fit.save(tmp_path / "model.json")
    close(gk.load(tmp_path / "model.json").table(), table)


def test_a_band_has_the_interval_of_its_coefficient():
    rng, data = grouped(10, 6)
    fit = gk.glm("y ~ f + (1|g)", data.assign(y=rng.poisson(np.exp(1 + data["b"]))), "poisson")
    band = fit.predict({"f": ["a"]}, interval="confidence", random="zero")
    close(band[["lower", "upper"]], np.exp(fit.table()[["lower", "upper"]][:1]))
    assert "df" not in fit.robust().table()
