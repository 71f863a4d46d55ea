"""Exponential families by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from glmkit.errors import InputError, listed, unknown
from glmkit.expfam.base import ExponentialFamily
from glmkit.expfam.categorical import Categorical
from glmkit.expfam.counts import Bernoulli, Binomial, NegativeBinomial, Poisson
from glmkit.expfam.normal import MultivariateNormal, Normal
from glmkit.expfam.positive import Exponential, Gamma, InverseGaussian
from glmkit.expfam.shares import Beta, Dirichlet
from glmkit.expfam.wishart import wishart_family

FAMILIES: dict[str, Callable[..., ExponentialFamily]] = {
    "normal": Normal,
    "multivariate_normal": MultivariateNormal,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "categorical": Categorical,
    "poisson": Poisson,
    "exponential": Exponential,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "negative_binomial": NegativeBinomial,
    "beta": Beta,
    "dirichlet": Dirichlet,
    "wishart": wishart_family,
}
_IN_REGRESSION = {"gaussian": "normal", "multinomial": "categorical"}  # as `glm` names them


def get(name: str, /, **constants: Any) -> ExponentialFamily:
    """Return the family p(y) = b(y) exp(eta . T(y) - a(eta)) of this name.

    Args:
        name: normal, multivariate_normal, bernoulli, binomial, categorical, poisson, exponential,
            gamma, inverse_gaussian, negative_binomial, beta, dirichlet or wishart.
        **constants: `trials` for binomial and `theta` for negative_binomial. Optionally, `df` for
            wishart, and for categorical `levels`, the labels of the classes or their count.
    """
    if "".join(filter(str.isalpha, str(name).lower())) in ("t", "student", "studentt", "studentst"):
        raise InputError(
            "Student's t is not an exponential family: no statistic of fixed size is sufficient "
            'for it. To fit it, use gk.glm("y ~ 1", data, family="student_t").'
        )
    if not (make := FAMILIES.get(_IN_REGRESSION.get(str(name), str(name)))):
        raise unknown("exponential family", str(name), FAMILIES, most=len(FAMILIES))
    takes = inspect.signature(make).parameters
    if unused := [key for key in constants if key not in takes]:
        advice = f"It takes {listed(list(takes))}." if takes else "Leave it out."
        raise InputError(f"The {name} family has no constant {listed(unused)}. {advice}")
    for key, constant in takes.items():
        if constant.default is constant.empty and key not in constants:
            raise InputError(
                f"The {name} is an exponential family only with {key} fixed. Give it, as in "
                f'get("{name}", {key}=5).'
            )
    return make(**constants)
