"""Find values among a factor's levels, where a file has made text of one or the other."""

from __future__ import annotations

import datetime as dt
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal
from numbers import Number

import numpy as np
import pandas as pd

from glmkit.arrays import Integers
from glmkit.design.columns import widened


def positions(values: Sequence[object], levels: Sequence[object]) -> Integers:
    """Return each value's position among the levels, or -1.

    Text also finds the level of another type that it spells, as "(0, 5]" finds an interval. A
    value of another type finds the text that spells it, if only one level does.
    """
    position = {level: k for k, level in enumerate(levels)}
    found = np.array([position.get(value, -1) for value in values], np.int32)
    if found.min(initial=0) >= 0:
        return found
    if floats := [level for level in levels if isinstance(level, float)]:
        # Model files of version 1 have a float32 level 0.2 as 0.20000000298.
        with np.errstate(over="ignore"):
            narrow = np.array(floats, np.float32)
        exact = narrow[narrow == np.array(floats)]
        decimals = dict(
            zip(widened(exact).tolist(), map(position.get, exact.tolist()), strict=True)
        )
        found = np.where(
            found < 0, np.array([decimals.get(x, -1) for x in values], np.int32), found
        )
    for kind in dict.fromkeys(type(x) for x in (*levels, *values) if not isinstance(x, str)):
        keys = [(isinstance(level, str), _meaning(level, kind)) for level in levels]
        counts = Counter(keys)
        spelled = {key: k for k, key in enumerate(keys) if counts[key] == 1 and key[1] is not None}
        for k in np.flatnonzero(found < 0).tolist():
            found[k] = spelled.get((not isinstance(values[k], str), _meaning(values[k], kind)), -1)
    return found


def _meaning(value: object, kind: type) -> Hashable:
    """Return what all the spellings of a value of this kind share, or None if it is not one."""
    text = str(value)
    try:
        if kind is not bool and issubclass(kind, Number):
            return number if (number := Decimal(text)).is_finite() else None
        if issubclass(kind, dt.date):
            return pd.to_datetime(text, format="ISO8601", utc=True)
        if issubclass(kind, dt.timedelta):
            return pd.Timedelta(text)
    except (ValueError, ArithmeticError):
        return None
    return re.sub(r"\.0\b", "", text) if kind is pd.Interval else text
