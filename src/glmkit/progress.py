"""Progress on standard error, shown on a terminal or in a notebook and otherwise silent."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from glmkit.errors import InputError, printable, shown


@contextmanager
def progress(wanted: bool | None) -> Iterator[Callable[[str], None]]:
    """Call what this yields with each step as it begins. True also writes the steps to a log."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    if wanted not in (None, True, False):
        raise InputError(f"progress must be True, False or None, not {shown(wanted)}.")
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    if wanted is False or not (console.is_interactive or console.is_jupyter):
        yield lambda step: console.print(printable(step)) if wanted else None
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    options = {"transient": True, "redirect_stdout": False, "redirect_stderr": False}
    with Progress(*columns, console=console, **options) as display:  # type: ignore[arg-type]
        task = display.add_task("", total=None)
        yield lambda step: display.update(task, description=printable(step))
