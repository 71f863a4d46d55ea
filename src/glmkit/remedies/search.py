"""The search for a model that passes its checks, one change at a time.

A change must pass a likelihood-ratio test at a level that is divided among all the changes that
compete (Bonferroni), and must not harm the means of held-out rows. Of those that do, BIC chooses.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.diagnostics.checks import LEVEL, Outcome
from glmkit.errors import ConvergenceError, InputError
from glmkit.model.steps import Step
from glmkit.remedies.candidates import Candidate, Candidates
from glmkit.remedies.revision import Changes, Revision, Subject
from glmkit.remedies.trial import Fitter, Trial, losses

_MOST_STEPS = 30
_TRIED = 8  # terms in a round, in order of their promise
_SMALL = 0.0025  # gain for each row: a shift of a twentieth of a standard deviation, squared
_DECISIVE = 10.0  # a fall in BIC that needs no check to call for it
_HARM = 0.005  # the share by which held-out error may rise, beside its standard error
_LESS = {"smooth", "basis", "interaction", "offset", "random", "dispersion", "zeros"}

_REASONS = {
    "family": "the response's distribution is not the family's",
    "log": "the effect of {0} is nearer a line in its log",
    "smooth": "the effect of {0} is curved",
    "basis": "{0} has too few knots",
    "interaction": "the effects of {all} depend on each other",
    "offset": "the response is not proportional to the offset",
    "random": "the levels of {0} differ",
    "dispersion": "the spread varies with {0}",
    "zeros": "the chance of a zero varies with {0}",
    "robust": "the errors must allow for a fault that no change mends",
}


class Move(NamedTuple):
    """A change that has been fitted, and what it gains on the model before it."""

    changes: Changes
    trial: Trial
    gain: float  # the fall in AIC
    merit: float  # the fall in BIC

    @property
    def subjects(self) -> list[Subject]:
        return [subject for subject, value in self.changes.items() if value is not None]


@dataclass(eq=False)
class Search:
    candidates: Candidates
    fitter: Fitter
    checker: Callable[[Trial], Outcome]
    folds: Integers
    announce: Callable[[str], None]
    _trials: dict[str, Trial | None] = field(default_factory=dict)
    _held_out: dict[Trial, Floats] = field(default_factory=dict)
    _outcomes: dict[Trial, Outcome] = field(default_factory=dict)
    _last_gains: dict[Subject, tuple[float, float]] = field(default_factory=dict)

    def remedies(self) -> list[Move]:
        """Return the single changes that help the first model, the best first."""
        start = self.candidates.start
        found = [*self.candidates.first(start), *self.candidates.further(start)]
        moves = (next(self._sound_moves(start, each), None) for each in self._promising(found))
        return sorted(filter(None, moves), key=lambda move: -move.merit) + self._allowances(start)

    def run(self) -> tuple[Revision, list[Step]]:
        """Return the changes that were kept, and a record of each."""
        trial, gains = self.candidates.start, dict[Subject, float]()
        for _ in range(_MOST_STEPS):
            if not (move := self._next(trial)):
                break
            trial = move.trial
            if move.subjects:
                gains[move.subjects[-1]] = gains.get(move.subjects[-1], 0) + move.gain
        trial = self._pruned(trial)
        if not self.outcome(trial).ok and (allowances := self._allowances(trial)):
            trial = allowances[0].trial
        revision = trial.revision
        steps = [step_of(revision, [s], gains.get(s, 0.0)) for s in revision.changes]
        return revision, steps

    def outcome(self, trial: Trial) -> Outcome:
        if trial not in self._outcomes:
            self.announce("Checking")
            self._outcomes[trial] = self.checker(trial)
        return self._outcomes[trial]

    def _next(self, trial: Trial) -> Move | None:
        first = self.candidates.first(trial)
        move = self._best(trial, first)
        if move and move.merit > _DECISIVE:
            return move
        if trial is not self.candidates.start and self.outcome(trial).ok:
            return None
        if move := move or self._best(trial, self.candidates.further(trial)):
            return move
        # What failed beside an earlier model may help this one.
        self._last_gains.clear()
        return self._best(trial, [*first, *self.candidates.further(trial)])

    def _best(self, trial: Trial, candidates: list[Candidate]) -> Move | None:
        """Return the best move, fitting no candidate that promises less than one in hand."""
        best = None
        for candidate in self._promising(candidates):
            if best and self._promise(candidate) < best.gain:
                break
            moves = self._moves(trial, candidate)
            better = (move for move in moves if not best or move.merit > best.merit)
            move = next((move for move in better if not self._harms(trial, move.trial)), None)
            helps = moves and (move or (best and moves[0].merit <= best.merit))
            self._last_gains[candidate.subject] = candidate.promise, moves[0].gain if helps else 0
            best = move or best
        return best

    def _promising(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        ranked = sorted(candidates, key=self._promise, reverse=True)
        least = min(0, _SMALL * len(self.folds)) if len(self.folds) < 500 else self._least_gain / 2
        ranked = [c for c in ranked if self._promise(c) > least or self._is_cheap(c)]
        terms = [c for c in ranked if c.promise < math.inf][:_TRIED]
        return [c for c in ranked if c.promise == math.inf or c in terms]

    def _is_cheap(self, candidate: Candidate) -> bool:
        """Tell whether the rows are too few for the screening to be trusted, or to save much."""
        return len(self.folds) < 500 and candidate.subject not in self._last_gains

    def _promise(self, candidate: Candidate) -> float:
        """Return a candidate's promise, corrected by what it gained when it was last tried."""
        if not (last := self._last_gains.get(candidate.subject)):
            return candidate.promise
        promised, gained = last
        if candidate.promise == math.inf:
            return gained
        return (
            gained + max(candidate.promise - 1.5 * max(promised, 0), 0)
            if gained <= 0
            else min(gained, candidate.promise)
        )

    @property
    def _least_gain(self) -> float:
        return _SMALL * self.candidates.start.estimate.nobs

    def _sound_moves(self, trial: Trial, candidate: Candidate) -> Iterator[Move]:
        return (
            move for move in self._moves(trial, candidate) if not self._harms(trial, move.trial)
        )

    def _moves(self, trial: Trial, candidate: Candidate) -> list[Move]:
        """Return the forms of a candidate that pass the test, the best first."""
        found = []
        for changes in candidate.forms:
            other = self._trial(trial.revision.with_(changes))
            if other and other.is_sound_beside(trial) and self._is_better(other, trial, changes):
                rise, df = self._rise(other, trial, changes), other.df - trial.df
                found.append(
                    Move(changes, other, rise - 2 * df, rise - math.log(other.estimate.nobs) * df)
                )
        return sorted(found, key=lambda move: -move.merit)

    def _rise(self, larger: Trial, smaller: Trial, changes: Iterable[Subject]) -> float:
        """Return twice the rise in the log-likelihood, allowing for any overdispersion."""
        of_spread = any(subject.kind in ("family", "random") for subject in changes)
        scale = 1 if of_spread and not larger.estimate.family.quasi else larger.inflation
        return 2 * (larger.loglik - smaller.loglik) / scale

    def _is_better(self, larger: Trial, smaller: Trial, changes: Iterable[Subject]) -> bool:
        rise, df = self._rise(larger, smaller, changes), larger.df - smaller.df
        # A change that adds nothing to fit makes no model harder to read, and so needs less.
        level = LEVEL if df < 0.5 else LEVEL / self.candidates.count
        critical = special.chdtri(max(df, 1), level) + 2 * min(df, 0)
        return bool(rise > critical and rise - 2 * df > self._least_gain)

    def _harms(self, before: Trial, after: Trial) -> bool:
        """Tell whether held-out means are worse than they were, or than they were at the start."""
        for other in dict.fromkeys([before, self.candidates.start]):
            old, new = self._losses(other), self._losses(after)
            known = ~np.isnan(old + new)
            if known.sum() < 2:
                continue
            change = (new - old)[known]
            # One wild prediction must not pass for noise by swelling the standard error.
            se = min(
                change.std() * math.sqrt(len(change)), old[known].std() * math.sqrt(len(change))
            )
            if not change.sum() <= max(_HARM * old[known].sum(), se):
                return True
        return False

    def _losses(self, trial: Trial) -> Floats:
        if trial not in self._held_out:
            self._held_out[trial] = losses(self.candidates.start, trial.held_out_means(self.folds))
        return self._held_out[trial]

    def _trial(self, revision: Revision) -> Trial | None:
        if not revision.changes:
            return self.candidates.start
        if (text := (edit := revision.edit).text) not in self._trials:
            self.announce(f"Trying {text}")
            try:
                self._trials[text] = Trial(revision, *self.fitter(edit))
            except (InputError, ConvergenceError):
                self._trials[text] = None
        return self._trials[text]

    def _pruned(self, trial: Trial) -> Trial:
        """Undo each change that later ones have made needless."""
        for subject in [*trial.revision.changes][:-1]:
            other = subject.kind in _LESS and self._trial(trial.revision.with_({subject: None}))
            if not other or self._is_better(trial, other, [subject]):
                continue
            if other.is_sound_beside(trial) and self._problems(other) <= self._problems(trial):
                trial = other
        return trial

    def _allowances(self, trial: Trial) -> list[Move]:
        """Return the changes to the standard errors that leave fewer faults, the best first."""
        found, problems = [], self._problems(trial)
        for changes in self.candidates.allowances(trial):
            other = self._trial(trial.revision.with_(changes))
            if other and self._problems(other) < problems:
                found.append(Move(changes, other, 0.0, 0.0))
        return sorted(found, key=lambda move: len(self._problems(move.trial)))

    def _problems(self, trial: Trial) -> set[str]:
        verdicts = self.outcome(trial).verdicts
        return (
            {name for name, found in verdicts.items() if found.verdict == "problem"}
            if verdicts
            else {"unchecked"}
        )


def step_of(revision: Revision, subjects: list[Subject], gain: float) -> Step:
    """Return the record of some of a revision's changes, which were made together."""
    names = [variable.text for variable in subjects[0].variables]
    reason = _REASONS[subjects[0].kind].format(*names, all=" and ".join(names))
    return Step(" and ".join(map(revision.described, subjects)), reason, gain)
