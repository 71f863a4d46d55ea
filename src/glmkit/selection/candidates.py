"""The kind of a response, and the models that are worth trying for it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, is_whole
from glmkit.design.columns import Labels, Numbers
from glmkit.design.evaluate import Value
from glmkit.design.factors import Categorical
from glmkit.execution.base import Partitioned
from glmkit.execution.values import Values
from glmkit.families import registry
from glmkit.families.base import Family
from glmkit.model.weights import are_rates
from glmkit.sources.base import Rows


class Option(NamedTuple):
    family: str
    link: str | None = None
    transform: str | None = None
    submodel: str | None = None  # "zeros" or "dispersion", to be given the main formula's terms


class Plan(NamedTuple):
    kind: str
    first: list[Option]
    further: list[Option]  # tried only if the best of the first fails its checks
    as_counts: Plan | None = None  # for large whole numbers, which may be counts or measurements
    count_margin: float = 0.0  # the lead in AIC that an overdispersed count would need

    def beside(self, family: Family) -> Plan:
        """Return the plan for a user whose family has said what kind of response this is."""
        if self.as_counts and family.support.discrete:
            first, further = self.as_counts.first, self.as_counts.further
            return Plan("counts", first, [*further, _HEAVY_TAILS])
        if self.kind == "counts" and not family.support.discrete:
            return self._replace(first=[*self.first, *_POSITIVE[:2]])
        if self.kind == "positive":
            return self._replace(further=[*self.further, _HEAVY_TAILS])
        return self

    def with_likelihoods(self) -> Plan:
        """Return the plan without its quasi families, which cannot have random effects."""
        first, further = (
            [option for option in options if not registry.family(option.family).quasi]
            for options in (self.first, self.further)
        )
        counts = self.as_counts and self.as_counts.with_likelihoods()
        return self._replace(
            first=first or further, further=further if first else [], as_counts=counts
        )


_LINKS = ("probit", "cloglog", "loglog")
_BINARY = [Option("binomial")], [Option("binomial", link) for link in _LINKS]
_TRIALS = _BINARY[0], [*_BINARY[1], Option("beta_binomial"), Option("quasibinomial")]
_REAL = [Option("gaussian"), Option("student_t")]
_POSITIVE = [Option("gamma"), Option("gaussian", transform="log"), Option("inverse_gaussian")]
_HEAVY_TAILS = Option("student_t", "log")
# With no zeros, counts of this median look like rounded measurements, and from the second on they
# more often are. The likelihoods overrule that presumption if they differ by the margin.
_MIDDLING, _LARGE, _MARGIN = 10, 30, 10.0
_HURDLES = ("hurdle_gamma", "hurdle_lognormal")
_POWERS = [Option("gaussian", transform=name) for name in ("sqrt", "boxcox")]


def plan(values: list[Value], rows: Partitioned[Rows], trials: bool) -> Plan:
    """Plan the models from summaries of the left side, and from `rows` if it is a number."""
    if len(values) > 1:
        return Plan("shares", [Option("dirichlet")], [])
    (value,) = values
    if trials:
        return Plan("successes out of trials", *_TRIALS)
    if isinstance(value, Numbers):
        weighted = any(rows.collect(lambda r: r.prior_weight is not None))
        y = Values(rows.map(lambda r: (r.y, r.frequencies)))
        return _per_unit(value, rows) or _numeric(y, weighted)
    assert isinstance(value, Labels | Categorical)
    labels, stated = (value, False) if isinstance(value, Labels) else (value.labels, value.levels)
    if len(labels.levels) <= 2:
        return Plan("binary", *_BINARY)
    ordered = labels.ordered or stated or labels.levels.dtype.kind in "iuf"
    if not ordered:
        return Plan("classes", [Option("multinomial")], [])
    links = [Option("ordinal", link) for link in _LINKS]
    return Plan("ordered classes", [Option("ordinal"), Option("multinomial")], links)


def _per_unit(y: Numbers, rows: Partitioned[Rows]) -> Plan | None:
    """Return the plan for the counts, if the response is a count divided by its weights."""
    if y.low < 0 or not are_rates(rows):
        return None
    if y.high <= 1 and all(rows.collect(lambda r: is_whole(_prior(r)).all())):
        return Plan("successes out of trials", *_TRIALS)
    counts = Values(rows.map(lambda r: (np.rint(r.y * _prior(r)), r.frequencies)))
    return None if _in_whole_units(counts) else Plan("rates", *_counts(counts.low == 0))


def _prior(rows: Rows) -> Floats:
    assert rows.prior_weight is not None
    return rows.prior_weight


def _counts(zeros: bool) -> tuple[list[Option], list[Option]]:
    distributions = ["poisson", "negative_binomial"]
    inflated = [f"zero_inflated_{name}" for name in distributions if zeros]
    hurdles = [f"hurdle_{name}" for name in distributions if zeros]
    further = [Option(name, submodel="zeros") for name in inflated + hurdles]
    further += [*map(Option, hurdles), Option("negative_binomial", submodel="dispersion")]
    first = [*distributions, "negative_binomial_1", *inflated]
    return [*map(Option, first)], [*further, Option("quasipoisson")]


def _numeric(y: Values, weighted: bool) -> Plan:
    """With weights, the families that take them as a precision or an exposure are preferred."""
    low, high = y.low, y.high
    zeros, ones, whole = y.sum(lambda v: np.array([v == 0, v == 1, is_whole(v)]))
    if zeros + ones == y.count:
        return Plan("binary", *_BINARY)
    if low < 0:
        return Plan("real", _REAL, [Option("gaussian", submodel="dispersion")])
    counts, margin = None, 0.0
    if whole == y.count and not _in_whole_units(y):
        counts = Plan("counts", *_counts(bool(zeros)))
        if zeros or y.median < _MIDDLING:
            return counts
        margin = _MARGIN if y.median >= _LARGE else -_MARGIN
    if high <= 1 and (zeros or high == 1):
        links = [Option("quasibinomial", link) for link in _LINKS]
        if weighted:
            return Plan("proportions", [Option("quasibinomial")], [*links, Option("ordered_beta")])
        ordered = [Option("ordered_beta", submodel=part) for part in (None, "dispersion")]
        return Plan("proportions", [*ordered, Option("quasibinomial")], links)
    if zeros:
        hurdles = [Option(name, submodel=part) for name in _HURDLES for part in (None, "zeros")]
        others = [Option("quasipoisson"), Option("gaussian", transform="log1p")]
        return Plan(
            "positive with zeros", [Option("tweedie"), *([] if weighted else hurdles)], others
        )
    further = [
        *_POWERS,
        Option("weibull"),
        Option("gamma", submodel="dispersion"),
        Option("gaussian", None, "log", "dispersion"),
    ]
    if high < 1:
        return Plan(
            "proportions",
            [Option("beta"), *_POSITIVE, *_REAL],
            [Option("beta", submodel="dispersion")],
        )
    return Plan("positive", [*_POSITIVE, *_REAL], further, counts, margin)


def _in_whole_units(y: Values) -> bool:
    """Tell whether whole numbers are amounts: no count is so large and so variable."""
    mean = y.sum(lambda v: v) / y.count
    variance = y.sum(lambda v: (v - mean) ** 2) / y.count
    return bool(variance > 100 * mean and y.where(lambda v: v > 0).median >= 1000)
