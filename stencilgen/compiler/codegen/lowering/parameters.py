"""The parameters of a kernel's function. Constants stay out of them, so that the C++ compiler sees them."""

import re
from collections.abc import Iterable

from stencilgen.compiler.codegen import text
from stencilgen.compiler.codegen.binding import Binding, BoundArray
from stencilgen.compiler.codegen.loop_ir import (
    INFERRED,
    ZERO,
    Constant,
    Define,
    LoopExpr,
    LoopStmt,
    Procedure,
    Type,
    Variable,
    intrinsic,
)
from stencilgen.compiler.codegen.lowering.bounds import SIZES, Ends
from stencilgen.compiler.codegen.names import Names
from stencilgen.compiler.schedule.kernel import Kernel
from stencilgen.ir.nodes import Access, Field, K, Literal

_OWN_NAMES = """
i j k ni nj nk i0 i1 j0 j1 k0 k1 Index worker workers step tile tiles tiles_i tiles_j tiles_k
row start stop lanes W Mask x chip thread chunk lane u own first_own window mailbox mailbox_address
""".split()  # noqa: SIM905
"""The variables of generated functions. Users' names make way for them."""
MAILBOX = Variable("mailbox", type=INFERRED)
FIRST_DATA_DIMENSION = 3
"""Dimensions are numbered with I, J and K first."""


class Parameters:
    """The parameters of one kernel, and the strides and limits of its arrays in terms of them."""

    def __init__(self, kernel: Kernel, binding: Binding, index_type: str) -> None:
        self.kernel = kernel
        self.function = binding.function
        self.index_type = index_type
        self.names = Names([*_OWN_NAMES, binding.function])
        self.strides: dict[str, dict[int, LoopExpr]] = {}
        """For each array, by dimension."""
        self._fields: dict[str, Field] = {}
        self._levels: dict[str, Ends] = {}
        self._arguments: dict[Variable, str] = {}
        self._constants: list[LoopStmt] = []
        for operand in kernel.operands:
            field = operand.field
            self.add_array(field, binding.arrays[field.name], field.axes, is_input=operand.writes is None)
        for scalar in kernel.scalars:
            self._add(self.names[scalar.name], scalar.dtype, binding.scalars[scalar.name])
        if kernel.faults:
            address = self._add("mailbox_address", "int64_t", binding.mailbox)
            self._constants.append(Define(MAILBOX, intrinsic("mailbox_at", address, kernel.fault_base)))
        for variable, size in zip(SIZES, binding.domain, strict=True):
            if _is_number(size):
                self._constants.append(Define(variable, Constant(int(size))))
            else:
                self._add(variable.name, index_type, size)

    def procedure(self, body: Iterable[LoopStmt], last_parameters: Iterable[Variable]) -> Procedure:
        parameters = (*self._arguments, *last_parameters)
        arguments = tuple(self._arguments.values())
        statements = (*self._constants, *body)
        span = self.kernel.span
        return Procedure(self.function, self.index_type, parameters, arguments, statements, span=span)

    def add_array(self, field: Field, array: BoundArray, axes: tuple[int, ...], is_input: bool) -> None:
        pointer = f"{'const ' * is_input}{text.memory_type(field.dtype)}*"
        self._add(self.names[field.name], pointer, f"({pointer})({array.pointer})")
        self.describe(field, array, axes)

    def describe(self, field: Field, array: BoundArray, axes: tuple[int, ...]) -> None:
        """Notes an array's strides and limits, with a parameter for each that is not a number."""
        name = self.names[field.name]
        labels = {axis: "ijk"[axis] for axis in axes}
        labels |= {FIRST_DATA_DIMENSION + n: str(n) for n in range(len(field.data_dims))}
        self._fields[field.name] = field
        self.strides[field.name] = {
            dimension: self._integer(f"{name}_s{label}", stride)
            for (dimension, label), stride in zip(labels.items(), array.strides, strict=True)
        }
        if array.levels:
            first, last = array.levels
            self._levels[field.name] = (
                self._integer(f"{name}_first", first),
                self._integer(f"{name}_last", last),
            )

    def array(self, name: str) -> Variable:
        return Variable(self.names[name], type=INFERRED)

    def stride(self, access: Access, dimension: int) -> LoopExpr:
        """In elements; zero where the field lacks the dimension."""
        return self.strides[access.name].get(dimension, ZERO)

    def limits(self, access: Access, dimension: int) -> Ends:
        """The first and the last valid value of a run-time subscript."""
        if dimension == K:
            return self._levels.get(access.name, (ZERO, SIZES[K] - 1))
        size = self._fields[access.name].data_dims[dimension - FIRST_DATA_DIMENSION]
        return ZERO, Constant(size - 1)

    def _add(self, name: str, kind: Type, argument: str) -> Variable:
        variable = Variable(name, type=kind)
        self._arguments[variable] = argument
        return variable

    def _integer(self, like: str, value: str) -> LoopExpr:
        if _is_number(value):
            return Constant(int(value))
        return self._add(self.names.fresh(like), self.index_type, value)


def literal_subscripts(access: Access) -> dict[int, LoopExpr]:
    """The data indices that are known, by dimension."""
    indices = enumerate(access.index, FIRST_DATA_DIMENSION)
    return {n: Constant(int(index.value)) for n, index in indices if isinstance(index, Literal)}


def _is_number(value: str) -> bool:
    return re.fullmatch(r"-?\d+", value) is not None
