"""A model's linear predictors: the design of each, and where its coefficients lie among all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse, slices
from glmkit.design import limits
from glmkit.design.absorbed import is_absorbed
from glmkit.design.design import Design, computes_much
from glmkit.design.evaluate import Evaluator
from glmkit.design.formula import Term
from glmkit.design.layout import ColumnBlock
from glmkit.design.matrix import AbsorbedFactor, RawMatrix
from glmkit.design.smooth_terms import is_smooth
from glmkit.design.transform_state import TransformFitter
from glmkit.errors import InputError, counted, shown
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family, Predictor
from glmkit.linalg.constraints import Constraints
from glmkit.model.random_terms import RandomTerms
from glmkit.model.smooths import SmoothTerm, roughness_of, smooths_of
from glmkit.solver.regressors import Regressors


@dataclass(frozen=True, eq=False)
class TermColumns:
    formula: str | None
    variables: Term
    columns: Integers  # among all the coefficients

    @property
    def name(self) -> str:
        prefix = "" if self.formula == "mean" else f"{self.formula}:"
        return prefix + ":".join(v.text for v in self.variables[: 1 if self.smooth else None])

    @property
    def inputs(self) -> set[str]:
        """The columns of the data that it is made from."""
        return {name for variable in self.variables for name in variable.columns}

    @property
    def absorbed(self) -> bool:
        return is_absorbed(self.variables)

    @property
    def smooth(self) -> bool:
        return is_smooth(self.variables)

    def is_within(self, other: TermColumns) -> bool:
        alike = self.formula == other.formula and not other.smooth
        return alike and set(self.variables) < set(other.variables)


@dataclass(frozen=True, eq=False)
class LinearPredictors:
    """The designs of all the formulas share one wide matrix R."""

    roles: tuple[Predictor, ...]
    designs: dict[str | None, Design]  # by formula; None is the intercept alone
    codings: dict[str | None, Sparse]  # C in X = R C. One row means that only R's constant is used
    cuts: bool  # the later predictors take the first one's intercept
    absorbed: AbsorbedFactor | None  # a factor with many levels, which the solver eliminates
    random: RandomTerms | None = None
    constraints: Constraints | None = None  # on the working coefficients

    @classmethod
    def learn(
        cls, family: Family, terms: Mapping[str | None, Sequence[Term]], fitter: TransformFitter
    ) -> tuple[LinearPredictors, Partitioned[RawMatrix]]:
        formulas: dict[str | None, None] = dict.fromkeys(r.formula for r in family.predictors)
        if any(map(computes_much, terms.values())):  # a limit is then met before memory is spent
            cls.of(family, lambda formula: Design.planned(terms.get(formula, [()]), fitter))
        learnt = {formula: Design.learn(terms.get(formula, [()]), fitter) for formula in formulas}
        designs, (first, *others) = zip(*learnt.values(), strict=True)
        each = first.map(lambda raw: [raw])
        for other in others:
            each = each.zip(other, lambda raws, raw: [*raws, raw])
        raw = each.map(lambda raws: _side_by_side(designs, raws).raw)
        return cls.of(family, lambda formula: learnt[formula][0]), raw

    @classmethod
    def constants(cls, family: Family, without: Collection[str | None] = ()) -> LinearPredictors:
        """Return predictors with only an intercept in each formula, and none in those `without`."""
        return cls.of(family, lambda name: Design.from_state([()] * (name not in without), {}, {}))

    @classmethod
    def of(cls, family: Family, make: Callable[[str | None], Design]) -> LinearPredictors:
        """`make` gives the design of each formula that the family has."""
        roles = family.predictors
        formulas: dict[str | None, None] = dict.fromkeys(role.formula for role in roles)
        designs = {formula: make(formula) for formula in formulas}
        codings = {formula: design.coding() for formula, design in designs.items()}
        absorbed = None
        if len(designs) > 1:
            raw, places, absorbed = _side_by_side(
                designs.values(), [d.no_rows() for d in designs.values()]
            )
            codings = {
                formula: placed(coding, at, raw.width if formula == "mean" or len(at) > 1 else 1)
                for (formula, coding), at in zip(codings.items(), places, strict=True)
            }
        elif column_block := designs["mean"].absorbable:
            absorbed = designs["mean"].place_of(column_block)
        predictors = cls(roles, designs, codings, family.intercept_in_cuts, absorbed)._crossed()
        predictors._check(family)
        return predictors

    def _crossed(self) -> LinearPredictors:
        """Return these with any other large factors of the first predictor made sparse too."""
        others = (self.codings[role.formula] for role in self.roles[1:])
        design, absorbed = self.designs[self.roles[0].formula], self.absorbed
        if not (absorbed and design.crossed) or any(c[absorbed.slots].nnz for c in others):
            return self
        largest = design.place_of(cast(ColumnBlock, design.absorbable))
        moved = absorbed.slots.start - largest.slots.start  # by the other designs' numeric columns
        crossed = tuple(
            AbsorbedFactor(number, slice(slots.start + moved, slots.stop + moved))
            for number, slots, *_ in map(design.place_of, design.crossed)
        )
        found = absorbed._replace(crossed=crossed, writable=self._fits(absorbed))
        return replace(self, absorbed=found) if found.writable or design.hidden else self

    def dense(self, wanted: str) -> LinearPredictors:
        """Return these with only the largest factor left out of the dense matrices."""
        if not self.absorbed:
            return self
        if not self.absorbed.writable:
            raise InputError(
                f"{wanted} needs a dense matrix over the absorbed factors, which is limited to "
                f"{limits.COEFFICIENTS:,} levels beside the largest factor's, and to "
                f"{limits.BORDER_VALUES:,} for those times its own. Leave it out, or absorb less."
            )
        return replace(self, absorbed=self.absorbed._replace(crossed=()))

    @property
    def width(self) -> int:
        """The number of columns of R."""
        return self.codings["mean"].shape[0]

    @property
    def all_designs(self) -> list[Design]:
        """The designs of the formulas, and then those of any random terms."""
        return [*self.designs.values(), *(self.random.designs if self.random else ())]

    def encode(self, evaluator: Evaluator) -> tuple[RawMatrix, dict[str, int]]:
        """Return R for any rows, and how many of them each B-spline had to extrapolate to."""
        encoded = [design.encode(evaluator) for design in self.designs.values()]
        outside = {name: count for _, counts in encoded for name, count in counts.items()}
        raws = [raw for raw, _ in encoded]
        raw = _side_by_side(self.designs.values(), raws).raw if raws[1:] else raws[0]
        return replace(
            raw, groups=self.random.design.encode(evaluator)
        ) if self.random else raw, outside

    @cached_property
    def parts(self) -> list[slice]:
        return slices(len(self.designs[role.formula].names) for role in self.roles)

    @cached_property
    def names(self) -> list[str]:
        names: list[str] = []
        for role, design, _ in self._each():
            if role.formula is None:
                names += [role.name for _ in design.names]
            else:
                names += [f"{role.name}:{k}" for k in design.names] if role.name else design.names
        return names

    @cached_property
    def shown(self) -> Integers:
        """The coefficients that users see, which leaves out those of the smooths' bases."""
        kept = [
            np.arange(part.start + design.hidden, part.start + design.plain)
            for role, design, part in self._each()
            if not role.hidden
        ]
        shown = np.concatenate(kept)
        return shown[shown > 0] if self.cuts else shown

    @cached_property
    def visible(self) -> Integers:
        """The coefficients that anything is reported of, which are all but the absorbed effects."""
        if not self.absorbs:
            return np.arange(self.parts[-1].stop)
        found = [np.arange(part.start + d.hidden, part.stop) for _, d, part in self._each()]
        return np.unique(np.concatenate([np.arange(int(self.cuts)), *found]))

    @property
    def absorbs(self) -> bool:
        """Whether any formula has factors after a bar."""
        return any(design.hidden for design in self.designs.values())

    @cached_property
    def shown_names(self) -> list[str]:
        names = self.names
        return names if len(self.shown) == len(names) else [names[k] for k in self.shown]

    @property
    def exceeds_dense_limit(self) -> bool:
        """Whether a matrix over all pairs of coefficients is too large to form."""
        return self.parts[-1].stop > limits.COEFFICIENTS

    def require_few_shown(self, wanted: str, advice: str) -> None:
        """Do as `require_dense`, for a result that leaves the absorbed effects out."""
        if len(self.shown) > limits.COEFFICIENTS:
            self.require_dense(wanted, advice)

    def require_dense(self, wanted: str, advice: str) -> None:
        """Refuse a result with an entry for every pair of coefficients, if they are too many."""
        if self.exceeds_dense_limit:
            raise InputError(
                f"{wanted} needs a matrix over all pairs of coefficients, which is limited to "
                f"{limits.COEFFICIENTS:,} of them, and this model has {self.parts[-1].stop:,}. "
                + advice
            )

    @cached_property
    def terms(self) -> list[TermColumns]:
        """Every term but the intercepts. That of a class's predictor covers all the classes."""
        found: dict[tuple[str | None, Term], list[int]] = {}
        for role, design, part in self._each():
            for term, run in groupby(range(len(design.names)), design.owners.__getitem__):
                found.setdefault((role.formula, term), []).extend(part.start + k for k in run)
        return [TermColumns(*key, np.array(columns)) for key, columns in found.items() if key[1]]

    @cached_property
    def smooths(self) -> list[SmoothTerm]:
        each = enumerate(self._each())
        return [s for k, (role, d, part) in each for s in smooths_of(role, k, d, part.start)]

    @property
    def roughness(self) -> Floats:
        """The diagonal of each of the smooths' penalties, over all the coefficients."""
        return roughness_of(self.smooths, self.parts[-1].stop)

    @property
    def shown_terms(self) -> list[TermColumns]:
        return [term for term in self.terms if not term.absorbed]

    @property
    def plain_terms(self) -> list[TermColumns]:
        """The terms whose coefficients are shown."""
        return [term for term in self.shown_terms if not term.smooth]

    def without(self, terms: Iterable[TermColumns]) -> Mask:
        """The coefficients that are left."""
        kept = np.ones(len(self.names), bool)
        for term in terms:
            kept[term.columns] = False
        return kept

    def original(self) -> Sparse:
        """Return the matrix that takes the working coefficients to the data's units."""
        each = [design.original() for _, design, _ in self._each()]
        whole = sparse.block_diag(each, "csr") if each[1:] else each[0]
        return whole @ self.gauge if self.cuts else whole

    def regressors(self, kept: Mask | None = None) -> Regressors:
        """Return the columns as the solver sees them, with those not `kept` held at zero."""
        kept = np.ones(self.parts[-1].stop, bool) if kept is None else kept.copy()
        if self.cuts:  # the first cut is held at 0 while the intercept stands in for it
            kept[self.parts[1]] = False
        designs = [self.designs[role.formula] for role in self.roles]
        return Regressors(
            tuple(self.codings[role.formula] for role in self.roles),
            np.flatnonzero(kept),
            np.concatenate([design.shift * design.scale for design in designs]),
            tuple(design.intercept for design in designs),
            self.absorbed,
            self.constraints,
        )

    @cached_property
    def gauge(self) -> Sparse:
        """The map that moves the first intercept, in the data's units, into the cuts.

        Probabilities are found without it, since far from the origin it would cost them digits.
        """
        count, first = self.parts[-1].stop, self.designs["mean"]
        intercept, starts = np.zeros((1, count)), np.zeros((count, 1))
        intercept[0, self.parts[0]] = np.append(1, -(first.shift * first.scale)[1:])
        starts[[part.start for part in self.parts]] = 1
        moved = sparse.csr_array(starts) @ sparse.csr_array(intercept)
        return sparse.eye_array(count, format="csr") - moved

    def reported(self, working: Floats) -> Floats:
        return self.gauge @ working if self.cuts else working

    def to_original(self, working: Floats) -> Floats:
        """Take coefficients, along the first axis, from working units to those of the data."""
        working = self.reported(working)
        return np.concatenate(
            [design.to_original(working[part]) for _, design, part in self._each()]
        )

    def raw_coefficients(self, working: Floats) -> list[Floats]:
        """Return each predictor's coefficients (along the first axis) as coefficients of R."""
        found = np.zeros((len(self.roles), self.width, *working.shape[1:]))
        for out, (role, _, part) in zip(found, self._each(), strict=True):
            b = self.codings[role.formula] @ working[part]
            out[: len(b)] = b
        return list(found)

    def functionals(self, raw: Sparse, contrast: Floats) -> Sparse:
        """Return each row's linear function of the coefficients that gives contrast @ eta."""
        return self.regressors().functionals(raw, contrast)

    def _each(self) -> Iterator[tuple[Predictor, Design, slice]]:
        return zip(
            self.roles, (self.designs[r.formula] for r in self.roles), self.parts, strict=True
        )

    def _check(self, family: Family) -> None:
        if self.cuts and not self.designs["mean"].intercept:
            raise InputError(
                "The cut points of this model are its intercepts. Remove the 0 or - 1."
            )
        if self.exceeds_dense_limit and not self._fits(self.absorbed):
            raise InputError(
                f"The model's {counted(len(self.roles), 'linear predictor')} would have "
                f"{self.parts[-1].stop:,} coefficients; the limit for this {family.name} model is "
                f"{limits.COEFFICIENTS:,} beside one large factor, and {limits.BORDER_VALUES:,} "
                "for those times the factor's. Remove terms, or merge levels or classes."
            )
        if (
            count := sum(len(s.basis.roughness) for s in self.smooths)
        ) > limits.SMOOTHING_PARAMETERS:
            raise InputError(
                f"The smooths have {count:,} smoothing parameters, one for each curve, level and "
                f"class; the limit is {limits.SMOOTHING_PARAMETERS}. Merge levels, or write "
                "s(x) + (x | g) for a common curve that each level departs from."
            )
        names = self.shown_names
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise InputError(f"Two coefficients would be named {shown(twice)}. Rename that column.")

    def _fits(self, absorbed: AbsorbedFactor | None) -> bool:
        """Tell whether the dense matrices are within their limits, with these factors left out."""
        factors = (absorbed.crossed or (absorbed,)) if absorbed else ()
        of_levels = [sum(self.codings[r.formula][f.slots].nnz for f in factors) for r in self.roles]
        others = self.parts[-1].stop - sum(of_levels)
        border = sum(of_levels) * (others + np.count_nonzero(of_levels))
        return others <= limits.COEFFICIENTS and border <= limits.BORDER_VALUES


class _Joined(NamedTuple):
    raw: RawMatrix
    places: list[Integers]  # where the columns of each design went
    absorbed: AbsorbedFactor | None


def _side_by_side(designs: Collection[Design], raws: Sequence[RawMatrix]) -> _Joined:
    """Return one R for all the designs, in which those with the largest factor share its slots."""
    large = {k: (d, column_block) for k, d in enumerate(designs) if (column_block := d.absorbable)}
    if not large:
        return _Joined(*RawMatrix.side_by_side(raws), None)
    owner = max(large, key=lambda k: len(large[k][1].positions))
    sharing = {k: d.place_of(s) for k, (d, s) in large.items() if s.has_slots_of(large[owner][1])}
    factor = sharing.pop(owner)
    raws = [raw.without(sharing[k]) if k in sharing else raw for k, raw in enumerate(raws)]
    raw, places = RawMatrix.side_by_side(raws)
    slots = places[owner][factor.slots]
    for k, twin in sharing.items():
        places[k] = np.insert(places[k], twin.slots.start, slots)
    number = factor.number + sum(len(earlier.slots) for earlier in raws[:owner])
    return _Joined(raw, places, AbsorbedFactor(number, slice(int(slots[0]), int(slots[-1]) + 1)))


def placed(coding: Sparse, rows: Integers, height: int) -> Sparse:
    """Return the coding for a wider R, in which its columns went to `rows`."""
    if coding.shape[0] == height:
        return coding
    entries = coding.tocoo()
    return sparse.csr_array(
        (entries.data, (rows[entries.row], entries.col)), (height, coding.shape[1])
    )
