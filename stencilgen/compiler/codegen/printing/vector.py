"""Prints the loop IR as C++ for a CPU, with the vectors of `simd.h`."""

from stencilgen.compiler.codegen.loop_ir import (
    Apply,
    Bail,
    Declare,
    Elements,
    Intrinsic,
    LoopExpr,
    LoopStmt,
    Prefetch,
    Speculation,
    Variable,
    VectorLoop,
    Write,
)
from stencilgen.compiler.codegen.printing.scalar import ScalarPrinter, is_infix, spelling, type_name
from stencilgen.ir.operators import LIBRARY_COST, OPERATORS, Family
from stencilgen.ir.types import DType, Op

_ON_MASKS = {Op.AND: "&", Op.OR: "|", Op.MIN: "&", Op.MAX: "|"}


class VectorPrinter(ScalarPrinter):
    """In a vector loop, `W` is the number of lanes, and `Mask` the type of a vector of bools."""

    prologue = ("namespace simd = sg::simd;",)
    _library = "simd"
    """The namespace of the math library's functions."""

    def statement(self, stmt: LoopStmt) -> None:
        match stmt:
            case VectorLoop():
                self._vector_loop(stmt)
            case Speculation():
                self._speculation(stmt)
            case Bail(condition):
                self.out.add(f"if (__builtin_expect({self.expression(condition)}, 0)) goto full;")
            case Prefetch(element):
                self.out.add(f"__builtin_prefetch(&{self.place(element)}, 0, 2);")
            case Declare(Variable(name, varies=True), LoopExpr() as value):
                self.out.add(f"auto {name} = {self._vector(value)};")
            case Write(Variable(name, varies=True), value):
                self.out.add(f"{name} = {self._vector(value)};")
            case Write(Elements() as target):
                self.out.add(self._store(target, stmt))
            case _:
                super().statement(stmt)

    def expression(self, expr: LoopExpr) -> str:
        match expr:
            case Apply(varies=True):
                return self._apply(expr)
            case Elements(indices=indices):
                loaded = f"simd::{'gather' if indices else 'load'}<W>({self._address(expr)}, lanes)"
                return f"(simd::mask<Mask>({loaded}) != 0)" if expr.type is DType.BOOL else loaded
            case Intrinsic(varies=True, type=DType.BOOL):
                return f"simd::mask<Mask>({super().expression(expr)})"
        return super().expression(expr)

    def namespace(self, call: Intrinsic) -> str:
        return "simd" if call.varies or any(arg.varies for arg in call.args or ()) else "sg"

    def _vector_loop(self, loop: VectorLoop) -> None:
        self._library = "simd" if loop.strict else "sg::fast"
        self.out.add(
            f"constexpr int W = simd::lanes_of<{loop.element_bytes}, {loop.vector_bytes}>;",
            f"using Mask = simd::vec<int{8 * loop.element_bytes}_t, W>;",
        )
        self.statements(loop.setup)
        function = "simd::for_lanes<W>" if loop.unroll == 1 else f"simd::for_lanes<W, {loop.unroll}>"
        ends = ", ".join(self.expression(each) for each in (loop.start, loop.stop, loop.shift) if each)
        self.block(
            f"{function}({ends}, [&](const Index {loop.counter.name}, auto lanes) SG_LAMBDA", loop.body, ");"
        )

    def _speculation(self, stmt: Speculation) -> None:
        with self.out.block("[&]() SG_LAMBDA", "();"):
            # A row's last lanes take the full body alone, which saves compiling time.
            with self.out.block("if constexpr (simd::is_all<decltype(lanes)>)"):
                self.statements(stmt.fast)
                self.out.add("return;")
            self.block("full:", stmt.body)

    def _vector(self, expr: LoopExpr) -> str:
        """An expression as a vector, even if it is the same in all lanes."""
        if expr.varies:
            return self.operand(expr)
        return (
            f"simd::{'splat_mask<Mask>' if expr.type is DType.BOOL else 'splat<W>'}({self.expression(expr)})"
        )

    def _address(self, elements: Elements) -> str:
        moves = (elements.indices, elements.index_stride) if elements.indices else ()
        return ", ".join([f"&{self.place(elements.first)}", *map(self.expression, (elements.stride, *moves))])

    def _store(self, target: Elements, stmt: Write) -> str:
        value = self._vector(stmt.value)
        if target.type is DType.BOOL:
            value = f"simd::convert<uint8_t>(-{value})"
        arguments = f"{self._address(target)}, {value}, lanes"
        if stmt.mask:
            function = "scatter" if target.indices else "store_where"
            return f"simd::{function}({self._vector(stmt.mask)}, {arguments});"
        if stmt.streams:
            return f"simd::stream({self.expression(stmt.streams)}, {arguments});"
        return f"simd::store({arguments});"

    def _apply(self, expr: Apply) -> str:
        op, operand, row = expr.op, expr.args[-1].type, OPERATORS[expr.op]
        if op is Op.SELECT:
            return self._select(*expr.args)
        # Only floats broadcast by themselves, and only in C++'s own operators.
        broadcasts = is_infix(op) and isinstance(operand, DType) and operand.is_float
        args = list(map(self.operand if broadcasts else self._vector, expr.args))
        if operand is DType.BOOL and op in _ON_MASKS:
            return f"({args[0]} {_ON_MASKS[op]} {args[1]})"
        if row.family is Family.COMPARISON:
            sign = "-" if operand is DType.BOOL else ""  # a true lane is -1
            return f"simd::mask<Mask>({sign}{args[0]} {spelling(op)} {sign}{args[1]})"
        if is_infix(op):
            return f"({args[0]} {spelling(op)} {args[1]})"
        if op in (Op.NOT, Op.NEG):
            return f"({'~' if op is Op.NOT else '-'}{args[0]})"
        if op is Op.CAST:
            return self._cast(args[0], operand is DType.BOOL, expr)
        if row.cost >= LIBRARY_COST:
            return self._library_call(expr, args)
        call = f"simd::{spelling(op)}({', '.join(args)})"
        return f"simd::mask<Mask>({call})" if row.family is Family.CLASSIFIER else call

    def _select(self, condition: LoopExpr, then: LoopExpr, otherwise: LoopExpr) -> str:
        if condition.varies:
            return (
                f"simd::select({self.expression(condition)}, {self._vector(then)}, {self._vector(otherwise)})"
            )
        return f"({self.operand(condition)} ? {self._vector(then)} : {self._vector(otherwise)})"

    def _cast(self, value: str, is_mask: bool, expr: Apply) -> str:
        ctype = type_name(expr.type)
        if expr.type is DType.BOOL:
            return f"simd::mask<Mask>({value} != 0)"
        if is_mask:
            return f"simd::select({value}, simd::splat<W, {ctype}>(1), simd::splat<W, {ctype}>(0))"
        return f"simd::convert<{ctype}>({value})"

    def _library_call(self, expr: Apply, args: list[str]) -> str:
        lanes = self._vector(expr.needed) if expr.needed else "lanes"
        padded = ", ".join(f"simd::padded({arg}, {lanes})" for arg in args)
        return f"{self._library}::{spelling(expr.op)}({padded})"
