"""Text that is written in the coefficients' names, which may hold brackets and operators."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from glmkit.errors import unknown

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_END = r"(?![^-+*/^=,)\s])"


def with_placeholders(text: str, names: Sequence[str], words: Collection[str] = ()) -> str:
    """Return text for Python's parser, with b0, b1 and so on in place of the coefficients.

    The longest name wins, unless backticks mark a shorter one. Beside names,
    numbers and operators, the text may hold only `words`, such as those of functions.
    """
    squeezed = _squeezed(text)
    written = {name: j for j, name in enumerate(names) if _squeezed(name) in squeezed}
    respaced = {_squeezed(name): j for name, j in written.items()}
    longest = sorted(filter(_squeezed, written), key=lambda name: -len(_squeezed(name)))
    known = "|".join(map(_pattern, longest)) or "(?!)"
    token = re.compile(
        rf"`(?P<quoted>{known})`|(?P<name>{known}){_END}|(?P<number>{_NUMBER}){_END}"
        rf"|(?P<word>{'|'.join(map(re.escape, words)) or '(?!)'})(?:(?=\s*\()|{_END})"
        r"|(?P<operator>[-+*/^(),=])|(?P<other>`.*?`|[^-+*/^=,\s]+)"
    )

    def plain(match: re.Match[str]) -> str:
        if other := match["other"]:
            unopened = max(other.count(")") - other.count("("), 0)
            raise unknown("coefficient", other[: len(other) - unopened].strip("`"), names)
        if name := match["quoted"] or match["name"]:
            return f" b{written.get(name, respaced[_squeezed(name)])} "
        return f" {min(float(match['number']), 1e308)!r} " if match["number"] else match[0]

    return " ".join(token.sub(plain, text).split())


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("^", "**")


def _pattern(name: str) -> str:
    """Return a name's regular expression. That of a call, such as I(x ** 2), takes any spacing."""
    if "(" not in name:
        return re.escape(name)
    symbols = re.findall(r"\*\*|.", _squeezed(name))
    return r"\s*".join(r"(?:\*\*|\^)" if x == "**" else re.escape(x) for x in symbols)
