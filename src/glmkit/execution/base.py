"""A sequence of values that need not be in one place, and pure functions run over it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
U = TypeVar("U")
Part = TypeVar("Part", covariant=True)
Item: TypeAlias = tuple[Any, ...]  # the arguments for one part, some of which a backend may hold
Sums: TypeAlias = tuple[Any, ...]  # anything that + adds, place by place


class Backend(Protocol):
    """A place where tasks run. Results come in the order of the parts, whatever the workers."""

    def each(self, task: Callable[..., T], items: Sequence[Item]) -> Iterator[T]: ...

    def reduce(
        self, task: Callable[..., T], items: Sequence[Item], combine: Callable[[T, T], T]
    ) -> T: ...

    def keep(self, task: Callable[..., object], items: Iterable[Item]) -> list[Item]:
        """Hold the results, and give the items by which later tasks get them."""
        ...


class InMemory:
    """The backend that keeps parts in memory and runs tasks in the caller's thread."""

    def each(self, task: Callable[..., T], items: Sequence[Item]) -> Iterator[T]:
        return (task(*item) for item in items)

    def reduce(
        self, task: Callable[..., T], items: Sequence[Item], combine: Callable[[T, T], T]
    ) -> T:
        return functools.reduce(combine, self.each(task, items))

    def keep(self, task: Callable[..., object], items: Iterable[Item]) -> list[Item]:
        return [(task(*item),) for item in items]


def _itself(value: T) -> T:
    return value


@np.errstate(all="ignore")  # the caller's own setting would not reach another thread or machine
def _quietly(function: Callable[..., T], *values: Any) -> T:
    return function(*values)


@dataclass(frozen=True, eq=False)
class Partitioned(Generic[Part]):
    """A lazy sequence, whose part k is function(*items[k]) on each pass until persisted."""

    backend: Backend
    items: Sequence[Item]
    function: Callable[..., Part] = _itself

    @staticmethod
    def of(value: T) -> Partitioned[T]:
        return Partitioned(InMemory(), [(value,)])

    @staticmethod
    def made(backend: Backend, task: Callable[..., T], items: Iterable[Item]) -> Partitioned[T]:
        return Partitioned(backend, backend.keep(task, items))

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Part]:
        return self.backend.each(self._task, self.items)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.backend, InMemory)

    @property
    def only(self) -> Part:
        """The single part of data that are in memory."""
        assert self.in_memory
        (item,) = self.items
        return self._task(*item)

    @property
    def _task(self) -> Callable[..., Part]:
        return functools.partial(_quietly, self.function)

    def map(self, function: Callable[[Part], U]) -> Partitioned[U]:
        first = self.function
        return Partitioned(self.backend, self.items, lambda *item: function(first(*item)))

    def zip(self, other: Partitioned[T], function: Callable[[Part, T], U]) -> Partitioned[U]:
        ours, theirs, k = self.function, other.function, len(self.items[0])
        items = [a + b for a, b in zip(self.items, other.items, strict=True)]
        return Partitioned(self.backend, items, lambda *x: function(ours(*x[:k]), theirs(*x[k:])))

    def beside(self, values: Iterable[T], function: Callable[[Part, T], U]) -> Partitioned[U]:
        """Map a function over each part and the small value that goes with it."""
        return self.zip(Partitioned(self.backend, [(value,) for value in values]), function)

    def where(self, wanted: Iterable[object]) -> Partitioned[Part]:
        items = [item for item, yes in zip(self.items, wanted, strict=True) if yes]
        return Partitioned(self.backend, items, self.function)

    def persist(self) -> Partitioned[Part]:
        return Partitioned.made(self.backend, self._task, self.items)

    def cached(self) -> Partitioned[Part]:
        """Persist the parts if they are in memory, where that costs no writing."""
        return self.persist() if self.in_memory else self

    def reduce(self, function: Callable[[Part], U], combine: Callable[[U, U], U]) -> U:
        return self.backend.reduce(self.map(function)._task, self.items, combine)

    def sum(self, function: Callable[[Part], Sums]) -> Sums:
        return self.reduce(function, add)

    def collect(self, function: Callable[[Part], U]) -> list[U]:
        """Return a list of the function's results, which should be small."""
        return self.reduce(lambda part: [function(part)], operator.add)

    def first(self, function: Callable[[Part], U]) -> U:
        return Partitioned(self.backend, self.items[:1], self.function).collect(function)[0]


def add(left: Sums, right: Sums) -> Sums:
    """Add two tuples place by place, and likewise any tuples within them."""
    return tuple(
        add(a, b) if isinstance(a, tuple) else a + b for a, b in zip(left, right, strict=True)
    )
