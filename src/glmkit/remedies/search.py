"""The search for a model that passes its checks, one change at a time.

A change must pass a likelihood-ratio test at a level that is divided among all the changes that
compete (Bonferroni), and must not harm the means of held-out rows. Of those that do, BIC chooses.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from glmkit.arrays import Floats
from glmkit.diagnostics.checks import Outcome
from glmkit.errors import ConvergenceError, InputError
from glmkit.remedies.candidates import Candidate, Candidates
from glmkit.remedies.move import SMALL, Move
from glmkit.remedies.revision import Changes, Revision, Subject
from glmkit.remedies.sample import Folds
from glmkit.remedies.trial import MOST_PASSES, Fitter, Trial, losses
from glmkit.sources.budget import at_most

_MOST_STEPS = 30
_TRIED = 8  # terms in a round, in order of their promise
_OFFERED = 4  # terms that are tried as remedies
_FEW_ROWS = 500  # for which screening is not to be trusted, and saves little
_DECISIVE = 10.0  # a fall in BIC that needs no check to call for it
_TIE = 2.0  # a difference in BIC that is no evidence
_OF_MEAN = ("curvature", "basis", "link", "interaction")  # checks
_HARM = 0.005  # the share by which held-out error may rise, beside its standard error


@dataclass(eq=False)
class Search:
    candidates: Candidates
    fitter: Fitter
    checker: Callable[[Trial], Outcome]
    folds: Folds
    announce: Callable[[str], None]
    _trials: dict[str, Trial | None] = field(default_factory=dict)
    _tried: list[Move] = field(default_factory=list)
    _held_out: dict[Trial, Floats] = field(default_factory=dict)
    _outcomes: dict[Trial, Outcome] = field(default_factory=dict)
    _last_gains: dict[Subject, tuple[float, float]] = field(default_factory=dict)

    def remedies(self) -> list[Move]:
        """Return the single changes that help the first model, the best first."""
        start = self.candidates.start
        first = [*self.candidates.intercepts(start), *self.candidates.first(start)]
        moves = self._helpful(start, first)
        if (uneven := "spread" in self._problems(start)) or not moves:
            moves += self._helpful(start, self.candidates.further(start, uneven))
        moves = moves or [*filter(None, [self._mending(start)])]
        moves = moves or self._helpful(start, self.candidates.last(start))
        moves.sort(key=lambda move: (not self._is_of_groups(move), -move.merit))
        return moves + self._allowances(start)

    def run(self) -> list[Move]:
        """Return the moves that lead to the chosen model. Some may undo earlier ones."""
        trial, history = self.candidates.start, list[Move]()
        while len(history) < _MOST_STEPS and (move := self._next(trial)):
            history.append(move)
            trial = move.trial
        for subject in [*trial.revision.changes]:
            if subject not in history[-1].changes and (move := self._undone(trial, subject)):
                history.append(move)
                trial = move.trial
        history += self._allowances(trial)[:1]
        return history if history and history[-1].trial.revision.changes else []

    def _next(self, trial: Trial) -> Move | None:
        # Until rows that belong together are known to, every other test is too ready to reject.
        move = self._best(trial, self.candidates.intercepts(trial))
        move = move or self._best(trial, first := self.candidates.first(trial))
        if move and move.merit > _DECISIVE:
            return move
        if self._outcome(trial).ok:
            return None
        further = self.candidates.further(trial, "spread" in self._problems(trial))
        if move := self._called_for(trial, move, self._best(trial, further)):
            return move
        # What failed beside an earlier model may help this one.
        self._last_gains.clear()
        move = self._called_for(trial, self._best(trial, first), self._best(trial, further))
        return move or self._mending(trial) or self._best(trial, self.candidates.last(trial))

    def _mending(self, trial: Trial) -> Move | None:
        """Return a weaker move that lowers AIC, and rids the model of a fault that a check found.

        The check's own p-value has allowed for the search.
        """
        tried = {move.trial: move for move in self._tried if move.before is trial}
        weak = sorted((m for m in tried.values() if m.gain > 0), key=lambda move: -move.merit)
        for move in weak[:_OFFERED]:
            if self._problems(move.trial) < self._problems(trial) and not self._harms(move):
                return move
        return None

    def _called_for(self, trial: Trial, *moves: Move | None) -> Move | None:
        """Return the best move. A term that BIC would refuse needs a check to doubt the mean."""
        verdicts = self._outcome(trial).verdicts
        doubted = any(verdicts[name].verdict != "ok" for name in _OF_MEAN if name in verdicts)
        found = [
            move for move in moves if move and (doubted or move.merit > 0 or not move.reshaped)
        ]
        return max(found, key=lambda move: move.merit, default=None)

    def _helpful(self, trial: Trial, candidates: list[Candidate]) -> list[Move]:
        """Return the best form of each promising candidate that has one which helps."""
        found = (
            next((move for move in self._moves(trial, each) if not self._harms(move)), None)
            for each in self._promising(candidates, _OFFERED)
        )
        return [move for move in found if move]

    def _is_of_groups(self, move: Move) -> bool:
        return any(subject.kind == "random" for subject in move.changes)

    def _best(self, trial: Trial, candidates: list[Candidate]) -> Move | None:
        """Return the best move, fitting no candidate that promises less than one in hand."""
        moves: list[Move] = []
        waiting = self._promising(candidates, _TRIED)
        while waiting or moves:
            moves.sort(key=lambda move: move.merit)
            if moves and not (waiting and self._promise(waiting[0]) >= moves[-1].gain):
                if not self._harms(move := moves.pop()):
                    return move
                continue
            found = self._moves(trial, candidate := waiting.pop(0))
            self._last_gains[candidate.subject] = candidate.promise, found[0].gain if found else 0
            moves += found
        return None

    def _promising(self, candidates: Iterable[Candidate], most: int) -> list[Candidate]:
        ranked = sorted(candidates, key=self._promise, reverse=True)
        few = len(self.candidates.data) < _FEW_ROWS
        least = 0 if few else SMALL * self.candidates.start.estimate.nobs / 2
        ranked = [
            c
            for c in ranked
            if self._promise(c) > least or (few and c.subject not in self._last_gains)
        ]
        terms = [c for c in ranked if c.promise < math.inf][:most]
        return [c for c in ranked if c.promise == math.inf or c in terms]

    def _promise(self, candidate: Candidate) -> float:
        """Return a candidate's promise, corrected by what it gained when it was last tried."""
        if not (last := self._last_gains.get(candidate.subject)):
            return candidate.promise
        promised, gained = last
        if gained > 0 or candidate.promise == math.inf:
            return min(gained, candidate.promise)
        return max(candidate.promise - 1.5 * max(promised, 0), 0)

    def _moves(self, trial: Trial, candidate: Candidate) -> list[Move]:
        """Return the forms of a candidate that pass the test, the best first."""
        competitors = self.candidates.count if candidate.searched else 1
        found: list[Move] = []
        for changes in candidate.forms:
            if not (move := self._move(trial, changes)):
                continue
            self._tried.append(move)
            if move.is_significant(competitors):
                # The forms come simplest first, and so a near tie goes to the earlier.
                lead = move.merit - max((each.merit for each in found), default=-math.inf)
                found += [] if 0 < lead < _TIE else [move]
        return sorted(found, key=lambda move: -move.merit)

    def _move(self, trial: Trial, changes: Changes) -> Move | None:
        other = self._trial(trial.revision.with_(changes))
        return Move(changes, trial, other) if other and other.is_sound_beside(trial) else None

    def _trial(self, revision: Revision) -> Trial | None:
        if not revision.changes:
            return self.candidates.start
        if (text := (edit := revision.edit).text) not in self._trials:
            self.announce(f"Trying {text}")
            try:
                with at_most(MOST_PASSES):
                    self._trials[text] = Trial(revision, *self.fitter(edit))
            except (InputError, ConvergenceError):
                self._trials[text] = None
        return self._trials[text]

    def _harms(self, move: Move) -> bool:
        """Tell whether held-out means are worse than they were, or than they were at the start."""
        for other in dict.fromkeys([move.before, self.candidates.start]):
            old, new = self._losses(other), self._losses(move.trial)
            known = ~np.isnan(old + new)
            if known.sum() < 2:
                continue
            units = np.unique(self.folds.unit[known], return_inverse=True)[1]
            before, change = (np.bincount(units, x[known]) for x in (old, new - old))
            # One wild prediction must not pass for noise by swelling the standard error.
            se = min(change.std(), before.std()) * math.sqrt(len(change))
            if not change.sum() <= max(_HARM * before.sum(), se):
                return True
        return False

    def _losses(self, trial: Trial) -> Floats:
        if trial not in self._held_out:
            self._held_out[trial] = losses(
                self.candidates.start, trial.held_out_means(self.folds.fold)
            )
        return self._held_out[trial]

    def _undone(self, trial: Trial, subject: Subject) -> Move | None:
        """Return the move that undoes a change, if later ones have made that needless."""
        if not (move := self._move(trial, {subject: None})):
            return None
        competitors = 1 if subject.kind == "random" else self.candidates.count
        needed = Move({subject: True}, move.trial, trial).is_significant(competitors)
        if move.merit < _TIE if subject.kind == "log" else needed:
            return None
        return move if self._problems(move.trial) <= self._problems(trial) else None

    def _allowances(self, trial: Trial) -> list[Move]:
        """Return the changes to the standard errors that leave fewer faults, the best first."""
        if not self._outcome(trial).diagnosis:
            return []
        moves = (self._move(trial, changes) for changes in self.candidates.allowances(trial))
        found = [move for move in moves if move and self._allows_for_a_fault(move)]
        return sorted(found, key=lambda move: len(self._problems(move.trial)))

    def _allows_for_a_fault(self, move: Move) -> bool:
        """Tell whether robust errors cover a problem, rather than hide it from a weaker test."""
        before, verdicts = self._problems(move.before), self._outcome(move.trial).verdicts
        allowed = {name for name, found in verdicts.items() if found.allowed}
        return bool(allowed & before) and self._problems(move.trial) < before

    def _outcome(self, trial: Trial) -> Outcome:
        if trial not in self._outcomes:
            self.announce("Checking")
            self._outcomes[trial] = self.checker(trial)
        return self._outcomes[trial]

    def _problems(self, trial: Trial) -> set[str]:
        verdicts = self._outcome(trial).verdicts
        problems = {name for name, found in verdicts.items() if found.verdict == "problem"}
        return problems if verdicts else {"unchecked"}
