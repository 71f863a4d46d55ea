"""Bounds and monotone levels, against independent solvers and against equivalent plain fits."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, optimize, special, stats
from support import close, draw, every_family, model, quietly, refused, written

import glmkit as gk
from glmkit.cli import main
from glmkit.design import design
from glmkit.linalg.constraints import Constraints

RISING = 'C(g, monotone="increasing")'
ORDER = np.diff(np.eye(4), axis=0)[:, 1:]  # the steps between g's levels, in its coefficients


def _matrix(data):
    dummies = pd.get_dummies(data["g"]).to_numpy(float)[:, 1:]
    return np.column_stack([np.ones(len(data)), data["x"], data["z"], dummies])


def _least(loss, start, bounds=None, rows=None):
    ordered = [] if rows is None else [optimize.LinearConstraint(rows, 0)]
    options = {"ftol": 1e-15, "maxiter": 500}
    return optimize.minimize(
        loss, start, method="SLSQP", bounds=bounds, constraints=ordered, options=options
    )


def _poisson_loss(data):
    x, y = _matrix(data), data["y"].to_numpy()
    return lambda b: np.mean(np.exp(x @ b) - y * (x @ b))


def test_a_projection_meets_the_conditions_of_karush_kuhn_and_tucker():
    rng = np.random.default_rng(0)
    for _ in range(40):
        root, rows, inside = rng.normal(size=(9, 6)), rng.normal(size=(12, 6)), rng.normal(size=6)
        rows[-1], rows[-2] = rows[0], -rows[1] - rows[2]  # repeated and dependent rows
        equal, h = np.arange(12) == 3, root.T @ root
        room = rng.exponential(size=12) * (rng.random(12) < 0.5) * ~equal
        constraints, b = Constraints.of(rows, rows @ inside - room, equal), 3 * rng.normal(size=6)
        point, multipliers = constraints.nearest(b, lambda r, h=h: np.linalg.solve(h, r))
        assert constraints.shortfall(point).max() < 1e-9 and multipliers[~equal].min() > -1e-7
        close(h @ (point - b), multipliers @ constraints.rows, 1e-7, 1e-7)
        close(multipliers * constraints.slack(point), 0, atol=1e-7)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_bounds_are_in_the_units_of_the_data(unit):
    data = draw("gaussian", 80)
    data["z"] += 2000
    bounds = [(-1, 0.1), (None, 0.05), (None, None), (0, None), (0.01, 0.02), (0, None)]
    low, high = np.array(bounds, float).T
    limits = np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf)
    root = np.sqrt(data["w"].to_numpy())
    want = optimize.lsq_linear(root[:, None] * _matrix(data), root * data["y"], limits, "bvls")
    names = model("gaussian", data).coef.index
    given = dict(zip(names, unit * np.transpose(limits), strict=True))
    fit = model("gaussian", data.assign(y=unit * data["y"]), weights="w", bounds=given)
    close(fit.coef / unit, want.x, 1e-7, 1e-12)
    held = want.active_mask != 0
    assert held[0] and list(fit.table()["at_bound"]) == list(held) == list(fit.se.isna())
    assert fit.df_resid == 80 - (~held).sum() and fit.coef.iloc[0] in given["Intercept"]
    free = root[:, None] * _matrix(data)[:, ~held]
    variances = np.linalg.inv(free.T @ free).diagonal() * 2 * want.cost / fit.df_resid
    close(fit.se[~held] / unit, np.sqrt(variances), 1e-6)


@every_family
def test_every_family_is_held_as_by_an_offset_and_by_merged_levels(family):
    data = draw(family, 150)
    free = model(family, data, "x + g")
    ordered = model(family, data, f"x + {RISING}")
    effects = ordered.coef.filter(like="[T.").to_numpy().reshape(-1, 3)
    assert (effects @ ORDER.T >= 0).all() and ordered.df_resid > free.df_resid
    if len(effects) > 1:
        return
    merged = (
        data["g"].map(dict(zip("abcd", [0, *effects[0]], strict=True))).rank().map("rank {}".format)
    )
    want = model(family, data.assign(g=merged), "x + g" if effects.any() else "x")
    close([ordered.deviance, ordered.df_resid], [want.deviance, want.df_resid], 1e-6)
    close(ordered.se["x"], want.se["x"], 1e-4)
    limit = float(free.coef["x"] - free.se["x"])
    held = model(family, data, "x + g", bounds={"x": (None, limit), "g[T.b]": (-50, 50)})
    want = model(family, data, f"g + offset({limit!r} * x)")
    assert held.coef["x"] == limit and np.isnan(held.table().loc["x", "p_value"])
    close(held.coef.drop("x"), want.coef, 1e-4, 1e-7)
    close(held.se.drop("x"), want.se, 1e-4)
    close(held.aic, want.aic, 1e-7, equal_nan=True)


def test_monotone_levels_are_isotonic_regression_whatever_the_contrasts():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(240) % 30, "h": np.arange(240) // 120})
    data["y"] = rng.normal(-data["g"] / 20)
    means = data.groupby("g")["y"].mean()
    want = optimize.isotonic_regression(means, increasing=False).x
    for term in ("C(g, {})", "0 + C(g, {})", "C(g, contr.sum, {})", "C(g, base=12, {})"):
        fit = gk.glm("y ~ " + term.format("monotone='decreasing'"), data)
        close(fit.predict(data[:30]), want, 1e-9)
        assert fit.df_resid == 240 - len(set(want))
        if "sum" not in term:
            assert fit.table()["at_bound"].sum() == 30 - len(set(want))
    fit = gk.glm("y ~ C(g, monotone='decreasing') * C(h)", data)
    for _, part in data.groupby("h"):
        want = optimize.isotonic_regression(part.groupby("g")["y"].mean(), increasing=False).x
        close(fit.predict(part[:30]), want, 1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_an_elastic_net_keeps_to_the_constraints(l1_ratio):
    data = draw("poisson", 120, seed=3)
    loss, s = _poisson_loss(data), np.append(0, _matrix(data)[:, 1:].std(axis=0))
    net, bounds = gk.ElasticNet(0.02, l1_ratio), {"x": (0, 0.1), "z": (0, None)}
    fit = model("poisson", data, f"x + z + {RISING}", penalty=net, bounds=bounds)
    # Each slope's sign is then known, so the lasso is linear.
    want = _least(
        lambda b: loss(b) + 0.02 * (l1_ratio * s @ b + (1 - l1_ratio) * (s * b) @ (s * b) / 2),
        np.zeros(6),
        [(None, None), (0, 0.1), (0, None), *[(None, None)] * 3],
        np.pad(ORDER, [(0, 0), (3, 0)]),
    )
    close(fit.coef, want.x, 1e-5, 1e-6)
    assert fit.penalty.df <= len(set(fit.coef) - {0, 0.1}) < 6
    path = fit.path([0.5, 0.02, 1e-4]).to_numpy()
    close(path[1], fit.coef, 1e-4, 1e-7)
    assert (path[:, 1] <= 0.1).all() and (path[:, 3:] @ ORDER.T >= 0).all()


def test_profiles_and_tests_keep_to_the_constraints():
    data = draw("poisson", 150, seed=3)
    data["y"] += data["g"] == "d"
    fit = model("poisson", data, f"x + z + {RISING}", bounds={"z": (0.1, None), "x": (-1, 0.1)})
    loss, rows = _poisson_loss(data), np.pad(ORDER, [(0, 0), (3, 0)])
    bounds = [(None, None), (-1, 0.1), (0.1, None), *[(None, None)] * 3]
    least = _least(loss, fit.coef + 0.01, bounds, rows)
    close(fit.coef, least.x, 1e-5, 1e-6)
    intervals = fit.confint()
    assert intervals.loc["z", "lower"] == 0.1 and intervals.loc["x", "upper"] == 0.1
    for j, side in [(0, 0), (0, 1), (1, 0), (2, 1), (3, 1), (5, 1)]:
        held = [(intervals.iloc[j, side],) * 2 if k == j else b for k, b in enumerate(bounds)]
        close(300 * (_least(loss, least.x, held, rows).fun - least.fun), 3.841459, 1e-4)
    without = _least(loss, least.x, bounds[:3] + [(0, 0)] * 3).fun
    tests, steps = fit.anova(), len(set(fit.coef[3:]) - {0})
    close(tests.iloc[2, :2], [300 * (without - least.fun), steps], 1e-5)
    assert list(fit.anova("wald")["df"]) == list(tests["df"]) == [1, 0, steps]
    small = model("poisson", data, "x + z", bounds={"z": (0.1, None), "x": (-1, 0.1)})
    close(gk.anova(small, fit), tests.iloc[2], 1e-6)
    with refused("constraints it breaks"):
        gk.anova(model("poisson", data, "x"), fit)
    with refused("'z'", "no Wald test"):
        fit.test("z = 0.2")
    pairs = fit.means("g", pairwise=True, scale="link")
    assert list(pairs["se"].isna()) == list(pairs["estimate"].abs() < 1e-12)
    fixed = model("poisson", data, bounds={"x": (0.1, 0.1)})
    close(fixed.confint(names="x"), [[0.1, 0.1]])
    free = model("poisson", data)
    close(gk.anova(fixed, free).iloc[:2], [fixed.deviance - free.deviance, 1])
    with pytest.warns(gk.InferenceWarning, match="Wald"):
        close(gk.anova(fixed, free.robust())["p_value"], free.robust().test("x = 0.1")["p_value"])


def test_a_bound_removes_separation_only_in_its_own_direction():
    data = {"dose": [1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]}
    fit = gk.glm("y ~ dose", data, "binomial", bounds={"dose": (None, 2)})
    close(fit.coef, [-7, 2])
    assert list(quietly("y ~ dose", data, "binomial", bounds={"dose": (0, None)}).coef) == [
        -np.inf,
        np.inf,
    ]
    counts = {"g": list("abcde"), "y": [2, 0, 4, 6, 6], "n": [6] * 5}
    fit = quietly(f"y ~ {RISING}", counts, "binomial", trials="n")
    close(fit.coef, [special.logit(1 / 6), 0, np.log(10), np.inf, np.inf])
    assert fit.confint(names=fit.coef.index[3]).iloc[0, 0] > 0
    firth = gk.glm("y ~ dose", data, "binomial", penalty="firth", bounds={"dose": (2, None)})
    close(firth.coef, [-7, 2], 1e-7)


@pytest.mark.parametrize(
    ("bounds", "want"),
    [
        ({"a": (1, 1)}, [1, 2]),
        ({"a": (0, 1), "b": (0, 1)}, [1, 1]),
        ({"a": (0, 2), "b": (0, 2)}, [2, 1]),
        ({"a": (0, 1), "b": (2.5, 4)}, [0.5, 2.5]),
        ({"a": (0, None), "b": (0, None)}, [3, np.nan]),
    ],
)
def test_a_bound_settles_aliasing(bounds, want):
    x = np.arange(6.0)
    fit = gk.glm("y ~ a + b", {"a": x, "b": x, "y": 3 * x + [1, -2, 1, 1, -2, 1]}, bounds=bounds)
    close(fit.coef[1:], want, equal_nan=True)
    assert np.isfinite(fit.se).sum() == 6 - fit.df_resid == (1 if want == [1, 1] else 2)


def test_a_start_that_breaks_a_bound_keeps_the_means_possible():
    data = draw("poisson", 100)
    fit = gk.glm("y ~ x + z", data, "poisson", "identity", bounds={"x": (6, None)})
    close(
        fit.coef.drop("x"), gk.glm("y ~ z", data, "poisson", "identity", offset="6 * x").coef, 1e-6
    )


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("link", ["logit", "log"])
def test_ordered_rates_are_isotonic_even_at_their_limits(link):
    y, n = np.array([[0, 0, 1, 0, 2, 0, 4, 4], [1, 2, 2, 2, 2, 1, 4, 4]])
    data = {"g": range(8), "y": y, "n": n}
    fit = gk.glm(f"y ~ {RISING}", data, "binomial", link, trials="n")
    close(fit.predict(data), optimize.isotonic_regression(y / n, weights=n).x, 1e-6, 1e-7)


def _grouped(family):
    data = draw(family, 160, seed=3).assign(site=np.arange(160) % 16)
    shift = np.sin(data["site"])
    return data.assign(y=data["y"] + (0.05 * shift if family == "gaussian" else 3 * (shift > 0)))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_mixed_model_is_that_of_the_coefficients_left_free(family):
    data = _grouped(family)
    bounds = {"z": (0.05, None), "x": (0, None)}
    fit = model(family, data, f"x + z + {RISING} + (1 | site)", bounds=bounds)
    effects = dict(zip("abcd", [0, *fit.coef[3:]], strict=True))
    merged = data.assign(g=data["g"].map(effects).rank().map("rank {}".format))
    want = model(family, merged, "x + g + offset(0.05 * z) + (1 | site)")
    close([fit.loglik, fit.aic], [want.loglik, want.aic], 1e-7)
    close(fit.table().loc["x"].drop("at_bound"), want.table().loc["x"], 1e-3)
    close(
        fit.predict(data[:3], interval="confidence"),
        want.predict(merged[:3], interval="confidence"),
        1e-4,
    )
    low, high = fit.confint(names="z").iloc[0]
    at_limit, best = (
        model(
            family, data, f"x + z + {RISING} + (1 | site)", bounds=bounds | {"z": ends}, reml=False
        )
        for ends in ((high, high), (0.05, None))
    )
    close([low, 2 * (best.loglik - at_limit.loglik)], [0.05, stats.chi2.ppf(0.95, 1)], 1e-3)
    faint = gk.ElasticNet(1e-9, 0.5)
    shrunk = model(family, data, f"x + z + {RISING} + (1 | site)", bounds=bounds, penalty=faint)
    close([*shrunk.coef, shrunk.penalty.df], [*best.coef, len(want.coef)], 1e-4, 1e-6)


@pytest.mark.parametrize("after_bar", ["site", "site + firm"])
def test_absorbed_factors(after_bar, monkeypatch, tmp_path):
    data = _grouped("poisson").assign(firm=np.arange(160) // 20)
    terms, bounds = f"x + z + {RISING}", {"z": (0.05, None)}
    dummies = " + ".join(f"C({name})" for name in after_bar.split(" + "))
    want = model("poisson", data, f"{terms} + {dummies}", bounds=bounds)
    monkeypatch.setattr(design, "ABSORBED_LEVELS", 3)
    monkeypatch.setattr(design, "CROSSED_WORK", 0)
    fit = model("poisson", data, f"{terms} | {after_bar}", bounds=bounds)
    fit.save(tmp_path / "m.json")
    for ours, theirs in [
        (fit, want),
        (fit.robust("HC1"), want.robust("HC1")),
        (gk.load(tmp_path / "m.json"), want),
    ]:
        close(ours.table(), theirs.table().loc[fit.coef.index], 1e-6, 1e-9, equal_nan=True)
        close(*(f.predict(data[:2], interval="confidence") for f in (ours, theirs)), 1e-6)
    assert fit.df_resid == want.df_resid


def test_what_is_held_is_reported_everywhere(tmp_path, capsys):
    data, terms = draw("poisson", 200, seed=3), f"x + z + {RISING}"
    bounds = {"x": (0.1, 0.1), "z": (0.1, None)}
    fit = model("poisson", data, terms, bounds=bounds)
    record = json.loads(fit.to_json())
    held = record["at_bound"]
    assert (held["x"], held["z"]) == ("fixed", "lower") and record["p_value"]["z"] is None
    assert list(held.values()).count("tied") == len(record["ties"]) > 0
    assert all(words in fit.summary() for words in ("lower bound", "tied", "x = 0.1, z >= 0.1"))
    fit.save(tmp_path / "m.json")
    assert gk.load(tmp_path / "m.json").summary() == fit.summary()
    scanned = model("poisson", written(data, tmp_path / "parts"), terms, bounds=bounds)
    close(scanned.table(), fit.table(), 1e-7, equal_nan=True)
    data.to_csv(tmp_path / "d.csv", index=False)
    options = ["--family", "poisson", "--bounds", "x=0.1", "--bounds", "z=0.1:", "--json"]
    assert not main(["fit", str(tmp_path / "d.csv"), f"y ~ {terms}", *options])
    assert json.loads(capsys.readouterr().out)["at_bound"] == held
    with refused("cannot be updated", "held at a bound"):
        fit.update(data)
    first = model("gaussian", data[:100], bounds={"x": (0.1, 0.1), "z": (-9, 9)})
    close(first.update(data[100:]).coef, model("gaussian", data, bounds={"x": (0.1, 0.1)}).coef)


@pytest.mark.parametrize(
    ("bounds", "mention"),
    [
        ([(0, 1)], "must be a dict"),
        ({"x": 1}, "two equal limits"),
        ({"x": (np.nan, 1)}, "a number or None"),
        ({"x": (1, 0)}, "lower limit first"),
        ({"xx": (0, 1)}, "'x'"),
    ],
)
def test_bad_bounds_are_refused(bounds, mention):
    with refused(mention):
        model("gaussian", draw("gaussian", 40), f"x + {RISING}", bounds=bounds)


def test_bounds_may_not_contradict_an_order():
    data = draw("gaussian", 40)
    _, first, _, last = model("gaussian", data, RISING).coef.index
    with refused("contradict the order"):
        model("gaussian", data, RISING, bounds={first: (1, None), last: (None, 0.5)})


def test_effects_after_a_bar_have_no_order():
    for terms in (f"x | {RISING}", f"x + (1 | {RISING})"):
        with refused("after a bar"):
            model("gaussian", draw("gaussian", 40), terms)


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
def test_a_limit_that_only_a_bound_leads_to_is_found():
    family = "zero_inflated_negative_binomial"
    fit = model(family, draw(family, 200), "x + z", bounds={"zeros:x": (None, -5)})
    assert fit.coef["zeros:x"] == -np.inf
    assert fit.loglik > model(family, draw(family, 200), "x + z", zeros="~ offset(-50 * x)").loglik


def test_a_lasso_with_more_columns_than_rows_is_optimal_under_constraints():
    rng = np.random.default_rng(0)
    for _ in range(3):
        x, y = rng.normal(size=(10, 15)), rng.normal(size=10)
        data = pd.DataFrame(x).add_prefix("x").assign(y=y)
        bounds = {"x0": (0.1, 0.5), "x1": (None, 0), "x2": (-0.01, 0.01), "x3": (0, None)}
        net = gk.ElasticNet(0.02, standardize=False)
        b = gk.glm("y ~ 0 + .", data, penalty=net, bounds=bounds).coef.to_numpy()
        low, high = np.array([*bounds.values(), *[(None, None)] * 11], float).T
        stepped = b + (y - x @ b) @ x / 10  # the minimum is a fixed point of the proximal step
        shrunk = np.sign(stepped) * np.maximum(np.abs(stepped) - 0.02, 0)
        close(b, np.fmin(np.fmax(shrunk, low), high), 1e-8, 1e-12)


def _curved(family, rows=150):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(rows), "site": np.arange(rows) % 10})
    data["z"] = data["x"] + rng.random(rows)
    eta = 1 + data["x"] + 0.4 * np.sin(9 * data["x"]) + 0.3 * np.sin(data["site"])
    return data.assign(y=rng.normal(eta, 0.2) if family == "gaussian" else rng.poisson(np.exp(eta)))


def test_a_monotone_smooth_is_all_but_the_best_monotone_spline():
    data, grid = _curved("gaussian"), pd.DataFrame({"x": np.linspace(-0.5, 1.5, 4001)})
    free, fit = (gk.glm(f"y ~ s(x{more})", data) for more in ("", ", monotone='increasing'"))
    assert np.diff(free.predict(grid)).min() < -1e-4 and np.diff(fit.predict(grid)).min() > -1e-14
    # The same problem in SciPy's natural splines, with the slope held only at many points.
    knots, y = np.quantile(data["x"], np.linspace(0, 1, 10)), data["y"].to_numpy()
    splines = interpolate.CubicSpline(knots, np.eye(10), bc_type="natural")
    x, fine = splines(data["x"]), np.linspace(knots[0], knots[-1], 2000)
    roughness = splines(fine, 2).T @ splines(fine, 2) / 2000
    values = free.predict({"x": knots}).to_numpy()
    pull = roughness @ values
    s = roughness * ((y - x @ values) @ x @ pull / (pull @ pull))  # at the free fit's smoothness
    loss = lambda f: np.mean((y - x @ f) ** 2) + f @ s @ f / len(y)  # noqa: E731
    want = _least(loss, np.sort(values), None, splines(fine[::4], 1) / 10).x
    close(fit.predict({"x": knots}), want, 0, 2e-3)
    # The effective degrees of freedom are those of the splines that are flat in the same places.
    assert 1 < fit.edf.iloc[0] < free.edf.iloc[0] - 1
    close(fit.df_resid, len(y) - 1 - fit.edf.iloc[0])
    flat = gk.glm("y ~ s(x, monotone='decreasing')", data)
    close(flat.predict(grid[::400]), [y.mean()] * 11)
    close(flat.edf, 0, atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("more", ["", " + (1 | site)"])
def test_smooths_take_bounds_and_shapes_beside_random_effects(family, more):
    data, grid = (
        _curved(family),
        {"x": np.linspace(0, 1, 1001), "z": [0] * 1001, "site": [0] * 1001},
    )
    terms = f"s(x, monotone='increasing'){more}"
    fit = gk.glm(f"y ~ z + {terms}", data, family, bounds={"z": (0.3, None)})
    want = gk.glm(f"y ~ offset(0.3 * z) + {terms}", data, family)
    assert -1e-14 < np.diff(fit.predict(grid, "link")).min() < 1e-5
    close(*(f.predict(data[:5], interval="confidence") for f in (fit, want)), 1e-4)
    close([fit.aic, *fit.edf], [want.aic, *want.edf], 1e-4)


@pytest.mark.parametrize("more", ["", " + (1 | site)"])
def test_an_elastic_net_leaves_a_smooth_to_its_own_penalty(more):
    data, formula = _curved("gaussian"), f"y ~ z + s(x, monotone='increasing'){more}"
    free = gk.glm(formula, data, reml=False)
    for l1_ratio in (1, 0):
        faint = gk.glm(formula, data, penalty=gk.ElasticNet(1e-10, l1_ratio))
        close(faint.predict(data[:9]), free.predict(data[:9]), 1e-4)
        close(faint.df_resid, free.df_resid, 1e-3)
    strong = gk.glm(formula, data, penalty=gk.ElasticNet(10))
    assert strong.coef["z"] == 0 and np.ptp(strong.predict(data.assign(site=0))) > 0.5
    close(strong.path([10]).iloc[0], strong.coef, 1e-3)


def test_only_the_named_terms_are_penalized(tmp_path):
    data = draw("poisson", 120, seed=3).assign(fold=np.arange(120) % 3)
    loss, s = _poisson_loss(data), _matrix(data).std(axis=0) * [0, 0, 0, 1, 1, 1]
    fit = model(
        "poisson", data, "x + z + C(g) + I(2 * z)", penalty=gk.ElasticNet(0.5, 0, terms=["g"])
    )
    want = _least(lambda b: loss(b) + 0.25 * (s * b) @ (s * b), np.zeros(6)).x
    close(fit.coef, [*want, np.nan], 1e-5, 1e-6, equal_nan=True)
    fit.save(tmp_path / "m.json")
    assert gk.load(tmp_path / "m.json").penalty.terms == ("g",)
    fit = model("poisson", data, penalty=gk.ElasticNet("cv", terms=["g", "z"], folds="fold"))
    path = fit.path()
    close(path.iloc[0], [*model("poisson", data, "x").coef, 0, 0, 0, 0], 1e-6, 1e-9)
    (ax,) = fit.plot("path").axes
    drawn = sorted(line.get_ydata()[-1] for line in ax.lines if len(line.get_xdata()) > 2)
    close(drawn, sorted((path.iloc[-1] * _matrix(data).std(axis=0))[2:]))
    with refused("term", "'w'"):
        model("poisson", data, penalty=gk.ElasticNet(0.1, terms=["w"]))


def test_suggest_keeps_to_the_bounds():
    data = draw("binomial")
    found = gk.suggest("y ~ x + z", data, bounds={"z": (0, 0)})
    close(found.loc["binomial", "aic"], gk.glm("y ~ x", data, "binomial").aic)
