"""`table`: fits side by side, as a paper prints them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from glmkit.api.fit import Fit
from glmkit.errors import InputError, shown, unknown
from glmkit.report import side_by_side, typeset
from glmkit.report.side_by_side import Style

_ERRORS = ("se", "interval")


@dataclass(frozen=True, eq=False, repr=False)
class ModelTable:
    """Fits side by side. It prints as text, and a notebook shows it as a table."""

    _layout: typeset.Layout
    _numbers: pd.DataFrame

    def __repr__(self) -> str:
        return typeset.text(self._layout)

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_latex(self, caption: str | None = None, label: str | None = None) -> str:
        """Return a tabular for the booktabs package, in a float if it has a caption or a label."""
        return typeset.latex(self._layout, caption, label)

    def to_markdown(self) -> str:
        """Return a pipe table, with its notes as paragraphs."""
        return typeset.markdown(self._layout)

    def to_html(self) -> str:
        """Return a table that carries its own style, and can be put in any page."""
        return typeset.html(self._layout)

    def to_frame(self) -> pd.DataFrame:
        """Return the unrounded estimate, se, p_value, lower and upper, by model and coefficient."""
        return self._numbers.copy()


def table(
    *fits: Fit,
    exponentiate: bool | Sequence[bool] = False,
    names: Sequence[str] | None = None,
    terms: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    errors: str | None = None,
    level: float = 0.95,
    digits: int = 3,
    stars: bool = False,
) -> ModelTable:
    """Set the coefficients of any fits side by side, above the figures of each model.

    Args:
        *fits: Of any families and data. They may be robust or loaded.
        exponentiate: Give ratios, as `Fit.table` does. A list says so for each fit.
        names: The fits' headings; by default (1), (2) and so on.
        terms: Show only these terms or coefficients, in this order.
        labels: What to call some rows, as in {"plan[T.b]": "Paid plan"}.
        errors: "se" or "interval". By default ratios have Wald's intervals, and the rest errors.
        level: The intervals' coverage.
        digits: The decimals of a number near 1. A large one has fewer, and a precise one more.
        stars: Mark the estimates whose p is under 0.05, 0.01 and 0.001, in place of a column of p.
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise InputError("table takes fits as separate arguments: gk.table(first, second).")
    if isinstance(exponentiate, bool | np.bool_):
        exponentiate = [bool(exponentiate)] * len(fits)
    names = [f"({k + 1})" for k in range(len(fits))] if names is None else names
    for role, given in (("exponentiate", exponentiate), ("names", names)):
        if not (pd.api.types.is_list_like(given, allow_sets=False) and len(given) == len(fits)):
            raise InputError(
                f"{role} needs one value for each of the fits, which number {len(fits)}, and not "
                f"{shown(given)}. Give it as a list."
            )
    if len(headings := [*dict.fromkeys(map(str, names))]) < len(fits):
        raise InputError(f"The names {shown(names)} repeat. Give each fit its own.")
    if errors is not None and errors not in _ERRORS:
        raise unknown("choice of errors", str(errors), _ERRORS)
    if not (isinstance(digits, Integral) and 0 <= digits <= 15):
        raise InputError(f"digits must be a whole number from 0 to 15, not {shown(digits)}.")
    if not isinstance(labels, Mapping | None):
        raise InputError(f'labels must be a dict such as {{"age": "Age"}}, not {shown(labels)}.')
    each = zip(headings, fits, exponentiate, strict=True)
    summaries = {name: fit._summary(bool(ratios), level) for name, fit, ratios in each}
    wanted = None if terms is None else [*map(str, np.ravel(np.array(terms, object)))]
    style = Style(errors, int(digits), bool(stars))
    return ModelTable(*side_by_side.laid_out(summaries, wanted, labels or {}, style))
