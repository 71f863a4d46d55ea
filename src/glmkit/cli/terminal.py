"""Messages and results, in colour only on a terminal and unless NO_COLOR is set."""

from __future__ import annotations

import os
import re
import sys

from rich.console import Console

from glmkit.errors import printable

_VERDICTS = {"ok": "green", "minor": "yellow", "problem": "bold red"}


def console(stderr: bool = False) -> Console:

    # rich would keep bold and dim under NO_COLOR.
    return Console(stderr=stderr, color_system=None if os.environ.get("NO_COLOR") else "auto")


def tell(kind: str, message: object) -> None:
    """Print one line on standard error."""
    label = _styled(f"{kind}:", "bold red" if kind == "error" else "yellow", console(stderr=True))
    print("glmkit:", label, printable(" ".join(str(message).splitlines())), file=sys.stderr)


def show(checks: str) -> None:
    """Print the checks, with each verdict in its colour."""
    screen = console()

    def coloured(row: re.Match[str]) -> str:
        return row[1] + _styled(row[2], _VERDICTS[row[2]], screen)

    print(re.sub(rf"(?m)^(\w+  +)({'|'.join(_VERDICTS)})\b", coloured, checks))


class Screen:
    """A file that prints whole lines, with nothing that a terminal would obey."""

    def write(self, lines: bytes) -> None:
        for line in lines.decode().split("\n")[:-1]:
            print(printable(line))


def _styled(word: str, style: str, screen: Console) -> str:
    """Style one word. Users' text never goes through rich, which would read markup in it."""
    with screen.capture() as captured:
        screen.out(word, style=style, end="", highlight=False)
    return captured.get()
