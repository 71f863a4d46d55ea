"""`anova`: one fit against another."""

from __future__ import annotations

import math

import pandas as pd

from glmkit.api.fit import Fit
from glmkit.api.infer import NO_WALD_TEST
from glmkit.api.warn import warn_user
from glmkit.errors import InputError
from glmkit.inference import nested, rao_scott, wald


def anova(small: Fit, large: Fit) -> pd.Series:
    """Test a model against a larger one that contains it, fitted to the same rows.

    The test is by the likelihood ratio, as F where the dispersion is from Pearson residuals. If
    `large` is robust it is Wald's, and for a survey Rao and Scott's, with df_denominator.
    A Poisson family against its negative binomial allows for theta
    being on its boundary, as does a test of a variance of random effects. Mixed models are refitted
    by maximum likelihood unless both are by REML with the same fixed effects. Smooths count their
    reference degrees of freedom.

    Returns:
        statistic, df and p_value, under the name of the test.

    Raises:
        InputError: The rows differ, or the models are not nested.
    """
    for fit in (small, large):
        if not isinstance(fit, Fit):
            raise InputError(f"anova compares two fits from gk.glm, not a {type(fit).__name__}.")
        fit._estimate.require_inference("tests")
    result, name = nested.test(
        (small._estimate, small._model_frame), (large._estimate, large._model_frame)
    )
    if large._estimate.robust and not name.startswith(rao_scott.NAME):
        warn_user("The likelihood would ignore the robust covariance, so this is a Wald test.")
        if math.isnan(result[0]):
            warn_user(f"There is no Wald test: {NO_WALD_TEST}")
    found = dict(zip(wald.TEST_COLUMNS, result, strict=True))
    if large._estimate.spec.survey:
        p_value = found.pop("p_value")
        found |= {"df_denominator": large._estimate.df_tests, "p_value": p_value}
    return pd.Series(found, dtype=float, name=name)
