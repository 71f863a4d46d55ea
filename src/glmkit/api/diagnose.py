"""Residuals, checks and pictures as users get them."""

from __future__ import annotations

from typing import Any


def residuals(*arguments: Any) -> Any:
    raise NotImplementedError


influence = dfbetas = check = plot = report = residuals
