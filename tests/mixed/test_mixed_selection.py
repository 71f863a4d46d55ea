"""Comparing and cross-validating mixed fits, against direct fits and dense algebra."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import close

import glmkit as gk
from glmkit.cli import main
from glmkit.model import estimation
from glmkit.model.folds import model_frame_of


def grouped(rows=240, levels=12):
    rng = np.random.default_rng(3)
    g, h, x = rng.integers(levels, size=rows), rng.integers(7, size=rows), rng.normal(size=rows)
    eta = 0.4 * x + rng.normal(0, 0.8, levels)[g] + rng.normal(0, 0.5, 7)[h]
    eta += rng.normal(0, 0.4, levels)[g] * x
    data = pd.DataFrame({"x": x, "g": [f"g{k:02}" for k in g], "h": h, "part": g % 3})
    data["y"], data["count"] = rng.normal(eta), rng.poisson(rng.gamma(3, np.exp(eta + 1) / 3))
    data["cost"], data["sick"] = np.exp(data["y"]), rng.binomial(1, special.expit(eta))
    # The first level lies wholly in one fold, and the others are spread over all three.
    data["fold"] = np.where(g == 0, 0, rng.integers(3, size=rows))
    return data


DATA = grouped()


def row_of(table, fit):
    return table.loc[next(name for name, each in table.fits.items() if each is fit)]


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + (x | g)", "gaussian"),
        ("y ~ x + (1 | g / h)", "gaussian"),
        ("log(cost) ~ x + (x || g) + (1 | h)", "gaussian"),
        ("count ~ x + (1 | g)", "negative_binomial"),
        ("sick ~ x + (1 | g) + (1 | h)", "binomial"),
        ("cost ~ x + (1 | g)", "gamma"),
    ],
)
def test_a_refit_without_some_levels_and_cells_equals_a_direct_fit(formula, family):
    kept = (DATA["part"] != 0) & (DATA["h"] != 2) & ((DATA["h"] != 4) | (DATA["g"] < "g05"))
    whole, direct = gk.glm(formula, DATA, family), gk.glm(formula, DATA[kept], family)
    given = gk.glm(formula.replace("log(cost)", "cost"), DATA, family, quadrature=1)
    rows = model_frame_of(given._model_frame.parts.map(lambda part: part.take(kept.to_numpy())))
    refit = gk.Fit(estimation.refit(whole._estimate, rows), rows)
    close(refit.coef, direct.coef, 1e-5)
    close(refit.se, direct.se, 1e-4)
    close(refit.loglik, direct.loglik, 1e-8)
    for name, effects in direct.random.effects.items():
        close(refit.random.sd[name], direct.random.sd[name], 1e-4, 1e-6)
        found = refit.random.effects[name]
        close(found, effects.reindex(found.index, fill_value=0), 1e-4, 1e-5)


def test_reml_fits_are_ranked_by_maximum_likelihood_unless_their_fixed_effects_agree():
    formulas = ["y ~ x + (1 | g)", "y ~ x + (x | g)", "y ~ 1 + (1 | g)", "y ~ x"]
    fits = [gk.glm(formula, DATA) for formula in formulas]
    table = gk.compare(*fits)
    for fit, formula in zip(fits, formulas, strict=True):
        ml = gk.glm(formula, DATA, reml=False)
        close(row_of(table, fit)[["loglik", "aic", "bic"]], [ml.loglik, ml.aic, ml.bic])
        close(row_of(table, fit)["rmse"], np.sqrt(np.mean((DATA["y"] - fit.fitted) ** 2)))
    assert "maximum likelihood" in table.notes[0]
    close(gk.compare(*fits[:2])["aic"], sorted(fit.aic for fit in fits[:2]))


def test_fits_are_ranked_on_one_approximation():
    lone = gk.glm("sick ~ x + (1 | g)", DATA, "binomial")
    crossed = gk.glm("sick ~ x + (1 | g) + (1 | h)", DATA, "binomial")
    laplace = gk.glm("sick ~ x + (1 | g)", DATA, "binomial", quadrature=1)
    assert abs(lone.loglik - laplace.loglik) > 1e-3
    close(row_of(gk.compare(lone, crossed), lone)["loglik"], laplace.loglik)


def test_fits_that_differ_after_a_long_fixed_part_are_named_by_their_random_terms():
    fixed = "y ~ x + I(x**2) + I(x**3) + I(x**4) + I(x**5) + I(x**6)"
    table = gk.compare(gk.glm(f"{fixed} + (1 | g)", DATA), gk.glm(f"{fixed} + (x || g)", DATA))
    assert sorted(table.index) == ["gaussian, (1 + x || g)", "gaussian, (1 | g)"]


def normal_scores(formula, column):
    """Return each row's log density given the other folds, from the joint normal distribution."""
    scores, y = np.empty(len(DATA)), DATA["y"].to_numpy()
    for label in range(3):
        out = (DATA[column] == label).to_numpy()
        fit = gk.glm(formula, DATA[~out])
        cov = fit.dispersion * np.eye(len(y))
        for name, sd in fit.random.sd.items():
            labels = DATA[name].to_numpy()
            cov += sd.iloc[0] ** 2 * (labels[:, None] == labels)
        error = y - fit.coef["Intercept"] - fit.coef["x"] * DATA["x"].to_numpy()
        gain = np.linalg.solve(cov[~out][:, ~out], cov[~out][:, out]).T
        sd = np.sqrt(np.diag(cov[out][:, out] - gain @ cov[~out][:, out]))
        scores[out] = stats.norm.logpdf(error[out], gain @ error[~out], sd)
    return scores


@pytest.mark.parametrize("column", ["fold", "part"])
def test_held_out_scores_are_those_of_the_joint_normal(column):
    formulas = ["y ~ x + (1 | g) + (1 | h)", "y ~ x + (1 | g)"]
    table = gk.compare(*(gk.glm(formula, DATA) for formula in formulas), folds=column)
    first, second = (normal_scores(formula, column) for formula in table["formula"])
    close(table["log_score"], [first.mean(), second.mean()], 1e-6)
    gaps = pd.Series(first - second - (first - second).mean())
    totals = gaps.groupby(DATA["g"]).sum() if column == "part" else gaps
    close(table["log_score_se"].iloc[1], totals.std() * len(totals) ** 0.5 / len(DATA), 1e-4)
    assert any("new levels of 'g'" in note for note in table.notes) == (column == "part")


def test_a_level_that_is_held_out_whole_is_averaged_over():
    formula, (z, weights) = "count ~ x + (1 | g)", special.roots_hermitenorm(400)
    scores = []
    for _, out in DATA.groupby("part"):
        fit = gk.glm(formula, DATA.drop(out.index), "poisson")
        eta = (fit.coef["Intercept"] + fit.coef["x"] * out["x"]).to_numpy()[:, None]
        means = np.exp(eta + fit.random.sd["g"].iloc[0] * z)
        density = stats.poisson.pmf(out[["count"]].to_numpy(), means) @ weights / weights.sum()
        scores.append(np.log(density))
    table = gk.compare(gk.glm(formula, DATA, "poisson"), folds="part")
    close(table["log_score"], np.hstack(scores).mean(), 1e-4)


def test_the_held_out_error_is_that_of_predict_with_an_absent_level_as_new():
    formula = "count ~ x + (1 | g)"
    errors = [
        out["count"] - gk.glm(formula, DATA.drop(out.index), "poisson").predict(out)
        for _, out in DATA.groupby("fold")
    ]
    table = gk.compare(gk.glm(formula, DATA, "poisson"), folds="fold")
    close(table["cv_rmse"], np.sqrt(np.mean(np.hstack(errors) ** 2)), 1e-5)


def test_the_same_people_score_alike_in_any_layout(tmp_path):
    people = DATA.assign(x=DATA["x"] > 0)
    cells = people.groupby(["x", "g", "part"], as_index=False)["sick"].agg(sick="sum", n="size")
    people.to_parquet(tmp_path / "people.parquet", row_group_size=70)
    formula, columns = "sick ~ x + (1 | g)", ["log_score", "crps", "cv_rmse", "rmse"]
    want = gk.compare(gk.glm(formula, people, "binomial"), folds="part")[columns]
    for fit in (
        gk.glm(formula, cells, "binomial", trials="n"),
        gk.glm(formula, gk.scan(tmp_path / "people.parquet"), "binomial"),
    ):
        close(gk.compare(fit, folds="part")[columns], want, 1e-5)


def test_suggest_keeps_the_random_terms_and_ranks_by_maximum_likelihood():
    found = gk.suggest("cost ~ x + (x | g) + (1 | h)", DATA[:150], reml=True)
    assert {"gamma", "lognormal", "gaussian"} <= set(found.index)
    assert all(list(fit.random.sd) == ["g", "h"] for fit in found.fits.values())
    ml = gk.glm("log(cost) ~ x + (x | g) + (1 | h)", DATA[:150], reml=False)
    close(found.loc["lognormal", "aic"], ml.aic)
    close(found["aic"][["gamma", "lognormal"]], [472.7976, 474.4188], 1e-6)  # from glmmTMB


def test_suggest_skips_the_quasi_families():
    data = DATA.assign(n=40, k=np.rint(40 * special.expit(2 * DATA["y"])))
    found = gk.suggest("k ~ x + (1 | g)", data, trials="n", quadrature=1)
    assert set(found["family"]) == {"binomial", "beta_binomial"} and not found.failed
    shares = gk.suggest("I(k / n) ~ x + (1 | g)", data, quadrature=1)
    assert set(shares["family"]) == {"ordered_beta"} and not shares.failed


def test_the_command_line_suggests_a_mixed_model(tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "visits.csv", index=False)
    options = ["--folds", "part", "--quadrature", "1", "--json"]
    assert not main(["suggest", str(path), "sick ~ x + (1 | g)", *options])
    (found, *_) = json.loads(capsys.readouterr().out)["models"]
    fit = gk.glm("sick ~ x + (1 | g)", DATA, "binomial", quadrature=1)
    close(found["log_score"], gk.compare(fit, folds="part")["log_score"].iloc[0], 1e-6)
