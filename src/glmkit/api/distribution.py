"""The fitted distribution of the response in each of some rows."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit.api.predict import labelled
from glmkit.arrays import Floats
from glmkit.errors import InputError, counted, listed, shown
from glmkit.model import prediction
from glmkit.model.estimate import Estimate

Result: TypeAlias = "pd.Series | pd.DataFrame | Floats"

_MOST_DRAWN = 100_000_000  # each takes about 50 bytes on the way


class FittedDistribution:
    """The distribution of y given each row, at the estimates.

    An argument is one value, or one for each row, and the result is a Series by row. Any other
    shape is broadcast against the rows, which are its last axis, and gives an array.
    """

    def __init__(self, estimate: Estimate, rows: prediction.LinearPrediction) -> None:
        self._family, self._event, self._index = estimate.family, estimate.event, rows.index
        # A binary response is 0 or 1, unless its labels are numbers that those could pass for.
        coded = not self._event or self._event == (0, 1) or isinstance(self._event[0], str)
        self._labels = self._family.classes if coded or not self._event else self._event
        self._known = prediction.has_distribution(estimate, rows)
        with np.errstate(all="ignore"):
            self._distribution = prediction.distribution(estimate, rows.take(self._known))

    def __repr__(self) -> str:
        return f"<{self._family.name} distribution of {counted(len(self._index))}>"

    def mean(self) -> pd.Series | pd.DataFrame:
        """Return the mean, with a column for each class or share."""
        return self._moment(self._distribution.mean, "mean")

    def var(self) -> pd.Series | pd.DataFrame:
        """Return the variance, with a column for each class or share."""
        return self._moment(self._distribution.var, "var")

    def logpdf(self, y: Any) -> Result:
        """Return the log of the density, or of the probability where y has one."""
        return self._by_row(self._distribution.logpdf, self._response(y), "logpdf")

    def pdf(self, y: Any) -> Result:
        """Return the density, or the probability where y has one."""
        return self._by_row(
            lambda v: np.exp(self._distribution.logpdf(v)), self._response(y), "pdf"
        )

    def cdf(self, y: Any) -> Result:
        """Return P(Y <= y)."""
        return self._by_row(
            lambda v: np.exp(self._distribution.log_tails(v)[0]), self._response(y), "cdf"
        )

    def sf(self, y: Any) -> Result:
        """Return P(Y > y), which is not found as 1 - cdf."""
        return self._by_row(
            lambda v: np.exp(self._distribution.log_tails(v)[1]), self._response(y), "sf"
        )

    def logcdf(self, y: Any) -> Result:
        """Return log P(Y <= y), which is accurate far past underflow."""
        return self._by_row(
            lambda v: self._distribution.log_tails(v)[0], self._response(y), "logcdf"
        )

    def logsf(self, y: Any) -> Result:
        """Return log P(Y > y), which is accurate far past underflow."""
        return self._by_row(
            lambda v: self._distribution.log_tails(v)[1], self._response(y), "logsf"
        )

    def ppf(self, q: Any) -> Result:
        """Return the least y whose `cdf` is q or more."""
        q = _floats(self._aligned(q))
        if (bad := (q < 0) | (q > 1)).any():
            raise InputError(f"q must be from 0 to 1, not {shown(float(q[bad][0]))}.")
        values = self._by_row(self._distribution.ppf, q, "ppf")
        if isinstance(values, pd.Series) and self._labels:
            return labelled(self._labels, values.to_numpy(), self._index, "ppf")
        return self._named(np.asarray(values)) if self._labels else values

    def sample(self, size: int | None = None, seed: Any = 0) -> pd.Series | pd.DataFrame:
        """Return one draw for each row or, with `size`, a column for each of that many."""
        if size is not None and (size is True or not isinstance(size, Integral) or size < 1):
            raise InputError(f"size must be a whole number above 0, not {shown(size)}.")
        count, rows, classes = size or 1, int(self._known.sum()), self._family.classes
        if size and int(size) * len(self._index) * max(len(classes), 1) > _MOST_DRAWN:
            raise InputError(
                f"{size:,} draws for each of {counted(len(self._index))} pass the limit of "
                f"{_MOST_DRAWN:,} values. Ask for fewer at a time, with a new seed for each."
            )
        repeated = self._distribution.take(np.tile(np.arange(rows), count))
        try:
            with np.errstate(all="ignore"):
                draws = repeated.sample(np.random.default_rng(seed))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"No sample can be drawn ({error}). The seed must be a whole number from 0 up, "
                "and no row may lie so far from the data that its mean is out of range."
            ) from None
        draws = self._filled(draws.reshape(*draws.shape[:-1], count, rows))
        if self._family.response == "shares":
            columns = pd.MultiIndex.from_product([range(count), classes]) if size else list(classes)
            by_row = draws.transpose(2, 1, 0).reshape(-1, len(columns))
            return pd.DataFrame(by_row, self._index, columns)
        draws = self._named(draws) if self._labels else draws
        return (
            pd.DataFrame(draws.T, self._index)
            if size
            else pd.Series(draws[0], self._index, name="sample")
        )

    @np.errstate(all="ignore")
    def _moment(self, moment: Callable[[], Floats], name: str) -> pd.Series | pd.DataFrame:
        values = self._filled(moment())
        if self._family.classes:
            return pd.DataFrame(values.T, self._index, list(self._family.classes))
        return pd.Series(values, self._index, name=name)

    @np.errstate(all="ignore")
    def _by_row(self, function: Callable[[Floats], Floats], x: Floats, name: str) -> Result:
        rows, shares = len(self._index), self._family.response == "shares"
        if rows == 1 and x.ndim > shares and x.shape[-1] != 1:  # many values for the one row
            return np.asarray(self._by_row(function, (x.T if shares else x)[..., None], name))[
                ..., 0
            ]
        if x.ndim and x.shape[-1] not in (1, rows):
            raise InputError(
                f"{name} takes one value, or one for each of {counted(rows)}, but got "
                f"{x.shape[-1]:,}. For a grid of values, pass it as a column: values[:, None]."
            )
        values = self._filled(function(np.broadcast_to(x, (*x.shape[:-1], rows))[..., self._known]))
        return pd.Series(values, self._index, name=name) if values.ndim == 1 else values

    def _named(self, numbers: Floats) -> Floats:
        flat = labelled(self._labels, numbers.ravel(), pd.RangeIndex(numbers.size), "")
        return flat.to_numpy().reshape(numbers.shape)

    def _filled(self, values: Floats) -> Floats:
        out = np.full((*values.shape[:-1], len(self._index)), np.nan)
        out[..., self._known] = values
        return out

    def _aligned(self, x: Any) -> Any:
        """Match a pandas argument to the rows by their labels, if it has them all."""
        labelled_rows = isinstance(x, pd.Series | pd.DataFrame) and not x.index.equals(self._index)
        matches = labelled_rows and len(self._index) > 1 and x.index.is_unique
        return x.loc[self._index] if matches and self._index.isin(x.index).all() else x

    def _response(self, y: Any) -> Floats:
        y, classes = self._aligned(y), self._family.classes or self._event
        if self._family.response == "shares":
            named = isinstance(y, pd.DataFrame | pd.Series) and set(self._family.classes) <= set(
                y.keys()
            )
            shares = np.atleast_2d(_floats(y[list(self._family.classes)] if named else y))
            if shares.ndim > 2 or shares.shape[1] != len(self._family.classes):
                raise InputError(f"y needs a column for each of {listed(self._family.classes)}.")
            return shares.T
        if not classes or (not self._labels and np.asarray(y).dtype.kind in "iufb"):
            return _floats(y)
        labels = np.asarray(y, dtype=object)
        flat = pd.Index(labels.ravel(), dtype=object)
        numbers = pd.Index(list(classes), dtype=object).get_indexer(flat)
        if (bad := (numbers < 0) & flat.notna()).any():
            raise InputError(f"{shown(flat[bad][0])} is not one of the classes, {listed(classes)}.")
        return np.where(numbers < 0, np.nan, numbers).reshape(labels.shape)


def _floats(x: Any) -> Floats:
    try:
        return np.asarray(x, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"This distribution takes numbers: {error}.") from None
