"""Check that two fits have one response, and that one's family lies within the other's."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError, listed
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.inference.criterion import Fitted
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.prediction import PredictOptions, on_fitted_rows
from glmkit.sources.base import Rows

USE_COMPARE = "To rank models that are not nested, use gk.compare."


def check_responses(smaller: Fitted, larger: Fitted) -> None:
    (small, small_rows), (large, rows) = smaller, larger
    if len(small_rows) != len(rows):
        gaps = sorted(small.dropped.missing.keys() ^ large.dropped.missing.keys())
        cause = f", as {listed(gaps)} has missing values" if gaps else ""
        raise InputError(
            f"The fits use different rows, {len(small_rows):,} and {len(rows):,}{cause}. Fit "
            "both to the same rows, dropping first those that either would drop."
        )
    if large.spec.free_power:
        nested = _is_box_cox(smaller, larger)
    else:
        alike = not (small.transform or large.transform) or _equal(small_rows, rows, lambda r: r.y)
        nested = alike and not small.spec.free_power
    if not nested:
        raise InputError(
            "The fits have different responses or transform them differently, and the small one's "
            f"is no special case of the large one's. {USE_COMPARE}"
        )
    parts: dict[str, Callable[[Rows], Floats | None]] = {
        "responses": lambda r: None if large.spec.free_power else r.y,
        "weights": lambda r: r.given_weights,
        "trials": lambda r: r.trials,
        "frequencies": lambda r: r.frequency,
    }
    for name, part in parts.items():
        if small.family.classes != large.family.classes or not _equal(small_rows, rows, part):
            raise InputError(
                f"The fits have different {name}, so their likelihoods do not compare. Fit both to "
                "the same rows, in the same order."
            )


def _equal(ours: ModelFrame, theirs: ModelFrame, of: Callable[[Rows], Floats | None]) -> bool:
    def close(*both: Part) -> bool:
        a, b = (1.0 if (x := of(part.rows)) is None else x for part in both)
        return np.allclose(a, b, 1e-12, 0)

    return _all(ours.beside(theirs, close))


def _all(truths: Partitioned[bool]) -> bool:
    return truths.reduce(bool, operator.and_)


def _is_box_cox(smaller: Fitted, larger: Fitted) -> bool:
    """Tell whether the small fit's response is the large one's at some power."""
    (small, small_rows), (large, rows) = smaller, larger
    assert large.transform is not None
    curve = large.transform.curve

    def close(ours: Part, theirs: Part) -> bool:
        """An estimated power is sure to keep only about seven digits of y."""
        a, b = small.responses(ours.rows), large.responses(theirs.rows)
        return np.allclose(a - curve.low, b - curve.low, 1e-6, 0)

    if not _all(small_rows.beside(rows, close)):
        return False
    if small.transform:
        inner_curve = small.transform.curve
        if (
            inner_curve.kind != "sqrt"
            and replace(inner_curve, kind="boxcox", power=curve.power) == curve
        ):
            return True
        if not math.isclose(inner_curve.low, curve.low):
            return False
    # y, sqrt(y) and log10(y) are powers but for an origin and a unit, which coefficients absorb.
    return (
        large.family.link.name == "identity"
        and large.predictors.designs["mean"].intercept
        and not small.spec.offsets
    )


def family_relation(smaller: Fitted, large: Family) -> str:
    """Tell whether the small family is the "same", a "special" case or a "limit"."""
    small = smaller[0].family
    if small.link == large.link:
        if _alike(small, large) and small.estimated == large.estimated:
            if small.estimated or small.constant == large.constant:
                return "same"
        elif large.estimated and large.constant and not (small.estimated or small.quasi):
            value = small.constant.value if small.constant else math.inf
            with suppress(InputError):  # the constant cannot take that value
                if _agree(smaller, large.configured(**{large.constant.name: value})):
                    return "limit" if value == math.inf else "special"
        if large.name in small.special_case_of and (large.estimated or not large.constant):
            # A gamma's weight multiplies its shape, where these others' multiply a log-likelihood.
            as_precision = large.free_dispersion or large.weight_effect is not None
            if not (as_precision and smaller[0].spec.weights):
                return "special"
        with suppress(InputError):  # it takes no dispersion formula
            if not _alike(small, large) and _same_but_constant(small.with_dispersion(), large):
                return "special"
    ours, theirs = (f"{family.name} with the {family.link.name} link" for family in (small, large))
    raise InputError(
        f"The small fit ({ours}) is not nested in the large one ({theirs}): their families, links "
        f"or constants differ, or they are in the wrong order. {USE_COMPARE}"
    )


def _alike(one: Family, other: Family) -> bool:
    ours, theirs = ([role.formula for role in family.predictors] for family in (one, other))
    return (type(one), one.name, ours) == (type(other), other.name, theirs)


def _same_but_constant(one: Family, other: Family) -> bool:
    """Tell whether the second family is the first, perhaps with its constant estimated."""
    return _alike(one, other) and (other.estimated or one.constant == other.constant)


def _agree(smaller: Fitted, family: Family) -> bool:
    """Tell whether this family has the small one's score on these rows."""
    (estimate, model_frame), small = smaller, smaller[0].family
    if family.correlated_trials and not small.correlated_trials:
        return small == family.pilot
    if (len(small.predictors), small.free_dispersion) != (
        len(family.predictors),
        family.free_dispersion,
    ):
        return False

    def close(part: Part) -> bool:
        eta = on_fitted_rows(estimate, part, PredictOptions()).eta
        ours, theirs = (f.derivatives(part.rows.y, eta, Curvature.NONE)[0] for f in (small, family))
        return np.allclose(ours, theirs, equal_nan=True)

    return _all(model_frame.parts.map(close))
