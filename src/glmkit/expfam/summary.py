"""Sufficient statistics that merge without losing digits.

Raw sums of y and y^2 cancel to nothing when the mean dwarfs the spread. A summary keeps the mean m,
to twice the usual precision, and how far T lies from its tangent at m: for the normal, the sum of
squared deviations. Those gaps add within and between groups, as in an analysis of variance, so one
routine serves both to summarize observations and to merge summaries.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError, shown
from glmkit.expfam.inputs import number, plain, quiet

if TYPE_CHECKING:
    from glmkit.expfam.base import ExponentialFamily

_FORMAT = "glmkit.expfam.Summary/1"
_MOST_CHARACTERS = 20_000_000
_FIELDS = ("count", "centre", "residue", "gap", "log_base")


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `summarize` returns. Summaries add with `+`, and `fit` and `update` take them."""

    family: ExponentialFamily
    count: float  # the total weight
    centre: Floats
    residue: Floats  # the mean less `centre`
    gap: Floats  # the sum of T(y) - T(mean)
    log_base: float  # the sum of log b(y), for the evidence

    @classmethod
    def empty(cls, family: ExponentialFamily) -> Summary:
        return cls(family, 0.0, np.empty(0), np.empty(0), np.empty(0), 0.0)

    @classmethod
    def pooled(
        cls,
        family: ExponentialFamily,
        y: Floats,
        w: Floats,
        log_base: float,
        residues: Floats | float = 0.0,
        within: Floats | float = 0.0,
    ) -> Summary:
        """Pool groups whose means are y + residues, and whose gaps sum to `within`."""
        count = float(w.sum())
        share, first = w / count, y[w.argmax()]  # measured from one of them, equal values stay so
        centre = np.asarray(first + np.tensordot(share, y - first, 1))
        delta = (y - centre) + residues
        residue = np.tensordot(share, delta, 1)
        gap = within + family.gap(y, centre + residue, delta - residue, w)
        if not np.isfinite([count, log_base, centre.sum(), gap.sum()]).all():
            raise InputError("These observations or weights overflow when summed. Rescale them.")
        return cls(family, count, centre, residue, gap, log_base)

    @property
    def mean(self) -> Any:
        """The mean of y; for classes, the share of each."""
        return plain(self.centre + self.residue) if self.count else np.nan

    @property
    def sufficient(self) -> Floats:
        """The weighted sum of T(y)."""
        if not self.count:
            return np.zeros(self.family.width or 0)
        return self.count * self.family.at_mean(np.asarray(self.mean)) + self.gap

    @quiet
    def __add__(self, other: Summary) -> Summary:
        if not isinstance(other, Summary):
            return NotImplemented
        if other.family != self.family:
            raise InputError(
                f"A summary by {other.family} does not go with {self.family}. Summarize all the "
                "data with one family."
            )
        if not (self.count and other.count):
            return self if self.count else other
        pair = self.family.aligned(self, other)
        w, y, residues, gaps, log_bases = (
            np.array([getattr(part, name) for part in pair]) for name in _FIELDS
        )
        return self.pooled(self.family, y, w, float(log_bases.sum()), residues, gaps.sum(axis=0))

    def __radd__(self, other: object) -> Summary:
        """Add to zero, so that `sum` works."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        return f"Summary({self.family}, count={self.count:g}, mean={self.mean})"

    def to_json(self) -> str:
        """Return strict JSON that keeps every digit."""
        constants = {f.name: getattr(self.family, f.name) for f in fields(self.family) if f.init}
        record = {"format": _FORMAT, "family": self.family.name, "constants": constants}
        return json.dumps(record | {k: np.asarray(getattr(self, k)).tolist() for k in _FIELDS})

    @classmethod
    @quiet
    def from_json(cls, text: str | bytes) -> Summary:
        """Read what `to_json` wrote. It is only ever data: nothing in it is run."""
        try:
            return _read(text)
        except RecursionError:
            cause = "it is nested too deeply"
        except KeyError as error:
            cause = f"it lacks {error}"
        except (ValueError, TypeError, OverflowError) as error:
            cause = str(error).rstrip(".")[:300]
        raise InputError(
            f"Cannot read this summary: {cause}. Give the text of to_json(), unedited."
        )


def _read(text: str | bytes) -> Summary:
    from glmkit.expfam.registry import get  # the families themselves are built on summaries

    if not isinstance(text, str | bytes):
        raise TypeError(f"it is {type(text).__name__}, not text")
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"it has {len(text):,} characters, and the limit is {_MOST_CHARACTERS:,}")
    record = json.loads(text)
    if not isinstance(record, dict) or record.get("format") != _FORMAT:
        raise ValueError(f"its format is not {shown(_FORMAT)}")
    if not isinstance(record["constants"], dict):
        raise TypeError("its constants are not named")
    family = get(record["family"], **record["constants"])
    centre, residue, gap = (_array(record, name) for name in ("centre", "residue", "gap"))
    if record["count"] == 0 and not centre.size:
        return Summary.empty(family)
    count, log_base = (
        number(record["count"], "count"),
        number(record["log_base"], "log_base", -np.inf),
    )
    if not (
        centre.size
        and residue.shape == centre.shape
        and family.could_average(centre + residue)
        and family.could_spread(centre, gap)
    ):
        raise ValueError(f"no {family.name} data have these statistics")
    return Summary(family, count, centre, residue, gap, log_base)


def _array(record: dict[str, Any], name: str) -> Floats:
    # As objects, so that one long string cannot make every entry its size.
    entries = np.array(record[name], dtype=object)
    if entries.ndim <= 2 and all(type(x) in (int, float) for x in entries.flat):
        values = entries.astype(float)
        if np.isfinite(values).all():
            return values
    raise ValueError(f"its {name} is not an array of finite numbers")
