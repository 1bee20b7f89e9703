"""The stencils that stand for operations on whole arrays."""

import functools
from collections.abc import Callable

from stencilgen.ir import build
from stencilgen.ir.nodes import (
    ALL_LEVELS,
    Access,
    Assign,
    Block,
    Expr,
    Field,
    Order,
    Range,
    Scalar,
    Stencil,
)
from stencilgen.ir.printer import format_stencil
from stencilgen.ir.program import Routine
from stencilgen.ir.types import DType

RESULT = "result"


def elementwise(
    name: str,
    inputs: tuple[Field | Scalar, ...],
    formula: Callable[..., Expr],
    dtype: DType,
    levels: Range = ALL_LEVELS,
) -> Routine:
    """`result = formula(*inputs)`. NumPy never fuses a multiplication with an addition, so it is strict."""
    arguments = (Access(item.name, item.dtype) if isinstance(item, Field) else item for item in inputs)
    value = build.cast(formula(*arguments), dtype)
    block = Block(Order.PARALLEL, levels, (Assign(Access(RESULT, dtype), value),))
    stencil = Stencil(name, (*inputs, Field(RESULT, dtype)), (), (block,))
    return Routine(format_stencil(stencil), not isinstance(value, Access | Scalar), stencil)


@functools.lru_cache(maxsize=256)
def assignment(source: Field | Scalar, dtype: DType, levels: Range = ALL_LEVELS) -> Routine:
    return elementwise("copy", (source,), lambda value: value, dtype, levels)
