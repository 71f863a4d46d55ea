"""Generative classifiers, against scikit-learn and Bayes' rule."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import BernoulliNB
from support import close, refused

import glmkit as gk
from glmkit.api.generative import generative
from glmkit.model import generative as model


@pytest.fixture
def iris():
    flowers = load_iris()
    data = pd.DataFrame(flowers.data, columns=list("abcd"))
    return data.assign(**{"class": flowers.target_names[flowers.target]})


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 300)
    return pd.DataFrame(
        {"y": y, "a": rng.poisson(2 + y), "b": rng.random(300) < 0.2 + y / 4, "c": rng.normal(y)}
    )


def by_coefficients(fit, x):
    eta = np.column_stack([np.ones(len(x)), x]) @ fit.coef.to_numpy().reshape(2, -1).T
    return special.softmax(np.insert(eta, 0, 0, axis=1), axis=1)


@pytest.mark.parametrize("rows", [150, 120])
def test_normal_features_are_the_linear_discriminant(iris, rows, monkeypatch):
    monkeypatch.setattr(model, "_BLOCK_VALUES", 200)
    x, y = iris[list("abcd")], iris["class"]
    lda = LinearDiscriminantAnalysis(solver="lsqr").fit(x[:rows], y[:rows])
    fit = generative("class ~ a + b + c + d", iris[:rows])
    own = np.column_stack([lda.intercept_, lda.coef_])
    close(fit.coef, (own[1:] - own[0]).ravel())
    close(fit.predict(iris), lda.predict_proba(x))
    close(fit.means, lda.means_)
    assert fit.predict(iris, what="class").tolist() == lda.predict(x).tolist()


def test_bernoulli_features_are_naive_bayes(counts):
    x = np.column_stack([counts["b"], counts["a"] > 2])
    fit = generative(
        "y ~ b + I(a > 2)", counts, "bernoulli", smoothing=1, priors={2: 2, 1: 1, 0: 1}
    )
    bayes = BernoulliNB(alpha=1, class_prior=[0.25, 0.25, 0.5]).fit(x, counts["y"])
    close(fit.predict(), bayes.predict_proba(x))
    close(by_coefficients(fit, x), bayes.predict_proba(x))


def test_mixed_features_obey_bayes_rule(counts):
    fit = generative("y ~ a + b + c", counts, {"a": "poisson", "b": "bernoulli", "c": "normal"})
    x, m = counts[list("abc")].to_numpy(float), counts.groupby("y").mean().to_numpy()
    sd = np.std(x[:, 2] - m[counts["y"], 2])
    joint = stats.poisson.pmf(x[:, [0]], m[:, 0]) * stats.bernoulli.pmf(x[:, [1]], m[:, 1])
    joint *= stats.norm.pdf(x[:, [2]], m[:, 2], sd) * np.bincount(counts["y"])
    close(fit.predict(), joint / joint.sum(axis=1, keepdims=True))
    close(by_coefficients(fit, x), fit.predict())
    softmax = gk.glm("y ~ a + b + c", counts, "multinomial")
    assert list(fit.coef.index) == list(softmax.coef.index)
    assert list(fit.predict().columns) == list(softmax.predict().columns)


def test_frequencies_origins_aliases_and_gaps(iris):
    iris[list("abcd")] = np.rint(10 * iris[list("abcd")])
    data = iris.assign(n=np.arange(150) % 3, one=1.0)
    copies = generative("class ~ a + b", data.loc[data.index.repeat(data["n"])])
    fit = generative("class ~ a + one + b + I(a - b)", data, frequency="n")
    close(fit.coef.dropna(), copies.coef)
    assert (fit.nobs, fit.dropped) == (150, 50)
    assert "Aliased" in str(fit)
    far = data.assign(a=data["a"] + 1e12)
    close(generative("class ~ a + b", far, frequency="n").predict(far), copies.predict(data))
    assert copies.predict({"a": [50, None], "b": [30, 30]}).isna().sum(axis=1).tolist() == [0, 3]


def test_a_value_never_seen_in_a_class():
    data = {"y": list("ppqq"), "a": [0, 0, 1, 3], "b": [2, 0, 0, 0]}
    with pytest.warns(gk.SeparationWarning, match="smoothing"):
        fit = generative("y ~ a + b", data, "poisson")
    close(fit.coef, [-1, np.inf, -np.inf])
    with pytest.warns(gk.PredictionWarning, match="1 row"):
        p = fit.predict({"a": [0, 1, 0, 1], "b": [0, 0, 1, 1]})
    close(p["q"], [special.expit(-1), 1, 0, np.nan], equal_nan=True)


@pytest.mark.parametrize(
    ("formula", "options", "mention"),
    [
        ("y ~ c", {"features": "poisson"}, "'c' must be counts"),
        ("y ~ a", {"features": "bernoulli"}, "'a' must be 0 or 1"),
        ("y ~ C(a)", {"features": "bernoulli"}, "more than two levels"),
        ("y ~ a", {"features": "gamma"}, "'poisson'"),
        ("y ~ a + b", {"features": {"a": "poisson"}}, "'b'"),
        ("y ~ a + I(2 * y)", {}, "singular"),
        ("y ~ 0 + a", {}, "intercept"),
        ("y ~ a", {"priors": [1, 1]}, "priors"),
        ("y ~ a", {"smoothing": -1}, "smoothing"),
    ],
)
def test_refusals(counts, formula, options, mention):
    with refused(mention):
        generative(formula, counts, **options)
