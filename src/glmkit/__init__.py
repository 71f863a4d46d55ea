"""Generalized linear models from a formula.

import glmkit as gk

fit = gk.glm("visits ~ age + plan", data, family="poisson", offset="log(years)")
print(fit)
"""

from __future__ import annotations

import gc
from importlib import import_module
from typing import TYPE_CHECKING

from glmkit.errors import (
    BoundaryWarning,
    ConvergenceError,
    GlmkitWarning,
    InferenceWarning,
    InputError,
    PredictionWarning,
    SeparationWarning,
)

__version__ = "0.2.0"
__all__ = [
    "BoundaryWarning",
    "Checks",
    "Comparison",
    "ConvergenceError",
    "ElasticNet",
    "Fit",
    "FittedDistribution",
    "GlmkitWarning",
    "InferenceWarning",
    "InputError",
    "Link",
    "ModelTable",
    "PredictionWarning",
    "SeparationWarning",
    "Support",
    "VarianceFamily",
    "anova",
    "compare",
    "expfam",
    "family",
    "generative",
    "glm",
    "link",
    "load",
    "read",
    "scan",
    "suggest",
    "table",
]

# Loaded on first use, so that `glmkit --help` does not wait for pandas.
_HOMES = {
    "Checks": "api.checks",
    "Comparison": "api.compare",
    "ElasticNet": "model.penalty",
    "Fit": "api.fit",
    "FittedDistribution": "api.distribution",
    "Link": "families.links",
    "ModelTable": "api.table",
    "Support": "families.support",
    "VarianceFamily": "families.variance",
    "anova": "api.anova",
    "compare": "api.compare",
    "family": "families.registry",
    "generative": "api.generative",
    "glm": "api.glm",
    "link": "families.links",
    "load": "api.load",
    "read": "tables.opening",
    "scan": "tables.scan",
    "suggest": "api.suggest",
    "table": "api.table",
}

if TYPE_CHECKING:
    from glmkit import expfam
    from glmkit.api.anova import anova
    from glmkit.api.checks import Checks
    from glmkit.api.compare import Comparison, compare
    from glmkit.api.distribution import FittedDistribution
    from glmkit.api.fit import Fit
    from glmkit.api.generative import generative
    from glmkit.api.glm import glm
    from glmkit.api.load import load
    from glmkit.api.suggest import suggest
    from glmkit.api.table import ModelTable, table
    from glmkit.families.links import Link, link
    from glmkit.families.registry import family
    from glmkit.families.support import Support
    from glmkit.families.variance import VarianceFamily
    from glmkit.model.penalty import ElasticNet
    from glmkit.tables.opening import read
    from glmkit.tables.scan import scan
else:

    def __getattr__(name: str) -> object:
        if name == "expfam":
            return import_module("glmkit.expfam")
        if name not in _HOMES:
            raise AttributeError(f"module 'glmkit' has no attribute {name!r}")
        collecting = gc.isenabled()
        gc.disable()  # it would search the new modules' objects many times, and free none
        try:
            found = globals()[name] = getattr(import_module(f"glmkit.{_HOMES[name]}"), name)
        finally:
            if not gc.get_freeze_count():  # these two calls make every object an old one
                gc.freeze()
                gc.unfreeze()
            if collecting:
                gc.enable()
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
