"""Each tool's way from a frame to coefficients and, where it has them, standard errors.

Every function returns them in one order: the intercept, the numeric columns, then each factor's
levels after the first; with classes, all of those for each class after the first. NaN stands for a
coefficient that a tool absorbs and does not report.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from workloads import Workload

TOLERANCE = 1e-8
Answer = tuple[np.ndarray, np.ndarray | None]
Tool = Callable[[Workload], Answer]


def as_pandas(work: Workload) -> pd.DataFrame:
    if not isinstance(work.data, pl.DataFrame):
        return work.data
    data = work.data.to_pandas()
    for name in work.factors:  # its levels come in order of appearance, which moves the reference
        data[name] = data[name].cat.reorder_categories(sorted(data[name].cat.categories))
    return data


def in_order(work: Workload, values: pd.Series) -> np.ndarray:
    """From values named as formulas name them."""
    levels = (name for f in work.factors for name in values.index if name.startswith(f"{f}["))
    return values[["Intercept", *work.numeric, *levels]].to_numpy()


def glmkit(work: Workload) -> Answer:
    import glmkit as gk

    fit = gk.glm(work.formula, work.data, work.family, work.link, offset=work.offset)
    return fit.coef.to_numpy(), fit.se.to_numpy()


def scikit_learn(work: Workload, solver: str) -> Answer:
    from scipy import sparse
    from sklearn import linear_model
    from sklearn.preprocessing import OneHotEncoder

    data = as_pandas(work) if work.factors else work.data
    x, y, exposure = data[work.numeric].to_numpy(), data["y"].to_numpy(), None
    if work.factors:
        codes = np.column_stack([data[f].astype("category").cat.codes for f in work.factors])
        dummies = OneHotEncoder(drop="first").fit_transform(codes)
        x = sparse.hstack([x, dummies], format="csr")
        x = x.toarray() if x.shape[1] < 50 else x
    if work.offset:  # it has no offset; a rate weighted by its exposure is the same model
        exposure = np.exp(data[work.offset].to_numpy())
        y = y / exposure
    model = {
        "binomial": partial(linear_model.LogisticRegression, C=np.inf),
        "multinomial": partial(linear_model.LogisticRegression, C=np.inf),
        "poisson": partial(linear_model.PoissonRegressor, alpha=0),
        "gamma": partial(linear_model.GammaRegressor, alpha=0),
    }[work.family](solver=solver, tol=TOLERANCE, max_iter=10_000)
    model.fit(x, y, sample_weight=exposure)
    coef = np.column_stack([np.ravel(model.intercept_), np.atleast_2d(model.coef_)])
    return (coef[1:] - coef[0] if len(coef) > 1 else coef).ravel(), None


def glum(work: Workload) -> Answer:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family=work.family, link=work.link, alpha=0, drop_first=True, gradient_tol=TOLERANCE
    )
    data = as_pandas(work).astype(dict.fromkeys(work.factors, "category"))
    x, y = data[work.numeric + work.factors], data["y"]
    model.fit(x, y, offset=data[work.offset] if work.offset else None)
    return np.append(model.intercept_, model.coef_), None


def statsmodels(work: Workload) -> Answer:
    import statsmodels.formula.api as smf
    from statsmodels.genmod import families

    data = as_pandas(work)
    if work.family == "multinomial":
        data = data.assign(y=data["y"].astype("category").cat.codes)
        fit = smf.mnlogit(work.formula, data).fit(disp=False, tol=TOLERANCE)
        return fit.params.to_numpy().T.ravel(), fit.bse.to_numpy().T.ravel()
    if work.family == "negative_binomial":  # its errors are from the observed information
        fit = smf.negativebinomial(work.formula, data).fit(disp=False, gtol=1e-6, maxiter=500)
        return in_order(work, fit.params), None
    family = {
        "binomial": families.Binomial(),
        "poisson": families.Poisson(),
        "gamma": families.Gamma(families.links.Log()),
    }[work.family]
    offset = data[work.offset] if work.offset else None
    fit = smf.glm(work.formula, data, family=family, offset=offset).fit(tol=TOLERANCE)
    return in_order(work, fit.params), in_order(work, fit.bse)


def rustystats(work: Workload) -> Answer:
    import rustystats as rs

    data = work.data if isinstance(work.data, pl.DataFrame) else pl.from_pandas(work.data)
    terms = {name: {"type": "linear"} for name in work.numeric}
    terms |= {name: {"type": "categorical"} for name in work.factors}
    if work.family == "multinomial":
        return rs.multinomial_dict("y", data, terms=terms).fit(tol=TOLERANCE).params.ravel(), None
    law = {"family": work.family, "link": work.link, "offset": work.offset}
    if work.family == "negative_binomial":
        law |= {"family": "negbinomial", "theta": "estimate"}
    fit = rs.glm_dict("y", terms, data, **law).fit(tol=TOLERANCE)
    return in_order(work, pd.Series(fit.params, fit.feature_names)), None


def pyfixest(work: Workload) -> Answer:
    import pyfixest as pf

    formula = f"y ~ {' + '.join(work.numeric)} | {' + '.join(work.factors)}"
    fit = pf.fepois(formula, work.data, "iid", offset=work.offset, iwls_tol=TOLERANCE, lean=True)
    return np.append(np.nan, fit.coef()[work.numeric]), None


_SCIKIT_LEARN = {
    f"scikit-learn {solver}": partial(scikit_learn, solver=solver)
    for solver in ("lbfgs", "newton-cholesky")
}
_GENERAL = {**_SCIKIT_LEARN, "glum": glum, "statsmodels": statsmodels, "rustystats": rustystats}
PEERS: dict[str, dict[str, Tool]] = {
    "dense": _GENERAL,
    "tall": _GENERAL,
    "insurance": {**_GENERAL, "pyfixest": pyfixest},
    "overdispersed": {"statsmodels": statsmodels, "rustystats": rustystats},
    "softmax": {**_SCIKIT_LEARN, "statsmodels": statsmodels, "rustystats": rustystats},
    "many_levels": {"pyfixest": pyfixest, "glum": glum},
    "small": {**_GENERAL, "pyfixest": pyfixest},
}
TAKE_A_FORMULA = ("statsmodels", "pyfixest")
