"""Reads assignments, and declares the temporaries that they create."""

import ast
from dataclasses import replace

from stencilgen.compiler.frontend import tensors
from stencilgen.compiler.frontend.expressions import ExpressionReader
from stencilgen.compiler.frontend.scope import Scope
from stencilgen.compiler.frontend.signature import read_temporary
from stencilgen.compiler.frontend.tensors import ExprOrTensor, Tensor
from stencilgen.errors import counted
from stencilgen.ir import build
from stencilgen.ir.nodes import Access, Assign, Expr, Field, I, J, K, Order, source_name, unnamed
from stencilgen.ir.traversal import map_subscripts, reads


class AssignmentReader:
    """Turns `=`, `+=` and annotated assignments into IR, which it emits into the scope's context."""

    def __init__(self, scope: Scope, expressions: ExpressionReader) -> None:
        self.scope = scope
        self.context = scope.context
        self.expressions = expressions

    def read(self, stmt: ast.Assign | ast.AugAssign | ast.AnnAssign) -> None:
        scope = self.scope
        if isinstance(stmt, ast.AugAssign):
            value = self.expressions.value(stmt.value)
            if isinstance(stmt.target, ast.Name) and stmt.target.id not in scope.names:
                scope.frozen(stmt.target)
            target = self._target(stmt.target, value)
            self._store([(target, self.expressions.operate(stmt.op, [target, value], stmt))], stmt)
            return
        if stmt.value is None:
            raise scope.error(stmt, "a declaration needs a value", "Write `name: type = value`.")
        if isinstance(stmt, ast.Assign) and len(stmt.targets) > 1:
            raise scope.error(stmt, "GTScript does not have chained assignment", "Assign one name a line.")
        values = self.expressions.values(stmt.value, lambda returned: self._assign(stmt, returned))
        if values or isinstance(stmt.value, ast.Tuple):
            self._assign(stmt, values)

    def _assign(self, stmt: ast.Assign | ast.AnnAssign, values: list[ExprOrTensor]) -> None:
        scope = self.scope
        left = stmt.targets[0] if isinstance(stmt, ast.Assign) else stmt.target
        nodes = left.elts if isinstance(left, ast.Tuple) else [left]
        if len(values) != len(nodes):
            message = f"cannot assign {counted(len(values), 'value')} to {counted(len(nodes), 'target')}"
            raise scope.error(stmt, message, "Give one target for each value.")
        if isinstance(stmt, ast.AnnAssign) and isinstance(left, ast.Name) and left.id not in scope.names:
            self._declare_typed(left, stmt.annotation)
        self._store([(self._target(n, value), value) for n, value in zip(nodes, values, strict=True)], stmt)

    def declare(self, node: ast.Name, field: Field, first: Expr | None = None) -> None:
        """Declares a temporary, anew for each call of a function. Its `first` value implies its type."""
        name = self.context.temporaries.fresh_name(node.id) if self.scope.parent else node.id
        dtype = field.dtype if first is None else self.context.widening.declare(name, first)
        field = replace(field, name=name, dtype=dtype, span=self.scope.span(node))
        self.scope.names[node.id] = self.context.temporaries.add(field)

    def _declare_typed(self, node: ast.Name, annotation: ast.expr) -> None:
        field = read_temporary(node.id, annotation, self.scope)
        if field.axes not in ((I, J), (I, J, K)):
            message = "Typed temporaries must be IJ, or IJK"
            raise self.scope.error(annotation, message, "Pass a field with other axes as a parameter.")
        if field.data_dims:
            message = "a temporary with data dimensions must be declared before the first computation"
            raise self.scope.error(annotation, message, "Move this line to the top of the stencil.")
        self.declare(node, field)

    def _target(self, node: ast.expr, value: ExprOrTensor) -> Access | Tensor:
        scope, base = self.scope, node
        while isinstance(base, ast.Subscript):
            base = base.value
        if not isinstance(base, ast.Name):
            hint = "Assign to a field, as in `q`, `q[0, 0, 0]` or `q[0, 0, 0][n]`."
            raise scope.error(node, f"`{scope.spelling(node)}` cannot be assigned", hint)
        if scope.parent and base is not node:
            hint = "Assign to a plain name, and return it."
            raise scope.error(node, "a target in a function cannot have a subscript", hint)
        if base.id not in scope.names:
            if isinstance(value, Tensor):
                message = f"`{base.id}` would need the data dimensions {value.shape}"
                hint = f"Declare it first: `{base.id}: Field[IJK, (np.float64, {value.shape})] = 0`."
                raise scope.error(node, message, hint)
            self.declare(base, Field(base.id, value.dtype, self.context.temporary_axes), value)
        field = scope.variable(base)
        if not isinstance(field, Field):
            kind = "an external" if field is None else "a scalar"
            raise scope.error(node, f"`{base.id}` is {kind}, and cannot be assigned", "Assign to a new name.")
        self._check_axes(field, node)
        target = self.expressions.accesses.read(node)
        if target is None:
            raise scope.error(node, "the target has too many subscripts", "Write `q[0, 0, 0][n, m]`.")
        self._check_offset(tensors.elements_of(target)[0], node)
        assert isinstance(target, Access | Tensor)
        return target

    def _check_axes(self, field: Field, node: ast.expr) -> None:
        name, axes = source_name(field.name), "".join("IJK"[axis] for axis in field.axes)
        if not axes:
            message = f"Cannot assign to `{name}`: it is a table"
            raise self.scope.error(node, message, "A target is a field, such as one over I and J.")
        if lacking := [axis for axis in self.context.axes if axis != K and axis not in field.axes]:
            message = f"Cannot assign to `{name}`: it has only the axes {axes}"
            hint = f"A target needs the axes I and J, unless no field of the stencil has {'IJ'[lacking[0]]}."
            raise self.scope.error(node, message, hint)
        if K in field.axes and self.context.reduce:
            message = f"`{name}` has levels, and a reduction has one value for a column"
            raise self.scope.error(node, message, "Assign it to an IJ field, or to a new name.")

    def _check_offset(self, target: Expr, node: ast.expr) -> None:
        if not isinstance(target, Access) or target.is_sideways:
            message = "a target cannot have an offset in I or J"
            raise self.scope.error(node, message, "Shift what is read the other way instead.")
        if target.is_vertical and self.context.order is Order.PARALLEL:
            message = "a target cannot have an offset in K in a PARALLEL computation"
            raise self.scope.error(node, message, "Use FORWARD or BACKWARD.")

    def _store(self, pairs: list[tuple[Access | Tensor, ExprOrTensor]], stmt: ast.stmt) -> None:
        """Emits the assignments. Every value, and every subscript of a target, is evaluated before them."""
        span = self.scope.span(stmt)
        stores: list[tuple[Access, Expr]] = []
        for target, value in pairs:
            shape = tensors.shape_of(target)
            if isinstance(value, Tensor) and value.shape != shape:
                message = f"data dimensions {value.shape} are assigned to a target with {shape}"
                raise self.scope.error(stmt, message, "Make the shapes agree, or pick an element.")
            places = _accesses(target)
            elements = value.elements if isinstance(value, Tensor) else [value] * len(places)
            stores += zip(places, elements, strict=True)
        earlier: set[str] = set()

        def settled(expr: Expr) -> Expr:
            is_stale = any(access.name in earlier for access in reads(expr))
            return self.context.store(unnamed("old"), expr, span) if is_stale else expr

        ready = []
        for place, element in stores:
            self.context.widening.note_store(place.name, element)
            place = map_subscripts(place, settled)
            ready.append(Assign(place, build.cast(settled(element), place.dtype), span=span))
            earlier.add(place.name)
        for assignment in ready:
            self.context.emit(assignment)


def _accesses(target: Access | Tensor) -> list[Access]:
    return [element for element in tensors.elements_of(target) if isinstance(element, Access)]
