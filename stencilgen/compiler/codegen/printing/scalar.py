"""Prints the loop IR as C++, but for vectors and for what only a GPU has."""

from collections.abc import Iterable

from stencilgen.compiler.codegen import text
from stencilgen.compiler.codegen.loop_ir import (
    INFERRED,
    ONE,
    Apply,
    Compound,
    Constant,
    Convert,
    Declare,
    Define,
    Element,
    ForLoop,
    IfElse,
    Infix,
    Intrinsic,
    Jump,
    LoopExpr,
    LoopStmt,
    Procedure,
    Type,
    Variable,
    WhileLoop,
    Write,
)
from stencilgen.ir.nodes import Literal
from stencilgen.ir.operators import OPERATORS, Family
from stencilgen.ir.types import DType, Op

_PRECEDENCE = {
    symbol: level
    for level, symbols in enumerate(("||", "&&", "== !=", "< > >=", "+ -", "* / %"))
    for symbol in symbols.split()
}
_ASSOCIATIVE = ("+", "&&", "||")
_WRAPPING = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul"}


def spelling(op: Op) -> str:
    """An operator's symbol in C++, or the name of its function."""
    return OPERATORS[op].cpp or str(op.value)


def is_infix(op: Op) -> bool:
    return not spelling(op).isidentifier()


def type_name(kind: Type) -> str:
    return text.value_type(kind) if isinstance(kind, DType) else kind


def is_truncation(operand: Type, result: Type) -> bool:
    """Whether a cast takes a float to an integer."""
    return isinstance(operand, DType) and isinstance(result, DType) and operand.is_float and result.is_int


def scalar_call(op: Op, args: list[str], operand: Type, result: Type) -> str:
    """An operator on single values of the type `operand`."""
    ctype, is_int = type_name(operand), isinstance(operand, DType) and operand.is_int
    if is_int and op in _WRAPPING:
        return f"sg::{_WRAPPING[op]}<{ctype}>({args[0]}, {args[1]})"
    is_order = OPERATORS[op].family is Family.COMPARISON and op not in (Op.EQ, Op.NE)
    if is_order and is_int and operand is not DType.INT64:
        args = [f"sg::ordered({arg})" for arg in args]
    match op:
        case _ if is_infix(op):
            return f"({args[0]} {spelling(op)} {args[1]})"
        case Op.NOT:
            return f"!{args[0]}"
        case Op.NEG:
            return f"sg::sub<{ctype}>(0, {args[0]})" if is_int else f"(-{args[0]})"
        case Op.CAST if is_truncation(operand, result):
            return f"sg::to_integer<{type_name(result)}>({args[0]})"
        case Op.CAST:
            return f"static_cast<{type_name(result)}>({args[0]})"
        case Op.SELECT:
            return f"({args[0]} ? {args[1]} : {args[2]})"
    return f"sg::{spelling(op)}({', '.join(args)})"


class ScalarPrinter:
    """Prints one procedure. A device's subclass adds its own statements."""

    qualifiers = "static __attribute__((noinline))"
    prologue: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.out = text.Lines()

    def procedure(self, procedure: Procedure) -> str:
        parameters = ", ".join(f"{type_name(each.type)} {each.name}" for each in procedure.parameters)
        self.out.add(f"// {procedure.name}{text.comment(procedure.span)}")
        with self.out.block(f"{self.qualifiers} void {procedure.name}({parameters})"):
            self.out.add(*self.prologue, f"using Index = {procedure.index_type};")
            self.statements(procedure.body)
        return str(self.out)

    def statements(self, body: Iterable[LoopStmt]) -> None:
        for stmt in body:
            self.statement(stmt)

    def block(self, header: str, body: Iterable[LoopStmt], footer: str = "") -> None:
        with self.out.block(header, footer):
            self.statements(body)

    def statement(self, stmt: LoopStmt) -> None:
        out, expression = self.out, self.expression
        match stmt:
            case Define():
                out.add(f"{self._definitions([stmt])};{text.comment(stmt.span)}")
            case Declare(Variable(name, type=DType() as dtype), count=int(count)):
                out.add(f"{text.memory_type(dtype)} {name}[{count}] = {{}};")
            case Declare(variable, value):
                initial = f" = {expression(value)}" if value else "{}"
                out.add(f"{type_name(variable.type)} {variable.name}{initial};")
            case Write(target, value):
                out.add(f"{self.place(target)} = {expression(value)};{text.comment(stmt.span)}")
            case Intrinsic():
                out.add(f"{expression(stmt)};")
            case Jump(keyword):
                out.add(f"{keyword};")
            case IfElse(condition, given, otherwise):
                definitions = f"{self._definitions(given)}; " if given else ""
                self.block(f"if ({definitions}{expression(condition)})", stmt.body)
                if otherwise:
                    self.block("else", otherwise)
            case WhileLoop(condition):
                self.block(f"while ({expression(condition)})", stmt.body)
            case ForLoop(counter, start, condition, step):
                first = f"{type_name(counter.type)} {counter.name} = {expression(start)}"
                advance = f"++{counter.name}" if step == ONE else f"{counter.name} += {expression(step)}"
                self.block(f"for ({first}; {expression(condition)}; {advance})", stmt.body)
            case Compound(is_outlined=True):
                self.block("[=]() __attribute__((noinline))", stmt.body, "();")
            case _:
                assert type(stmt) is Compound, f"this device has no {type(stmt).__name__}"
                self.block("", stmt.body)

    def expression(self, expr: LoopExpr) -> str:
        match expr:
            case Constant(value, type=DType() as dtype):
                return text.literal(Literal(value, dtype))
            case Constant(value):
                return str(value)
            case Variable(name):
                return name
            case Infix():
                return self._infix(expr)
            case Apply(op, args):
                return scalar_call(op, list(map(self.operand, args)), args[-1].type, expr.type)
            case Convert(value):
                ctype = type_name(expr.type)
                return f"{ctype if ctype.isidentifier() else f'({ctype})'}({self.expression(value)})"
            case Intrinsic(name, args, owner):
                function = f"{self.expression(owner)}.{name}" if owner else f"{self.namespace(expr)}::{name}"
                return function if args is None else f"{function}({', '.join(map(self.expression, args))})"
        # A bool in memory is a byte.
        return f"({self.place(expr)} != 0)" if expr.type is DType.BOOL else self.place(expr)

    def operand(self, expr: LoopExpr) -> str:
        """An expression that any operator can take as it is."""
        return f"({self.expression(expr)})" if isinstance(expr, Infix) else self.expression(expr)

    def place(self, expr: LoopExpr) -> str:
        """A variable or an element, to assign to or to take the address of."""
        if isinstance(expr, Variable):
            return expr.name
        assert isinstance(expr, Element)
        return f"{self.expression(expr.array)}[{self.expression(expr.offset)}]"

    def namespace(self, call: Intrinsic) -> str:
        return "sg"

    def _definitions(self, definitions: Iterable[Define]) -> str:
        first, *_ = definitions = list(definitions)
        kind = INFERRED if isinstance(first.variable.type, DType) else first.variable.type
        values = (f"{each.variable.name} = {self.expression(each.value)}" for each in definitions)
        return f"const {kind} {', '.join(values)}"

    def _infix(self, expr: Infix) -> str:
        """With only the parentheses that it needs."""

        def side(operand: LoopExpr, least_precedence: int) -> str:
            is_tight = not isinstance(operand, Infix) or _PRECEDENCE[operand.symbol] >= least_precedence
            return self.expression(operand) if is_tight else self.operand(operand)

        level, chain = _PRECEDENCE[expr.symbol], [expr]  # it may have too many terms for recursion
        while isinstance(left := chain[-1].left, Infix) and _PRECEDENCE[left.symbol] == level:
            chain.append(left)
        parts = [side(left, level)]
        for link in reversed(chain):
            symbol, right = link.symbol, link.right
            if symbol == "+" and isinstance(right, Constant) and right.value < 0:
                symbol, right = "-", Constant(-right.value)
            parts += symbol, side(right, level + (symbol not in _ASSOCIATIVE))
        return " ".join(parts)
