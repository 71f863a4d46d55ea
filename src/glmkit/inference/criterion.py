"""Put several fits on one criterion and one approximation, so that their likelihoods compare."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from glmkit.inference.sandwich import if_sampled
from glmkit.mixed.fit import is_normal_linear
from glmkit.model.estimate import Estimate
from glmkit.model.estimation import refit, transformed
from glmkit.model.frame import ModelFrame
from glmkit.model.tangent import frame_for

Fitted = tuple[Estimate, ModelFrame]


class Comparable(NamedTuple):
    fits: list[Fitted]  # in the order given; one that was not refitted is the same object
    notes: list[str]  # a sentence for each kind of refit that was needed


def on_one_criterion(fits: Sequence[Fitted]) -> Comparable:
    """Return the fits, refitted wherever their likelihoods would not compare."""
    fits, notes = list(fits), []
    restricted = [k for k, (estimate, _) in enumerate(fits) if is_restricted(estimate)]
    if restricted and not _share_contrasts([estimate for estimate, _ in fits]):
        for k in restricted:
            fits[k] = by_maximum_likelihood(*fits[k])
        notes.append(
            "REML fits were refitted by maximum likelihood, since restricted likelihoods compare "
            "only between mixed models with the same fixed effects and response."
        )
    integrals = {k: fit[0].random for k, fit in enumerate(fits) if not _is_exact(fit[0])}
    nodes = {k: random.nodes for k, random in integrals.items() if random}
    if len(set(nodes.values())) > 1:
        shared = max(nodes.values()) if all(_takes_quadrature(fits[k][0]) for k in nodes) else 1
        for k in (k for k in nodes if nodes[k] != shared):
            fits[k] = _refitted(*fits[k], shared)
        how = f"{shared} quadrature points" if shared > 1 else "Laplace's approximation"
        notes.append(f"Some fits were refitted, so that all the mixed models use {how}.")
    return Comparable(fits, notes)


def is_restricted(estimate: Estimate) -> bool:
    return bool(estimate.random and estimate.random.reml)


def by_maximum_likelihood(estimate: Estimate, model_frame: ModelFrame) -> Fitted:
    """Return the fit, refitted if it was by REML."""
    if not is_restricted(estimate):
        return estimate, model_frame
    return _refitted(estimate, model_frame, estimate.spec.quadrature)


def _refitted(estimate: Estimate, model_frame: ModelFrame, nodes: int | None) -> Fitted:
    spec, given = replace(estimate.spec, reml=False, quadrature=nodes), model_frame
    if estimate.transform:
        responses = estimate.responses
        given = model_frame.changed(lambda raw, rows: (raw, replace(rows, y=responses(rows))))
    found = refit(replace(estimate, spec=spec), given, along_curve=True)
    if spec.free_power and found.transform:
        model_frame = transformed(given, found.transform.curve)
    model_frame = frame_for(found, model_frame, estimate)
    return if_sampled(found, model_frame), model_frame


def _share_contrasts(estimates: Sequence[Estimate]) -> bool:
    """Tell whether all are restricted likelihoods of the same error contrasts."""

    def contrasts(estimate: Estimate) -> object:
        design, kept = estimate.predictors.designs["mean"], estimate.solution.estimable
        columns = {design.names[j] for j in kept[kept < len(design.names)]}
        return columns, estimate.transform and estimate.transform.curve

    first = contrasts(estimates[0])
    return all(is_restricted(estimate) and contrasts(estimate) == first for estimate in estimates)


def _is_exact(estimate: Estimate) -> bool:
    random = estimate.random
    return not random or (is_normal_linear(estimate.family) and random.layout.predictors == [0])


def _takes_quadrature(estimate: Estimate) -> bool:
    random = estimate.random
    return bool(random and not random.reml and [len(root) for root in random.roots] == [1])
