"""Reads the ways to name an element of a field: offsets, `.at`, data indices and `.A`."""

import ast
import math
from collections.abc import Callable
from dataclasses import replace

from stencilgen.compiler.frontend import tensors
from stencilgen.compiler.frontend.constants import constant, constant_position, is_constant, position
from stencilgen.compiler.frontend.scope import MAX_STATEMENTS, Scope
from stencilgen.compiler.frontend.source import nodes_in
from stencilgen.compiler.frontend.tensors import ExprOrTensor, Tensor
from stencilgen.compiler.frontend.words import AXES, Axis, ShiftedAxis
from stencilgen.errors import IllegalStencilError, counted
from stencilgen.ir import build
from stencilgen.ir.nearby import NO_SHIFT, as_selects, nearby
from stencilgen.ir.nodes import Access, Call, Expr, Field, I, J, K, Literal, Scalar, source_name, unnamed
from stencilgen.ir.traversal import map_subscripts
from stencilgen.ir.types import DType, Op


class AccessReader:
    """Turns uses of fields and scalars into IR. `expression` reads a run-time subscript."""

    def __init__(self, scope: Scope, expression: Callable[[ast.expr], Expr]) -> None:
        self.scope = scope
        self.expression = expression

    def read(self, node: ast.expr) -> ExprOrTensor | None:
        """The IR for a use of a field or a scalar, or None if `node` is something else."""
        scope = self.scope
        match node:
            case ast.Name() | ast.Subscript(ast.Name()) if variable := scope.variable(_base(node)):
                if isinstance(variable, Scalar):
                    refuse_slices(node, scope)
                    return replace(variable, span=scope.span(node))
                access, shifts = self._place(variable, node)
                return self._shifted(self._whole(variable, access, node), shifts, node)
            case ast.Subscript(ast.Subscript(ast.Name()) as place, key) if field := self._field(place.value):
                access, shifts = self._place(field, place)
                return self._shifted(self._element(field, access, items_of(key), node), shifts, node)
            case ast.Subscript(ast.Attribute(base, "A"), key) if field := self._field(base):
                return self._element(field, Access(field.name, field.dtype), items_of(key), node)
            case ast.Call(ast.Attribute(base, "at")) if field := self._field(base):
                return self._absolute(field, node)
        return None

    def _field(self, node: ast.expr) -> Field | None:
        variable = self.scope.variable(node)
        return variable if isinstance(variable, Field) else None

    def _place(self, field: Field, node: ast.expr) -> tuple[Access, dict[int, Expr]]:
        """The point that a field's offsets name, and those along I and J that are left to run time."""
        access = Access(field.name, field.dtype, span=self.scope.span(node))
        name = source_name(field.name)
        if not field.axes:
            message = f"`{name}` is a table, and has no offsets"
            raise self.scope.error(node, message, f"Read it as `{name}.A[n]`.")
        if not isinstance(node, ast.Subscript):
            return access, {}
        items = items_of(node.slice)
        refuse_slices(node, self.scope)
        if any(self._names_axis(item) for item in items):
            return self._by_axis(field, access, items), {}
        own_axes = self.scope.context.axes
        if field.axes == (I, J, K) and len(items) == len(own_axes):  # a temporary of a 2D or a 1D stencil
            field = replace(field, axes=own_axes)
        if len(items) != len(field.axes):
            axes = ", ".join("IJK"[axis] for axis in field.axes)
            message = f"`{name}` has the axes {axes}, but is given {counted(len(items), 'offset')}"
            element = f" An element is `{name}{[0] * len(field.axes)}[n]`." if field.data_dims else ""
            raise self.scope.error(node, message, f"Give one offset for each axis.{element}")
        offset, level, shifts = [0, 0, 0], None, {}
        for axis, item in zip(field.axes, items, strict=True):
            is_fixed = is_constant(item, self.scope, with_arguments=axis != K)
            if is_fixed and not self._mentions_axis(item):
                offset[axis] = constant_position(item, self.scope, f"an offset in {'IJK'[axis]}")
                self._check_axis(axis, offset[axis], item)
            elif axis == K:
                level = build.level_plus(self._integer(item, "a K offset"))
            else:
                shifts[axis] = self._run_time_shift(axis, item)
        return replace(access, offset=(offset[I], offset[J], offset[K]), level=level), shifts

    def _run_time_shift(self, axis: int, node: ast.expr) -> Expr:
        context, span = self.scope.context, self.scope.span(node)
        purpose, reach = f"an offset in {'IJ'[axis]}", context.settings.reach[axis]
        if not reach:
            message = f"{purpose} must be known at compile time, and `{self.scope.spelling(node)}` is not"
            hint = "Use a literal or a constant, or say how far it may go, as in `@stencil(reach=2)`."
            raise self.scope.error(node, message, hint)
        self._check_axis(axis, reach, node)
        shift = self._integer(node, purpose)
        checked = Call(Op.WITHIN_REACH, (shift, Literal(reach, DType.INT64)), DType.INT64, span=span)
        return context.store(unnamed("offset"), checked, span)

    def _shifted(self, value: Access | Tensor, shifts: dict[int, Expr], node: ast.expr) -> ExprOrTensor:
        """What a read gives at run-time offsets along I and J."""
        if not shifts:
            return value
        context, span = self.scope.context, self.scope.span(node)
        offsets = [shifts.get(axis, NO_SHIFT) for axis in (I, J)]
        reach = [context.settings.reach[axis] * (axis in shifts) for axis in (I, J)]

        def kept(subscript: Expr) -> Expr:  # since every neighbour repeats it
            return context.store(unnamed("index"), subscript, span)

        def read(centre: list[Expr]) -> Expr:
            assert isinstance(centre[0], Access)
            return as_selects(nearby(map_subscripts(centre[0], kept), offsets, reach))

        return tensors.elementwise(read, [value], span)

    def _check_axis(self, axis: int, offset: int, node: ast.expr) -> None:
        if offset and axis != K and axis not in self.scope.context.axes:
            message = f"no field of this stencil has the axis {'IJ'[axis]}"
            raise self.scope.error(node, message, "Shift only along the axes of its parameters.")

    def _mentions_axis(self, node: ast.expr) -> bool:
        return any(isinstance(self.scope.peek(part), Axis) for part in nodes_in(node))

    def _names_axis(self, node: ast.expr) -> bool:
        """True for `I` or `I + 1`, and not for `n - K`, where K is a value."""
        if isinstance(node, ast.Constant):
            return False
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            node = node.left
        return isinstance(self.scope.peek(node), Axis | ShiftedAxis)

    def _by_axis(self, field: Field, access: Access, items: list[ast.expr]) -> Access:
        offset, previous = [0, 0, 0], -1
        for item in items:
            if not self._names_axis(item):
                hint = "Write either `q[I + 1, K - 1]` or `q[1, 0, -1]`."
                raise self.scope.error(item, "axis offsets cannot be mixed with plain ones", hint)
            shifted = constant(item, self.scope, "a shift along an axis") + 0
            axis = "IJK".index(shifted.name)
            if axis <= previous:
                message = f"axis {shifted.name} is out of order"
                raise self.scope.error(item, message, "Name I, J and K in order, once.")
            if axis not in field.axes:
                message = f"`{source_name(field.name)}` has no {shifted.name} axis"
                raise self.scope.error(item, message, "Shift only along the field's own axes.")
            offset[axis], previous = position(shifted.shift, item, self.scope, "an offset"), axis
            self._check_axis(axis, offset[axis], item)
        return replace(access, offset=(offset[0], offset[1], offset[2]))

    def _absolute(self, field: Field, node: ast.Call) -> Access | Tensor:
        scope, name = self.scope, source_name(field.name)
        if node.args or [keyword.arg for keyword in node.keywords] not in (["K"], ["K", "ddim"]):
            hint = f"Write `{name}.at(K=n)` or `{name}.at(K=n, ddim=[0])`."
            raise scope.error(node, "`.at` takes the keyword `K`, then optionally `ddim`", hint)
        level = node.keywords[0].value
        if scope.peek(level) is AXES["K"]:
            raise scope.error(node, "`.at(K=K)` is the current level", f"Write `{name}` alone.")
        if K not in field.axes:
            raise scope.error(node, f"`{name}` has no K axis", f"Write `{name}` alone.", IllegalStencilError)
        access = Access(field.name, field.dtype, level=self._integer(level, "a level"), span=scope.span(node))
        if len(node.keywords) == 1:
            return self._whole(field, access, node)
        if not isinstance(ddim := node.keywords[1].value, ast.List | ast.Tuple):
            raise scope.error(ddim, "`ddim` must be a list of data indices", "Write it as `ddim=[0]`.")
        return self._element(field, access, ddim.elts, node)

    def _whole(self, field: Field, access: Access, node: ast.expr) -> Access | Tensor:
        return whole_field(field, access, node, self.scope) if field.data_dims else access

    def _element(self, field: Field, access: Access, items: list[ast.expr], node: ast.expr) -> Access:
        refuse_slices(node, self.scope)
        if len(items) != len(field.data_dims):
            has, given = counted(len(field.data_dims), "data dimension"), counted(len(items), "subscript")
            message = f"`{source_name(field.name)}` has {has}, but is given {given}"
            raise self.scope.error(node, message, "Give one index for each data dimension.")
        index = tuple(self._data_index(item, size) for item, size in zip(items, field.data_dims, strict=True))
        return replace(access, index=index, span=self.scope.span(node))

    def _data_index(self, node: ast.expr, size: int) -> Expr:
        if is_constant(node, self.scope) and not self._mentions_axis(node):
            index: Expr = Literal(constant_position(node, self.scope, "a data index"), DType.INT64)
        else:
            index = self._integer(node, "a data index")  # a cast or a call may still give a literal
        if isinstance(index, Literal) and not 0 <= index.value < size:
            hint = f"It is {index.value}; use 0 to {size - 1}."
            raise self.scope.error(node, "Data index out of bounds.", hint)
        return index

    def _integer(self, node: ast.expr, purpose: str) -> Expr:
        value = self.expression(node)
        if not value.dtype.is_int:
            message = f"{purpose} must be an integer, not {value.dtype}"
            raise self.scope.error(node, message, "Convert it with `int(...)`.", IllegalStencilError)
        self.scope.context.widening.note_index(value)
        return build.cast(value, DType.INT64)


def whole_field(field: Field, access: Access, node: ast.expr, scope: Scope) -> Tensor:
    """Every element of a field with data dimensions."""
    if (count := math.prod(field.data_dims)) > MAX_STATEMENTS:
        scope.context.grow(count, scope.span(node))
    places = (tuple(Literal(n, DType.INT64) for n in index) for index in tensors.indices(field.data_dims))
    return Tensor(field.data_dims, tuple(replace(access, index=index) for index in places))


def refuse_slices(node: ast.expr, scope: Scope) -> None:
    for item in items_of(node.slice) if isinstance(node, ast.Subscript) else []:
        if isinstance(item, ast.Slice) or (isinstance(item, ast.Constant) and item.value is Ellipsis):
            hint = "A statement works on one point: write `q`, or `q[1, 0, 0]` for a neighbour."
            raise scope.error(item, "GTScript does not have slices", hint)


def items_of(key: ast.expr) -> list[ast.expr]:
    return key.elts if isinstance(key, ast.Tuple) else [key]


def _base(node: ast.expr) -> ast.expr:
    return node.value if isinstance(node, ast.Subscript) else node
