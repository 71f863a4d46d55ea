"""An estimate in the terms of the model file."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from glmkit.design import limits
from glmkit.errors import InputError
from glmkit.linalg.covariance import Covariance
from glmkit.linalg.implicit import ImplicitCovariance
from glmkit.model.estimate import Estimate, Robust
from glmkit.model.specification import Specification
from glmkit.model.transform import Transform
from glmkit.solver.rank import NullSpace
from glmkit.solver.separation.detect import Separation
from glmkit.storage import schema
from glmkit.storage.exposures import write_exposures
from glmkit.storage.random_effects import write_random
from glmkit.storage.values import write_basis, write_dense, write_design, write_level, write_sparse


def describe(estimate: Estimate, totals: schema.Totals | None, holds_rows: bool) -> schema.Model:
    """Return the file's model. `holds_rows` says that its random effects could be blurred."""
    spec, designs = estimate.spec, estimate.predictors.designs
    return schema.Model(
        formula=spec.formula.text,
        submodels={role: formula.text for role, formula in spec.submodels.items()},
        arguments=spec.arguments,
        columns=_columns(spec),
        family=_family(estimate),
        bases=[write_basis(key, basis) for key, basis in estimate.state.items()],
        designs={role: write_design(design) for role, design in designs.items() if role},
        solution=_solution(estimate),
        robust=_robust(estimate, estimate.robust) if estimate.robust else None,
        penalty=_penalty(estimate),
        retransformation=_retransformation(estimate.transform) if estimate.transform else None,
        rows=_rows(estimate),
        totals=totals,
        notes=estimate.remarks,
        steps=estimate.steps,
        faults=estimate.faults,
        ml_dispersion=estimate.ml_dispersion.value if estimate.ml_dispersion else None,
        edge_rows_withheld=estimate.edge_rows_withheld,
        reading=schema.Reading(**vars(estimate.conventions)),
        random=write_random(estimate, holds_rows),
        parameters=list(spec.curve.starts.items()) if spec.curve else None,
        exposures=write_exposures(estimate),
        bounds=dict(spec.bounds),
    )


def _columns(spec: Specification) -> list[str]:
    """Return the columns used, and any that a formula names only to remove, as in y ~ . - id."""
    used = {*spec.columns, *(spec.survey.columns if spec.survey else ())}
    written = " ".join(f.text for f in (spec.formula, *spec.submodels.values())).casefold()
    return [name for name in spec.names if name in used or name.casefold() in written]


def _family(estimate: Estimate) -> schema.Family:
    family, link = estimate.family, estimate.family.link
    for kind, part in {"family": family, "link": link}.items():
        if not type(part).__module__.startswith("glmkit."):
            raise InputError(
                f"The {kind} {type(part).__name__} is your own code, which a model file cannot "
                "hold. Pickle the fit instead."
            )
    reference = getattr(family, "reference", None)
    unused, event = getattr(family, "unused", ()), estimate.event
    return schema.Family(
        name=family.name,
        link=link.kind,
        exponent=vars(link)["exponent"] if link.kind == "power" else None,
        constant=family.constant and schema.Constant(**family.constant._asdict()),
        classes=[write_level(level) for level in family.classes],
        unused_classes=[write_level(level) for level in unused],
        reference=None if reference is None else write_level(reference),
        outcomes=event and (write_level(event[0]), write_level(event[1])),
    )


def _solution(estimate: Estimate) -> schema.Solution:
    solution, covariance = estimate.solution, estimate.solution.covariance
    smoothing = solution.penalty.smoothing
    return schema.Solution(
        names=estimate.predictors.names,
        coefficients=solution.coefficients.tolist(),
        **_covariance(estimate, covariance),
        estimable=solution.estimable.tolist(),
        aliased=_directions(solution.aliased) if solution.aliased else None,
        separation=_separation(solution.separation) if solution.separation else None,
        loss=solution.loss,
        pearson=None if math.isnan(solution.pearson) else solution.pearson,
        rows_at_edge=solution.rows_at_edge,
        unit=solution.unit,
        smoothing=None if smoothing is None else smoothing.tolist(),
    )


def _directions(space: NullSpace) -> schema.Directions:
    return schema.Directions(write_sparse(space.directions), space.slack.tolist())


def _separation(found: Separation) -> schema.Separation:
    free, constraints = _directions(found.free), write_sparse(found.fewest_constraints())
    return schema.Separation(found.count, found.complete, free, constraints)


def _robust(estimate: Estimate, robust: Robust) -> schema.Robust:
    parts = _covariance(estimate, robust.covariance)
    if math.isfinite(robust.design_effect):
        parts["design_effect"] = robust.design_effect
    return schema.Robust(name=robust.name, df=robust.df, notes=robust.remarks, **parts)


def _covariance(estimate: Estimate, covariance: Covariance) -> dict[str, Any]:
    """Return the fields that hold a covariance, without that of very many absorbed effects."""
    predictors, fields = estimate.predictors, dict[str, Any](covariance_factor=None)
    if predictors.absorbs and isinstance(covariance, ImplicitCovariance):
        root = covariance.root_for(predictors.visible)[predictors.visible]
        fields["shown_factor"] = write_dense(root)
        if (absorbed := predictors.absorbed) and absorbed.crossed:
            others = len(covariance) - (absorbed.slots.stop - absorbed.slots.start)
            if len(covariance) * others > limits.SAVED_COVARIANCE:
                return fields
    if covariance.available:
        fields["covariance_factor"] = write_dense(covariance.factor)
    if levels := covariance.levels:
        fields["levels"] = schema.Levels(levels.positions.tolist(), levels.roots.tolist())
    return fields


def _penalty(estimate: Estimate) -> schema.Firth | schema.ElasticNet | None:
    if not (net := estimate.shrinkage):
        return schema.Firth() if estimate.penalty else None
    cv: Any = None if net.cv is None else list(net.cv[schema.VALIDATION].itertuples(name=None))
    strengths = None if net.strengths is None else net.strengths.tolist()
    given, terms = (net.alpha, net.l1_ratio, bool(net.standardize)), tuple(net.terms or ())
    edf = _if_finite(net.smoothed), _if_finite(net.group_edf)
    return schema.ElasticNet(*given, net.df, cv, strengths, net.total_weight, terms or None, *edf)


def _if_finite(values: Any) -> list[float] | None:
    return None if values is None or not np.isfinite(values).all() else [*map(float, values)]


def _retransformation(transform: Transform) -> schema.Retransformation:
    return schema.Retransformation(
        power=transform.power,
        power_interval=transform.power_interval,
        smearing_factor=transform.smearing_factor,
        nodes=tuple(transform.smear.nodes),
        weights=tuple(transform.smear.weights),
        log_jacobian=transform.log_jacobian,
        usual_weight=transform.usual_weight,
        usual_location=transform.usual_location,
        usual_scale=transform.usual_scale,
        summarized=transform.smear.summarized,
    )


def _rows(estimate: Estimate) -> schema.Rows:
    return schema.Rows(
        used=estimate.nobs,
        incomplete=estimate.dropped.incomplete,
        missing=list(estimate.dropped.missing.items()),
        weightless=list(estimate.dropped.weightless.items()),
        weighting=estimate.weights.saved,
        units=list(estimate.units.items()),
        ranges=[(name, *ends) for name, ends in estimate.ranges.items()],
        kinds=estimate.kinds,
    )
