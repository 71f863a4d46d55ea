"""The record of a search: the changes that stand at its end, each with its reason and gain."""

from __future__ import annotations

from collections.abc import Sequence

from glmkit.model.steps import Step
from glmkit.remedies.move import Move
from glmkit.remedies.revision import Revision, Subject

_REASONS = {
    "family": "this distribution or scale suits the response better",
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


def steps_of(history: Sequence[Move]) -> tuple[Step, ...]:
    """Return a step for each change that stands, with the gains of its earlier forms."""
    revision = history[-1].trial.revision
    made_with: dict[Subject, Subject] = {}  # the first of the subjects that were changed together
    gains: dict[Subject, float] = {}
    for move in history:
        subjects = [_standing(subject, revision) for subject in move.changes]
        standing = [subject for subject in subjects if subject in revision.changes]
        if standing:
            first = made_with.get(standing[0], standing[0])
            made_with |= {s: first for s in standing if s not in made_with}
            gains[first] = gains.get(first, 0.0) + move.gain
    return tuple(
        _step(revision, [subject for subject in made_with if made_with[subject] == first], gain)
        for first, gain in gains.items()
    )


def _standing(subject: Subject, revision: Revision) -> Subject:
    """Return the subject under which a change is told: a smooth of a log tells of the log too."""
    smooth = Subject("smooth", subject.variables)
    return smooth if subject.kind == "log" and smooth in revision.changes else subject


def _step(revision: Revision, subjects: list[Subject], gain: float) -> Step:
    names = [variable.text for variable in subjects[0].variables]
    reason = _REASONS[subjects[0].kind].format(*names, all=" and ".join(names))
    first, *others = map(revision.described, subjects)
    return Step(
        f"{first}, with {' and '.join(others)}" if others else first, reason, round(gain, 2)
    )
