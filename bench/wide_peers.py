"""Each peer's way to fit a family. Each returns the slopes of the numeric columns."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial

import numpy as np
import peers
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import WeibullAFTFitter
from peers import TOLERANCE
from statsmodels.discrete import count_model, truncated_model
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel
from wide_data import POWER, Model

Peer = Callable[[Model], np.ndarray]
_LOG = sm.families.links.Log()
_VARIANCES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(_LOG),
    "inverse_gaussian": sm.families.InverseGaussian(_LOG),
}


def statsmodels_fit(work: Model):
    return smf.glm(work.formula, work.data, family=_VARIANCES[work.family]).fit(tol=TOLERANCE)


def _with_errors(fit, work: Model) -> np.ndarray:
    fit.bse  # noqa: B018 (it is computed when read)
    names = fit.model.exog_names
    return np.asarray(fit.params)[[names.index(name) for name in work.numeric]]


def _statsmodels(work: Model) -> np.ndarray:
    if work.family == "gaussian":
        return _with_errors(smf.ols(work.formula, work.data).fit(), work)
    return _with_errors(statsmodels_fit(work), work)


def _by_likelihood(kind: type, **options: object) -> dict[str, Peer]:
    def fitted(work: Model) -> np.ndarray:
        with redirect_stdout(None):
            built = kind.from_formula(work.formula, work.data, **options)
            return _with_errors(built.fit(method="bfgs", gtol=1e-6, maxiter=1000, disp=False), work)

    return {"statsmodels": fitted}


def _slopes(tool: Callable, work: Model) -> np.ndarray:
    return tool(work)[0][1 : 1 + len(work.numeric)]


def _classical(family: str) -> dict[str, Peer]:
    """Return the peers that fit any model with the coefficients of this family."""
    tools = {"glum": peers.glum}
    if family in ("binomial", "poisson", "gamma"):
        for solver in ("lbfgs", "newton-cholesky"):
            tools[f"scikit-learn {solver}"] = partial(peers.scikit_learn, solver=solver)
    found = {name: partial(_slopes, tool) for name, tool in tools.items()}
    found["statsmodels"] = _statsmodels
    return {name: partial(_as_family, family, peer) for name, peer in found.items()}


def _as_family(family: str, peer: Peer, work: Model) -> np.ndarray:
    if family == "inverse_gaussian" and peer is not _statsmodels:
        family = "inverse.gaussian"
    return peer(replace(work, family=family))


def _on_positive(found: dict[str, Peer], change: Callable = np.asarray, link: str | None = None):
    """Fit a hurdle's amounts. The chance of a zero is a constant, which costs nothing."""

    def fitted(peer: Peer, work: Model) -> np.ndarray:
        rows = work.data[work.data["y"] > 0]
        return peer(replace(work, data=rows.assign(y=change(rows["y"])), link=link))

    return {name: partial(fitted, peer) for name, peer in found.items()}


def _given_power(work: Model) -> np.ndarray:
    return _slopes(peers.glum, replace(work, family=f"tweedie ({POWER})", link="log"))


def _lifelines(work: Model) -> np.ndarray:
    fit = WeibullAFTFitter().fit(work.data, "y", formula=work.formula.partition("~")[2])
    return fit.params_["lambda_"][work.numeric].to_numpy()


PEERS: dict[str, dict[str, Peer]] = {
    **{family: _classical(family) for family in _VARIANCES},
    "exponential": _classical("gamma"),
    "quasipoisson": _classical("poisson"),
    "quasibinomial": {k: x for k, x in _classical("binomial").items() if "scikit" not in k},
    "weibull": {"lifelines": _lifelines},
    "negative_binomial": _by_likelihood(sm.NegativeBinomial),
    "negative_binomial_1": _by_likelihood(sm.NegativeBinomial, loglike_method="nb1"),
    "tweedie": {"glum, given the power": _given_power},
    "beta": _by_likelihood(BetaModel),
    "student_t": _by_likelihood(TLinearModel, fix_df=4),
    "multinomial": {k: x for k, x in _classical("binomial").items() if "scikit" in k},
    "ordinal": _by_likelihood(OrderedModel, distr="logit"),
    "zero_inflated_poisson": _by_likelihood(count_model.ZeroInflatedPoisson),
    "zero_inflated_negative_binomial": _by_likelihood(count_model.ZeroInflatedNegativeBinomialP),
    "hurdle_poisson": _on_positive(_by_likelihood(truncated_model.TruncatedLFPoisson)),
    "hurdle_negative_binomial": _on_positive(
        _by_likelihood(truncated_model.TruncatedLFNegativeBinomialP)
    ),
    "hurdle_gamma": _on_positive(_classical("gamma"), link="log"),
    "hurdle_lognormal": _on_positive(_classical("gaussian"), np.log),
}
