"""The whitelist: every operator, function and constant that a formula may use."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np
from formulaic.transforms import contrasts
from scipy import special

from glmkit.arrays import Floats
from glmkit.design import factors, transforms


def _logical(test: Callable[..., Any]) -> Callable[..., Floats]:
    """A test as 0 or 1, but NaN where an operand is, so that log(-1) > 0 is caught."""

    def apply(*operands: Floats) -> Floats:
        undefined = sum(np.isnan(x) for x in operands)
        return np.where(undefined, np.nan, test(*operands))

    return apply


def _where(condition: Floats, yes: Floats, no: Floats) -> Floats:
    return np.where(np.isnan(condition), np.nan, np.where(condition, yes, no))


def _treatment(reference: object = contrasts.UNSET) -> object:
    return contrasts.TreatmentContrasts(reference)


OPERATORS: dict[type[ast.AST], Callable[..., Floats]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: _logical(np.less),
    ast.LtE: _logical(np.less_equal),
    ast.Gt: _logical(np.greater),
    ast.GtE: _logical(np.greater_equal),
    ast.Eq: _logical(np.equal),
    ast.NotEq: _logical(np.not_equal),
    **dict.fromkeys((ast.And, ast.BitAnd), _logical(np.logical_and)),
    **dict.fromkeys((ast.Or, ast.BitOr), _logical(np.logical_or)),
    **dict.fromkeys((ast.Not, ast.Invert), _logical(np.logical_not)),
}

_UNARY = "log log2 log10 log1p exp exp2 expm1 sqrt cbrt square abs sign floor ceil"
_TRIGONOMETRIC = "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh"

# Each with its number of arguments: a ufunc would write into one more.
ROW_FUNCTIONS: dict[str, tuple[Callable[..., Floats], int]] = {
    **{name: (getattr(np, name), 1) for name in f"{_UNARY} {_TRIGONOMETRIC}".split()},
    "exp10": (special.exp10, 1),
    "logit": (special.logit, 1),
    "round": (np.rint, 1),
    "power": (np.power, 2),
    "boxcox": (special.boxcox, 2),
    "minimum": (np.minimum, 2),
    "maximum": (np.maximum, 2),
    "clip": (np.clip, 3),
    "where": (_where, 3),
}

LEARNT: dict[str, Callable[..., transforms.Transform]] = {
    "scale": transforms.scale,
    "center": transforms.center,
    "poly": transforms.poly,
    "bs": transforms.bs,
    "ns": transforms.ns,
    "cr": transforms.cr,
    "cc": transforms.cc,
}

CONTRASTS: dict[str, Callable[..., object]] = {
    "contr.treatment": contrasts.TreatmentContrasts,
    "contr.SAS": contrasts.SASContrasts,
    "contr.sum": contrasts.SumContrasts,
    "contr.helmert": contrasts.HelmertContrasts,
    "contr.diff": contrasts.DiffContrasts,
    "contr.poly": contrasts.PolyContrasts,
    "Treatment": _treatment,
    "Sum": contrasts.SumContrasts,
    "Helmert": contrasts.HelmertContrasts,
    "Diff": contrasts.DiffContrasts,
    "Poly": contrasts.PolyContrasts,
}

FACTORS = dict.fromkeys(("C", "factor", "as.factor"), factors.categorical)

CONSTANTS: dict[str, object] = {"pi": np.pi, "TRUE": True, "FALSE": False, **CONTRASTS}
FUNCTION_NAMES = ("I", "offset", "cbind", "c", *FACTORS, *LEARNT, *ROW_FUNCTIONS, *CONTRASTS)


def canonical(word: str) -> str:
    """np.log is log."""
    short = word.removeprefix("np.")
    return short if short in ROW_FUNCTIONS or short == "pi" else word
