"""Ordered classes, by a cumulative link: link(P(Y <= a)) = cut_a - x'b."""

from __future__ import annotations

from itertools import pairwise
from typing import ClassVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.categorical import Ordered
from glmkit.distributions.special import log_complement
from glmkit.families.base import Predictor
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.links import PROBABILITY_LINKS
from glmkit.families.multinomial import OfClasses
from glmkit.families.totals import Average

_END = 1e20  # the cut beyond the last class: finite, and far enough out even for the Cauchy


class Ordinal(OfClasses):
    name = "ordinal"
    response = "ordered"
    links = PROBABILITY_LINKS
    options = ("levels",)
    intercept_in_cuts = True
    remedies: ClassVar = {
        "spread": 'The slopes differ between cuts. Try family="multinomial".',
        "funnel": 'Try another link, such as link="cloglog", or family="multinomial".',
    }

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        cuts = (Predictor(f"cut:{a}|{b}", None) for a, b in pairwise(self.levels))
        return Predictor(meaning=f"{self.link.name} P(y <= class) = cut - x'b"), *cuts

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Ordered:
        edges = self._edges(eta)
        return Ordered(self._log_between(edges[:-1], edges[1:]))

    def scale_direction(self, eta: Floats) -> Floats:
        """A change of scale moves each cut in proportion to its distance from x'b."""
        edges = eta[1:] - eta[0]
        return np.vstack([np.zeros_like(eta[:1]), np.where(np.abs(edges) < _END / 2, edges, 0)])

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return -self._log_between(*self._bounds(y, eta))

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        lower, upper = self._bounds(y, eta)
        log_p = self._log_between(lower, upper)
        a, b = (np.exp(self._log_density(edge) - log_p) for edge in (upper, lower))
        margins, bend = self.margins(y), self.link.second_derivative_ratio
        weight = np.array([[a * (a - bend(upper)), a * b], [a * b, b * (b + bend(lower))]])
        weight = np.einsum("ajn,akn->jkn", margins, np.einsum("abn,bkn->akn", weight, margins))
        return a * margins[0] + b * margins[1], weight

    def starts(self, average: Average) -> list[Floats]:
        cuts = self.link(np.cumsum(average(lambda y, mu: self._indicators(y)))[:-1])
        return [np.append(0, cuts) - cuts[0]]

    def margins(self, y: Floats) -> Floats:
        """Return the cut above less x'b, and x'b less the cut below."""
        observed = self._indicators(y)
        return np.array([[observed[-1] - 1, *observed[:-1]], [1 - observed[0], *-observed[1:]]])

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        shift = _END * np.einsum("mn,mkn->kn", signs, self.margins(y))
        shift[0] = 0
        return shift

    @property
    def contrasts(self) -> Floats:
        cuts = len(self.levels) - 1
        return np.column_stack([-np.ones(cuts), np.eye(cuts)])

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        edges = np.clip(self.contrasts @ eta + limits, -_END, _END)
        return np.vstack([np.zeros_like(eta[:1]), edges])

    def _edges(self, eta: Floats) -> Floats:
        end = np.full_like(eta[:1], _END)
        return np.vstack([-end, eta[1:] - eta[0], end])

    def _bounds(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        edges, observed, rows = self._edges(eta), y.astype(np.intp), np.arange(len(y))
        return edges[observed, rows], edges[observed + 1, rows]

    def _log_between(self, lower: Floats, upper: Floats) -> Floats:
        """log(F(upper) - F(lower)), from whichever tail is the smaller."""
        (p_low, q_low), (p_up, q_up) = self.link.log_tails(lower), self.link.log_tails(upper)
        larger, smaller = np.where(q_low < p_up, (q_low, q_up), (p_up, p_low))
        return larger + log_complement(smaller - larger)

    def _log_density(self, edge: Floats) -> Floats:
        log_p, log_q = self.link.log_tails(edge)
        p_rate, q_rate = self.link.tail_rates(edge)
        return np.where(edge < 0, log_p + np.log(p_rate), log_q + np.log(q_rate))
