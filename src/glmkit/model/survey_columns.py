"""The columns that describe a survey's design, as the user names them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from glmkit.design.expression import Expression
from glmkit.errors import InputError, shown, unknown

_SURVEY_KEYS = ("weights", "strata", "cluster")


@dataclass(frozen=True)
class Survey:
    """The columns that describe how the rows were sampled."""

    weights: Expression | None
    strata: str | None
    cluster: str | None

    @staticmethod
    def arguments(survey: object) -> dict[str, object]:
        """Return the user's `survey` as further arguments of `Specification.parse`."""
        if survey is None:
            return {}
        if not isinstance(survey, Mapping) or all(x is None for x in survey.values()):
            raise InputError(
                'survey must name columns, as in {"weights": "w", "strata": "region", "cluster": '
                f'"village"}}, and not be {shown(survey)}. Any two of them can be left out.'
            )
        for key in survey:
            if key not in _SURVEY_KEYS:
                raise unknown("part of a survey", str(key), _SURVEY_KEYS)
        return {f"survey {key}": value for key, value in survey.items()}

    @classmethod
    def of(cls, given: Mapping[str, Expression]) -> Survey | None:
        weights, *labels = (given.get(f"survey {key}") for key in _SURVEY_KEYS)
        for expression in labels:
            if expression and not expression.is_column:
                raise InputError(
                    f"A survey's strata and cluster are columns, and {shown(expression.text)} is "
                    "not one. Add it to the data, and give its name."
                )
        strata, cluster = (expression.columns[0] if expression else None for expression in labels)
        return cls(weights, strata, cluster) if weights or strata or cluster else None

    @property
    def columns(self) -> list[str]:
        """The columns of the strata and the clusters."""
        return [*dict.fromkeys(filter(None, (self.strata, self.cluster)))]
