"""Exponential families, p(y) = b(y) exp(eta . T(y) - a(eta)), as a toolkit of their own.

from glmkit import expfam

gamma = expfam.get("gamma")
eta = gamma.fit(gamma.summarize(monday) + gamma.summarize(tuesday))
print(gamma.parameters(eta))
"""

from glmkit.expfam.base import ExponentialFamily
from glmkit.expfam.maximum_entropy import MaximumEntropy, maxent
from glmkit.expfam.prior import Predictive, Prior
from glmkit.expfam.registry import FAMILIES, get
from glmkit.expfam.summary import Summary

__all__ = [
    "FAMILIES",
    "ExponentialFamily",
    "MaximumEntropy",
    "Predictive",
    "Prior",
    "Summary",
    "get",
    "maxent",
]
