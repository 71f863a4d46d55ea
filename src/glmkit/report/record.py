"""A fit's summary as strict JSON, in which a number that is not finite is null."""

from __future__ import annotations

import json
import math

import numpy as np
import pandas as pd

from glmkit.inference import smooth_terms
from glmkit.model import absorbed
from glmkit.model.estimate import Estimate
from glmkit.model.survey_columns import Survey
from glmkit.model.transform import Transform
from glmkit.report.groups import Groups
from glmkit.report.notes import notes
from glmkit.report.summary import Summary

_OF_NET = ("alpha", "l1_ratio", "standardize", "df", "terms")


def to_json(summary: Summary) -> str:
    estimate, spec, figures = summary.estimate, summary.estimate.spec, summary.figures
    columns = list(zip(estimate.names, estimate.limits, estimate.aliased, strict=True))
    table = summary.table.rename(columns={"estimate": "coef"}).drop(
        columns="at_bound", errors="ignore"
    )
    net, anova = estimate.shrinkage, summary.anova
    statistics = {
        "deviance": math.nan if summary.groups else estimate.deviance,
        "null_deviance": figures.null_deviance() if figures else math.nan,
        "dispersion": estimate.dispersion,
        **{name: getattr(figures, name, math.nan) for name in ("loglik", "aic", "bic")},
    }
    if constant := estimate.family.constant:
        statistics[constant.name] = constant.value
        if constant.se is not None:
            statistics[f"{constant.name}_se"] = constant.se
    record = {
        "formula": spec.formula.text,
        "family": estimate.family.name,
        "link": estimate.family.link.name,
        "event": str(estimate.event[1]) if estimate.event else None,
        "classes": [str(name) for name in estimate.family.classes],
        **{str(key): {name: _finite(x) for name, x in table[key].items()} for key in table},
        "exponentiated": summary.ratio,
        "level": summary.level,
        "intervals": None if net and not estimate.covariance.available else summary.intervals,
        "robust": estimate.robust and estimate.robust.name,
        **({"survey": _survey(spec.survey)} if spec.survey else {}),
        "penalty": {key: getattr(net, key) for key in _OF_NET} if net else estimate.penalty,
        "transform": estimate.transform and _transform(estimate.transform),
        "random": summary.groups and _random(summary.groups),
        **(
            {"smooths": _by_row(smooth_terms.table(estimate))}
            if estimate.predictors.smooths
            else {}
        ),
        "anova": None if anova is None else _by_row(anova),
        **({"absorbed": counts} if (counts := absorbed.level_counts(estimate)) else {}),
        **({"exposure": spec.exposure.text} if spec.exposure else {}),
        **(_constraints(estimate) if estimate.predictors.constraints else {}),
        **(spec.censoring.texts if spec.censoring else {}),
        "steps": [step._asdict() for step in estimate.steps],
        "faults": estimate.faults,
        "aliased": [name for name, _, aliased in columns if aliased],
        "infinite": {
            name: "?" if np.isnan(limit) else "+" if limit > 0 else "-"
            for name, limit, aliased in columns
            if limit != 0 and not aliased
        },
        "separated": estimate.separated,
        "on_boundary": estimate.solution.rows_at_edge > 0,
        "nobs": estimate.nobs,
        "dropped": estimate.dropped.total,
        "df_resid": None if summary.groups else estimate.df_resid,
        **{name: _finite(x) for name, x in statistics.items()},
        "notes": notes(estimate),
    }
    return json.dumps(record, indent=2, allow_nan=False)


def _by_row(table: pd.DataFrame) -> dict[object, dict[object, float | None]]:
    return {name: {key: _finite(x) for key, x in row.items()} for name, row in table.iterrows()}


def _survey(survey: Survey) -> dict[str, object]:
    return vars(survey) | {"weights": survey.weights and survey.weights.text}


def _constraints(estimate: Estimate) -> dict[str, object]:
    ties = [tie._asdict() for tie in estimate.restrictions.ties]
    return {"bounds": estimate.spec.bounds, "at_bound": estimate.at_bound, "ties": ties}


def _transform(transform: Transform) -> dict[str, object]:
    interval, factor = transform.power_interval, transform.smearing_factor
    return {
        "power": transform.power,
        "power_interval": interval and [_finite(end) for end in interval],
        "smearing_factor": factor and _finite(factor),
    }


def _random(groups: Groups) -> dict[str, object]:
    def by_name(values: pd.Series) -> dict[str, float | None]:
        return {str(name): _finite(x) for name, x in values.items()}

    table = groups.table
    return {
        "criterion": groups.criterion,
        "approximation": groups.approximation,
        "quadrature": groups.fitted.nodes if groups.approximation else None,
        "incomplete_factor": groups.fitted.approximate,
        "sigma": _finite(groups.sigma),
        "levels": groups.levels,
        "sd": {name: by_name(sd) for name, sd in groups.sd.items()},
        "correlation": {
            name: {effect: by_name(row) for effect, row in matrix.iterrows()}
            for name, matrix in groups.correlation.items()
        },
        "table": [
            {"group": group, "parameter": parameter, **by_name(row)}
            for (group, parameter), (_, row) in zip(table.index, table.iterrows(), strict=True)
        ],
    }


def _finite(x: float) -> float | None:
    return float(x) if math.isfinite(x) else None
