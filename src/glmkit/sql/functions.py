"""NumPy's and SciPy's functions, in terms of the few that every database has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from glmkit.arrays import Floats
from glmkit.sql.expression import (
    FUNCTIONS,
    NULL,
    Rank,
    Sql,
    Value,
    as_condition,
    as_number,
    call,
    case,
    chain,
    compared,
    equals,
    is_constant,
    looked_up,
    slot,
    total,
)

HUGE = 1e150  # stands for infinity, which standard SQL lacks
_SMALL = 1e-3  # below which four terms of a series lose fewer digits than a difference does


def horner(coefficients: Sequence[Value], x: Value) -> Value:
    """Return the polynomial with these coefficients, the constant first."""
    *lower, value = coefficients
    for coefficient in reversed(lower):
        value = value * x + coefficient
    return value


def any_of(tests: Sequence[Value]) -> Value:
    return _logical(" OR ", True, *tests)


def _logical(symbol: str, decisive: bool, *tests: Value) -> Value:
    conditions = [*map(as_condition, tests)]
    if any(x is decisive for x in conditions):
        return decisive
    left = [x for x in conditions if x is not (not decisive)]
    return chain(symbol, left, Rank.LOGIC, "condition") if left else not decisive


def _not(x: Sql) -> Sql:
    x = as_condition(x)
    return Sql(f"NOT {slot(x, Rank.ATOM)}", [x], "condition", Rank.LOGIC)


def _compare(symbol: str, ufunc: np.ufunc, a: Value, b: Value) -> Value:
    if any(equals(x, end) for x in (a, b) for end in (-np.inf, np.inf)):
        return bool(ufunc(*(x if is_constant(x) else 0 for x in (a, b))))
    return compared(a, symbol, b)


def _where(test: Value, yes: Value, no: Value) -> Value:
    return looked_up(as_condition(test), {True: as_number(yes), False: as_number(no)})


def _add(a: Value, b: Value) -> Value:
    return b if equals(a, 0) else a if equals(b, 0) else chain(" + ", [a, b], Rank.SUM)


def _subtract(a: Value, b: Value) -> Value:
    if is_constant(b) and b <= 0:
        return a + -b
    return -b if equals(a, 0) else chain(" - ", [a, b], Rank.SUM)


def _multiply(a: Value, b: Value) -> Value:
    for constant, other in ((a, b), (b, a)):
        if is_constant(constant) and constant in (-1, 0, 1):
            return other if constant == 1 else -other if constant else 0.0
    return chain(" * ", [a, b], Rank.PRODUCT)


def _divide(a: Value, b: Value) -> Value:
    if is_constant(b):
        return a if b == 1 else _ratio(a, b) if b else NULL
    return _ratio(a, call("NULLIF", b, 0))


def _ratio(a: Value, b: Value) -> Value:
    """Divide by what cannot be zero."""
    return chain(" / ", [a, b], Rank.PRODUCT)


def _power(x: Value, k: Value) -> Value:
    if is_constant(k) and k in (-1, 0, 1):
        return x if k == 1 else 1 / x if k else 1.0
    if is_constant(k) and k > 0 and k % 1 == 0:
        return call("POWER", x, k)
    defined = (x > 0) | ((x == 0) & (k >= 0)) | ((x < 0) & (k == np.floor(k)))
    return case([(defined, call("POWER", x, k))])


def _log(x: Sql) -> Sql:
    return call("LN", case([(x > 0, x)]))


def _log1p(x: Sql) -> Value:
    series = horner([0, 1, -1 / 2, 1 / 3, -1 / 4], x)
    return case([(abs(x) < _SMALL, series), (x > -1, call("LN", 1 + x)), (x == -1, -HUGE)])


def _expm1(x: Sql) -> Value:
    return case([(abs(x) < _SMALL, horner([0, 1, 1 / 2, 1 / 6, 1 / 24], x))], np.exp(x) - 1)


def _maximum(a: Value, b: Value) -> Value:
    return case([(a >= b, a), (a < b, b)])  # GREATEST would pass over a NULL


def _sign(x: Sql) -> Value:
    return case([(x > 0, 1.0), (x < 0, -1.0), (x == 0, 0.0)])


def _arcsinh(x: Sql) -> Value:
    return _sign(x) * np.log1p(abs(x) + _ratio(x**2, 1 + np.sqrt(1 + x**2)))


def _tanh(x: Sql) -> Value:
    less_one = np.expm1(-2 * abs(x))
    return _sign(x) * _ratio(-less_one, 2 + less_one)


def _boxcox(x: Value, k: Value) -> Value:
    if equals(k, 0):
        return np.log(x)
    return case([((x == 0) & (k > 0), -1 / k), (k == 0, np.log(x))], np.expm1(k * np.log(x)) / k)


def _interpolated(f: Callable[[Floats], Floats], degree: int, u: Sql) -> Value:
    """Return the polynomial that agrees with a smooth function at Chebyshev's points in (-1, 1)."""
    return horner([*Chebyshev.interpolate(f, degree).convert(kind=Polynomial).coef], u)


def _ndtr(x: Sql) -> Value:
    """Return the normal distribution function, by the variables of Shepherd and Laframboise."""

    def smooth(u: Floats) -> Floats:
        t = 3.75 * (1 + u) / (1 - u)
        return (1 + 2 * t) * special.erfcx(t)

    t = abs(x) / math.sqrt(2)
    tail = _ratio(np.exp(-(t**2)) * _interpolated(smooth, 18, 1 - _ratio(7.5, t + 3.75)), 2 + 4 * t)
    return case([(x < 0, tail)], 1 - tail)


def _ndtri(p: Value) -> Value:
    """Return the normal quantile, which is smooth in the log of minus the log of the tail."""
    low, high = math.log(math.log(2)), math.log(745)

    def smooth(u: Floats) -> Floats:
        return special.ndtri_exp(-np.exp(low + (u + 1) * (high - low) / 2))

    u = (np.log(-np.log(np.minimum(p, 1 - p))) - low) * (2 / (high - low)) - 1
    return _sign(0.5 - p) * _interpolated(smooth, 24, u)


def _gammaln(x: Sql) -> Value:
    """Return the log of the gamma function of a positive number, by Stirling's series."""
    z = x + 8
    series = horner([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188], z**-2) / z
    rising = math.prod(x + k for k in range(8))
    return total([(z - 0.5) * np.log(z), -z, series, -np.log(rising), math.log(2 * math.pi) / 2])


def _of_numbers(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *arguments: function(*map(as_number, arguments))


_NAMED: dict[object, str] = {np.exp: "EXP", np.abs: "ABS", np.floor: "FLOOR", np.ceil: "CEILING"}
_NAMED |= {np.sin: "SIN", np.cos: "COS", np.tan: "TAN", np.arctan: "ATAN", np.arctan2: "ATAN2"}
_COMPARISONS = {np.less: "<", np.less_equal: "<=", np.greater: ">", np.greater_equal: ">="}
_COMPARISONS |= {np.equal: "=", np.not_equal: "<>"}
_ARITHMETIC: dict[object, Callable[..., Value]] = {
    **{ufunc: partial(call, name) for ufunc, name in _NAMED.items()},
    **{ufunc: partial(_compare, symbol, ufunc) for ufunc, symbol in _COMPARISONS.items()},
    np.add: _add,
    np.subtract: _subtract,
    np.multiply: _multiply,
    np.divide: _divide,
    np.floor_divide: lambda a, b: np.floor(a / b),
    np.mod: lambda a, b: a - b * np.floor(a / b),
    np.negative: lambda x: Sql(f"-{slot(x, Rank.ATOM)}", [x], rank=Rank.PRODUCT),
    np.positive: lambda x: x,
    np.power: _power,
    np.square: lambda x: x**2,
    np.sqrt: lambda x: call("SQRT", x if x.form == "ABS({})" else case([(x >= 0, x)])),
    np.cbrt: lambda x: _sign(x) * call("POWER", abs(x), 1 / 3),
    np.log: _log,
    np.log2: lambda x: _log(x) / math.log(2),
    np.log10: lambda x: _log(x) / math.log(10),
    np.log1p: _log1p,
    np.expm1: _expm1,
    np.exp2: partial(call, "POWER", 2),
    np.sign: _sign,
    np.trunc: lambda x: case([(x < 0, np.ceil(x))], np.floor(x)),
    np.maximum: _maximum,
    np.minimum: lambda a, b: case([(a <= b, a), (a > b, b)]),
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.arcsin: lambda x: call("ASIN", case([(abs(x) <= 1, x)])),
    np.arccos: lambda x: call("ACOS", case([(abs(x) <= 1, x)])),
    np.sinh: lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    np.cosh: lambda x: (np.exp(x) + np.exp(-x)) / 2,
    np.tanh: _tanh,
    np.arcsinh: _arcsinh,
    special.exp10: partial(call, "POWER", 10),
    special.expit: lambda x: _ratio(1.0, 1 + np.exp(-x)),
    special.logit: lambda x: np.log(x / (1 - x)),
    special.boxcox: _boxcox,
    special.ndtr: _ndtr,
    special.ndtri: _ndtri,
    special.gammaln: _gammaln,
}
_OTHERS: dict[object, Callable[..., Value]] = {
    np.logical_and: partial(_logical, " AND ", False),
    np.bitwise_and: partial(_logical, " AND ", False),
    np.logical_or: partial(_logical, " OR ", True),
    np.bitwise_or: partial(_logical, " OR ", True),
    np.logical_not: _not,
    np.logical_xor: lambda a, b: compared(as_condition(a), "<>", as_condition(b)),
    np.where: _where,
    np.isnan: lambda x: False,  # a NULL needs no test, since it spreads by itself
    np.nan_to_num: lambda x: x,
    np.zeros_like: lambda x: np.float64(0),
    np.full_like: lambda x, value: np.float64(value),
}
FUNCTIONS.update({key: _of_numbers(function) for key, function in _ARITHMETIC.items()} | _OTHERS)
