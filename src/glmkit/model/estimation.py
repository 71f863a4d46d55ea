"""From a specification and a table to an estimate."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from glmkit.arrays import Floats, starts
from glmkit.design.evaluate import Evaluator, State
from glmkit.design.groups import RandomDesign
from glmkit.design.matrix import RawMatrix
from glmkit.distributions.transformed import ResponseTransform
from glmkit.errors import InputError, shown
from glmkit.execution.base import Partitioned
from glmkit.execution.values import Values
from glmkit.families.base import Family
from glmkit.model import absorbed, box_cox
from glmkit.model.censoring import log_jacobian, through
from glmkit.model.codes import code_columns, with_codes
from glmkit.model.constraints import constrained
from glmkit.model.curve import check_curve, fit_curve
from glmkit.model.elastic_net import shrink
from glmkit.model.estimate import Estimate
from glmkit.model.exposure import level_totals
from glmkit.model.fitting import maximise
from glmkit.model.frame import ModelFrame, Part, columns_of
from glmkit.model.icc import with_icc
from glmkit.model.left_side import LeftSide
from glmkit.model.mixed import CONVEXIFIED, check_size, maximise_mixed
from glmkit.model.mixed_net import shrink_mixed
from glmkit.model.observations import Observations, observe, rows_of, usable_in
from glmkit.model.penalty import ElasticNet, PenaltyChoice, Shrinkage
from glmkit.model.prediction import PredictOptions, on_raw
from glmkit.model.predictors import LinearPredictors
from glmkit.model.random_terms import RandomTerms
from glmkit.model.response import Encoding
from glmkit.model.specification import Specification
from glmkit.model.statistics import with_ml_dispersion
from glmkit.model.survey import surveyed
from glmkit.model.tangent import Tangent
from glmkit.model.transform import Bins, Smear, Transform
from glmkit.penalties.jeffreys import Jeffreys
from glmkit.solver.penalty import NO_PENALTY
from glmkit.solver.problem import Solution
from glmkit.sources.base import Rows
from glmkit.sources.partitioned import EncodedRows
from glmkit.tables.base import PartitionedTable, Table
from glmkit.tables.provenance import conventions_of


def fit(
    spec: Specification, table: Table | PartitionedTable, penalty: PenaltyChoice = None
) -> tuple[Estimate, ModelFrame]:
    table = with_codes(table, code_columns(spec))
    observed = observe(spec, columns_of(table, spec.columns))
    fitter, family = observed.fitter, observed.response.family
    check_curve(spec, family, penalty)
    if family.needs and not observed.rows.sum(partial(_informative, family))[0]:
        raise InputError(f"The {family.name} family needs {family.needs}")
    if spec.offsets and sum(role.formula == "mean" for role in family.predictors) > 1:
        raise InputError(
            f"This {family.name} model has a linear predictor for each of several columns, so an "
            "offset has no one place to go. Leave it out, or make it a term."
        )
    predictors, raw = LinearPredictors.learn(family, spec.terms, fitter)
    if spec.random_terms:
        design, groups = RandomDesign.learn(spec.random_terms, fitter)
        predictors = replace(predictors, random=RandomTerms(design, predictors.roles))
        check_size(predictors)
        raw = raw.zip(groups, lambda raw, groups: replace(raw, groups=groups))
    predictors = constrained(predictors, spec.bounds)
    if penalty == "firth" or (penalty and not predictors.absorbs):
        predictors = predictors.dense("Firth's penalty")
    model_frame = model_frame_on(observed, raw, predictors.width, table)
    survey = None
    if spec.survey:
        survey, model_frame = surveyed(spec, observed, model_frame)
    columns = fitter.numbers
    numeric = {
        name: column
        for design in predictors.all_designs
        for variable in design.variables
        for name in variable.columns
        if variable.text not in design.factors and (column := columns.get(name))
        if column.low <= column.high  # which one that is all gaps is not
    }
    record = partial(
        Estimate,
        spec=spec,
        predictors=predictors,
        state=fitter.state,
        nobs=observed.nobs,
        dropped=observed.dropped,
        event=observed.response.event,
        weights=observed.weights,
        survey=survey,
        units={name: c.unit for name, c in columns.items() if c.unit},
        ranges={name: (column.low, column.high) for name, column in numeric.items()},
        kinds=observed.kinds,
        exposures=level_totals(spec, fitter.state, predictors, model_frame),
        conventions=replace(conventions_of(table), text=observed.text_columns),
    )
    task = _Task(record, spec, family, predictors, penalty, fitter.state)
    return task.transformed(spec.left, model_frame)


def _informative(family: Family, rows: Rows) -> tuple[int]:
    trials = rows.prior_weight if rows.trials is None else rows.trials
    return (int(family.informative(rows.y, trials).sum()),)


def model_frame_on(
    observed: Observations, raw: Partitioned[RawMatrix], width: int, table: Table | PartitionedTable
) -> ModelFrame:
    encoded = raw.zip(observed.rows, lambda raw, rows: (raw, rows)).persist()
    placed = encoded.beside(starts(observed.lengths), lambda pair, start: (*pair, start))
    parts = observed.fitter.parts.zip(placed, lambda read, rest: Part(read[0], *rest)).cached()
    return ModelFrame(
        parts, encoded, observed.lengths, width, table, observed.live, observed.used.cached()
    )


def refit(estimate: Estimate, model_frame: ModelFrame, along_curve: bool = False) -> Estimate:
    """Fit the same model and columns to other rows, whose responses are not yet transformed.

    A curve stays in its tangent plane unless `along_curve`, after which rows need `part_for`.
    """
    (copies,) = model_frame.encoded.sum(lambda pair: (pair[1].frequencies.sum(),))
    net, nobs = estimate.shrinkage, max(round(copies), 1)
    record = partial(replace, estimate, nobs=nobs, robust=None, transform=None)
    penalty = net.asked if net else estimate.penalty
    assert not isinstance(penalty, Shrinkage)
    state = estimate.state if along_curve else None
    task = _Task(record, estimate.spec, estimate.family, estimate.predictors, penalty, state)
    return task.transformed(estimate.spec.left, model_frame)[0]


def part_of(estimate: Estimate, table: Table, start: int) -> Part | None:
    """Encode again those of these rows that were fitted, if there are any."""
    spec, state = estimate.spec, estimate.state
    usable, encoding = usable_in(spec, state, table), Encoding(estimate.family, estimate.event)
    if not len(usable.data):
        return None
    raw, _ = estimate.predictors.encode(Evaluator(usable.data, state))
    rows = rows_of(spec, encoding, state, bool(spec.weights), usable)
    pair = _through(estimate.transform.curve, raw, rows) if estimate.transform else (raw, rows)
    pair = estimate.survey.weighted(*pair) if estimate.survey else pair
    return Part(usable.data, *pair, start)


def with_constant(estimate: Estimate) -> Estimate:
    """Put on the family any theta or df that was estimated among the coefficients."""
    if not estimate.predictors.roles[-1].hidden:
        return estimate
    family, eta = estimate.family, float(estimate.all_coef[-1])
    if abs(eta) < 700:  # beyond which the constant is at a limit, and has no error
        se = float(estimate.all_se[-1])
        return replace(estimate, family=family.at_constant_predictor(eta, se))
    return replace(estimate, family=family.with_constant(float(np.exp(eta))))


def transformed(given: ModelFrame, curve: ResponseTransform) -> ModelFrame:
    return given.changed(partial(_through, curve))


def transform_of(
    estimate: Estimate, curve: ResponseTransform, model_frame: ModelFrame
) -> Transform:
    """Summarise the residuals of these rows, whose responses are not yet transformed."""

    def sums(pair: EncodedRows) -> tuple[Bins, Floats]:
        raw, rows = pair
        count, prior_weight = rows.frequencies, rows.given_weights
        linear = on_raw(estimate, raw, rows.offset, PredictOptions(posterior=True))
        errors = estimate.errors(linear.eta, prior_weight)
        residuals = curve(estimate.family.values(rows.y)) - errors.location
        if linear.effects_cov is not None:  # the modes took this share of each error's variance
            slope = estimate.family.link.slope(linear.eta[0], errors.location)
            leverage = linear.effects_cov[0, 0] * slope**2 / errors.var()
            residuals /= np.sqrt(1 - np.clip(np.nan_to_num(leverage), 0, 0.99))
        standard = np.nan_to_num(residuals / errors.scale, posinf=0, neginf=0)
        factor, jacobian = count @ np.exp(curve.unit * residuals), log_jacobian(curve, rows)
        variance = count.sum() if prior_weight is None else count @ (1 / prior_weight)
        usual = count @ errors.location, count @ errors.scale**2
        return Bins.of(standard, count), np.array([count.sum(), factor, jacobian, variance, *usual])

    bins, totals = model_frame.encoded.sum(sums)
    count, factor, jacobian, variance, locations, squares = totals.tolist()
    return Transform(
        None if curve.power or estimate.spec.censoring else factor / count,
        None,
        curve,
        Smear(np.zeros(1), np.ones(1), True) if estimate.spec.censoring else Smear.of(bins),
        jacobian if math.isfinite(jacobian) else math.nan,
        count / variance,
        locations / count,
        math.sqrt(squares / count),
    )


@dataclass(frozen=True, eq=False)
class _Task:
    record: Callable[..., Estimate]
    spec: Specification
    family: Family
    predictors: LinearPredictors
    penalty: PenaltyChoice
    state: State | None  # in which the rows were encoded, if a curve is to move from there

    @np.errstate(all="ignore")
    def transformed(self, left: LeftSide | None, given: ModelFrame) -> tuple[Estimate, ModelFrame]:
        """Return the estimate, and the rows as the family saw them."""
        if left is None:
            return self.fitted(given)
        curve, interval, values = left.curve, None, self.family.values
        if curve.kind == "boxcox":
            median = Values.of(given.encoded.map(lambda pair: values(pair[1].y))).median
            if left.free:
                curve, interval = self._best_power(curve, median, given)
            else:
                box_cox.check(curve, median, left.text)
        seen = transformed(given, curve)
        if seen.encoded.sum(lambda pair: (not np.isfinite(values(pair[1].y)).all(),))[0]:
            raise InputError(f"{shown(left.text)} overflows. Divide the response by a constant.")
        estimate, seen = self.fitted(seen)
        if tangent := self._tangent:
            given = Tangent.of(estimate).frame(given, tangent, keep=False)
        transform = replace(transform_of(estimate, curve, given), power_interval=interval)
        return replace(estimate, transform=transform), seen

    @property
    def _tangent(self) -> Tangent | None:
        curve = self.spec.curve
        if not curve or self.state is None:
            return None
        return Tangent(curve, self.predictors, self.state)

    def fitted(self, model_frame: ModelFrame) -> tuple[Estimate, ModelFrame]:
        """Return the estimate with its rows, which a curve puts on its tangent plane."""
        if not (start := self._tangent):
            return self.solved(model_frame), model_frame

        def solve(tangent: Tangent, rows: ModelFrame, known: Solution | None) -> Estimate:
            predictors = constrained(tangent.predictors, self.spec.bounds)  # in the new units
            record = partial(self.record, predictors=predictors, state=tangent.state)
            if known and not predictors.constraints:
                return with_ml_dispersion(record(family=self.family, solution=known), rows)
            return replace(self, record=record, predictors=predictors).solved(rows)

        return fit_curve(start, self.family, self.spec.bounds, model_frame, solve)

    def solved(self, model_frame: ModelFrame) -> Estimate:
        family, predictors, penalty = self.family, self.predictors, self.penalty
        if predictors.random:
            return self._mixed(model_frame)
        applied: Literal["firth"] | Shrinkage | None
        if isinstance(penalty, ElasticNet):
            family, solution, applied = shrink(family, predictors, model_frame, penalty)
        else:
            applied, source = penalty, model_frame.source(len(predictors.roles))
            added = Jeffreys() if penalty else NO_PENALTY
            family, solution = maximise(family, predictors, source, penalty=added)
        estimate = with_constant(self.record(family=family, solution=solution, penalty=applied))
        if solution.aliased and not solution.aliased.complete:
            estimate = replace(estimate, remarks=(*estimate.remarks, absorbed.RANK_BOUND))
        return with_ml_dispersion(estimate, model_frame)

    def _mixed(self, model_frame: ModelFrame) -> Estimate:
        given = self.spec, self.family, self.predictors, model_frame
        applied: Literal["firth"] | Shrinkage | None
        if isinstance(self.penalty, ElasticNet):
            (family, solution, random), applied = shrink_mixed(*given, self.penalty)
        else:
            applied, added = self.penalty, Jeffreys() if self.penalty else NO_PENALTY
            family, solution, random = maximise_mixed(*given, penalty=added)
        estimate = self.record(family=family, solution=solution, random=random, penalty=applied)
        if random.convexified and random.nodes == 1:
            estimate = replace(estimate, remarks=(CONVEXIFIED,))
        return with_icc(with_constant(estimate), model_frame)

    def _best_power(
        self, curve: ResponseTransform, median: float, given: ModelFrame
    ) -> tuple[ResponseTransform, tuple[float, float] | None]:
        """Return the transform at its best power, and if it has one that power's interval."""
        penalty = self.penalty
        chosen = isinstance(penalty, ElasticNet) and penalty.alpha == "cv"
        if chosen:  # a first round of cross-validation, on logs, settles how much to shrink
            net = self.solved(transformed(given, curve)).shrinkage
            assert net is not None
            penalty = net.asked

        def refit(curve: ResponseTransform) -> tuple[Estimate, ModelFrame]:
            task = replace(self, spec=replace(self.spec, reml=False), penalty=penalty)
            seen = transformed(given, curve)
            if chosen and isinstance(penalty, ElasticNet) and penalty.l1_ratio:
                # The lasso's alpha has the units of the transformed response.
                unit = (curve.stretch * median + curve.shift) ** curve.power
                task = replace(task, penalty=replace(penalty, alpha=float(penalty.alpha) * unit))
            return task.fitted(seen)

        profile = box_cox.PowerProfile(curve, median, given, refit)
        power = profile.best()
        unprofiled = penalty or self.spec.survey  # neither likelihood has a chi-square cutoff
        return replace(curve, power=power), None if unprofiled else profile.interval(power)


def _through(curve: ResponseTransform, raw: RawMatrix, rows: Rows) -> EncodedRows:
    return raw, replace(rows, y=through(curve, rows.y))
