"""What a rank holds of one field: its array, and what is known of that array's halo."""

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from stencilgen.distributed.decomposition import Patch
from stencilgen.distributed.layouts import FieldLayout
from stencilgen.ir.program import ProgramBuffer
from stencilgen.runtime import cuda

FLAGS = 64
"""The bits of a vote's flags that stand for lent arrays."""


class _Loan:
    """The owner of a lent array and of all its views, so it lives as long as any of them."""

    def __init__(self, array: Any) -> None:
        name = "__array_interface__" if isinstance(array, np.ndarray) else "__cuda_array_interface__"
        self.array = array
        setattr(self, name, getattr(array, name))


class LocalArray:
    """One rank's part of a field. Its `number`, and which halos are `fresh`, are the same on all ranks.

    The number is 0 until the ranks have first agreed on something that uses it.
    """

    def __init__(self, array: Any, layout: FieldLayout, buffer: ProgramBuffer) -> None:
        self.array, self.layout, self.buffer, self.number = array, layout, buffer, 0
        self.fresh: frozenset[Patch] = frozenset()
        self.loans: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self.was_lent = False

    def lend(self) -> Any:
        """The array, for code that may write it unseen."""
        self.loans.add(loan := _Loan(self.array))
        self.was_lent = True
        return (np if isinstance(self.array, np.ndarray) else cuda.cupy()).asarray(loan)


def lent_flags(local_arrays: Iterable[LocalArray]) -> int:
    """A bit for each array that this rank may have written unseen."""
    return sum({1 << each.number % FLAGS for each in local_arrays if each.was_lent})


def distrust(local_arrays: Iterable[LocalArray], flags: int) -> None:
    """Makes the halos stale of the arrays that any rank has lent. `flags` unites their `lent_flags`."""
    for local_array in local_arrays if flags % 2**FLAGS else ():
        if flags >> local_array.number % FLAGS & 1:
            local_array.fresh, local_array.was_lent = frozenset(), bool(local_array.loans)
