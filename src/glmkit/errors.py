"""What glmkit raises and warns, and the phrases that its messages share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """The data, formula or arguments cannot be used. The message names the cause and a way out."""


class ConvergenceError(RuntimeError):
    """No maximum of the likelihood was reached, so there are no numbers to give."""


class GlmkitWarning(UserWarning):
    """The base of every warning that glmkit gives."""


class SeparationWarning(GlmkitWarning):
    """Some coefficient has no finite estimate."""


class BoundaryWarning(GlmkitWarning):
    """The maximum lies on the edge of the means that the family allows."""


class PredictionWarning(GlmkitWarning):
    """Some new rows lie where the fit says little or nothing."""


class InferenceWarning(GlmkitWarning):
    """A test, interval or effect is missing, or was found by another method than was asked for."""


@contextmanager
def needing_dask() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"Dask needs {error.name}, which is not installed. Install glmkit with its dask extra."
        ) from None


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turn a reader's failure into an InputError that names what it was reading."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each format's reader has its own many ways to fail on damage
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot read {label}: {cause.rstrip('.')}.") from None


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shown(value: object) -> str:
    """Return a value as a message quotes it: short, and with no raw control characters."""
    if isinstance(value, float):
        return f"{value:.15g}"
    text = repr(str(value)) if isinstance(value, str) else printable(str(value))
    return text if len(text) <= 120 else text[:117] + "..."


def printable(text: str) -> str:
    """Escape what a terminal would obey rather than show."""
    return "".join(c if c.isprintable() or c in "\xa0\u3000" else repr(c)[1:-1] for c in text)


def listed(values: Sequence[object], most: int = 8) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shown, values[:most])) + more


def unknown(kind: str, name: str, known: Iterable[str], most: int = 12) -> InputError:
    """Return the error for a misspelt name, with its near matches or else the choices."""
    choices = list(known)
    folded = {choice.casefold(): choice for choice in choices}
    near = [folded[match] for match in difflib.get_close_matches(name[:200].casefold(), folded)]
    advice = f"Did you mean {' or '.join(map(shown, near))}? " if near else ""
    advice += f"The choices are {listed(choices, most)}." if choices else "There are none at all."
    return InputError(f"There is no {kind} {shown(name)}. {advice}")
