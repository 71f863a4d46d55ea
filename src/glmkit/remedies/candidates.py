"""The changes that are worth trying on a model, each with the forms that it could take."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import is_whole
from glmkit.design import limits
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.expression import Expression
from glmkit.design.factors import Categorical, categorical
from glmkit.design.formula import Term
from glmkit.design.smooth_terms import arguments, is_smooth
from glmkit.families import registry
from glmkit.remedies.revision import USUAL_K, Changes, Interaction, Revision, Subject
from glmkit.remedies.screening import Input, Scores
from glmkit.remedies.trial import Trial
from glmkit.selection.candidates import Option, Plan

_MOST_INPUTS = 25  # whose pairs are screened
_MOST_CELLS = 200  # coefficients that one interaction may add
_MOST_OF_THREE = 30  # and one of three variables
_MOST_CURVES = 12  # levels of a factor that each get a smooth
_ROWS_PER_COLUMN = 2
_ROWS_PER_KNOT = 10  # of a smooth interaction
_ROWS_PER_PARAMETER = 5  # of a model that is to have a sub-model
_LEAST_RATIO = 1.2  # of the greatest value to the least, under which a log is as good as a line
_CAUSES = 6
_LINKS = ("log", "identity", "inverse", "sqrt")


class Candidate(NamedTuple):
    subject: Subject
    forms: list[Changes]  # the simplest first
    promise: float  # about what it would take off AIC, or infinity if only a fit can tell
    searched: bool = True  # or else the user has pointed to it


@dataclass(frozen=True, eq=False)
class Candidates:
    start: Trial
    data: pd.DataFrame
    plan: Plan
    time: str | None
    group: str | None

    def intercepts(self, trial: Trial) -> list[Candidate]:
        """Return a random intercept for the group, if the model has none."""
        if not self.group:
            return []
        subject = Subject("random", (Expression.column(self.group),))
        given = any(term.group == subject.variables for term in trial.revision.spec.formula.random)
        if given or subject in trial.revision.changes:
            return []
        return [Candidate(Subject("random"), [{subject: ()}], math.inf, searched=False)]

    def first(self, trial: Trial) -> list[Candidate]:
        """Return the changes to the family, the terms and the random slopes."""
        revision, scores = trial.revision, Scores.of(trial, "mean")
        found = [
            self._families(trial, self.plan.first, "first"),
            *self._slopes(revision, scores),
        ]
        if not revision.spec.curve:
            found += self._curves(trial, scores)
            found += self._interactions(revision, scores)
        offsets = (offset for offset in revision.spec.offsets if offset.columns)
        subjects = (Subject("offset", (offset,)) for offset in offsets)
        found += [
            Candidate(s, [{s: True}], math.inf) for s in subjects if s not in revision.changes
        ]
        return [candidate for candidate in found if candidate.forms]

    def further(self, trial: Trial, uneven: bool) -> list[Candidate]:
        """Return the changes that cost more to fit or to read: rarer families, and sub-models.

        If the spread is known to be `uneven`, its likeliest causes are tried, even if weak.
        """
        revision, family = trial.revision, trial.estimate.family
        found = [self._families(trial, self.plan.further, "further")]
        has_room = len(self.data) >= _ROWS_PER_PARAMETER * (USUAL_K + trial.df)
        has_zeros = any(role.formula == "zeros" for role in family.predictors)
        for kind in ("dispersion", "zeros") if has_zeros else ("dispersion",):
            # With few rows, the mean could fit some exactly while their variance goes to zero.
            if trial.df > trial.estimate.nobs / _ROWS_PER_PARAMETER:
                break
            scores = Scores.of(trial, kind)
            inputs = [x for x in self.inputs if x.distinct <= _MOST_CELLS or not x.is_factor]
            terms = []
            for x in inputs:
                subject = Subject(kind, (x.variable,))
                is_in = revision.get(kind, x.variable) is not None
                smooth = [False, True][is_in : 1 + (x.bends and has_room)]
                if forms := [{subject: form} for form in smooth]:
                    terms.append(Candidate(subject, [*forms], scores.of_curve(x)))
            terms.sort(key=lambda term: -term.promise)
            sure = _CAUSES if uneven and kind == "dispersion" else 0
            found += [term._replace(promise=math.inf) for term in terms[:sure]] + terms[sure:]
        return [candidate for candidate in found if candidate.forms]

    def last(self, trial: Trial) -> list[Candidate]:
        """Return the other links, which change what every coefficient means."""
        candidate = self._families(trial, self._links(trial), "links")
        return [candidate] if candidate.forms else []

    def variance_families(self, trial: Trial) -> Iterator[Changes]:
        """Yield the changes to a family whose coefficients need only the right mean."""
        revision, subject = trial.revision, Subject("family")
        plain = {s: None for s in revision.changes if s.kind in ("dispersion", "zeros")}
        for option in filter(self._keeps_offset, self.plan.first):
            family = registry.family(option.family)
            suits = family.least_squares if trial.estimate.random else family.variance_function
            if suits and not family.quasi and (plain or option != revision.get("family")):
                yield {subject: option, **plain}

    def allowances(self, trial: Trial) -> Iterator[Changes]:
        """Yield the changes that leave the means alone, and allow for a fault in the errors."""
        for name, column in {"cluster": self.group, "time": self.time}.items():
            if column:
                yield {Subject("robust"): {name: column}}
        if not trial.estimate.robust:
            yield {Subject("robust"): {}}

    @cached_property
    def count(self) -> int:
        """About how many changes compete, which a step must allow for."""
        inputs = min(len(self.inputs), _MOST_INPUTS)
        return (
            len(self.plan.first + self.plan.further) + 3 * len(self.inputs) + math.comb(inputs, 2)
        )

    @cached_property
    def inputs(self) -> list[Input]:
        """The variables of the user's terms, and then any time that is not among them."""
        terms = self.start.estimate.spec.formula.terms
        variables = [v for t in terms for v in ([*arguments(t[0]), *t[1:]] if is_smooth(t) else t)]
        if self.time and not any(self.time in variable.columns for variable in variables):
            variables.append(Expression.column(self.time))
        found = map(self._input, dict.fromkeys(variables))
        return [
            x
            for x in found
            if x and (x.variable.text != self.time or not x.is_factor or x.variable in self._named)
        ]

    @cached_property
    def _named(self) -> set[Expression]:
        return {variable for term in self.start.estimate.spec.formula.terms for variable in term}

    def _input(self, variable: Expression, as_factor: bool = False) -> Input | None:
        estimate = self.start.estimate
        value = Evaluator(Columns.of(self.data, variable.columns), estimate.state).value(variable)
        if isinstance(value, Labels | Categorical):
            return Input(variable, pd.factorize(categorical(value).labels.codes)[0], True)
        if not isinstance(value, Numbers):
            return None
        low = estimate.ranges.get(variable.text, (value.low,))[0]
        log = None
        if variable.is_column and not value.unit and variable.text != self.time:
            is_count = low == 0 and is_whole(value.values).all()
            has_range = low > 0 and value.values.max() > _LEAST_RATIO * low
            log = "log" if has_range else "log1p" if is_count else None
        ranks = np.unique(value.values, return_inverse=True)[1]
        centred = value.values - value.values.mean()
        return Input(variable, ranks, as_factor, log, (centred**3).mean() > centred.std() ** 3)

    def _families(self, trial: Trial, options: Sequence[Option], which: str) -> Candidate:
        revision, spec, subject = trial.revision, trial.revision.spec, Subject("family")
        forms: list[Changes] = []
        positive = (x for x in self._loggable(revision) if x.log == "log")
        logs = {Subject("log", (x.variable,)): x.log for x in positive}
        for option in options:
            family = registry.family(option.family)
            on_logs = option.transform == "log" or (option.link or family.default_link) == "log"
            if family.quasi or spec.family.quasi or option == revision.get("family"):
                continue
            if family.heavy_tailed and trial.df > trial.estimate.nobs / 3:
                continue  # it could fit some rows exactly, and call the rest outliers
            if option.submodel in (*spec.submodels, "dispersion") or not self._keeps_offset(option):
                continue
            forms.append({subject: option})
            if on_logs and logs and not family.support.discrete:  # a power law
                forms.append({subject: option} | logs)
        return Candidate(Subject("family", (Expression.column(which),)), forms, math.inf)

    def _keeps_offset(self, option: Option) -> bool:
        """Tell whether any offset would mean under an option what it means now."""
        estimate = self.start.estimate
        link = option.transform or option.link or registry.family(option.family).default_link
        logged = estimate.spec.exposure or (estimate.transform and not estimate.transform.power)
        return not estimate.spec.offsets or link == ("log" if logged else estimate.family.link.name)

    def _links(self, trial: Trial) -> list[Option]:
        estimate, family = trial.estimate, trial.estimate.family
        if estimate.transform or not family.variance_function or family.response != "number":
            return []
        links = (name for name in _LINKS if name in family.links and name != family.link.name)
        return [Option(family.name, link) for link in links]

    def _loggable(self, revision: Revision) -> list[Input]:
        smoothed = self._smoothed_by_user
        found = (x for x in self.inputs if x.log and x.bends and x.variable not in smoothed)
        return [x for x in found if not revision.get("log", x.variable)]

    @cached_property
    def _smoothed_by_user(self) -> set[Expression]:
        terms = self.start.estimate.spec.formula.terms
        return {variable for term in terms if is_smooth(term) for variable in arguments(term[0])}

    def _curves(self, trial: Trial, scores: Scores) -> Iterator[Candidate]:
        revision, rows = trial.revision, len(self.data)
        usual = min(USUAL_K, max(rows // 3, 4))
        loggable, by_variable = self._loggable(revision), {x.variable: x for x in self.inputs}
        for x in self.inputs:
            if not x.bends or x.variable in self._smoothed_by_user:
                continue
            log, subject = Subject("log", (x.variable,)), Subject("smooth", (x.variable,))
            k = revision.get("smooth", x.variable)
            forms: list[Changes] = [{log: x.log}] if x in loggable else []
            sizes = _larger(k, min(x.distinct, rows // 4)) if k else [usual]
            forms += [{subject: size} for size in sizes]
            if x in loggable and x.skewed and not k:
                forms.append({log: x.log, subject: usual})
            if not k and revision.get("log", x.variable):
                forms.insert(0, {log: None})
            yield Candidate(subject, forms, scores.of_curve(x))
        for term, smooth in self.start.estimate.predictors.designs["mean"].smooths.items():
            inputs = [by_variable[variable] for variable in arguments(term[0])]
            subject = Subject("basis", term[:1])
            k = revision.get("basis", term[0]) or max(len(m.knots) for m in smooth.margins)
            most = min(max(x.distinct for x in inputs), int((rows / 4) ** (1 / len(inputs))))
            promise = scores.of_interaction(inputs) if inputs[1:] else scores.of_curve(*inputs)
            yield Candidate(subject, [{subject: larger} for larger in _larger(k, most)], promise)

    def _interactions(self, revision: Revision, scores: Scores) -> Iterator[Candidate]:
        inputs = [
            x
            for x in self.inputs
            if x.variable in self._named or x.variable in self._smoothed_by_user
        ]
        if len(inputs) > _MOST_INPUTS:
            inputs = sorted(inputs, key=self._importance, reverse=True)[:_MOST_INPUTS]
        given = [set(t) for t in revision.spec.formula.terms if len(t) > 1 and not is_smooth(t)]
        present = given + [set(each) for each, _ in revision.of_kind("interaction")]
        pairs = [[x for x in inputs if x.variable in each] for each in present if len(each) == 2]
        triples = {frozenset([*pair, x]) for pair in pairs for x in inputs if x not in pair}
        ordered = ([x for x in inputs if x in each] for each in triples if len(each) == 3)
        for some in [
            *combinations(inputs, 2),
            *sorted(ordered, key=lambda t: [*map(inputs.index, t)]),
        ]:
            some = sorted(some, key=lambda x: not x.bends)
            variables = tuple(x.variable for x in some)
            subject = Subject("interaction", variables)
            forms = self._interaction_forms(revision, some, {*variables} in given)
            if forms:
                yield Candidate(subject, [{subject: f} for f in forms], scores.of_interaction(some))

    def _importance(self, x: Input) -> float:
        """Return how much of the fitted means a variable accounts for by itself."""
        means = self.start.fitted - self.start.fitted.mean(axis=1, keepdims=True)
        return Scores(means, np.ones(means.shape) * means.var()).of_curve(x)

    def _interaction_forms(
        self, revision: Revision, inputs: Sequence[Input], given: bool
    ) -> list[Interaction]:
        variables: Term = tuple(x.variable for x in inputs)
        bending, now = sum(x.bends for x in inputs), revision.get("interaction", *variables)
        cells = math.prod(x.distinct - 1 for x in inputs if x.is_factor)
        most = min(_MOST_CELLS, len(self.data) // _ROWS_PER_COLUMN)
        fits = cells <= (most if len(inputs) == 2 else min(most, _MOST_OF_THREE))
        forms = [Interaction()] if fits and not (given or now) else []
        curved = self._smoothed_by_user | {each[0] for each, _ in revision.of_kind("smooth")}
        if bending == 1 and variables[0] in curved and any(x.is_factor for x in inputs):
            forms = []  # a slope for each level would have no meaning beside the smooth
        others = inputs[bending:]
        curves = math.prod(x.distinct for x in others if x.is_factor)
        if bending and len(others) <= 1 and curves <= _MOST_CURVES:
            sizes = {1: [USUAL_K, 2 * USUAL_K], 2: [5, 8], 3: [4]}[bending]
            k = next((k for k in sizes if not (now and now.smoothed) or k > (now.k or sizes[0])), 0)
            if k and curves * k**bending <= min(most, len(self.data) // _ROWS_PER_KNOT):
                forms.append(Interaction(bending, None if k == sizes[0] and bending < 3 else k))
        return forms

    def _slopes(self, revision: Revision, scores: Scores) -> Iterator[Candidate]:
        given = [term for term in revision.spec.formula.random if len(term.group) == 1]
        groups = [term.group[0] for term in given]
        groups += [Expression.column(self.group)] if self.group else []
        for group in dict.fromkeys(groups):
            subject, levels = Subject("random", (group,)), self._input(group, as_factor=True)
            slopes, ours = revision.get("random", group), [t for t in given if t.group == (group,)]
            if levels and (ours or slopes is not None) and len(slopes := slopes or ()) < 2:
                taken = {*slopes, *(v for each in ours for term in each.terms for v in term)}
                free = [x for x in self.inputs if not x.is_factor and x.variable not in taken]
                free = [x for x in free if x.varies_within(levels)]
                promises = {x.variable: scores.of_interaction([x, levels]) for x in free}
                best = sorted(promises, key=promises.__getitem__)[-2:]
                # Where the mean is curved, each level may have a curve of its own.
                best += [_squared(x) for x in slopes if _is_smoothed_as_given(revision, x)]
                yield Candidate(subject, [{subject: (*slopes, x)} for x in best], math.inf)


def _is_smoothed_as_given(revision: Revision, variable: Expression) -> bool:
    return revision.get("smooth", variable) and not revision.get("log", variable)


def _squared(variable: Expression) -> Expression:
    square = ast.BinOp(variable.tree, ast.Pow(), ast.Constant(2))
    return variable.part(ast.Call(ast.Name("I"), [square], []))


def _larger(k: int, most: int) -> list[int]:
    """Return the next sizes of a basis that are worth trying."""
    most = min(most, limits.BASIS_COLUMNS)
    return [*dict.fromkeys(min(times * k, most) for times in (2, 4, 8) if k < most)]
