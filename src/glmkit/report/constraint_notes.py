"""What a summary says of the coefficients that constraints hold."""

from __future__ import annotations

from glmkit.errors import listed, shown
from glmkit.model.constraints import Bounds
from glmkit.model.estimate import Estimate

WORDS = {"lower": "lower bound", "upper": "upper bound", "fixed": "fixed", "tied": "tied"}
_LISTED = 10


def written(bounds: Bounds) -> str:
    """Return bounds as inequalities, such as "age >= 0, dose = 1"."""

    def each(name: str, low: float | None, high: float | None) -> str:
        if low is not None and high is None:
            return f"{name} >= {low:g}"
        if low == high:
            return f"{name} = {low:g}"
        return f"{'' if low is None else f'{low:g} <= '}{name} <= {high:g}"

    found = [each(name, *ends) for name, ends in bounds.items() if ends != (None, None)]
    return _joined(found)


def remarks(estimate: Estimate) -> list[str]:
    held, ties, found = estimate.at_bound, estimate.restrictions.ties, []
    if names := [name for name, kind in held.items() if kind in ("lower", "upper")]:
        found.append(f"At a bound: {listed(names, _LISTED)}.")
    if pairs := [f"{shown(t.first)} and {shown(t.second)} of {t.factor}" for t in ties]:
        found.append(f"Tied, to keep their order: {_joined(pairs)}.")
    if found:
        found.append(
            "What a constraint holds has no Wald test and uses no degree of freedom. The other "
            "standard errors take it as known, which profile intervals do not."
        )
    active, smooths = estimate.solution.active, estimate.predictors.smooths
    if flat := [s.name for s in smooths if active and active.confined_to(s.columns)]:
        found.append(
            f"Held flat in places, to keep one direction: {_joined(flat)}. Bands and degrees of "
            "freedom take those places as known."
        )
    return [" ".join(found)] if found else []


def _joined(texts: list[str]) -> str:
    more = f" and {len(texts) - _LISTED:,} more" if len(texts) > _LISTED else ""
    return ", ".join(texts[:_LISTED]) + more
