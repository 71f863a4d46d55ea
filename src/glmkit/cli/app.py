"""The commands, and how their failures reach the user."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from cyclopts import App, CycloptsError, Parameter

import glmkit as gk
from glmkit.cli import terminal
from glmkit.cli.check import check
from glmkit.cli.demo import demo
from glmkit.cli.evaluate import evaluate
from glmkit.cli.export import export
from glmkit.cli.fit import fit
from glmkit.cli.improve import improve
from glmkit.cli.predict import predict
from glmkit.cli.suggest import suggest

_HELP = """Generalized linear models from a formula.

For example:
  glmkit demo
  glmkit suggest visits.csv "visits ~ age + plan"
  glmkit fit visits.csv "visits ~ age + plan" --family poisson --save m.json
  glmkit check visits.csv "visits ~ age + plan" --family poisson
  glmkit improve visits.csv "visits ~ age + plan" --family poisson
  glmkit predict m.json new.csv --interval prediction --output new.xlsx
  glmkit evaluate m.json later.csv --by plan --report later.html
"""

_SHELL = 'The data must be one argument. Put a pattern in quotes, as in "claims/*.parquet".'

app = App(
    name="glmkit",
    help=_HELP,
    version=gk.__version__,
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
)
app.command(fit)
app.command(check)
app.command(improve)
app.command(suggest)
app.command(predict)
app.command(evaluate)
app.command(export)
app.command(demo)


def run() -> int:
    """Run as a process, which on being told to end first removes any half-written file."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    gc.set_threshold(10_000)  # importing makes many objects, and none is garbage
    status = main()
    gc.freeze()  # or Python would search every module's objects again as it exits
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 2 for bad input, or 1 for anything else."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names the terminal cannot encode
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", gk.GlmkitWarning)
            app(arguments, console=terminal.console(), exit_on_error=False, print_error=False)
            sys.stdout.flush()
    except (gk.InputError, CycloptsError, gk.ConvergenceError) as error:
        terminal.tell("error", _SHELL if _expanded(error, arguments or sys.argv[1:]) else error)
        return 1 if isinstance(error, gk.ConvergenceError) else 2
    except KeyboardInterrupt:
        return 130
    except OSError as error:  # of standard output, since files report their own as bad input
        if not isinstance(error, BrokenPipeError):  # as under `| head`
            terminal.tell("error", f"Cannot write the output: {error.strerror or error}.")
        with suppress(OSError):  # or Python would complain again when it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        terminal.tell("warning", message)
    return 0


def _expanded(error: Exception, arguments: Sequence[str]) -> bool:
    """Tell whether the shell has expanded a pattern, so that a file stands for the formula."""
    command, *rest = [*takewhile(lambda word: not word.startswith("-"), arguments)] or [""]
    files = [word for word in rest if os.path.isfile(word)]  # noqa: PTH113 (Path raises if it is long)
    return isinstance(error, CycloptsError) and len(files) > 1 + (
        command in ("predict", "evaluate")
    )
