"""One order for levels that several parts each declare."""

from __future__ import annotations

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import pandas as pd


def only_order(every: pd.Index, orders: Iterable[pd.Index]) -> pd.Index | None:
    """Find the order of `every` level that keeps all these orders, if there is just one."""
    sorter = TopologicalSorter[int](dict.fromkeys(range(len(every)), ()))
    for order in orders:
        for earlier, later in pairwise(every.get_indexer(order).tolist()):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except CycleError:
        return None
    found: list[int] = []
    while len(ready := sorter.get_ready()) == 1:
        found += ready
        sorter.done(*ready)
    return every[found] if len(found) == len(every) else None
