"""A fit brought up to date with new rows."""

from __future__ import annotations

from typing import Any

from glmkit.model.estimate import Estimate


def update(estimate: Estimate, data: Any) -> Estimate:
    raise NotImplementedError
