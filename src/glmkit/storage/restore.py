"""An estimate from the model file. Its formulas go through the same checked parser as any other."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from msgspec.structs import asdict

from glmkit.arrays import Floats, Integers
from glmkit.design.curve_formula import starts_of
from glmkit.design.design import Design
from glmkit.design.evaluate import State
from glmkit.families import links, registry
from glmkit.families.base import Family
from glmkit.linalg.covariance import Covariance, LevelCovariance, Unavailable, scatter
from glmkit.linalg.implicit import Deferred, ImplicitCovariance, Written
from glmkit.linalg.sandwich import CorrelatedLevels
from glmkit.model.constraints import constrained
from glmkit.model.dispersion import Lazy
from glmkit.model.estimate import Estimate, Robust
from glmkit.model.observations import Dropped
from glmkit.model.penalty import Shrinkage
from glmkit.model.predictors import LinearPredictors
from glmkit.model.random_terms import RandomTerms
from glmkit.model.specification import Specification
from glmkit.model.steps import Step
from glmkit.model.transform import Smear, Transform
from glmkit.model.weights import Weights
from glmkit.penalties.elastic_net import SELECTED
from glmkit.smoothing.penalty import Smoothed
from glmkit.solver.boundary import no_errors
from glmkit.solver.constrained import with_active_rows
from glmkit.solver.penalty import NO_PENALTY
from glmkit.solver.problem import Solution
from glmkit.solver.rank import NullSpace
from glmkit.solver.separation.detect import Separation
from glmkit.storage import schema
from glmkit.storage.exposures import read_exposures
from glmkit.storage.random_effects import read_icc, read_random, read_random_design
from glmkit.storage.values import (
    read_basis,
    read_dense,
    read_design,
    read_level,
    read_sparse,
    require,
)
from glmkit.tables.options import Conventions

_NOT_SAVED = (
    "This needs the covariance of the absorbed effects, which are too many for a model file to "
    "hold it. Predict with no interval, or fit the rows again with gk.glm."
)


@np.errstate(all="ignore")
def restore(model: schema.Model) -> Estimate:
    """Rebuild an estimate, raising ValueError or the like where the parts do not agree."""
    spec = _specification(model).bounded_by(model.bounds)
    rows, outcomes = model.rows, model.family.outcomes
    family = _fitted(spec.family, model.family)
    state: State = {(basis.expression, basis.call): read_basis(basis) for basis in model.bases}
    require(not spec.curve or spec.curve.point(state) is not None, "its curve lacks a parameter")
    predictors = constrained(_predictors(model, spec, family, state), spec.bounds)
    require(predictors.names == model.solution.names, "its formula gives other coefficients")
    require({r[0] for r in rows.ranges} <= set(spec.predictor_columns), "a range has no column")
    count, terms = len(predictors.names), predictors.random
    return Estimate(
        spec=spec,
        family=family,
        predictors=predictors,
        state=state,
        solution=with_active_rows(
            _solution(model.solution, predictors, family), predictors.regressors()
        ),
        nobs=rows.used,
        dropped=Dropped(rows.incomplete, dict(rows.missing), dict(rows.weightless)),
        event=outcomes and (read_level(outcomes[0]), read_level(outcomes[1])),
        weights=Weights.restored(rows.weighting),
        units=dict(rows.units),
        ranges={name: (low, high) for name, low, high in rows.ranges},
        kinds=rows.kinds,
        remarks=model.notes,
        steps=tuple(Step(*step) for step in model.steps),
        faults=model.faults,
        penalty=_penalty(model.penalty, count),
        robust=_robust(model.robust, predictors) if model.robust else None,
        transform=_transform(model.retransformation, spec),
        ml_dispersion=None if model.ml_dispersion is None else Lazy.of(model.ml_dispersion),
        edge_rows_withheld=model.edge_rows_withheld,
        conventions=Conventions(**asdict(model.reading)),
        random=read_random(model.random, terms, count) if model.random and terms else None,
        exposures=read_exposures(model.exposures, predictors),
        icc=read_icc(model.random, terms) if model.random and terms else None,
    )


def _specification(model: schema.Model) -> Specification:
    saved, constant = model.family, model.family.constant
    given = (
        {constant.name: "estimate" if constant.estimated else constant.value} if constant else {}
    )
    link = links.link(saved.link, exponent=saved.exponent)
    family = registry.resolve(registry.family(saved.name, **given), link)
    submodels = {role: model.submodels.get(role) for role in ("dispersion", "zeros")}
    starts = starts_of(dict(model.parameters)) if model.parameters else None
    return Specification.parse(
        model.formula, family, model.columns, submodels, model.arguments, starts
    )


def _fitted(family: Family, saved: schema.Family) -> Family:
    ours, theirs = (getattr(each, "name", None) for each in (family.constant, saved.constant))
    require(ours == theirs, "its constant is not the family's")
    found: dict[str, Any] = {}
    if constant := saved.constant:
        family = family.with_constant(constant.value, constant.se)
    if saved.unused_classes:
        found["unused"] = tuple(map(read_level, saved.unused_classes))
    if saved.reference is not None:
        found["reference"] = read_level(saved.reference)
    if family.response not in ("number", "binary"):
        require(len(saved.classes) > 1, "it lacks its classes")
        family = family.with_classes(tuple(map(read_level, saved.classes)))
    return replace(family, **found)


def _predictors(
    model: schema.Model, spec: Specification, family: Family, state: State
) -> LinearPredictors:
    def design_of(role: str | None) -> Design:
        saved = model.designs[role] if role else schema.Design({}, [0.0], [1.0])
        return read_design(saved, spec.terms.get(role, [()]), state)

    predictors = LinearPredictors.of(family, design_of)
    if not model.random:
        require(not spec.random_terms, "it lacks its random effects")
        return predictors
    require(spec.random_terms, "its formula has no random effects")
    design = read_random_design(model.random, spec, state)
    return replace(predictors, random=RandomTerms(design, predictors.roles))


def _solution(saved: schema.Solution, predictors: LinearPredictors, family: Family) -> Solution:
    count, covariance = len(predictors.names), None
    require(max(saved.estimable, default=-1) < count, "an estimable column does not exist")
    if factor := saved.covariance_factor:
        covariance = Covariance(read_dense(factor, count), _model_levels(saved, count))
    if saved.shown_factor:
        # A separated fit has one coefficient fewer for each direction in which it is free.
        rank = len(saved.estimable) - (len(saved.separation.free.slack) if saved.separation else 0)
        covariance = _with_absorbed(saved.shown_factor, covariance, predictors, rank)
    if covariance is None:
        covariance = Unavailable.of(count, no_errors(family) if saved.rows_at_edge else SELECTED)
    return Solution(
        coefficients=np.reshape(saved.coefficients, count),
        covariance=covariance,
        loss=saved.loss,
        pearson=math.nan if saved.pearson is None else saved.pearson,
        estimable=np.array(saved.estimable, int),
        aliased=_directions(saved.aliased, count) if saved.aliased else None,
        separation=_separation(saved.separation, count) if saved.separation else None,
        rows_at_edge=saved.rows_at_edge,
        unit=saved.unit,
        penalty=Smoothed(np.reshape(saved.smoothing, count)) if saved.smoothing else NO_PENALTY,
    )


def _with_absorbed(
    shown: schema.Dense, whole: Covariance | None, predictors: LinearPredictors, rank: int
) -> Covariance:
    count, visible = len(predictors.names), predictors.visible
    shared = scatter(read_dense(shown, len(visible)), visible, count)
    hidden = ~np.isin(np.arange(count), visible)
    deferred = Deferred(hidden, None if whole is None else Written(whole), refusal=_NOT_SAVED)
    return ImplicitCovariance(shared, rank, deferred)


def _model_levels(saved: schema.Solution, count: int) -> LevelCovariance | None:
    if saved.own_errors is None:
        return LevelCovariance(*_levels(saved.levels, count)) if saved.levels else None
    (positions,) = np.nonzero(errors := np.reshape(saved.own_errors, count))
    return LevelCovariance(positions[None], errors[None, None, positions])


def _levels(saved: schema.Levels, count: int) -> tuple[Integers, Floats]:
    positions, roots = np.array(saved.positions, np.intp), np.array(saved.roots, float)
    suits = positions.ndim == 2 and roots.shape == (len(positions), *positions.shape)
    used = positions[positions >= 0]
    distinct = 0 < len(np.unique(used[used < count])) == len(used)
    require(suits and distinct, "its levels do not suit its coefficients")
    return positions, roots


def _directions(saved: schema.Directions, count: int) -> NullSpace:
    basis = read_sparse(saved.basis)
    require(basis.shape == (count, len(saved.slack)), "some directions have the wrong shape")
    return NullSpace(basis, np.array(saved.slack))


def _separation(saved: schema.Separation, count: int) -> Separation:
    free, constraints = _directions(saved.free, count), read_sparse(saved.constraints)
    fits = constraints.shape[1] == len(free.slack) and constraints.data.all()
    require(fits, "its constraints do not suit the free directions")
    return Separation((), saved.rows, saved.complete, free, constraints)


def _robust(saved: schema.Robust, predictors: LinearPredictors) -> Robust:
    count, factor = len(predictors.names), saved.covariance_factor
    levels = CorrelatedLevels(*_levels(saved.levels, count)) if saved.levels else None
    covariance = Covariance(read_dense(factor, count), levels) if factor else None
    if saved.shown_factor:
        covariance = _with_absorbed(saved.shown_factor, covariance, predictors, 0)
    if covariance is None:
        raise ValueError("its robust errors have no covariance")
    effect = math.nan if saved.design_effect is None else saved.design_effect
    return Robust(saved.name, covariance, saved.df, saved.notes, effect)


def _penalty(
    saved: schema.Firth | schema.ElasticNet | None, count: int
) -> Literal["firth"] | Shrinkage | None:
    if not isinstance(saved, schema.ElasticNet):
        return "firth" if saved else None
    rows, columns = saved.validation, ["alpha", *schema.VALIDATION]
    cv = pd.DataFrame(rows, columns=columns).set_index("alpha") if rows else None
    strengths = None if saved.strengths is None else np.array(saved.strengths)
    if strengths is not None:
        suits = len(strengths) == count and saved.total_weight > 0
        require(suits, "its ridge needs a strength for each coefficient, and a total weight")
    given = saved.alpha, saved.l1_ratio, saved.standardize
    net = Shrinkage(*given, saved.df, cv, strengths, saved.total_weight, saved.terms)
    smoothed = None if saved.smoothed is None else np.reshape(saved.smoothed, count)
    return replace(net, smoothed=smoothed, group_edf=saved.group_edf)


def _transform(saved: schema.Retransformation | None, spec: Specification) -> Transform | None:
    if not (saved and spec.left):
        require(not (saved or spec.left), "its retransformation is not that of its formula")
        return None
    nodes, weights = np.array([saved.nodes, saved.weights])
    return Transform(
        smearing_factor=saved.smearing_factor,
        power_interval=saved.power_interval,
        curve=replace(spec.left.curve, power=saved.power),
        smear=Smear(nodes, weights, saved.summarized),
        log_jacobian=saved.log_jacobian,
        usual_weight=saved.usual_weight,
        usual_location=saved.usual_location,
        usual_scale=saved.usual_scale,
    )
