"""Sentences on whatever a reader of a fit should know beside its numbers."""

from __future__ import annotations

import numpy as np

from glmkit.errors import counted, listed, shown
from glmkit.model.estimate import Estimate
from glmkit.model.penalty import takes_firth
from glmkit.report import constraint_notes, groups, transform_notes


def notes(estimate: Estimate) -> list[str]:
    family, found = estimate.family, [separation(estimate), boundary(estimate)]
    if estimate.predictors.absorbs and estimate.solution.separation and not estimate.separated:
        found.append(
            f"Some absorbed effects are infinite, at a limit that concerns "
            f"{counted(estimate.solution.separation.count)}. The coefficients are finite, and are "
            "those of that limit."
            if len(estimate.predictors.roles) > 1
            else f"The absorbed factors fit {counted(estimate.solution.separation.count)} "
            "perfectly, with infinite effects. The coefficients are those of the remaining rows."
        )
    if estimate.aliased.any():
        names = [n for n, aliased in zip(estimate.names, estimate.aliased, strict=True) if aliased]
        found.append(
            f"Aliased: {listed(names, 20)}. Each is empty or a combination of the columns before "
            f"it{' and the absorbed factors' if estimate.predictors.absorbs else ''}, and so has "
            "no estimate."
        )
    if estimate.df_resid == 0 and family.free_dispersion and not estimate.shrinkage:
        found.append(
            "There are as many coefficients as rows, which leaves nothing to estimate the "
            "dispersion or the standard errors from."
        )
    if estimate.exact:
        found.append("The model fits exactly, but for rounding error, so no tests are given.")
    if not estimate.weights.have_distribution:
        found.append(
            "These weights multiply each row's log-likelihood, but do not define a distribution "
            "for a discrete response. If they count repeated rows, give them as frequency. If "
            'they are a survey\'s, give survey={"weights": ...}, with its strata and cluster.'
        )
    logged = estimate.transform is not None and not estimate.transform.power
    if estimate.spec.exposure and family.link.name not in ("log", "cloglog") and not logged:
        found.append(
            f"The log of the exposure is an offset, so under the {family.link.name} link the mean "
            'is not in proportion to it. For a rate, use link="log".'
        )
    if estimate.spec.censoring:
        found.append(
            "Coefficients, means and predictions are of the latent response, before it is censored "
            "or truncated. For the other, use predict(recorded=True)."
        )
    found += constraint_notes.remarks(estimate)
    found += groups.remarks(estimate)
    found += transform_notes.remarks(estimate)
    found += [f"{shown(name)} is counted in {unit}." for name, unit in estimate.units.items()]
    found += _penalty(estimate) + _smooths(estimate) + _search(estimate)
    found += [_untested(estimate), *estimate.robust.remarks] if estimate.robust else []
    return [note for note in found if note] + family.remarks() + list(estimate.remarks)


def _search(estimate: Estimate) -> list[str]:
    changes, faults = "; ".join(step.change for step in estimate.steps), "; ".join(estimate.faults)
    chosen = (
        f"improve() chose this model on these rows, by these changes: {changes}. The p-values and "
        "intervals do not allow for that choice, so they flatter the terms that it added."
    )
    left = f"It still does not fit, and no further remedy helps. The checks find: {faults}."
    return [chosen] * bool(changes) + [left] * bool(faults)


def _untested(estimate: Estimate) -> str | None:
    held = np.isin(estimate.predictors.shown, list(estimate.restrictions.held))
    rows = np.flatnonzero(np.isnan(estimate.se) & (estimate.limits == 0) & ~held)
    if not len(rows):
        return None
    return (
        f"There is no standard error or test for {listed([estimate.names[k] for k in rows])}: the "
        "robust variance is zero but for rounding. The fit leaves no residual in the clusters or "
        "rows behind it, as when each cluster has its own coefficient."
    )


def _smooths(estimate: Estimate) -> list[str]:
    """Point out a smooth by a factor whose levels have no means of their own."""
    terms = estimate.predictors.terms
    plain = {(term.formula, frozenset(term.inputs)) for term in terms if not term.smooth}
    return [
        f"Each curve of {term.name} averages zero, so the levels of {by.text} all have one mean. "
        f"Add {by.code} as a term to let those differ."
        for term in terms
        for by in (term.variables[1:] if term.smooth else ())
        if by.text in estimate.predictors.designs[term.formula].factors
        and not any(formula == term.formula and {*by.columns} <= x for formula, x in plain)
        and not estimate.random
    ]


def _penalty(estimate: Estimate) -> list[str]:
    figure = "log-likelihood" if estimate.random else "deviance"
    if not (net := estimate.shrinkage):
        firth = (
            "The deviance and log-likelihood leave Firth's penalty out. Where the data are "
            "separated or few, trust profile intervals and anova over the Wald tests."
        )
        return [firth] if estimate.penalty else []
    if not estimate.covariance.available:
        errors = "and so have no standard errors or p-values."
    elif estimate.robust:
        errors = "and robust errors measure only their variance, so intervals leave out that bias."
    else:
        errors = (
            "and their standard errors are posterior ones, which take the penalty for a normal "
            "prior. Intervals and p-values are approximate, and take alpha as known."
        )
    found = [
        f"These coefficients are shrunk, {errors} The {figure} leaves the penalty out; degrees of "
        f"freedom count {round(net.df, 1):,} coefficients."
    ]
    if net.cv is not None and len(net.cv) > 1 and net.alpha == net.cv.index[-1]:
        found.append(
            "Cross-validation chose the weakest penalty tried; a weaker one may do better."
        )
    return found


def separation(estimate: Estimate) -> str | None:
    if not ((separated := estimate.solution.separation) and estimate.separated):
        return None
    limits = zip(estimate.names, estimate.limits, estimate.aliased, strict=True)
    infinite = [
        f"{shown(name)} ({'either sign' if np.isnan(limit) else f'{limit:+}'})"
        for name, limit, aliased in limits
        if limit != 0 and not aliased
    ]
    more = f" and {len(infinite) - 20:,} more" if len(infinite) > 20 else ""
    advice = estimate.family.advice_if_separated
    if takes_firth(estimate.family):
        advice += (
            ' Or fit with penalty="firth" (--penalty firth), whose estimates are always finite.'
        )
    if len(estimate.predictors.roles) > 1:
        return (
            f"Separation: the likelihood keeps rising, with no finite estimate, along "
            f"{', '.join(infinite[:20])}{more}. The other coefficients and the predictions are "
            f"those of that limit. {advice}"
        )
    rows, complete = counted(separated.count), separated.complete
    others = " The other coefficients are those of the remaining rows."
    return (
        f"{'Complete separation' if complete else 'Separation'}: the model can fit {rows} "
        f"perfectly, so there is no finite estimate for {', '.join(infinite[:20])}{more}."
        f"{others if (estimate.limits == 0).any() else ''} "
        f"{advice}"
    )


def boundary(estimate: Estimate) -> str | None:
    if not (rows := estimate.solution.rows_at_edge):
        return None
    family = estimate.family
    return (
        f"The maximum is on the boundary: the fitted mean of {counted(rows)} is at the edge of "
        f"what the {family.name} family allows with the {family.link.name} link. Standard errors "
        f"do not hold there and are not given; the {family.default_link} link has no such edge."
    )
