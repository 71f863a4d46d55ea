"""Match the names that a model asks for with those that a table has."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def spelled(names: Sequence[str], wanted: Collection[str]) -> list[str]:
    """Respell each name in the letter case in which it is wanted, where only one can be meant."""
    every = {*names, *wanted}
    if len(every) == len({*names}) or len({*map(folded, every)}) == len(every):
        return list(names)
    asked, found = Counter(map(folded, set(wanted))), Counter(map(folded, set(names)))
    keys = {key: name for name in wanted if asked[key := folded(name)] == 1 == found[key]}
    return [keys.get(folded(name), name) for name in names]


def in_any(tables: Iterable[Sequence[str]]) -> list[str]:
    """Return the first table's names, and then any that only later tables have."""
    first, *others = tables
    known = set(map(folded, first))
    later = {folded(name): name for names in others for name in names}
    return [*first, *(name for key, name in later.items() if key not in known)]
