"""The whitelist: every operator, function and constant that a formula may use."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from formulaic.transforms import contrasts
from scipy import special

from glmkit.arrays import Floats
from glmkit.design import limits, recoding, transforms
from glmkit.design.factors import Categorical


def _logical(test: Callable[..., Any]) -> Callable[..., Floats]:
    """Make a test give 0 or 1, but NaN where an operand is, so that log(-1) > 0 is caught."""

    def apply(*operands: Floats) -> Floats:
        undefined = sum(np.isnan(x) for x in operands)
        return np.where(undefined, np.nan, test(*operands))

    return apply


def where(condition: Floats, yes: Floats, no: Floats) -> Floats:
    return np.where(np.isnan(condition), np.nan, np.where(condition, yes, no))


def log(x: Floats, /, base: Floats | None = None) -> Floats:
    if base is None:
        return np.log(x)
    exact = {2.0: np.log2, 10.0: np.log10}.get(float(base)) if base.ndim == 0 else None
    return exact(x) if exact else np.log(x) / np.log(base)


def round_(x: Floats, /, digits: Floats | int = 0) -> Floats:
    """Take the nearer of two decimals, or else the even one. So 0.15, stored low, gives 0.1."""
    unit = 10.0 ** np.rint(digits)
    steps = np.floor(x * unit)
    below, above = steps / unit, np.ceil(x * unit) / unit
    tie = x - below == above - x
    return np.where(np.where(tie, steps % 2 == 0, x - below < above - x), below, above)


def pmin(first: Floats, /, *others: Floats) -> Floats:
    return reduce(np.minimum, others, first)


def pmax(first: Floats, /, *others: Floats) -> Floats:
    return reduce(np.maximum, others, first)


def seq(start: float, /, to: float, by: float | None = None) -> list[float]:
    by = (1 if start <= to else -1) if by is None else by
    if not by or not 0 <= (steps := (to - start) / by) < limits.SEQUENCE:
        raise ValueError(f"a range must reach its end within {limits.SEQUENCE:,} numbers")
    return [start + k * by for k in range(int(steps + 1e-10) + 1)]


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

_UNARY = "log2 log10 log1p exp exp2 expm1 sqrt cbrt square abs sign floor ceil trunc"
_TRIGONOMETRIC = "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh"

# Each with its number of arguments: a ufunc would write into one more.
ROW_FUNCTIONS: dict[str, tuple[Callable[..., Floats], int]] = {
    **{name: (getattr(np, name), 1) for name in f"{_UNARY} {_TRIGONOMETRIC}".split()},
    "exp10": (special.exp10, 1),
    "logit": (special.logit, 1),
    "ceiling": (np.ceil, 1),
    "asin": (np.arcsin, 1),
    "acos": (np.arccos, 1),
    "atan": (np.arctan, 1),
    "asinh": (np.arcsinh, 1),
    "qlogis": (special.logit, 1),
    "plogis": (special.expit, 1),
    "qnorm": (special.ndtri, 1),
    "pnorm": (special.ndtr, 1),
    "as.numeric": (np.positive, 1),
    "as.integer": (np.trunc, 1),
    "as.logical": (_logical(lambda x: x != 0), 1),
    "xor": (_logical(np.logical_xor), 2),
    "power": (np.power, 2),
    "boxcox": (special.boxcox, 2),
    "minimum": (np.minimum, 2),
    "maximum": (np.maximum, 2),
    "clip": (np.clip, 3),
    "where": (where, 3),
}

# These check their own arguments, which may be named.
WITH_OPTIONS: dict[str, Callable[..., Floats]] = {
    "log": log,
    "round": round_,
    "pmin": pmin,
    "pmax": pmax,
}

# One number from all the rows.
STATISTICS: dict[str, Callable[..., transforms.Transform]] = {
    "mean": transforms.Statistic(lambda x: transforms.center(x).center),
    "sd": transforms.Statistic(lambda x: transforms.scale(x).spread),
    "median": transforms.Statistic(lambda x: x.median),
    "min": transforms.Statistic(lambda x: x.low),
    "max": transforms.Statistic(lambda x: x.high),
}

STATEFUL: dict[str, Callable[..., transforms.Transform]] = {
    **STATISTICS,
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

FACTORS: dict[str, Callable[..., Categorical]] = {
    **dict.fromkeys(("C", "factor", "as.factor"), recoding.factor),
    **dict.fromkeys(("ordered", "as.ordered"), recoding.ordered),
}

CONSTANTS: dict[str, object] = {
    "pi": np.pi,
    "Inf": np.inf,
    **dict.fromkeys(("TRUE", "T"), True),
    **dict.fromkeys(("FALSE", "F"), False),
    **CONTRASTS,
}
SMOOTHS = ("s", "te")
FUNCTION_NAMES = (
    *("I", "offset", "cbind", "c", "seq", "ifelse", "if_else", "cut", "relevel", "interaction"),
    *("isna", "is.na", "fillna"),
    *(*FACTORS, *SMOOTHS, *STATEFUL, *WITH_OPTIONS, *ROW_FUNCTIONS, *CONTRASTS),
)


def canonical(word: str) -> str:
    """Return a function's name without NumPy's prefix, so that np.log is log."""
    short = word.removeprefix("np.")
    return short if short in ROW_FUNCTIONS or short in ("log", "round", "pi") else word
