"""Seeded data for every family and link, and ways to compare fits."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.families.registry import FAMILIES

PAIRS = [(name, link) for name, kind in FAMILIES.items() for link in kind.links]
VARIANCE_PAIRS = [pair for pair in PAIRS if issubclass(FAMILIES[pair[0]], gk.VarianceFamily)]
MODELLED = ["gaussian", "gamma", "inverse_gaussian", "negative_binomial", "beta", "student_t"]
MODELLED += ["weibull", "tweedie", "zero_inflated_negative_binomial", "hurdle_negative_binomial"]
TRIALS = 8  # in each row of a beta-binomial response

# Every likelihood: a name in the registry, or that with "+" and what else is to be estimated.
MODELS = [*FAMILIES, *(f"{name}+dispersion" for name in MODELLED), "student_t+df"]
MODEL_PAIRS = [(model, link) for model in MODELS for link in FAMILIES[model.split("+")[0]].links]
# One model of each structure, for code that sees a family's structure but not its formulas.
KINDS = ["gaussian", "binomial", "quasipoisson", "negative_binomial", "beta_binomial"]
KINDS += ["beta+dispersion", "multinomial", "ordinal", "dirichlet", "zero_inflated_poisson"]
KINDS += ["hurdle_gamma"]
every_kind = pytest.mark.parametrize("family", KINDS)
every_pair = pytest.mark.parametrize(("family", "link"), MODEL_PAIRS)
every_variance_pair = pytest.mark.parametrize(("family", "link"), VARIANCE_PAIRS)
every_family = pytest.mark.parametrize("family", MODELS)
every_distribution = pytest.mark.parametrize(
    "family", [m for m in MODELS if not m.startswith("quasi")]
)


def _counts(rng, mu):
    return rng.negative_binomial(3, 3 / (3 + 10 * mu))


def _classes(rng, mu):
    return np.digitize(5 * mu + rng.logistic(size=len(mu)), [1, 2, 3])


def _shares_with_ends(rng, mu):
    latent = np.log(mu / (1 - mu)) + rng.logistic(size=len(mu))
    return np.select([latent < -2, latent > 1.5], [0, 1], rng.beta(9 * mu, 9 * (1 - mu)))


DRAWS = {
    "gaussian": lambda rng, mu: rng.normal(mu, 0.05),
    "binomial": lambda rng, mu: rng.binomial(1, mu),
    "quasibinomial": lambda rng, mu: rng.beta(5 * mu, 5 * (1 - mu)),
    "poisson": lambda rng, mu: rng.poisson(10 * mu),
    "quasipoisson": lambda rng, mu: 1.5 * rng.poisson(10 * mu),
    "gamma": lambda rng, mu: rng.gamma(4, mu / 4),
    "exponential": lambda rng, mu: rng.exponential(mu),
    "inverse_gaussian": lambda rng, mu: rng.wald(mu, 5),
    "weibull": lambda rng, mu: mu * rng.weibull(2, len(mu)),
    "negative_binomial": _counts,
    "tweedie": lambda rng, mu: rng.gamma(rng.poisson(4 * mu**0.5), mu**0.5 / 4),
    "beta": lambda rng, mu: rng.beta(9 * mu, 9 * (1 - mu)),
    "beta_binomial": lambda rng, mu: rng.binomial(TRIALS, rng.beta(4 * mu, 4 * (1 - mu))),
    "ordered_beta": _shares_with_ends,
    "negative_binomial_1": lambda rng, mu: rng.negative_binomial(5 * mu, 1 / 3),
    "hurdle_gamma": lambda rng, mu: rng.gamma(4, mu / 4) * (rng.random(len(mu)) > 0.3),
    "hurdle_lognormal": lambda rng, mu: (
        rng.lognormal(np.log(mu), 0.5) * (rng.random(len(mu)) > 0.3)
    ),
    "student_t": lambda rng, mu: mu + 0.03 * rng.standard_t(4, len(mu)),
    "multinomial": _classes,
    "ordinal": _classes,
    "dirichlet": lambda rng, mu: rng.gamma(10 * mu),
    "zero_inflated_poisson": lambda rng, mu: rng.poisson(10 * mu) * (rng.random(len(mu)) > 0.3),
    "zero_inflated_negative_binomial": lambda rng, mu: (
        _counts(rng, mu) * (rng.random(len(mu)) > 0.3)
    ),
}
DRAWS["hurdle_poisson"] = DRAWS["zero_inflated_poisson"]
DRAWS["hurdle_negative_binomial"] = DRAWS["zero_inflated_negative_binomial"]
SCALARS = ("nobs", "df_resid", "deviance", "null_deviance", "dispersion", "loglik", "aic", "bic")


def named_link(name):
    return gk.link("power", exponent=0.3) if name == "power" else name


def draw(family, rows=400, seed=0):
    """Means stay near 0.4, where every link is far from its edges."""
    rng = np.random.default_rng(seed)
    data = {
        "x": rng.uniform(-1, 1, rows),
        "z": rng.uniform(2, 5, rows),
        "g": rng.choice(list("abcd"), rows),
        "w": rng.integers(1, 4, rows),
        "o": rng.uniform(0, 0.02, rows),
    }
    mean = 0.4 + 0.08 * data["x"] + 0.04 * (data["g"] == "b")
    data["y"] = DRAWS[family.split("+")[0]](rng, mean)
    if family == "dirichlet":
        data["y2"], data["y3"] = rng.gamma([[2], [3]], size=(2, rows))
    return pd.DataFrame(data)


def model(family, data, terms="x + z + g", link=None, **options):
    """Fit any of MODELS, with each sub-model that it has and the offset if it can take one."""
    name, _, extra = family.partition("+")
    if extra == "dispersion":
        options.setdefault("dispersion", "~ x")
    if name.startswith(("zero", "hurdle")):
        options.setdefault("zeros", "~ x")
    if name == "beta_binomial":
        options.setdefault("trials", TRIALS)
    if name in ("multinomial", "dirichlet"):
        options.pop("offset", None)
    left = "y + y2 + y3" if name == "dirichlet" else "y"
    chosen = gk.family(name, df="estimate") if extra == "df" else name
    return gk.glm(f"{left} ~ {terms}", data, chosen, named_link(link), **options)


def response(family, data):
    return data[["y", "y2", "y3"]] if family == "dirichlet" else data["y"]


def trials_of(family):
    """Return what a response must be divided by, to be on the scale of its mean."""
    return TRIALS if family == "beta_binomial" else 1


def close(got, want, rtol=1e-9, atol=0.0, *, equal_nan=False):
    """NaN equals nothing unless `equal_nan`, so that two failed results do not agree."""
    got, want = np.asarray(got, float), np.asarray(want, float)
    assert equal_nan or not np.isnan(want).any(), "NaN is expected, without equal_nan=True."
    np.testing.assert_allclose(got, want, rtol, atol)


def same_fit(one, other, rtol=1e-8):
    """NaN may mark what is aliased or undefined, but both fits must have a deviance."""
    assert list(one.coef.index) == list(other.coef.index)
    assert other.coef.notna().any() and np.isfinite(other.deviance)
    least_se = np.nan_to_num(other.se, posinf=0).min()
    close(one.coef, other.coef, rtol, atol=rtol * least_se, equal_nan=True)
    close(one.se, other.se, rtol, equal_nan=True)
    got, want = ([getattr(fit, key) for key in SCALARS] for fit in (one, other))
    close(got, want, rtol, equal_nan=True)


@contextmanager
def refused(*mentions):
    with pytest.raises(gk.InputError) as caught:
        yield
    for word in mentions:
        assert word in str(caught.value)


def quietly(*args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        return gk.glm(*args, **kwargs)


def written(data, folder, sizes=(150, 0, 30), suffix="parquet"):
    """A scan of files of these sizes and the rest, each with its own dictionaries and order."""
    folder.mkdir(exist_ok=True)
    for k, rows in enumerate(np.split(np.arange(len(data)), np.cumsum(sizes))):
        part, path = data.iloc[rows, :: (-1) ** k], folder / f"part-{k}.{suffix}"
        if suffix == "parquet":
            coded = dict.fromkeys(part.select_dtypes("str"), "category")
            part.astype(coded if k % 2 == 0 else {}).to_parquet(path, row_group_size=100)
        else:
            part.to_csv(path, index=False)
    return gk.scan(folder / f"*.{suffix}")


def hostile(family, rows=500, seed=0):
    """Sorted, so that the parts lack levels and classes, with gaps and rows of no weight."""
    data = draw(family, rows, seed).sort_values(["g", "y"], ignore_index=True)
    data["firm"] = np.random.default_rng(seed).choice([f"firm {k}" for k in range(60)], rows)
    data["day"] = np.random.default_rng(seed + 1).integers(90, size=rows)
    data.loc[150:179, "x"] = np.nan
    data.loc[[3, 200], "w"] = 0
    return data


def same_checks(one, other, rtol=1e-6):
    assert (one.skipped, one.diagnosis) == (other.skipped, other.diagnosis)
    close(one.table["p_value"], other.table["p_value"], rtol, 1e-12, equal_nan=True)
    assert one.table.drop(columns="p_value").equals(other.table.drop(columns="p_value"))
    assert one.outliers.equals(other.outliers) and one.influential.equals(other.influential)
