"""Curves that are nonlinear in their parameters, against SciPy and equivalent linear fits."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from support import close, written

import glmkit as gk
from glmkit.cli import main
from glmkit.design.derivative import value_and_gradient
from glmkit.design.expression import parse
from glmkit.design.functions import ROW_FUNCTIONS
from glmkit.model import curve_start

COOLING, NAMES = "y ~ c + b * a**x", ["a", "b", "c"]


def cooling(x, a, b, c):
    return c + b * a**x


def least_squares(function, x, y, start, **options):
    return optimize.curve_fit(function, x, y, start, xtol=1e-14, ftol=1e-14, **options)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, g = rng.uniform(0, 20, 80), rng.normal(size=80), np.arange(80) % 8
    mu = cooling(x, 0.8, 70, 20)
    columns = {"x": x, "z": z, "g": g, "w": 1 + g % 3, "y": rng.normal(mu, 2), "k": rng.poisson(mu)}
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def fit(data):
    return gk.glm(COOLING, data, parameters=NAMES)


def test_every_function_has_its_derivative():
    calls = {1: "(a * b)", 2: "(a, b)", 3: "(a + 1, b, 3 * a * b)"}
    texts = [name + calls[count] for name, (_, count) in ROW_FUNCTIONS.items()]
    texts += ["-a / b + 2**a - a % b", "log(a, base=b)", "pmax(a, b, 0)", "ifelse(a > b, b, a)"]
    at, h = {"a": 0.7, "b": 0.4}, 1e-6
    for text in texts:
        expression = parse(text, at)
        value, gradient = value_and_gradient(expression, at)
        moved = [
            [value_and_gradient(expression, at | {k: at[k] + d})[0] for k in at] for d in (h, -h)
        ]
        close(gradient, np.subtract(*moved) / (2 * h), 1e-6, 1e-8)
        if name := ROW_FUNCTIONS.get(text.removesuffix(calls[1])):
            close(value, name[0](np.float64(0.28)))


def test_least_squares_agree_with_scipy(data, fit):
    theta, cov = least_squares(cooling, data["x"], data["y"], [0.8, 70, 20])
    close(fit.coef, theta, 1e-7)
    close(fit.cov, cov, 1e-5)
    close(fit.null_deviance, data["y"].var() * 79)
    (a, b, _), x = theta, np.array([0.5, 7, 19])
    band = fit.predict({"x": x}, interval="confidence")
    jacobian = np.array([b * x * a ** (x - 1), a**x, x**0]).T
    close(band["estimate"], cooling(x, *theta), 1e-7)
    close(band["se"], np.sqrt(np.diag(jacobian @ cov @ jacobian.T)), 1e-5)
    assert fit.check().ok and "Offset" not in fit.summary()
    weighted = gk.glm(
        COOLING, data, parameters={"a": 0.5, "b": None, "c": None}, weights="w", offset="z"
    )
    y, sigma = data["y"] - data["z"], data["w"] ** -0.5
    theta, cov = least_squares(cooling, data["x"], y, theta, sigma=sigma)
    close([weighted.coef, weighted.se], [theta, np.sqrt(cov.diagonal())], 1e-5)


def test_effects_have_the_units_of_the_response(data):
    fit = gk.glm(COOLING, data.assign(y=1e6 * data["y"]), parameters=NAMES)
    a, b, _ = fit.coef
    close(fit.effects()["estimate"], [(b * np.log(a) * a ** data["x"]).mean()], 1e-6)


def test_profiles_follow_the_curve():
    """The limit of the base passes 1, where the other parameters are infinite."""
    x = np.linspace(0, 10, 15)
    y = cooling(x, 0.9, 20, 5) + np.random.default_rng(3).normal(size=15)
    fit = gk.glm(COOLING, {"x": x, "y": y}, parameters=NAMES)
    limits = fit.confint()
    for a in limits.loc["a"]:
        rise = gk.glm("y ~ u", {"u": a**x, "y": y}).deviance - fit.deviance
        close(rise / fit.dispersion, stats.f.ppf(0.95, 1, 12), 1e-5)
    assert limits.loc["a", "upper"] > 1
    assert limits.loc["b", "upper"] == np.inf == -limits.loc["c", "lower"]


@pytest.mark.parametrize(
    ("left", "rest", "options"),
    [
        ("k", "", {"family": "poisson", "link": "sqrt"}),
        ("k", "", {"family": "negative_binomial"}),
        ("k", " + (1 | g)", {"family": "poisson"}),
        ("y", " + s(z, k=5)", {}),
        ("y", "", {"family": "gamma", "dispersion": "~ x"}),
        ("y", "", {"censored": {"right": "z > 1"}}),
        ("y", "", {"survey": {"weights": "w", "cluster": "g"}}),
        ("log(y)", "", {"family": "student_t"}),
    ],
)
def test_a_slope_written_as_a_curve(data, left, rest, options):
    """Estimates do not depend on how a model is written, and errors follow the delta method."""
    linear = gk.glm(f"{left} ~ x{rest}", data, **options)
    curve = gk.glm(f"{left} ~ c - x / tau{rest}", data, parameters=["c", "tau"], **options)
    slope = linear.coef["x"]
    close(curve.coef[:2], [linear.coef["Intercept"], -1 / slope], 1e-5)
    close(curve.se["tau"], linear.se["x"] / slope**2, 1e-4)
    close(curve.predict(data[:3], "link"), linear.predict(data[:3], "link"), 1e-5)
    if "survey" not in options:
        close(curve.loglik, linear.loglik, 1e-6)
        close(curve.confint(names="tau"), -1 / linear.confint(names="x"), 1e-4)


def test_the_labelling_is_the_nearest_to_the_start():
    x = np.linspace(0, 10, 60)
    noise = np.random.default_rng(0).normal(0, 1e-3, 60)
    data = {"x": x, "y": 5 * np.exp(-2 * x) + 3 * np.exp(-x / 4) + noise}
    formula = "y ~ a * exp(-k * x) + b * exp(-m * x)"
    for start, want in [([1, 30, 1, 20], [5, 2, 3, 0.25]), ([1, 20, 1, 30], [3, 0.25, 5, 2])]:
        close(
            gk.glm(formula, data, parameters=dict(zip("akbm", start, strict=True))).coef, want, 0.01
        )
    data["y"] = 2 * np.sin(3 * x + 1) + noise
    for start, want in [({"a": -1, "p": 10}, [-2, 3, 1 + 3 * np.pi]), ({}, [2, 3, 1])]:
        fit = gk.glm("y ~ a * sin(w * x + p)", data, parameters=dict.fromkeys("awp") | start)
        close(fit.coef, want, 0.01)


def test_starts_are_found_in_any_units():
    dose = np.tile([0, 1e-9, 1e-8, 3e-8, 1e-7, 1e-6, 1e-5], 2)
    seconds = 1.7e9 + np.linspace(0, 3600, 14)
    for x, curve, theta in [
        (dose, "a / (1 + (x / b)**c)", [100, 8e-8, 1.3]),
        (dose, "a / (1 + exp((b - log(x)) / c))", [2, -16, 0.8]),
        (seconds, "a * exp(-((x - b) / c)**2)", [5e6, 1.7e9 + 1500, 700]),
    ]:
        y = [
            value_and_gradient(parse(curve, "abcx"), dict(zip("abcx", [*theta, v], strict=True)))[0]
            for v in x
        ]
        close(gk.glm(f"y ~ {curve}", {"x": x, "y": y}, parameters=NAMES).coef, theta, 1e-7)


def test_a_maximum_at_a_kink():
    x = np.arange(11.0)
    y = np.abs(x - 5) - (x == 5) + 0.01 * np.cos(3 * x)
    for family in ("gaussian", "student_t"):
        fit = gk.glm("y ~ a + b * abs(x - c)", {"x": x, "y": y}, parameters=NAMES, family=family)
        held = gk.glm("y ~ abs(x - 5)", {"x": x, "y": y}, family)
        if family == "gaussian":
            close([*fit.coef, fit.deviance], [*held.coef, 5, held.deviance], 1e-5)
        assert fit.loglik >= held.loglik - 1e-5


def test_bounds(data):
    fit = gk.glm(COOLING, data, parameters=NAMES, bounds={"a": (0.85, None)})
    close(fit.coef, [0.85, *gk.glm("y ~ I(0.85**x)", data).coef[::-1]], 1e-7)
    assert fit.confint(names="a").iloc[0, 0] == 0.85


def test_nested_curves_and_held_out_scores(data, fit):
    small = gk.glm("y ~ b * exp(-k * x)", data, parameters=["b", "k"])
    close(gk.anova(small, fit)["statistic"], (small.deviance - fit.deviance) / fit.dispersion)
    with pytest.raises(gk.InputError, match="not nested"):
        gk.anova(gk.glm("y ~ log(x)", data), fit)
    data = data.assign(fold=data["g"] % 2)
    errors = []
    for k in (0, 1):
        inside, out = data[data["fold"] != k], data[data["fold"] == k]
        errors += [
            *(
                out["y"]
                - cooling(out["x"], *least_squares(cooling, inside["x"], inside["y"], fit.coef)[0])
            )
        ]
    table = gk.compare(gk.glm(COOLING, data, parameters=NAMES), folds="fold")
    close(table["cv_rmse"], [np.sqrt(np.mean(np.square(errors)))], 1e-6)


def test_many_rows_in_memory_and_in_files(tmp_path, monkeypatch):
    monkeypatch.setattr(curve_start, "SAMPLE_ROWS", 1100)
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(0, 20, 35_000))
    data = pd.DataFrame({"x": x, "y": rng.normal(cooling(x, 0.8, 70, 20), 5)})
    theta, cov = least_squares(cooling, x, data["y"], [0.8, 70, 20])
    for table in (data, written(data, tmp_path, [15_000])):
        fit = gk.glm(COOLING, table, parameters=NAMES)
        close([fit.coef, fit.se], [theta, np.sqrt(cov.diagonal())], 1e-5)
        close(fit.confint(names="b"), fit.confint(method="wald", names="b"), 1e-3)


def test_saving_and_the_command_line(data, fit, tmp_path, capsys):
    data.to_csv(csv := tmp_path / "data.csv", index=False)
    model = tmp_path / "model.json"
    main(["fit", str(csv), COOLING, "--parameters", "a=0.5,b,c", "--json", "--save", str(model)])
    close(list(json.loads(capsys.readouterr().out)["coef"].values()), fit.coef, 1e-7)
    loaded = gk.load(model)
    close(*(each.predict(data[:3], interval="prediction") for each in (loaded, fit)), 1e-6)
    close(loaded.update(data).coef, fit.coef, 1e-6)


@pytest.mark.parametrize(
    ("right", "parameters", "words"),
    [
        ("a * b * x + c", NAMES, "cannot identify 'a', 'b' in"),
        ("c + b * (x > a)", NAMES, "cannot identify 'a' in"),
        ("c + b * x", NAMES, "does not use 'a'"),
        ("c + b * a**x + (b | g)", NAMES, "cannot hold the parameter 'b'"),
        ("c + b * scale(a * x)", NAMES, "cannot be differentiated"),
        ("a * __import__('os')", ["a"], "no formula function"),
        ("log(-1 - a**2 * x)", ["a"], "No values were found"),
        ("a * x", {"a": np.nan}, "finite number"),
        ("a * x", ["a", "a"], "more than once"),
        ("a * x", [], "parameters must be"),
        ("a * y", ["a"], "both sides"),
    ],
)
def test_refusals(data, right, parameters, words):
    with pytest.raises(gk.InputError, match=words):
        gk.glm(f"y ~ {right}", data, parameters=parameters)


def test_a_best_fit_at_infinity_is_named(data):
    with pytest.raises((gk.InputError, gk.ConvergenceError), match=r"identify 'top', 'K'"):
        gk.glm("y ~ top * x / (K + x)", data.assign(y=3 * data["x"]), parameters=["top", "K"])
