"""The same people get the same scores and verdicts, however their rows are laid out."""

import numpy as np
import pandas as pd
import pytest
from support import close, draw, every_family, every_kind, model, trials_of

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
TERMS = ("x", "g")


def same_scores(one, other, rtol=1e-5):
    """Likelihoods may differ by a constant, and the BIC counts rows."""
    assert list(one.index) == list(other.index)
    scores = one.select_dtypes("number").columns.drop(["loglik", "aic", "bic"])
    close(one[scores], other[scores], rtol, 1e-7, equal_nan=True)
    close(one["aic"].diff(), other["aic"].diff(), rtol, 1e-5, equal_nan=True)


@every_kind
def test_a_frequency_scores_as_repeated_rows(family):
    data = draw(family, 350, seed=3)
    repeated = data.loc[data.index.repeat(data["w"])].reset_index(drop=True)
    short, long = (
        gk.compare(model(family, rows, "x", **options), folds=2, seed=1)
        for rows, options in ((data, {"frequency": "w"}), (repeated, {}))
    )
    same_scores(short, long, 1e-4)
    assert list(short["verdict"]) == list(long["verdict"])


@every_family
def test_weights_count_in_the_bias_and_the_error(family):
    data = draw(family, 200, seed=4)
    fit = model(family, data, "x", weights="w")
    y = data[["y", "y2", "y3"]] if family == "dirichlet" else data[["y"]]
    y = y.div(y.sum(axis=1), axis=0) if family == "dirichlet" else y
    y = pd.get_dummies(data["y"], dtype=float) if family in ("ordinal", "multinomial") else y
    y, mean = y.to_numpy(), np.asarray(fit.predict()).reshape(len(data), -1) * trials_of(family)
    bias = data["w"] @ mean / (data["w"] @ y) - 1
    rmse = np.average(((y - mean) ** 2).sum(axis=1), weights=data["w"]) ** 0.5
    row = gk.compare(fit).iloc[0]
    close(row[["mean_bias", "rmse"]], [max(bias, key=abs), rmse], 1e-8, 1e-10)


def trials(seed, bend=0.0):
    rng = np.random.default_rng(seed)
    groups = draw("binomial", 90, seed).assign(n=rng.integers(1, 40, 90), fold=np.arange(90) % 3)
    groups["s"] = rng.binomial(groups["n"], 1 / (1 + np.exp(-groups.eval("x + @bend * x**2"))))
    people = groups.loc[groups.index.repeat(groups["n"])]
    people = people.assign(y=people.groupby(level=0).cumcount() < people["s"])
    tallied = people.groupby([people.index, "x", "g", "fold", "y"]).size().reset_index(name="f")
    return {
        "people": ("y", people.reset_index(drop=True), {}),
        "frequency": ("y", tallied, {"frequency": "f"}),
        "trials": ("s", groups, {"trials": "n"}),
        "cbind": ("cbind(s, n - s)", groups, {}),
        "proportions": ("I(s / n)", groups, {"weights": "n"}),
    }


@pytest.mark.parametrize(
    ("family", "folds"), [("binomial", 3), ("binomial", "fold"), ("quasibinomial", "fold")]
)
def test_successes_score_as_their_trials(family, folds):
    first, *others = (
        gk.compare(*(gk.glm(f"{y} ~ {t}", rows, family, **options) for t in TERMS), folds=folds)
        for y, rows, options in trials(0).values()
    )
    for other in others:
        same_scores(first, other)


def test_successes_choose_the_penalty_of_their_trials():
    net = gk.ElasticNet("cv", folds=3)
    first, *others = (
        gk.glm(f"{y} ~ x + g", rows, "binomial", **options, penalty=net).penalty.cv.reset_index()
        for y, rows, options in trials(1).values()
    )
    for other in others:
        close(first.iloc[:, :3], other.iloc[:, :3], 1e-5)


@pytest.mark.parametrize("bend", [0, 0.1, 1.5])
def test_successes_get_the_verdict_of_their_trials(bend):
    found = [gk.suggest(f"{y} ~ x", rows, **more) for y, rows, more in trials(2, bend).values()]
    assert {table["verdict"].filter(like="binomial").iloc[0] for table in found} == {
        "problem" if bend > 1 else "ok"
    }
    # Only grouped trials can be overdispersed, and so have a beta-binomial among the models.
    fits = ([table.fits[label] for label in table.index] for table in found)
    first, *others = (next(f for f in each if f.family.name == "binomial") for each in fits)
    for fit in others:
        close(fit.coef, first.coef, 1e-6)


def test_a_slight_bend_in_many_trials_is_minor_however_they_are_grouped():
    x = np.linspace(-1, 1, 40)
    groups = pd.DataFrame({"x": x, "n": 10**5})
    groups["s"] = np.random.default_rng(0).binomial(10**5, 1 / (1 + np.exp(-x - 0.05 * x**2)))
    tallied = pd.concat(
        [groups.assign(y=1, f=groups["s"]), groups.assign(y=0, f=groups.eval("n - s"))]
    )
    for fit in (
        gk.glm("s ~ x", groups, "binomial", trials="n"),
        gk.glm("y ~ x", tallied, "binomial", frequency="f"),
    ):
        assert fit.check().table.loc["curvature", "verdict"] == "minor"


def claims(seed, power=0.5):
    rng = np.random.default_rng(seed)
    data = draw("poisson", 700, seed).assign(t=rng.uniform(0.05, 3, 700))
    data["y"] = rng.negative_binomial(2, 2 / (2 + data["t"] ** power * np.exp(data["x"])))
    return data.assign(rate=(data["y"] / data["t"]).round(9))


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_rates_score_as_their_counts(family):
    rates, counts = (
        gk.compare(*(gk.glm(f"{y} ~ {t}", claims(0), family, **options) for t in TERMS), folds=3)
        for y, options in (("rate", {"weights": "t"}), ("y", {"offset": "log(t)"}))
    )
    same_scores(rates, counts)
    close(rates["mean_bias"], [0, 0], atol=1e-8)
    assert rates[["verdict", "diagnosis"]].equals(counts[["verdict", "diagnosis"]])


def test_rates_get_the_suggestion_of_their_counts():
    data = claims(1, power=1)
    rates = gk.suggest("rate ~ x", data, weights="t", folds=2)
    counts = gk.suggest("y ~ x", data, offset="log(t)", folds=2)
    same_scores(rates, counts, 1e-4)
    assert list(rates["verdict"]) == list(counts["verdict"])
    assert "round(rate * t) on the left" in rates.recommendation


@pytest.mark.parametrize("family", ["tweedie", "gamma"])
@pytest.mark.slow
def test_a_balanced_model_of_amounts_per_exposure_has_no_bias(family):
    data = draw(family).assign(t=lambda d: 1 / (0.1 + d["y"]))
    table = gk.compare(*(gk.glm(f"y ~ {t}", data, family, weights="t") for t in ("1", "g")))
    close(table["mean_bias"], [0, 0], atol=1e-7)
