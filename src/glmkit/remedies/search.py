"""The search for a model that passes its checks, one change at a time.

A change must pass a likelihood-ratio test at a level that is divided among all the changes that
compete (Bonferroni), and must not harm the means of held-out rows. Of those that do, BIC chooses.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from glmkit.remedies.candidates import Candidate, Candidates
from glmkit.remedies.move import SMALL, Move
from glmkit.remedies.revision import Subject
from glmkit.remedies.trial import Trial
from glmkit.remedies.trials import Trials

_MOST_STEPS = 30
_MOST_WORK = 20.0  # after which no step is begun, and after half as much again none is undone
_MOST_COLUMNS = 250  # that the changes have added, after which no step is begun
_TRIED = 8  # terms in a round, in order of their promise
_OFFERED = 4  # terms that are tried as remedies
_CHECKED = 6  # weak moves, to see if one mends a fault
_FEW_ROWS = 500  # for which screening is not to be trusted, and saves little
_DECISIVE = 10.0  # a fall in BIC that needs no check to call for it
_TIE = 2.0  # a difference in BIC that is no evidence
_NEAR = 0.1  # a rise in AIC for each row, which makes its likelihood 5% lower
_OF_MEAN = ("curvature", "basis", "link", "interaction")  # checks


@dataclass(eq=False)
class Search:
    candidates: Candidates
    trials: Trials
    _tried: list[Move] = field(default_factory=list)
    _last_gains: dict[Subject, tuple[float, float]] = field(default_factory=dict)

    def remedies(self) -> list[Move]:
        """Return the single changes that help the first model, the best first."""
        start, candidates = self.trials.start, self.candidates
        moves = self._helpful(start, [*candidates.intercepts(start), *candidates.first(start)])
        if (uneven := "spread" in self.trials.problems(start)) or not moves:
            moves += self._helpful(start, candidates.further(start, uneven))
        moves = moves or [*filter(None, [self._mending(start)])]
        moves = moves or self._helpful(start, candidates.last(start))
        moves.sort(key=lambda move: (not move.is_of_groups, -move.merit))
        return moves + self._allowances(start)

    def run(self) -> list[Move]:
        """Return the moves that lead to the chosen model. Some may undo earlier ones."""
        trial, history = self.trials.start, list[Move]()
        while len(history) < _MOST_STEPS and (move := self._next(trial)):
            history += [move, *self._without_needless_logs(move)]
            trial = history[-1].trial
        for subject in [*trial.revision.changes]:
            if subject not in history[-1].changes and (move := self._undone(trial, subject)):
                history.append(move)
                trial = move.trial
        last = self._allowances(trial)[:1]
        if self.trials.outcome(last[0].trial if last else trial).diagnosis:
            last = self._for_the_mean_alone(trial) or last
        history += last
        return history if history and history[-1].trial.revision.changes else []

    def _next(self, trial: Trial) -> Move | None:
        candidates, trials = self.candidates, self.trials
        if trials.work > _MOST_WORK or trial.width > trials.start.width + _MOST_COLUMNS:
            return None
        # Until rows that belong together are known to, every other test is too ready to reject.
        first = candidates.first(trial)
        move = self._best(trial, candidates.intercepts(trial)) or self._best(trial, first)
        if move and move.merit > _DECISIVE:
            return move
        if trials.outcome(trial).ok:
            return None
        further = candidates.further(trial, "spread" in trials.problems(trial))
        if move := self._called_for(trial, move, self._best(trial, further)):
            if move.merit > _DECISIVE or trials.outcome(move.trial).ok:
                return move
            other = self._mending(trial)
            return other if other and trials.outcome(other.trial).ok else move
        # What failed beside an earlier model may help this one.
        self._last_gains.clear()
        move = self._called_for(trial, self._best(trial, first), self._best(trial, further))
        return move or self._mending(trial) or self._best(trial, candidates.last(trial))

    def _mending(self, trial: Trial) -> Move | None:
        """Return a move that is significant by itself, and rids the model of one of its problems.

        The p-value of the check that found the problem has allowed for the search.
        """
        problems = self.trials.problems
        tried = {move.trial: move for move in self._tried if move.before is trial}.values()
        weak = sorted((m for m in tried if m.is_significant(1)), key=lambda move: -move.gain)
        found = [move for move in weak[:_CHECKED] if problems(move.trial) < problems(trial)]
        found.sort(key=lambda move: (len(problems(move.trial)), -move.merit))
        return next((move for move in found if not self.trials.harms(move, errors=2)), None)

    def _called_for(self, trial: Trial, *moves: Move | None) -> Move | None:
        """Return the best move. A term that BIC would refuse needs a check to doubt the mean."""
        verdicts = self.trials.outcome(trial).verdicts
        doubted = any(verdicts[name].verdict != "ok" for name in _OF_MEAN if name in verdicts)
        found = [m for m in moves if m and (doubted or m.merit > 0 or not m.reshaped)]
        return max(found, key=lambda move: move.merit, default=None)

    def _helpful(self, trial: Trial, candidates: list[Candidate]) -> list[Move]:
        """Return the best form of each promising candidate that has one which helps."""
        found = (
            next((move for move in self._moves(trial, each) if not self.trials.harms(move)), None)
            for each in self._promising(candidates, _OFFERED)
        )
        return [move for move in found if move]

    def _best(self, trial: Trial, candidates: list[Candidate]) -> Move | None:
        """Return the best move, fitting no candidate that promises less than one in hand."""
        moves: list[Move] = []
        waiting = self._promising(candidates, _TRIED)
        while waiting or moves:
            moves.sort(key=lambda move: move.merit)
            if moves and not (waiting and self._promise(waiting[0]) >= moves[-1].gain):
                if not self.trials.harms(move := moves.pop()):
                    return move
                continue
            found = self._moves(trial, candidate := waiting.pop(0))
            self._last_gains[candidate.subject] = candidate.promise, found[0].gain if found else 0
            moves += found
        return None

    def _promising(self, candidates: Iterable[Candidate], most: int) -> list[Candidate]:
        ranked = sorted(candidates, key=self._promise, reverse=True)
        few = len(self.candidates.data) < _FEW_ROWS
        least = 0 if few else SMALL * self.trials.start.estimate.nobs / 2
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
            if self._is_spent or not (move := self.trials.move(trial, changes)):
                continue
            self._tried.append(move)
            if move.is_significant(competitors) and not move.is_slight:
                # The forms come simplest first, and so a near tie goes to the earlier.
                lead = move.merit - max((each.merit for each in found), default=-math.inf)
                found += [] if 0 < lead < _TIE else [move]
        return sorted(found, key=lambda move: -move.merit)

    @property
    def _is_spent(self) -> bool:
        return self.trials.work > 1.5 * _MOST_WORK

    def _without_needless_logs(self, move: Move) -> Iterator[Move]:
        """Yield the moves that undo the logs which came with a family, and fit worse than none."""
        trial = move.trial
        for subject in move.subjects if Subject("family") in move.changes else []:
            undone = subject.kind == "log" and self.trials.move(trial, {subject: None})
            if undone and undone.merit > _TIE / 2:
                yield undone
                trial = undone.trial

    def _undone(self, trial: Trial, subject: Subject) -> Move | None:
        """Return the move that undoes a change, if later ones have made that needless."""
        if self._is_spent or not (move := self.trials.move(trial, {subject: None})):
            return None
        competitors = 1 if subject.kind == "random" else self.candidates.count
        again = Move({subject: True}, move.trial, trial)
        needed = again.is_significant(competitors) and not again.is_slight
        if move.merit < _TIE if subject.kind == "log" else needed:
            return None
        return move if self.trials.problems(move.trial) <= self.trials.problems(trial) else None

    def _allowances(self, trial: Trial) -> list[Move]:
        """Return the changes to the standard errors that leave fewer faults, the best first."""
        if not self.trials.outcome(trial).diagnosis:
            return []
        moves = (self.trials.move(trial, changes) for changes in self.candidates.allowances(trial))
        found = [move for move in moves if move and self._allows_for_a_fault(move)]
        return sorted(found, key=lambda move: len(self.trials.problems(move.trial)))

    def _for_the_mean_alone(self, trial: Trial) -> list[Move]:
        """Return the moves to a family nearly as good, all of whose faults robust errors allow for.

        No distribution has passed, so this is the only way left to errors that can be trusted.
        """
        moves = (self.trials.move(trial, each) for each in self.candidates.variance_families(trial))
        near = [move for move in moves if move and -move.gain < _NEAR * trial.estimate.nobs]
        for move in sorted(near, key=lambda move: -move.merit)[:2]:
            for last in self._allowances(move.trial)[:1]:
                if self.trials.outcome(last.trial).ok and not self.trials.harms(move, errors=2):
                    return [move, last]
        return []

    def _allows_for_a_fault(self, move: Move) -> bool:
        """Tell whether robust errors cover a problem, rather than hide it from a weaker test."""
        before, after = map(self.trials.problems, (move.before, move.trial))
        verdicts = self.trials.outcome(move.trial).verdicts
        return after < before and any(verdicts[name].allowed for name in before & {*verdicts})
