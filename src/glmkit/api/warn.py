"""Warnings that point at the user's own line, however deep in the library they arise."""

from __future__ import annotations

import sys
import warnings
from itertools import takewhile
from traceback import walk_stack
from types import FrameType

from glmkit.errors import GlmkitWarning, InferenceWarning


def warn_user(message: str, category: type[GlmkitWarning] = InferenceWarning) -> None:
    def ours(entry: tuple[FrameType, int]) -> bool:
        return entry[0].f_globals.get("__name__", "").partition(".")[0] in ("glmkit", "contextlib")

    depth = len(list(takewhile(ours, walk_stack(sys._getframe()))))
    warnings.warn(message, category, stacklevel=depth + 1)
