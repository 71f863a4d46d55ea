"""Helpers that the kernels share.

numba renews a kernel's cache only when its own file changes. After a change here, clear the cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numba.typed import List
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers
from glmkit.jit import kernel

Slots: TypeAlias = NDArray[np.uint32]

LANES = 8


def frozen(x: Floats) -> Floats:
    """Return a contiguous, read-only array, since any other kind would compile a kernel again."""
    view = np.ascontiguousarray(x, float).view()
    view.flags.writeable = False
    return view


def pack(columns: Sequence[Floats]) -> Any:
    """Return a typed list, built by cached kernels since its methods compile in every process."""
    views = [frozen(column) for column in (*columns, np.empty(0))]  # the last fixes the type
    packed = _list_of(views[0])
    for view in views[1:]:
        _append(packed, view)
    return packed


@kernel()
def _list_of(column: Floats) -> Any:
    packed = List()
    packed.append(column)
    return packed


@kernel()
def _append(packed: Any, column: Floats) -> None:
    packed.append(column)


@kernel()
def multiplied(u: Floats, multipliers: Floats, which: int, start: int) -> Floats:
    if which < 0:
        return u
    out, m = np.empty(len(u)), multipliers[which, start:]
    for i in range(len(u)):
        out[i] = u[i] * m[i]
    return out


@kernel()
def in_threes(which: Integers) -> int:
    """The leading factors that have no multiplier go three at a time, whose waits then overlap."""
    count = 0
    while count < len(which) and which[count] < 0:
        count += 1
    return count // 3 * 3


@kernel()
def aligned(rows: int, columns: int) -> Floats:
    """Return zeros that start on a line of the cache, so that no vector load spans two."""
    room = np.zeros(rows * columns + LANES)
    first = -np.intp(room.ctypes.data // 8) % LANES
    return room[first : first + rows * columns].reshape((rows, columns))


@intrinsic  # type: ignore[untyped-decorator]
def add_lanes(context: Any, out: Any, a: Any, rows: Any, i: Any, j: Any, m: Any) -> Any:
    """out[a, j : j + 8] += m * rows[i, j : j + 8] as one instruction, which numba does not find."""
    return numba.void(out, a, rows, i, j, m), partial(_emit_add, LANES, True)


@intrinsic  # type: ignore[untyped-decorator]
def add_four(context: Any, out: Any, a: Any, rows: Any, i: Any, j: Any, m: Any) -> Any:
    """out[a, j : j + 4] += m * rows[i, :4] as one instruction."""
    return numba.void(out, a, rows, i, j, m), partial(_emit_add, 4, False)


def _emit_add(
    lanes: int, in_step: bool, context: Any, builder: Any, signature: Any, values: Any
) -> None:
    vector, kinds = ir.VectorType(ir.DoubleType(), lanes), signature.args
    a, i, j = (context.cast(builder, values[k], kinds[k], numba.intp) for k in (1, 3, 4))

    def pointer(k: int, row: Any, column: Any) -> Any:
        view = context.make_array(kinds[k])(context, builder, values[k])
        item = cgutils.get_item_pointer(context, builder, kinds[k], view, [row, column])
        return builder.bitcast(item, vector.as_pointer())

    target, source = pointer(0, a, j), pointer(2, i, j if in_step else j.type(0))
    first = builder.insert_element(empty := vector(ir.Undefined), values[5], ir.IntType(32)(0))
    every = builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes)(None))
    product = builder.fmul(every, builder.load(source, align=8))
    builder.store(builder.fadd(builder.load(target, align=8), product), target, align=8)
