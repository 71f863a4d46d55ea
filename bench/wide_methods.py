"""Every method of a fit, beside its counterpart in statsmodels if there is one."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import statsmodels.api as sm
from statsmodels.stats.outliers_influence import variance_inflation_factor

import glmkit as gk


class Given(NamedTuple):
    fit: Any
    data: pd.DataFrame
    one: pd.DataFrame  # row
    path: Path  # to write to, or where the fit was saved


class Method(NamedTuple):
    ours: Callable[[Given], object]
    theirs: Callable[[Given], object] | None = None
    slow: bool = False  # and so left out of large data, unless more is asked for


def _robust(given: Given) -> object:
    fit = given.fit
    return fit.model.fit(fit.params, cov_type="HC1").bse


def _vif(given: Given) -> object:
    x = given.fit.model.exog
    return [variance_inflation_factor(x, j) for j in range(1, x.shape[1])]


def _influence(given: Given) -> object:
    found = given.fit.get_influence()
    return found.hat_matrix_diag, found.cooks_distance


def _refit(given: Given) -> object:
    model = given.fit.model
    return sm.GLM.from_formula(f"{model.formula} - x0", given.data, family=model.family).fit().bse


# A name starts with the method's own, by which the script finds any method that is not here.
METHODS = {
    "summary": Method(lambda g: g.fit.summary(), lambda g: str(g.fit.summary())),
    "to_json": Method(lambda g: g.fit.to_json()),
    "table": Method(lambda g: g.fit.table(), lambda g: g.fit.summary2().tables[1]),
    "predict": Method(lambda g: g.fit.predict(g.data), lambda g: g.fit.predict(g.data)),
    "predict one row": Method(lambda g: g.fit.predict(g.one), lambda g: g.fit.predict(g.one)),
    "predict with a band": Method(
        lambda g: g.fit.predict(g.data, interval="confidence"),
        lambda g: g.fit.get_prediction(g.data).summary_frame(),
    ),
    "distribution": Method(lambda g: g.fit.distribution(g.data).cdf(g.data["y"])),
    "total": Method(lambda g: g.fit.total(g.data, interval="confidence")),
    "relativities": Method(lambda g: g.fit.relativities()),
    "evaluate": Method(lambda g: g.fit.evaluate(g.data)),
    "to_sql": Method(lambda g: g.fit.to_sql()),
    "robust": Method(lambda g: g.fit.robust("HC1").se, _robust),
    "confint of one slope": Method(lambda g: g.fit.confint(names="x0")),
    "anova": Method(lambda g: g.fit.anova(), slow=True),
    "anova by Wald": Method(lambda g: g.fit.anova("wald"), lambda g: g.fit.wald_test_terms()),
    "test": Method(lambda g: g.fit.test("x0 = x1"), lambda g: g.fit.t_test("x0 = x1").conf_int()),
    "estimate": Method(lambda g: g.fit.estimate("x0 / x1")),
    "vif": Method(lambda g: g.fit.vif(), _vif),
    "means": Method(lambda g: g.fit.means("f0")),
    "effects": Method(lambda g: g.fit.effects(), lambda g: g.fit.get_margeff().summary_frame()),
    "path": Method(lambda g: g.fit.refit(penalty=gk.ElasticNet(0.01)).path(), slow=True),
    "residuals": Method(lambda g: g.fit.residuals()),
    "residuals of deviance": Method(
        lambda g: g.fit.residuals("deviance"), lambda g: g.fit.resid_deviance
    ),
    "influence": Method(lambda g: g.fit.influence(), _influence),
    "dfbetas": Method(lambda g: g.fit.dfbetas(), lambda g: g.fit.get_influence().dfbetas),
    "check": Method(lambda g: g.fit.check()),
    "improve": Method(lambda g: g.fit.improve(), slow=True),
    "plot": Method(lambda g: g.fit.plot(), slow=True),
    "report": Method(lambda g: g.fit.report(g.path.with_suffix(".html")), slow=True),
    "refit": Method(lambda g: g.fit.refit(". ~ . - x0").se, _refit),
    "update": Method(lambda g: g.fit.update(g.data).se),
    "save": Method(lambda g: g.fit.save(g.path)),
    "load": Method(lambda g: gk.load(g.path)),
}


def untimed() -> list[str]:
    """Return the methods of a fit that have no entry here."""
    public = {name for name in dir(gk.Fit) if not name.startswith("_")}
    timed = {name.split()[0] for name in METHODS}
    return sorted(name for name in public - timed if callable(getattr(gk.Fit, name)))
