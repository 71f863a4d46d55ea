"""Each tool's way from a frame to coefficients and, where it has them, standard errors.

Every function returns them in one order: the intercept, the numeric columns, then each factor's
levels after the first.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from workloads import Workload

TOLERANCE = 1e-8
Answer = tuple[np.ndarray, np.ndarray | None]


def names(work: Workload) -> list[str]:
    dummies = [f"{f}[T.{level}]" for f in work.factors for level in work.data[f].cat.categories[1:]]
    return ["Intercept", *work.numeric, *dummies]


def glmkit(work: Workload) -> Answer:
    import glmkit as gk

    fit = gk.glm(work.formula, work.data, work.family, work.link, offset=work.offset)
    return fit.coef.to_numpy(), fit.se.to_numpy()


def scikit_learn(work: Workload, solver: str) -> Answer:
    from scipy import sparse
    from sklearn import linear_model
    from sklearn.preprocessing import OneHotEncoder

    x, y, exposure = work.data[work.numeric].to_numpy(), work.data["y"].to_numpy(), None
    if work.factors:
        codes = np.column_stack([work.data[f].cat.codes for f in work.factors])
        dummies = OneHotEncoder(drop="first").fit_transform(codes)
        x = sparse.hstack([x, dummies], format="csr")
        x = x.toarray() if x.shape[1] < 50 else x
    if work.offset:  # it has no offset; a rate weighted by its exposure is the same model
        exposure = np.exp(work.data[work.offset].to_numpy())
        y = y / exposure
    model = {
        "binomial": partial(linear_model.LogisticRegression, C=np.inf),
        "poisson": partial(linear_model.PoissonRegressor, alpha=0),
        "gamma": partial(linear_model.GammaRegressor, alpha=0),
    }[work.family](solver=solver, tol=TOLERANCE, max_iter=10_000)
    model.fit(x, y, sample_weight=exposure)
    return np.append(model.intercept_, model.coef_), None


def glum(work: Workload) -> Answer:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family=work.family, link=work.link, alpha=0, drop_first=True, gradient_tol=TOLERANCE
    )
    x, y = work.data[work.numeric + work.factors], work.data["y"]
    model.fit(x, y, offset=work.data[work.offset] if work.offset else None)
    return np.append(model.intercept_, model.coef_), None


def statsmodels(work: Workload) -> Answer:
    import statsmodels.formula.api as smf
    from statsmodels.genmod import families

    family = {
        "binomial": families.Binomial(),
        "poisson": families.Poisson(),
        "gamma": families.Gamma(families.links.Log()),
    }[work.family]
    offset = work.data[work.offset] if work.offset else None
    fit = smf.glm(work.formula, work.data, family=family, offset=offset).fit(tol=TOLERANCE)
    order = fit.params.index.get_indexer(names(work))
    return fit.params.to_numpy()[order], fit.bse.to_numpy()[order]


TOOLS: dict[str, Callable[[Workload], Answer]] = {
    "glmkit": glmkit,
    "scikit-learn lbfgs": partial(scikit_learn, solver="lbfgs"),
    "scikit-learn newton-cholesky": partial(scikit_learn, solver="newton-cholesky"),
    "glum": glum,
    "statsmodels": statsmodels,
}
