"""The random effects' part of a summary: the criterion, the table of groups and their notes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.errors import listed, shown
from glmkit.inference import variances
from glmkit.mixed.effects import RandomEffects
from glmkit.mixed.fit import is_normal_linear
from glmkit.model.estimate import Estimate
from glmkit.model.mixed import is_smoothed_by_reml
from glmkit.report.text import number

SIDES = "<><>>>"


@dataclass(frozen=True, eq=False)
class Groups:
    estimate: Estimate
    fitted: RandomEffects
    sd: dict[str, pd.Series]
    correlation: dict[str, pd.DataFrame]
    table: pd.DataFrame  # of the variance components, with their intervals

    @property
    def criterion(self) -> str:
        estimate = self.estimate
        restricted = self.fitted.reml or is_smoothed_by_reml(
            estimate.spec, estimate.predictors, bool(estimate.penalty)
        )
        return "REML" if restricted else "maximum likelihood"

    @property
    def approximation(self) -> str | None:
        """How the effects were integrated out, unless that was exact."""
        if is_normal_linear(self.estimate.family) and self.fitted.layout.predictors == [0]:
            return None
        return "Laplace" if self.fitted.nodes == 1 else "quadrature"

    @property
    def method(self) -> str:
        ways = {
            None: "",
            "Laplace": ", by Laplace's approximation",
            "quadrature": f", by adaptive quadrature with {self.fitted.nodes} points",
        }
        incomplete = ", with an incomplete Cholesky factor" if self.fitted.approximate else ""
        return self.criterion + ways[self.approximation] + incomplete

    @property
    def sigma(self) -> float:
        return variances.sigma(self.estimate)

    @property
    def levels(self) -> dict[str, int]:
        return {k: x.levels for k, x in zip(self.sd, self.fitted.layout.groups, strict=True)}

    def rows(self, tails: Sequence[str]) -> Iterator[Sequence[str]]:
        """Yield a heading, and a row for each standard deviation and correlation."""
        yield "Group", "levels", "", "estimate", *tails
        last: int | None = -1
        rows = zip(variances.components(self.estimate), self.table.to_numpy(), strict=True)
        for ((group, name), g, _), (value, _, lower, upper) in rows:
            levels = "" if g is None else f"{self.levels[group]:,}"
            title = ("", "") if g == last else (group, levels)
            limits = () if math.isnan(lower) and math.isnan(upper) else (lower, upper)
            yield *title, name, *map(_exact_on_the_boundary, (value, *limits))
            last = g


def _exact_on_the_boundary(x: float) -> str:
    return str(int(x)) if x in (-1, 0, 1) else number(x)


def remarks(estimate: Estimate) -> list[str]:
    """Return a sentence on each covariance that is singular, and on any incomplete factor."""
    random, terms, found = estimate.random, estimate.predictors.random, []
    if not (random and terms):
        return []
    for g, (grouping, root) in enumerate(zip(terms.design.groupings, random.roots, strict=True)):
        names, group = np.array(terms.names(g), object), shown(grouping.name)
        varies = np.abs(root).sum(axis=1) > 0
        if not varies.all():
            found.append(
                f"The variance of {listed(names[~varies].tolist())} between the levels of {group} "
                "is exactly 0: they differ no more than chance would make them."
            )
        for block in random.layout.groups[g].blocks:
            if root[block].any(axis=0).sum() < len(kept := names[block][varies[block]]):
                how = (
                    "a correlation of exactly 1 or -1"
                    if len(kept) == 2
                    else "a singular covariance"
                )
                found.append(
                    f"The effects {listed(kept.tolist())} of {group} have {how}: the data show "
                    "fewer ways for the levels to differ than the model allows."
                )
    if found:
        found[-1] += " This is the maximum, on the boundary, and not a failure to converge."
    if random.approximate:
        found.append(
            "The groups cross too widely for an exact Cholesky factor, so an incomplete one "
            "approximates the determinant in the likelihood, its part in the standard errors, and "
            "the errors of the levels' effects."
        )
    return found
